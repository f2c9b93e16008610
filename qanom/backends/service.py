"""What the adapters of vendors' services have in common."""

from __future__ import annotations

import importlib
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np

from qanom.backends.base import service_ids
from qanom.backends.charges import Receipt
from qanom.backends.placed import PlacedBackend
from qanom.backends.retries import (
    TRANSIENT_STATUSES,
    ServiceUnavailableError,
    causes_of,
    http_status,
    one_line,
    with_retries,
)
from qanom.backends.sweeps import Layout, Sweep, in_requests
from qanom.core.identity import new_id
from qanom.errors import (
    BackendError,
    JobCancelledError,
    JobFailedError,
    JobLostError,
    JobRefusedError,
    PartlyAcceptedError,
    QanomError,
)
from qanom.records import Job, Result, Template

T = TypeVar("T")

# For each circuit of a request: its bits (shot, measured qubit), or why it failed.
Rows = Sequence[np.ndarray | str]

# The reason of a row or a job that has no result because it was cancelled.
CANCELLED = "it was cancelled"

_MAY_PASS = (*TRANSIENT_STATUSES, *range(520, 530))  # with those of Cloudflare's gateways


@dataclass(frozen=True)
class Submission:
    """One request to a service. Its name is unique, so the job can be looked up by it."""

    sweeps: Sequence[Sweep]
    shots: int
    name: str
    allowed_seconds: float | None = None


class _Refusal(JobRefusedError):
    """With an HTTP status `code` that may pass, the job is offered again."""

    reason: str
    code: int | None


