"""Sends a schedule's jobs, many at a time, and collects them as they finish."""

from __future__ import annotations

import logging
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

from qanom.acquisition.experiment import Experiment
from qanom.acquisition.extras import BitOrderCheck, Calibration
from qanom.acquisition.journal import Flight
from qanom.acquisition.ledger import charge_of
from qanom.acquisition.needs import Needs
from qanom.acquisition.prices import Bill
from qanom.acquisition.receipts import settle
from qanom.acquisition.schedule import Order, Schedule, forecast_bill
from qanom.acquisition.session import Calibrated, Session
from qanom.acquisition.shortfall import Rectangle
from qanom.backends import Backend
from qanom.backends.charges import Charge
from qanom.backends.retries import with_retries
from qanom.errors import (
    BackendError,
    BudgetError,
    JobCancelledError,
    JobFailedError,
    JobLostError,
    JobRefusedError,
    PartlyAcceptedError,
    PendingJobsError,
    QanomError,
)
from qanom.records import Cost
from qanom.store import FolderStore
from qanom.store.segments import Batch, SegmentHeader

log = logging.getLogger("qanom")

Measured = list[tuple[Rectangle, SegmentHeader]]


def acquire(session: Session, needs: Needs, later: Needs | None = None) -> Measured:
    """See that the store holds the needs' shots, and give the pieces that were sent for it.

    Nothing is sent unless the budget also covers the `later` round.
    """
    schedule, store = Schedule.of(session, needs), session.store
    if schedule.is_empty and not schedule.awaited:
        return []
    # The budget is judged under the lock, but a job that is refused makes no folder.
    if session.backend is None or (isinstance(store, FolderStore) and not store.exists):
        schedule.check(later)
    experiments = {need.experiment.key: need.experiment for need in needs}.values()
    with store.writing():
        first = needs.parts[0].experiment
        dispatcher = Dispatcher(first.backend, first.terms.wait)
        for experiment in experiments:
            dispatcher.resume(experiment)
        dispatcher.sweep()
        # Another writer may have gone first, and earlier jobs may have come back or failed.
        schedule = Schedule.of(session, needs)
        dispatcher.check(schedule, later)
        for experiment in experiments:
            experiment.register()
        return dispatcher.carry_out(schedule, forecast_bill(later))


