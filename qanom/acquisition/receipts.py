"""How each job ended, and what its service says that it used."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from qanom.acquisition.ledger import charge_facts, charge_of, job_of
from qanom.acquisition.session import Session
from qanom.backends.base import service_ids
from qanom.backends.charges import Charge, Receipt
from qanom.errors import BackendError, DamagedRunError, JobLostError
from qanom.store import Document
from qanom.store.folder import now


def record_end(session: Session, job_id: str, charge: Charge, state: str, handle: Any) -> None:
    """The job's last entry in the ledger. It keeps the handle while the receipt is awaited."""
    if session.store.has_record("ended", job_id):
        return
    assert session.backend is not None
    in_queue = session.backend.queues and handle is not None
    receipt = _receipt(session, handle) if in_queue and state != "given up" else Receipt()
    charge = replace(charge, receipt=receipt, cancelled=state == "cancelled")
    facts = {"job_id": job_id, "state": state, "ended": now(), **charge_facts(charge)}
    facts |= {"service_ids": service_ids(handle) if in_queue else []}
    awaited = receipt is None
    facts |= {"handle": handle, "backend": session.backend.identity()} if awaited else {}
    # The name tells which are awaited, so that no other has to be read.
    session.store.put("records", f"ended-{job_id}{'-open' * awaited}", Document(facts))
    session.ledger.amend(job_id, charge)


def settle(session: Session) -> int:
    """Ask again for the receipts that were not ready. It gives the number still awaited."""
    store, backend, awaited = session.store, session.backend, 0
    if backend is None or not backend.queues:
        return 0
    settled = set(map(job_of, store.names("records", "receipt-")))
    for name in store.names("records", "ended-"):
        if "-open-" not in name or job_of(name) in settled:
            continue
        try:
            facts = store.get(name).description
        except DamagedRunError:  # the job goes on counting for all that it was allowed
            continue
        if not backend.identity().items() <= facts["backend"].items():
            continue
        if (receipt := _receipt(session, facts["handle"])) is None:
            awaited += 1
            continue
        reported = charge_facts(replace(charge_of(facts), receipt=receipt))
        document = Document({"job_id": facts["job_id"], **reported})
        store.put("records", f"receipt-{facts['job_id']}", document)
        session.ledger.amend(facts["job_id"], charge_of(document.description))
    return awaited


def _receipt(session: Session, handle: Any) -> Receipt | None:
    """None if the request fails, which must not cost a result. It is asked for again later."""
    assert session.backend is not None
    try:
        return session.backend.receipt(handle)
    except JobLostError:
        return Receipt()
    except (BackendError, OSError):
        return None