class ServiceBackend(PlacedBackend):
    """Turns jobs into sweeps, bits into shots, and a client's errors into one line.

    An adapter implements `_send` and `_collect`. Where its service can, it adds `_look_up`,
    `_cancel` and `_receipt`. Each handles one of the service's jobs, whose id is its *ticket*. A
    job of qanom's has several tickets if its circuits do not fit in one request.
    """

    # As messages name it.
    vendor: ClassVar[str]
    # Where a stored job's details give the service's id for it.
    job_key: ClassVar[str] = "service_job"

    # A request that is repeated under the same name makes no second job.
    idempotent: ClassVar[bool] = False
    # One request takes any calibration, however small the jobs of rows are kept.
    takes_whole_calibrations: ClassVar[bool] = False

    paid = True
    reproducible = False

    @abstractmethod
    def _send(self, submission: Submission) -> Any:
        """Create one job, with one request that is never repeated, and give the service's id."""

    @abstractmethod
    def _collect(self, ticket: Any, measured: Sequence[str]) -> Rows | str | None:
        """The job's rows, or why all of it failed, or None while it waits.

        `measured` names the qubits in the order of a row's bits. Without a queue, a ticket is any
        object, and this blocks.
        """

    def _look_up(self, name: str) -> Any:
        """The id of the job that `_send` gave this name, if there is one."""
        return None

    def _cancel(self, ticket: str) -> bool:
        """Ask for it to be stopped, and tell whether it was still waiting in the queue."""
        raise QanomError(f"{self.vendor} cannot cancel a job.")

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt | None:
        """What the service bills. `was_waiting` is True if this process cancelled it unstarted."""
        return Receipt()

    def _secrets(self) -> Sequence[str | None]:
        """The credentials that its client holds, which no message may quote."""
        return ()

    def _status(self, error: Exception) -> int | None:
        return http_status(error)

    def run(self, job: Job) -> Result:
        result = super().run(job) if self.queues else self.fetch(self.submit(job))
        assert result is not None
        return result

    def n_requests(self, template: Template, shots: int, circuits: int) -> int:
        return 1 if self.takes_whole_calibrations else super().n_requests(template, shots, circuits)

    def submit(self, job: Job) -> dict[str, Any]:
        sweeps = [Sweep.of(part, self.program(part.template)) for part in (job, *job.riders)]
        requests = in_requests(sweeps, self._rows_a_request(job))
        tickets, stem = service_ids(job.begun), f"qanom-{job.id or new_id()}"
        in_doubt = bool(job.begun and job.begun["in_doubt"])
        for number, part in list(enumerate(requests))[len(tickets) :]:
            submission = Submission(part, job.shots, _name(stem, number), job.allowed_seconds)
            try:
                tickets.append(self._offer(submission))
            except _Refusal as error:
                if not (tickets or in_doubt):
                    raise
                raise self._in_part(job, tickets, in_doubt, error.reason, error.code) from None
            in_doubt = False
        return self._handle(job, tickets)

    def _offer(self, submission: Submission) -> Any:
        with self._asking():
            try:
                return self._send(submission)
            except QanomError:
                raise
            except Exception as error:
                status = self._status(error) or 0
                if 400 <= status < 500 and status != 408:
                    raise self._refusal(self._reason(error), status) from None
                # After a time-out the request may yet arrive. After a 503 the service can tell.
                if status != 503 or type(self)._look_up is ServiceBackend._look_up:
                    raise
                reason = self._reason(error)
            if (ticket := self._look_up(submission.name)) is None:
                raise self._refusal(reason, 503)
            return ticket

    def find(self, job: Job) -> dict[str, Any] | None:
        tickets, wanted = list[str](), len(_sizes(self._handle(job, [])))
        while len(tickets) < wanted:
            with self._asking():
                found = self._look_up(_name(f"qanom-{job.id}", len(tickets)))
            if found is None:
                if not self.idempotent:
                    return None
                # It may have arrived and not be listed yet. Offering it again settles that.
                raise self._in_part(job, tickets, True, "its answer was lost")
            tickets += found.split()
        return self._handle(job, tickets)

    def fetch(self, handle: dict[str, Any]) -> Result | None:
        layouts = [Layout(**layout) for layout in handle["layouts"]]
        tickets, sizes = self._tickets(handle), _sizes(handle)
        rows: list[np.ndarray | str] = []
        for ticket, size in zip(tickets, sizes, strict=False):
            with self._asking(about=ticket):
                if (part := self._collect(ticket, layouts[0].qubits)) is None:
                    return None
            if not isinstance(part, str) and len(part) != size:
                part = f"it returned {len(part)} results for {size} circuits"
            rows += [part] * size if isinstance(part, str) else part
        rows += [CANCELLED] * (sum(sizes) - len(rows))  # they were never sent
        reasons = [row for row in rows if isinstance(row, str)]
        if len(reasons) == len(rows):
            raise self._failure(handle["ticket"], reasons[0])
        finished = (None if isinstance(row, str) else row for row in rows)
        shots, *riders = (layout.shots(list(islice(finished, layout.n_rows))) for layout in layouts)
        failure = one_line(reasons[0], self._secrets()) if reasons else None
        return Result(shots, False, handle["details"], tuple(riders), failure, CANCELLED in reasons)

    def cancel(self, handle: dict[str, Any]) -> None:
        errors = []
        for ticket in reversed(self._tickets(handle)):
            try:
                with self._asking(about=ticket):
                    if self._cancel(ticket):
                        self._stopped_waiting.add(ticket)
            except BackendError as error:  # one that has finished must not shield the others
                errors.append(error)
        if errors:
            raise errors[0]

    @cached_property
    def _stopped_waiting(self) -> set[str]:
        return set()

    def receipt(self, handle: dict[str, Any]) -> Receipt | None:
        tickets, sizes = self._tickets(handle), _sizes(handle)
        receipts, run = [], sum(sizes[len(tickets) :]) if handle.get("in_doubt") else 0
        for ticket, size in zip(tickets, sizes, strict=False):
            with self._asking(about=ticket):
                if (receipt := self._receipt(ticket, ticket in self._stopped_waiting)) is None:
                    return None
            receipts.append(receipt)
            run += size if receipt.circuits_run is None else receipt.circuits_run
        seconds, cost = (
            _sum([getattr(receipt, name) for receipt in receipts]) for name in ("seconds", "cost")
        )
        return Receipt(seconds, cost, run if run < sum(sizes) else None)

    def _rows_a_request(self, job: Job) -> int:
        if self.takes_whole_calibrations:
            return sys.maxsize
        return max(1, self.most_rows(job.template.placed_as or job.template, job.shots))

    def _tickets(self, handle: dict[str, Any]) -> list[Any]:
        return service_ids(handle) if self.queues else handle["ticket"]

    def _handle(self, job: Job, tickets: list[Any]) -> dict[str, Any]:
        placed = job.placed or self.placement(job.template)
        layouts = [asdict(Layout.of(part, placed["measured"])) for part in (job, *job.riders)]
        ticket = " ".join(tickets) if self.queues else tickets
        details = {**placed, self.job_key: ticket} if self.queues else placed
        rows = self._rows_a_request(job)
        return {"ticket": ticket, "rows": rows, "layouts": layouts, "details": details}

    def _in_part(
        self, job: Job, tickets: list[Any], in_doubt: bool, reason: str, code: int | None = None
    ) -> BackendError:
        """The error for a job that was accepted in part. If `in_doubt`, more may have arrived."""
        handle = self._handle(job, tickets) | {"in_doubt": in_doubt}
        said = (
            f"{self.vendor} took {len(tickets)} of a job's {len(_sizes(handle))} part(s): {reason}."
        )
        if not self.queues:
            return JobFailedError(f"{said} Finished jobs are kept: run again to send it anew.")
        remedy = "They are kept and counted: run again to send the rest, or use qanom cancel."
        return PartlyAcceptedError(f"{said} {remedy}", handle, code)

    def _repeating(self, request: Callable[[], T]) -> T:
        """Make a request that costs nothing, and repeat it after transient errors."""

        def ask() -> T:
            with self._asking():
                return request()

        return with_retries(ask, self.retry_seconds)

    def _failure(self, ticket: Any, reason: str) -> JobFailedError:
        job = f"job {ticket}" if self.queues else "job"
        return (JobCancelledError if reason == CANCELLED else JobFailedError)(
            f"The {job} failed at {self.vendor}: {one_line(reason, self._secrets())}. Finished "
            "jobs are kept: run again to send its circuits anew."
        )

    def _refusal(self, reason: str, status: int | None = None) -> JobRefusedError:
        reason = one_line(reason, self._secrets())
        refusal = _Refusal(
            f"{self.vendor} did not take the job: {reason}. It is not counted, and finished jobs "
            "are kept."
        )
        refusal.reason, refusal.code = reason, status
        return refusal

    @contextmanager
    def _asking(self, about: Any = None) -> Iterator[None]:
        """Replace a client's error, which may quote a credential, by one of qanom's.

        `about` is the ticket of the job that the request names.
        """
        try:
            yield
        except QanomError:
            raise
        except Exception as error:
            status, reason = self._status(error), self._reason(error)
            if isinstance(about, str) and status in (404, 410):
                raise JobLostError(
                    f"{self.vendor} does not know the job {about}: it has lost it, or this is "
                    "another account than the one that sent it."
                ) from None
            if status in _MAY_PASS or (status is None and any(map(_is_outage, causes_of(error)))):
                message = f"{self.vendor} is not available: {reason}."
                raise ServiceUnavailableError(message) from None
            raise BackendError(f"A request to {self.vendor} failed: {reason}.") from None

    def _reason(self, error: Exception) -> str:
        status = self._status(error)
        text = "its credentials were refused" if status == 401 else str(error)
        reason = one_line(text, self._secrets()) or type(error).__name__
        return f"{reason} (status {status})" if status else reason


def _name(stem: str, number: int) -> str:
    return f"{stem}-{number}" if number else stem


def _sizes(handle: dict[str, Any]) -> list[int]:
    """The circuits in each request. An older handle had one request in all, or one a circuit."""
    total = sum(Layout(**layout).n_rows for layout in handle["layouts"])
    most = handle.get("rows") or (1 if len(service_ids(handle)) > 1 else total)
    return [min(most, total - start) for start in range(0, total, most)]


def _sum(figures: Sequence[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def _is_outage(error: BaseException) -> bool:
    """Each HTTP library has its own classes for these, under the same names."""
    names = [kind.__name__ for kind in type(error).__mro__]
    return any(word in name for name in names for word in ("Connect", "Timeout", "RetryError"))


def require(module: str, extra: str) -> Any:
    """A module of a vendor's SDK."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise QanomError(
            f"This backend needs {error.name}, which is not installed. Install it with "
            f"`pip install 'qanom-cirq[{extra}]'`, or `pip install '.[{extra}]'` in qanom's folder."
        ) from None


def comes_from(thing: Any, *packages: str) -> bool:
    """Whether its class, or one of its bases, is defined there. Nothing is imported to tell."""
    return any(kind.__module__.startswith(packages) for kind in type(thing).__mro__)
