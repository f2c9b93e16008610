"""The ledger of what was sent. Whatever may have been charged counts against the budget."""

from __future__ import annotations

import json
import secrets
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import filelock

from qanom.backends.charges import Charge, Estimated, Receipt
from qanom.errors import DamagedRunError
from qanom.lab.prices import Bill, Budget
from qanom.store import Document, Store
from qanom.store.folder import now
from qanom.store.formats import billed_counts

_NOTHING = Charge(0, 0, 0, Estimated())
# Clones on several threads share a ledger.
_COUNTING = threading.Lock()


def charge_of(facts: dict[str, Any]) -> Charge:
    """What a stored job counts for."""
    estimated, receipt = facts.get("estimated"), Receipt(**facts.get("receipt", {}))
    return Charge(
        **billed_counts(facts),
        estimated=Estimated(**estimated) if estimated else None,
        allowed_seconds=facts.get("allowed_seconds"),
        receipt=None if receipt == Receipt() else receipt,
        cancelled=facts.get("state") == "cancelled",
    )


def charge_facts(charge: Charge) -> dict[str, Any]:
    """What `charge_of` reads back."""
    facts = asdict(charge)
    billed = {name: facts.pop(name) for name in ("jobs", "circuits", "shots")}
    state = {"state": "cancelled"} if facts.pop("cancelled") else {}
    return {"billed": billed, **state} | {k: v for k, v in facts.items() if v is not None}


def job_of(name: str) -> str:
    """The job that a record of the ledger is about."""
    return name.split("-")[1]


class Ledger(ABC):
    """Each job's charge, from before it is sent."""

    # Gives the estimate for a job that was stored without one. It needs the device.
    estimating: Callable[[Charge], Estimated | None] | None = None

    @abstractmethod
    def spent(self) -> Bill:
        """All that may have been charged."""

    @abstractmethod
    def reserve(self, job_id: str, charge: Charge, budget: Budget, rest: Bill) -> Charge:
        """The charge with its allowed device time, if it and the `rest` fit the budget."""

    def enter(self, job_id: str, charge: Charge) -> None:  # noqa: B027
        """From now on the job counts, whatever becomes of its files."""

    @abstractmethod
    def amend(self, job_id: str, charge: Charge) -> None:
        """For a job that turned out to count for more or less than was reserved."""

    def strike(self, job_id: str) -> None:
        """For a job that the service certainly did not accept."""
        self.amend(job_id, _NOTHING)


class StoredLedger(Ledger):
    """Counts all that a run holds or has sent, whichever process asked for it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Each round starts with `spent`, under the run's lock, so its jobs need only be added.
        self._charges: dict[str, Charge] = {}
        self._running: Bill | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(StoredLedger(self._store))

    def entries(self) -> dict[str, dict[str, Any]]:
        """The latest facts of each job that was entered and not struck.

        A job's counts are also in its first record's file name, so they survive damage to the file.
        """
        store, entries = self._store, {}
        for name in store.names("records", "sent-"):
            billed = zip(("jobs", "circuits", "shots"), name.split("-")[2:5], strict=True)
            entries[job_of(name)] = {"billed": {kind: int(count) for kind, count in billed}}
            with suppress(DamagedRunError):
                entries[job_of(name)] |= store.description(name)
        for name in store.names("records", "ended-") + store.names("records", "receipt-"):
            with suppress(DamagedRunError):
                entries[job_of(name)] = entries.get(job_of(name), {}) | store.description(name)
        refused = set(map(job_of, store.names("records", "refused-")))
        return {job: facts for job, facts in entries.items() if job not in refused}

    def spent(self) -> Bill:
        store = self._store
        charges = {job: charge_of(facts) for job, facts in self.entries().items()}
        held = store.names("segments") + store.names("pending")
        held += store.names("records", "readout-") + store.names("records", "order-")
        for facts in map(store.description, held):
            known, charge = charges.get(facts["job_id"]), charge_of(facts)
            if known is None or charge.shots > known.shots:
                charges[facts["job_id"]] = charge
        self._charges = {job: self._counted(charge) for job, charge in charges.items()}
        self._running = Bill.of(self._charges.values())
        return self._running

    def _counted(self, charge: Charge) -> Charge:
        if charge.estimated is None and self.estimating is not None:
            charge = replace(charge, estimated=self.estimating(charge))
        return charge.as_run()

    def reserve(self, job_id: str, charge: Charge, budget: Budget, rest: Bill) -> Charge:
        """The run's lock is held until the store lists the job."""
        if not budget.is_set:
            return replace(charge, allowed_seconds=None)
        charge = budget.admit(self._running or self.spent(), charge, rest)
        self.amend(job_id, charge)
        return charge

    def enter(self, job_id: str, charge: Charge) -> None:
        counts = charge.jobs, charge.circuits, charge.shots
        facts = {"job_id": job_id, **(own := charge_facts(charge))["billed"], **own, "time": now()}
        self._store.remember("sent", "-".join(map(str, (job_id, *counts))), lambda: Document(facts))

    def amend(self, job_id: str, charge: Charge) -> None:
        if self._running is not None:
            before = Bill.of([self._charges[job_id]] if job_id in self._charges else [])
            self._charges[job_id] = self._counted(charge)
            self._running += Bill.of([self._charges[job_id]])
            self._running -= before

    def strike(self, job_id: str) -> None:
        self._store.put("records", f"refused-{job_id}", Document({"job_id": job_id}))
        super().strike(job_id)


class SharedLedger(Ledger):
    """Without a run folder, a kernel and its copies, in any process, count in one small file."""

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir()) / f"qanom-spent-{secrets.token_hex(16)}"
        self._seen: dict[str, Charge] = {}
        self._counts = Counter[Charge]()
        # The file's first line, and how far it was read. Copies that outlive it start another.
        self._read = b"", 0
        for path in (self._path, self._path.with_suffix(".lock")):
            weakref.finalize(self, path.unlink, missing_ok=True)

    def __getstate__(self) -> dict[str, object]:
        self.spent()
        return vars(self) | {"estimating": None}

    def spent(self) -> Bill:
        with _COUNTING:
            with suppress(FileNotFoundError):
                self._read_on()
            return Bill(+self._counts)

    def _read_on(self) -> None:
        with self._path.open("rb") as file:
            first, (known, end) = file.readline(), self._read
            file.seek(end := end if first == known else 0)
            # Another process may be in the middle of a line.
            for line in takewhile(lambda line: line.endswith(b"\n"), file):
                job, facts = json.loads(line)
                self._note(job, charge_of(facts))
                end += len(line)
            self._read = first, end

    def _note(self, job_id: str, charge: Charge) -> None:
        if job_id in self._seen:
            self._counts[self._seen[job_id].as_run()] -= 1
        self._seen[job_id] = charge
        self._counts[charge.as_run()] += 1

    def reserve(self, job_id: str, charge: Charge, budget: Budget, rest: Bill) -> Charge:
        if not budget.is_set:
            return replace(charge, allowed_seconds=None)
        with filelock.FileLock(self._path.with_suffix(".lock")):
            self._write(job_id, charge := budget.admit(self.spent(), charge, rest))
        return charge

    def amend(self, job_id: str, charge: Charge) -> None:
        if job_id in self._seen:
            self._write(job_id, charge)

    def _write(self, job_id: str, charge: Charge) -> None:
        with _COUNTING, self._path.open("a") as file:
            file.write(json.dumps([job_id, charge_facts(charge)]) + "\n")
            self._note(job_id, charge)
