"""Sends a schedule's jobs, many at a time, and collects them as they finish."""

from __future__ import annotations

import logging
import shlex
import time
from contextlib import suppress
from functools import lru_cache

from qanom.backends import Backend
from qanom.backends.charges import Charge
from qanom.backends.retries import with_retries
from qanom.errors import (
    BackendError,
    BudgetError,
    JobFailedError,
    JobLostError,
    PendingJobsError,
    QanomError,
)
from qanom.lab.experiment import Experiment
from qanom.lab.extras import BitOrderCheck
from qanom.lab.journal import Flight, settle
from qanom.lab.needs import Need, Needs
from qanom.lab.pending import has_same_qubits
from qanom.lab.prices import Bill
from qanom.lab.schedule import Order, Schedule, forecast_bill
from qanom.lab.session import Calibrated, Session
from qanom.lab.shortfall import Rectangle
from qanom.records import Cost
from qanom.store import FolderStore
from qanom.store.segments import Batch, SegmentHeader

log = logging.getLogger("qanom")

Measured = list[tuple[Rectangle, SegmentHeader]]


def acquire(session: Session, needs: Needs, later: Needs | None = None) -> Measured:
    """Measure what the store lacks of the needs, and give the pieces that were sent.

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
        self.backend, self.wait = backend, wait
        self.flights: dict[str, Flight] = {}
        self.measured: Measured = []
        self.failures: list[Exception] = []
        self._plan_of = lru_cache(1)(Need.listed)

    def resume(self, experiment: Experiment) -> None:
        """Take over the jobs of earlier commands."""
        for name in experiment.catalog.damaged if not self.backend.scarce else ():
            assert isinstance(experiment.store, FolderStore)
            experiment.store.set_aside(name)
        for flight in Flight.unfinished(experiment):
            arrived = flight.handle is not None or flight.recover(self.backend.retry_seconds)
            if arrived and self._can_go_on(flight):
                self.flights[flight.id] = flight
            else:
                log.warning("An earlier job gave no result. Its circuits are planned anew.")

    def _can_go_on(self, flight: Flight) -> bool:
        """The rest of a job must run on the qubits that its accepted part got."""
        if flight.partial and not has_same_qubits(flight.experiment, flight.facts):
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
        """Check the budget. Waiting for receipts may free device time that jobs did not use."""
        pauses, deadline = self.backend.pauses(), time.monotonic() + self.backend.retry_seconds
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

        On one lane it would not change the kernel, so there the rows do not wait for the check.
        """
        for flight in list(self.flights.values()):
            if isinstance(check := flight.extra, BitOrderCheck):
                self._poll(flight)
                if check.lanes > 1 and flight.id in self.flights:
                    self._wait_until_fewer_than(1)
                return

    def _collect_oldest(self) -> None:
        """Collect finished jobs in order, so that their real usage counts before the next one."""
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
            attempts[-1].submit()

        with_retries(attempt, self.backend.retry_seconds)
        self.flights[attempts[-1].id] = attempts[-1]
        if order.readout is not None and order.extra is None:
            latest, key = order.experiment.session.calibrations, order.experiment.key
            if key not in latest or latest[key].key != order.readout:
                latest[key] = Calibrated(order.readout)
            latest[key].shots += charge.shots

    def _complete(self, flight: Flight) -> None:
        """Send the rest of a partly accepted job. It is in the ledger, but the limit may be new."""
        experiment, own = flight.experiment, Bill.of([flight.charge])
        spent = experiment.session.ledger.spent() - own
        experiment.terms.budget.check(spent, own, self.backend.paid)

        def attempt() -> None:
            if not flight.partial:
                raise JobFailedError("The rest of a job was lost. Run again to send it anew.")
            flight.submit()

        with_retries(attempt, self.backend.retry_seconds)

    def _batch(self, order: Order) -> Batch | None:
        if (piece := order.piece) is None:
            return None
        return piece.batch(*self._plan_of(order.need))

    def _poll(self, flight: Flight) -> None:
        """One job's failure does not keep the others from being collected."""
        try:
            if (result := flight.fetch(self.backend.retry_seconds)) is None:
                return
            if (header := flight.commit(result)) and flight.piece:
                self.measured.append((flight.piece, header))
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
    store = flight.experiment.store
    if not isinstance(store, FolderStore):
        return "A kernel without these jobs measures their circuits anew."
    return f"To give the job up and go on, run: qanom cancel {shlex.quote(str(store.path))}"


class _TimeIsUp(Exception):
    pass
