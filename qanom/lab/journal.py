"""One job, from its intent to its receipt. Each step is stored, so none is lost or sent twice."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from qanom.backends import Backend
from qanom.backends.base import service_ids
from qanom.backends.charges import Charge, Receipt
from qanom.backends.retries import with_retries
from qanom.core.identity import digest, mix, new_id
from qanom.devices.calibration.lanes import lanes_of
from qanom.errors import (
    BackendError,
    DamagedRunError,
    JobCancelledError,
    JobFailedError,
    JobLostError,
    JobRefusedError,
    PartlyAcceptedError,
    QanomError,
)
from qanom.lab.experiment import Experiment
from qanom.lab.extras import Calibration, Extra, extra_of, facts_of
from qanom.lab.forms import form_for
from qanom.lab.ledger import charge_facts, charge_of, job_of
from qanom.lab.pending import has_returned
from qanom.lab.prices import Bill
from qanom.lab.results import check_shots, store_extra, store_rows
from qanom.lab.schedule import Order
from qanom.lab.session import Session
from qanom.lab.shortfall import Rectangle
from qanom.records import Cost, Job, Result, Template
from qanom.store import Document
from qanom.store.folder import now
from qanom.store.formats import upgraded_intent
from qanom.store.segments import Batch, SegmentHeader, batch_document, read_batch


@dataclass
class Flight:
    """A job between its intent and its result. It has a batch of rows, an extra, or both."""

    experiment: Experiment
    batch: Batch | None
    facts: dict[str, Any]
    handle: Any = None
    # Whether the handle has only some of the job's requests.
    partial: bool = False
    # Where its batch lies in the plan, if this command sent it.
    piece: Rectangle | None = None

    @classmethod
    def announced(cls, order: Order, batch: Batch | None, charge: Charge, rest: Bill) -> Flight:
        """A new job, entered in the ledger and, if its shots are scarce, stored as an intent."""
        experiment, extra = order.experiment, order.extra
        session, backend, job_id = experiment.session, experiment.backend, new_id()
        facts: dict[str, Any] = {"job_id": job_id, "sent": now(), "seeded": backend.reproducible}
        templates = [experiment.template] if batch is not None else []
        templates += [template for template, _ in extra.parts(experiment.template)] if extra else []
        facts |= {"compiled": [_stored_circuit(experiment, template) for template in templates]}
        facts |= {"snapshot": _stored_snapshot(experiment), "versions": backend.versions()}
        facts |= {"lanes": experiment.n_lanes, "details": backend.placement(experiment.template)}
        charge = session.ledger.reserve(job_id, charge, experiment.terms.budget, rest)
        facts |= charge_facts(charge) | (facts_of(extra) if extra else {})
        if batch is not None:
            intent = batch_document(batch, facts | {"readout": order.readout})
        else:
            assert extra is not None
            size = {"circuits": extra.cost.circuits, "requested_shots": extra.shots}
            intent = Document(facts | size)
        if backend.scarce:
            stored = session.store.put("pending", f"{experiment.key}-{job_id}", intent)
            try:
                session.ledger.enter(job_id, charge)
            except QanomError:  # a full disk, before anything was sent
                for name in (stored, *session.store.names("records", f"sent-{job_id}-")):
                    session.store.finish(name)
                raise
        return cls(experiment, batch, intent.description, piece=order.piece)

    @classmethod
    def unfinished(cls, experiment: Experiment) -> Iterator[Flight]:
        """The jobs that were announced earlier, by any process, each with its handle if stored."""
        store = experiment.store
        experiment.catalog.refresh()
        for name in store.names("pending", f"{experiment.key}-"):
            intent, batch = store.get(name), None
            if "key" in intent:
                batch = read_batch(upgraded_intent(intent, experiment.facts))
            flight = cls(experiment, batch, intent.description)
            for stored in store.names("pending", f"handle-{flight.id}-"):
                facts = store.get(stored).description
                flight.handle, flight.partial = facts["handle"], facts.get("partial", False)
            if has_returned(experiment, intent):
                flight._close("finished")
                continue
            if experiment.backend.scarce:
                experiment.session.ledger.enter(flight.id, flight.charge)
            yield flight

    @property
    def id(self) -> str:
        return self.facts["job_id"]

    @property
    def backend(self) -> Backend:
        return self.experiment.backend

    @property
    def charge(self) -> Charge:
        return charge_of(self.facts)

    @property
    def cost(self) -> Cost:
        return Cost(self.facts["circuits"], self.charge.shots)

    @property
    def extra(self) -> Extra | None:
        return extra_of(self.facts)

    def job(self) -> Job:
        jobs = [] if self.batch is None else [self._job_of(self.batch)]
        first, *riders = jobs + (self.extra.jobs(self.experiment) if self.extra else [])
        return replace(
            first,
            id=self.id,
            riders=tuple(riders),
            placed=self.facts.get("details"),
            allowed_seconds=self.facts.get("allowed_seconds"),
        )

    def _job_of(self, batch: Batch) -> Job:
        experiment, plan, n_lanes = self.experiment, batch.plan, self.facts.get("lanes", 1)
        n_twirls = experiment.template.n_twirls
        return Job(
            template=experiment.template,
            points=experiment.feature_map.parameters(plan.points.angles),
            left=plan.left,
            right=plan.right,
            settings=batch.setting_values,
            seeds=mix(mix(int(experiment.key, 16), plan.keys)[:, None], plan.settings),
            shots=batch.shots,
            first_shot=batch.first_shot,
            twirls=plan.settings[None] % n_twirls if n_twirls > 1 else None,
            form=form_for(experiment, batch.shots),
            lanes=lanes_of(plan.keys, n_lanes) if n_lanes > 1 else None,
        )

    def submit(self) -> None:
        """Send it, or the rest of it if the service has accepted a part."""
        job = replace(self.job(), begun=self.handle)
        # Until the service answers, the stored job must be one that it has to be asked about.
        if self.handle is not None:
            self._finish("handle")
            self.handle, self.partial = None, False
        try:
            with _interrupt_deferred() if self.backend.queues else nullcontext():
                self.accepted(self.backend.submit(job))
        except PartlyAcceptedError as error:
            self.accepted(error.handle, True)
            raise
        except JobRefusedError:
            self.give_up("refused")
            raise
        except Exception:
            if not self.recover(self.backend.retry_seconds) or self.partial:
                raise

    def accepted(self, handle: Any, partial: bool = False) -> None:
        self.handle, self.partial = handle, partial
        if self.backend.queues:
            facts = {"job_id": self.id, **charge_facts(self.charge)}
            document = Document(facts | {"handle": handle, "partial": partial})
            self.experiment.store.put("pending", f"handle-{self.id}", document)

    def recover(self, retry_seconds: float) -> bool:
        """Whether the service has a job whose answer was lost. If not, the job is given up."""
        if not self.backend.queues:
            self.give_up("failed")
            return False
        try:
            handle = with_retries(partial(self.backend.find, self.job()), retry_seconds)
            if handle is None:
                self.give_up("lost")
            else:
                self.accepted(handle)
        except PartlyAcceptedError as error:
            self.accepted(error.handle, True)
        except JobRefusedError:
            self.give_up("refused")
        return self.handle is not None

    def fetch(self, retry_seconds: float) -> Result | None:
        """None while the job waits. If it has failed, it is given up and this raises."""
        try:
            return with_retries(partial(self.backend.fetch, self.handle), retry_seconds)
        except JobFailedError as error:
            self.give_up("cancelled" if isinstance(error, JobCancelledError) else "failed")
            raise

    def commit(self, result: Result) -> SegmentHeader | None:
        """Check the result and store it. If some circuits failed, it stores the rest and raises."""
        with _interrupt_deferred():
            headers, whole = self._store(result)
            self._close("finished" if whole else "cancelled" if result.cancelled else "failed")
        if not whole:
            raise (JobCancelledError if result.cancelled else JobFailedError)(
                f"Some circuits of a job failed: {result.failure or 'no shots came back'}. The "
                "others are kept: run again to send those anew."
            )
        return headers[0] if headers else None

    def _store(self, result: Result) -> tuple[list[SegmentHeader], bool]:
        """The new segments, and whether every circuit came back."""
        experiment, batch, extra = self.experiment, self.batch, self.extra
        returned, riders = [result.shots, *result.riders], extra.jobs(experiment) if extra else []
        shapes = ([] if batch is None else [batch.plan.shape]) + [job.shape for job in riders]
        for shots, shape in zip(returned, shapes, strict=False):
            check_shots(shots, shape, experiment.template.n_measured, bool(result.failure))
        # A service that returns more shots than were asked for may charge for them.
        if (factor := result.shots.counts.mean() / self.facts["requested_shots"]) > 1:
            self.facts = self.facts | charge_facts(self.charge.times(factor))
        facts = self.facts | {
            "experiment": experiment.key,
            "backend": experiment.facts["backend"]["name"],
            "paid": self.backend.paid,
            "seeded": self.backend.reproducible,
            "time": now(),
            "ordered": result.ordered,
            "details": dict(result.details),
        }
        of_extra = returned if batch is None else returned[1:]
        try:
            whole = extra is None or store_extra(experiment, extra, of_extra, facts)
        except JobFailedError:  # the bits are in the wrong order
            self.give_up("failed")
            raise
        if not whole:
            self._leave_unread()
        headers = [] if batch is None else store_rows(experiment, batch, result.shots, facts)
        return headers, whole and bool(result.shots.counts.all())

    def give_up(self, state: str) -> None:
        """Its circuits are lacking again. It still counts as charged, unless it was "refused"."""
        if self.batch is None and self.backend.queues:
            self._leave_unread()
        self._close(state)
        self.handle = None

    def _leave_unread(self) -> None:
        """Rows that wait for this calibration get a later one, and are not paid for again."""
        if isinstance(self.extra, Calibration):
            self.experiment.store.remember("unread", self.extra.key, lambda: Document({}))

    def _close(self, state: str) -> None:
        session = self.experiment.session
        if state == "refused":
            session.ledger.strike(self.id)
        elif self.backend.scarce:
            self._record_end(state)
        else:
            session.ledger.amend(self.id, self.charge)
        if self.backend.scarce:
            self._finish("handle")
            self._finish(self.experiment.key)

    def _record_end(self, state: str) -> None:
        """The job's last entry in the ledger. It keeps the handle while the receipt is awaited."""
        store, backend, handle = self.experiment.store, self.backend, self.handle
        if store.has_record("ended", self.id):
            return
        in_queue = backend.queues and handle is not None
        receipt = _receipt(backend, handle) if in_queue and state != "given up" else Receipt()
        charge = replace(self.charge, receipt=receipt, cancelled=state == "cancelled")
        facts = {"job_id": self.id, "state": state, "ended": now(), **charge_facts(charge)}
        facts |= {"service_ids": service_ids(handle) if in_queue else []}
        awaited = receipt is None
        facts |= {"handle": handle, "backend": backend.identity()} if awaited else {}
        # The name tells which are awaited, so that no other has to be read.
        store.put("records", f"ended-{self.id}{'-open' * awaited}", Document(facts))
        self.experiment.session.ledger.amend(self.id, charge)

    def _finish(self, stem: str) -> None:
        for name in self.experiment.store.names("pending", f"{stem}-{self.id}-"):
            self.experiment.store.finish(name)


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
        if (receipt := _receipt(backend, facts["handle"])) is None:
            awaited += 1
            continue
        job, charge = facts["job_id"], replace(charge_of(facts), receipt=receipt)
        store.put("records", f"receipt-{job}", Document({"job_id": job, **charge_facts(charge)}))
        session.ledger.amend(job, charge)
    return awaited


def _receipt(backend: Backend, handle: Any) -> Receipt | None:
    """None if the request fails, which must not cost a result. It is asked for again later."""
    try:
        return backend.receipt(handle)
    except JobLostError:
        return Receipt()
    except (BackendError, OSError):
        return None


def _stored_snapshot(experiment: Experiment) -> str | None:
    """Stored before the job is sent, so that a full disk stops the job before it is paid for."""
    if not (snapshot := experiment.backend.snapshot()):
        return None
    key = digest(snapshot)
    experiment.store.remember("snapshot", key, lambda: Document(snapshot))
    return key


def _stored_circuit(experiment: Experiment, template: Template) -> str | None:
    """The key of the record that has the circuit as it is sent."""
    store = experiment.store
    if not (store.persistent and (compiled := experiment.backend.compiled(template))):
        return None
    store.remember("compiled", compiled["key"], lambda: Document(compiled))
    return compiled["key"]


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """The first Ctrl-C waits until the block ends."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)
