"""What is written before a job is sent and when it returns, so that none is lost or sent twice."""

from __future__ import annotations

import logging
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from qanom.acquisition.budget import check_budget, shots_of
from qanom.acquisition.experiment import Experiment
from qanom.backends import Backend
from qanom.errors import BackendError
from qanom.identity import digest
from qanom.records import Cost, Job, Result, Shots
from qanom.store import Document
from qanom.store.folder import now

log = logging.getLogger("qanom")


def new_job_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Ticket:
    """A job's facts as they stood when it was sent, and its pending file, if it has one."""

    facts: dict[str, Any]
    pending: str | None


@dataclass
class Journal:
    experiment: Experiment
    backend: Backend
    max_shots: int | None

    def announce(self, request: Document) -> Ticket:
        """Charge a job to the budget and, if it is paid for, record it before it is sent."""
        session, key = self.experiment.session, self.experiment.key
        if self.max_shots is not None:
            session.spending.charge(self.max_shots, shots_of(request.description))
        facts = request.description | {"snapshot": self._stored_snapshot()}
        if not (self.backend.paid and session.store.persistent):
            return Ticket(facts, None)
        pending = Document(facts, request.variables)
        return Ticket(facts, session.store.put("pending", f"{key}-{facts['job_id']}", pending))

    def _stored_snapshot(self) -> str | None:
        """Stored before the job, so that a full disk cannot come between shots and their file."""
        if not (snapshot := self.backend.snapshot()):
            return None
        key = digest(snapshot)
        self.experiment.session.store.remember("snapshot", key, lambda: Document(snapshot))
        return key

    @contextmanager
    def receiving(self, ticket: Ticket, job: Job, result: Result) -> Iterator[dict[str, Any]]:
        """Checks a result and gives the description to store it under. Ctrl-C waits meanwhile."""
        experiment = self.experiment
        with _interrupt_deferred():
            _check_shots(result.shots, job)
            yield ticket.facts | {
                "experiment": experiment.key,
                "backend": experiment.facts["backend"]["name"],
                "paid": self.backend.paid,
                "seeded": self.backend.reproducible,
                "time": now(),
                "ordered": result.ordered,
                "details": dict(result.details),
            }
            if ticket.pending:
                experiment.session.store.finish(ticket.pending)
            experiment.usage.new += Cost(job.seeds.size, int(result.shots.counts.sum()))

    def unfinished(self) -> Iterator[tuple[Ticket, Document]]:
        """The paid jobs that an earlier process sent, and whose shots can still be fetched."""
        session = self.experiment.session
        for name in session.store.names("pending", f"{self.experiment.key}-"):
            request = session.store.get(name)
            job_id, shots = request.description["job_id"], shots_of(request.description)
            stored = [header.description["job_id"] for header in self.experiment.catalog.headers]
            if job_id in stored or session.store.names("records", f"readout-{job_id}-"):
                session.store.finish(name)
            elif not self.backend.has_job(job_id):
                # Sent again as it was, it would keep a batch size or a calibration of the past.
                log.warning(
                    "An earlier job of %s shots gave no result, and will be sent anew. If the "
                    "service charged for it, max_shots does not count that.",
                    f"{shots:,}",
                )
                session.store.finish(name)
            else:
                # It counts as spent already, but a lowered limit must still hold.
                spent = session.spending.spent() - shots
                check_budget(self.max_shots, spent, shots, self.backend.paid)
                yield Ticket(request.description, name), request


def _check_shots(shots: Shots, job: Job) -> None:
    sound = shots.data.ndim == 3 and shots.data.shape[:2] == shots.counts.shape == job.shape
    if sound and shots.form == "outcomes":
        sound = shots.counts.max() <= shots.data.shape[2]
    if not sound or shots.counts.min() < 1:
        raise BackendError(
            f"The backend was asked for {job.shape[0]} x {job.shape[1]} circuits and returned "
            f"shots of shape {shots.data.shape}, or none for some. They were not stored."
        )
    n_bits, kind = job.template.n_measured, shots.data.dtype.kind
    if shots.form == "outcomes" and not (
        (kind == "u" or (kind == "i" and shots.data.min() >= 0))
        and int(shots.data.max()) < 1 << n_bits
    ):
        raise BackendError(
            f"The backend returned outcomes that are not integers of {n_bits} bits. They were "
            "not stored."
        )


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)