class Dispatcher:
    """Holds the jobs under way on one backend. The run's lock must be held."""

    def __init__(self, backend: Backend, wait: bool) -> None:
        self.backend, self.wait, self.retry_seconds = backend, wait, backend.retry_seconds
        self.flights: dict[str, Flight] = {}
        self.pieces: dict[str, Rectangle] = {}
        self.measured: Measured = []
        self.failures: list[Exception] = []
        self._plan_of = lru_cache(1)(lambda need: need.plan())

    def resume(self, experiment: Experiment) -> None:
        """Take over the jobs of earlier commands."""
        for name in experiment.catalog.damaged if not self.backend.scarce else ():
            assert isinstance(experiment.session.store, FolderStore)
            experiment.session.store.set_aside(name)
        for flight in Flight.unfinished(experiment):
            if (flight.handle is not None or self.recovered(flight)) and self._can_go_on(flight):
                self.flights[flight.id] = flight
                _adopt_calibration(flight)
            else:
                log.warning("An earlier job gave no result. Its circuits are planned anew.")

    def _can_go_on(self, flight: Flight) -> bool:
        """The rest of a job must run on the qubits that its accepted part got."""
        template = flight.experiment.template
        if flight.partial and flight.facts.get("details") != self.backend.placement(template):
            with suppress(QanomError):
                self.backend.cancel(flight.handle)
            flight.give_up("given up")
        return flight.handle is not None

    def sweep(self) -> None:
        """Collect those that have finished. A failure among them does not stop this command."""
        for flight in list(self.flights.values()):
            if not flight.partial:
                self._poll(flight)
        for error in self.failures:
            if not isinstance(error, JobFailedError):
                raise error
            log.warning("An earlier job failed, and is planned anew: %s", error)
        self.failures.clear()

    def check(self, schedule: Schedule, later: Needs | None) -> None:
        """Time that ended jobs were allowed is free again once their service reports on them."""
        pauses, deadline = self.backend.pauses(), time.monotonic() + self.retry_seconds
        while True:
            awaited = settle(schedule.session)
            try:
                return schedule.check(later, settled=True)
            except BudgetError:
                if not (awaited and self.wait and time.monotonic() < deadline):
                    raise
                schedule.check(later)
                if (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    def carry_out(self, schedule: Schedule, later: Bill) -> Measured:
        """`later` is the forecast of the next round, which keeps its share of the limit."""
        for flight in [flight for flight in self.flights.values() if flight.partial]:
            self._complete(flight)
        readouts = {order.readout for order in schedule.orders}
        others = [
            self.flights.pop(key)
            for key, flight in list(self.flights.items())
            if key not in schedule.awaited and not (flight.extra and flight.extra.key in readouts)
        ]
        unsent, rest = len(schedule.orders), schedule.bill + later
        try:
            self._await_check()
            for order in schedule.orders:
                self._wait_until_fewer_than(self.backend.max_in_flight())
                if self.backend.reports_usage and order.experiment.terms.budget.max_cost:
                    self._collect_oldest()
                if self.failures:
                    break
                rest -= Bill.of([charge := schedule.charge(order)])
                self._send(order, charge, rest)
                unsent -= 1
                if isinstance(order.extra, BitOrderCheck):
                    self._await_check()
            self._wait_until_fewer_than(1)
        except _TimeIsUp:
            if not self.failures:
                waiting = [*self.flights.values(), *others]
                cost = sum((flight.cost for flight in waiting), Cost())
                advice = self.backend.left_waiting([flight.job() for flight in waiting])
                if unsent:
                    advice += f" That also sends {unsent:,} more job(s), which wait for these."
                raise PendingJobsError(len(waiting), cost.circuits, cost.shots, advice) from None
        if self.failures:
            raise self.failures[0]
        return self.measured

    def _await_check(self) -> None:
        """A wrong order of bits would swap rows between lanes, so nothing else is sent meanwhile.

        On one lane it would leave a kernel as it is, which is not worth a second wait in a queue.
        """
        for flight in list(self.flights.values()):
            if isinstance(check := flight.extra, BitOrderCheck):
                self._poll(flight)
                if check.lanes > 1 and flight.id in self.flights:
                    self._wait_until_fewer_than(1)
                return

    def _collect_oldest(self) -> None:
        """What they used then counts before the next job goes out."""
        while (flight := next(iter(self.flights.values()), None)) is not None:
            self._poll(flight)
            if flight.id in self.flights:
                return

    def _send(self, order: Order, charge: Charge, rest: Bill) -> None:
        """Every attempt is a job of its own in the ledger, unless it adds to an accepted part."""
        attempts: list[Flight] = []

        def attempt() -> None:
            if not attempts or not attempts[-1].partial:
                attempts.append(Flight.announced(order, self._batch(order), charge, rest))
            self._offer(attempts[-1])

        with_retries(attempt, self.retry_seconds)
        flight = self.flights[attempts[-1].id] = attempts[-1]
        latest = order.experiment.session.calibrations
        if order.piece is not None:
            self.pieces[flight.id] = order.piece
            if order.readout is not None and order.extra is None:
                if getattr(latest.get(order.experiment.key), "key", None) != order.readout:
                    latest[order.experiment.key] = Calibrated(order.readout)
                latest[order.experiment.key].shots += order.shots

    def _complete(self, flight: Flight) -> None:
        """The ledger has had all of the job from the start, but this command's limit decides."""
        experiment, own = flight.experiment, Bill.of([charge_of(flight.facts)])
        spent = experiment.session.ledger.spent() - own
        experiment.terms.budget.check(spent, own, self.backend.paid)

        def attempt() -> None:
            if not flight.partial:
                raise JobFailedError("The rest of a job was lost. Run again to send it anew.")
            self._offer(flight)

        with_retries(attempt, self.retry_seconds)

    def _offer(self, flight: Flight) -> None:
        job = flight.reopened()
        try:
            with _interrupt_deferred() if self.backend.queues else nullcontext():
                flight.accepted(self.backend.submit(job))
        except PartlyAcceptedError as error:
            flight.accepted(error.handle, True)
            raise
        except JobRefusedError:
            flight.give_up("refused")
            raise
        except Exception:
            if not self.recovered(flight) or flight.partial:
                raise

    def _batch(self, order: Order) -> Batch | None:
        if (piece := order.piece) is None:
            return None
        plan = self._plan_of(order.need)
        settings = plan.settings[piece.settings]
        values = order.experiment.setting_values(int(plan.settings.max()) + 1)[settings]
        return Batch(plan.subset(piece.positions, settings, piece.shots), values, piece.first_shot)

    def recovered(self, flight: Flight) -> bool:
        """A request whose answer was lost may have arrived all the same. If not, it is given up."""
        try:
            handle = None
            if self.backend.queues:
                find = partial(self.backend.find, flight.job())
                handle = with_retries(find, self.retry_seconds)
            if handle is None:
                flight.give_up("lost" if self.backend.queues else "failed")
            else:
                flight.accepted(handle)
        except PartlyAcceptedError as error:
            flight.accepted(error.handle, True)
        except JobRefusedError:
            flight.give_up("refused")
        return flight.handle is not None

    def collect(self, flight: Flight, can_store: bool = True) -> bool:
        """Whether the job has finished and is stored. It raises if it failed, or part of it."""
        try:
            fetch = partial(self.backend.fetch, flight.handle)
            if (result := with_retries(fetch, self.retry_seconds)) is None:
                return False
        except JobFailedError as error:
            flight.give_up("cancelled" if isinstance(error, JobCancelledError) else "failed")
            raise
        if not can_store:
            raise QanomError("It has results, which only the command that sent it can collect.")
        with _interrupt_deferred():
            header = flight.commit(result)
        if header is not None and flight.id in self.pieces:
            self.measured.append((self.pieces[flight.id], header))
        return True

    def _poll(self, flight: Flight) -> None:
        """One job's failure does not keep the others from being collected."""
        try:
            if not self.collect(flight):
                return
        except BackendError as error:
            if not self.backend.queues:
                flight.give_up("failed")
            elif isinstance(error, JobLostError):
                error.args = (f"{error} {_how_to_give_up(flight)}",)
            self.failures.append(error)
        del self.flights[flight.id]

    def _wait_until_fewer_than(self, count: int) -> None:
        pauses = self.backend.pauses()
        while (before := len(self.flights)) >= count:
            for flight in list(self.flights.values()):
                self._poll(flight)
                if len(self.flights) < count:
                    return
            if len(self.flights) < before:
                pauses = self.backend.pauses()
            if not self.wait or (pause := next(pauses, None)) is None:
                raise _TimeIsUp
            time.sleep(pause)


def _how_to_give_up(flight: Flight) -> str:
    store = flight.experiment.session.store
    if not isinstance(store, FolderStore):
        return "A kernel without these jobs measures their circuits anew."
    return f"To give the job up and go on, run: qanom cancel {shlex.quote(str(store.path))}"


def _adopt_calibration(flight: Flight) -> None:
    """One that an interrupted command sent ahead of its rows serves those that are still to go."""
    experiment, extra = flight.experiment, flight.extra
    if flight.batch is not None or not isinstance(extra, Calibration) or "sent" not in flight.facts:
        return
    if flight.facts.get("details") == experiment.backend.placement(experiment.template):
        age = datetime.now(UTC) - datetime.fromisoformat(flight.facts["sent"])
        since = time.monotonic() - (0 if flight.partial else age.total_seconds())
        experiment.session.calibrations[experiment.key] = Calibrated(extra.key, since)


class _TimeIsUp(Exception):
    pass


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
