"""The jobs that must still be sent for some needs. It gives all counts, and writes nothing."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from qanom.backends.base import SEGMENT_BYTES
from qanom.backends.charges import Charge
from qanom.core.identity import new_id
from qanom.core.limits import check_disk
from qanom.devices.calibration.lanes import lanes_of
from qanom.devices.calibration.readout import CALIBRATION_SHOTS
from qanom.errors import MissingShotsError, QanomError
from qanom.lab.corrections import lost_calibration
from qanom.lab.experiment import Experiment
from qanom.lab.extras import BitOrderCheck, Calibration, Extra
from qanom.lab.forms import form_for, stored_bytes
from qanom.lab.needs import Need, Needs
from qanom.lab.pending import Pending
from qanom.lab.prices import Bill
from qanom.lab.reader import look_up
from qanom.lab.session import Calibrated, Session
from qanom.lab.shortfall import Rectangle, everything
from qanom.records import Cost, slots_of
from qanom.store import FolderStore

MAX_JOBS = 1_000_000
# Readout drifts with time, and calibrating it this often adds 1% to the shots.
_SHOTS_BETWEEN = 200 * CALIBRATION_SHOTS
_SECONDS_BETWEEN = 900


@dataclass(frozen=True)
class Order:
    """One job: a piece of a need, an extra, or both. `readout` names the piece's calibration."""

    experiment: Experiment
    extra: Extra | None = None
    readout: str | None = None
    need: Need | None = None
    piece: Rectangle | None = None

    @property
    def size(self) -> tuple[int, Extra | None, int]:
        """All that its charge depends on: device circuits of rows, its extra, and their shots."""
        extra = self.extra and replace(self.extra, key="")
        if self.piece is not None:
            return self.piece.device_circuits, extra, self.piece.shots
        assert extra is not None
        return 0, extra, extra.shots


@dataclass(frozen=True)
class _Shortfall:
    """What one experiment lacks, and the calibrations that are to be taken `again` or `coming`."""

    experiment: Experiment
    lacking: list[tuple[Need, Rectangle]]
    again: set[str]
    coming: set[str]

    def orders(self) -> Iterator[Order]:
        experiment, pieces = self.experiment, list[tuple[Need, Rectangle]]()
        for key in sorted(self.again):
            yield Order(experiment, Calibration.alone(experiment, key))
        for need, whole in self.lacking:
            pieces += [(need, piece) for piece in whole.split(*_room(experiment, whole))]
        yield from _calibrated(experiment, pieces, self.again | self.coming)


@dataclass
class Schedule:
    """`orders` are yet to be sent, in that order. `awaited` has the ids of jobs under way."""

    session: Session
    awaited: set[str] = field(default_factory=set)
    _shortfalls: list[_Shortfall] = field(default_factory=list)
    _checking: bool = False
    _charges: dict[object, Charge] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Session, needs: Needs) -> Schedule:
        schedule = cls(session)
        by_key: dict[str, list[Need]] = {}
        for need in needs:
            by_key.setdefault(need.experiment.key, []).append(need)
        for alike in by_key.values():
            schedule._add(alike[0].experiment, alike)
        return schedule

    def _add(self, experiment: Experiment, needs: Sequence[Need]) -> None:
        backend, pending = self.session.backend, Pending(experiment)
        experiment.catalog.refresh()
        pieces: list[tuple[Need, Rectangle]] = []
        again, lost = set[str](), set[str]()
        for need in needs:
            if experiment.catalog.headers or pending.catalog.headers:
                found = look_up(experiment, need.plan(), pending)
                lacking, again, lost = found.lacking, again | found.again, lost | found.lost
                self.awaited |= found.awaited
            else:
                lacking = everything(need.shape, need.shots)
            pieces += [(need, whole) for whole in _seated(need, lacking)]
        self.awaited |= set(pending.checks.values())
        self._checking |= bool(pending.checks)
        if (pieces or again) and (backend is None or backend.scarce):
            # Only shots that are free are measured again without being asked.
            for error in experiment.catalog.damaged.values():
                raise error
            if lost and backend is None:
                raise lost_calibration(min(lost))
        if pieces or again:
            coming = set(pending.calibrations)
            self._shortfalls.append(_Shortfall(experiment, pieces, again, coming))

    @property
    def is_empty(self) -> bool:
        return not self._shortfalls

    def _lacking(self) -> Iterator[tuple[Experiment, Rectangle]]:
        return ((s.experiment, whole) for s in self._shortfalls for _, whole in s.lacking)

    @cached_property
    def orders(self) -> list[Order]:
        if self._n_pieces > MAX_JOBS:
            raise QanomError(
                f"This takes {self._n_pieces:,} jobs, and the limit is {MAX_JOBS:,}. Take fewer "
                "rows or shots, or a larger --batch-size."
            )
        return list(chain(self._check_of_order(), *(lack.orders() for lack in self._shortfalls)))

    def _check_of_order(self) -> Iterator[Order]:
        """The check of bit order, on the widest circuit, unless this store has one that passed."""
        backend = self.session.backend
        if backend is None or not backend.checks_bit_order or self._checking or self.is_empty:
            return
        experiments = (lack.experiment for lack in self._shortfalls)
        widest = max(experiments, key=lambda each: each.n_lanes * each.template.n_measured)
        check = BitOrderCheck.of(widest)
        if check.n_circuits and not self.session.store.has_record("order", check.key):
            yield Order(widest, check)

    @cached_property
    def _n_pieces(self) -> int:
        return sum(_n_jobs(experiment, whole) for experiment, whole in self._lacking())

    @property
    def calibrations(self) -> list[Extra]:
        """All that is measured beside the rows. Past `MAX_JOBS` the jobs are not listed."""
        listed = self.session.calibrates and self._n_pieces <= MAX_JOBS
        return [order.extra for order in self.orders if order.extra] if listed else []

    @property
    def n_jobs(self) -> int:
        return self.bill.jobs

    @property
    def cost(self) -> Cost:
        parts = [*(whole for _, whole in self._lacking()), *self.calibrations]
        return sum((part.cost for part in parts), Cost())

    def charge(self, order: Order) -> Charge:
        if (key := (order.experiment, order.size)) not in self._charges:
            self._charges[key] = _charge(order.experiment, *order.size)
        return self._charges[key]

    @cached_property
    def bill(self) -> Bill:
        """What the device runs for it. Jobs past the limit are taken to be of one size."""
        if self._n_pieces <= MAX_JOBS:
            return Bill(Counter(map(self.charge, self.orders)))
        return Bill.of(
            _charge(one, whole.device_circuits, None, whole.shots, _n_jobs(one, whole))
            for one, whole in self._lacking()
        )

    @property
    def stored_bytes(self) -> int:
        """About what the jobs' shots will take on disk."""
        return sum(stored_bytes(experiment, whole.cost) for experiment, whole in self._lacking())

    def check(self, later: Needs | None = None, settled: bool = False) -> None:
        """Refuse what the budget, the disk or the backend cannot take, with `later` to follow.

        The time that earlier jobs were allowed counts only once the run is `settled`, that is,
        once their service has been asked what they used.
        """
        if self.is_empty:
            return
        session, ahead = self.session, _unbegun(later)
        if session.backend is None:
            cost = sum((need.cost for need in ahead), self.cost)
            raise MissingShotsError(cost.circuits, cost.shots)
        if (budget := self._shortfalls[0].experiment.terms.budget).is_set or session.backend.paid:
            spent = session.ledger.spent() if budget.is_set else Bill()
            if not settled:
                spent = Bill.of(replace(c, allowed_seconds=0) for c in spent.charges.elements())
            budget.check(spent, self.bill + forecast_bill(later), session.backend.paid)
        if isinstance(session.store, FolderStore):
            more = sum(stored_bytes(need.experiment, need.cost) for need in ahead)
            check_disk(self.stored_bytes + more, session.store.path)
        kinds = {(o.experiment.key, o.piece.shots): o.experiment for o in self.orders if o.piece}
        for (_, shots), experiment in kinds.items():
            # A stand-in for a user's map refuses here, before anything is sent.
            experiment.feature_map.parameters(np.empty((0, experiment.n_features)))
            session.backend.check_variants(experiment.template)
            session.backend.check(experiment.template, shots, form_for(experiment, shots))


def _unbegun(later: Needs | None) -> list[Need]:
    """A later round is only a forecast, so it counts only for experiments with no shots yet."""
    return [need for need in later or () if not need.experiment.catalog.headers]


def forecast_bill(later: Needs | None) -> Bill:
    return least_bill(_unbegun(later))


def least_bill(needs: Iterable[Need]) -> Bill:
    """A lower bound that lists no circuits: all lanes are full, and nothing is calibrated."""
    charges = []
    for need in needs:
        experiment, cost = need.experiment, need.cost
        if cost.circuits:
            circuits = math.ceil(cost.circuits / experiment.n_lanes)
            shots = math.ceil(cost.shots / cost.circuits)
            most = _most_circuits(experiment, shots) if experiment.session.backend else circuits
            charge = _charge(experiment, circuits, None, shots, math.ceil(circuits / most))
            charges.append(charge.times(cost.shots / cost.circuits / shots))
    return Bill.of(charges)


def _charge(
    experiment: Experiment, rows: int, extra: Extra | None, shots: int, jobs: int = 1
) -> Charge:
    if (backend := experiment.session.backend) is None:
        return Charge(jobs, rows, rows * shots)
    template = experiment.template
    if extra and not rows:
        jobs = backend.n_requests(template, shots, extra.n_circuits)
    parts = [(template, rows)] if rows else []
    return backend.charge(parts + (extra.parts(template) if extra else []), shots, jobs)


def _seated(need: Need, lacking: list[Rectangle]) -> list[Rectangle]:
    """With each item's turn on its lane, where there are several lanes."""
    if not lacking or (n_lanes := need.experiment.n_lanes) == 1:
        return lacking
    lanes = lanes_of(need.plan().keys, n_lanes)
    return [replace(whole, slots=slots_of(lanes[whole.positions])) for whole in lacking]


def _most_circuits(experiment: Experiment, shots: int) -> int:
    return experiment.backend.max_circuits(experiment.template, shots, form_for(experiment, shots))


def _job_size(experiment: Experiment, shots: int) -> tuple[int, Calibration | None]:
    """The device circuits that one job has for rows, and the calibration that travels in it."""
    backend, batch_size = experiment.backend, experiment.terms.batch_size
    most = _most_circuits(experiment, shots)
    wanted = min(most, batch_size // experiment.n_lanes) if batch_size else most
    rider = None
    if backend.calibrates:  # A rehearsal's result does not depend on the batch size.
        rider = Calibration.riding(experiment, shots, most if backend.reproducible else wanted)
    return max(1, min(wanted, most - (rider.n_circuits if rider else 0))), rider


def _room(experiment: Experiment, whole: Rectangle) -> tuple[int, Callable[[int], int]]:
    """What one job takes: shots a circuit, and device circuits with so many shots."""
    backend = experiment.session.backend
    if backend is None:
        return whole.shots, lambda _: whole.cost.circuits
    drawn_as_counts = backend.interprets and form_for(experiment, whole.shots) != "outcomes"
    in_memory = whole.shots if drawn_as_counts else SEGMENT_BYTES // 4
    most_shots = max(1, min(in_memory, backend.max_shots_per_circuit() or in_memory))
    return most_shots, lambda shots: _job_size(experiment, shots)[0]


def _n_jobs(experiment: Experiment, whole: Rectangle) -> int:
    return whole.n_pieces(*_room(experiment, whole))


def _calibrated(
    experiment: Experiment, pieces: Sequence[tuple[Need, Rectangle]], coming: set[str]
) -> Iterator[Order]:
    """The pieces' orders. Each holds its own calibration, or follows a job that does.

    A calibration's age is judged only here, so time in a queue never calls for another one.
    """
    session = experiment.session
    if not session.calibrates:
        yield from (Order(experiment, None, None, *piece) for piece in pieces)
        return
    riders = {n: _job_size(experiment, n)[1] for n in {piece.shots for _, piece in pieces}}
    # A simulator does not drift: one calibration serves however the run is interrupted.
    steady = experiment.backend.reproducible
    latest = Calibrated(experiment.key) if steady else session.calibrations.get(experiment.key)
    if latest is not None:
        exists = latest.key in coming or session.store.has_record("readout", latest.key)
        recent = steady or time.monotonic() - latest.begun <= _SECONDS_BETWEEN
        latest = replace(latest) if exists and recent else None
    for need, piece in pieces:
        if rider := riders[piece.shots]:
            key = new_id()
            yield Order(experiment, replace(rider, key=key), key, need, piece)
            continue
        if latest is None or (not steady and latest.shots >= _SHOTS_BETWEEN):
            latest = Calibrated(experiment.key if steady else new_id())
            yield Order(experiment, Calibration.alone(experiment, latest.key))
        latest.shots += piece.device_circuits * piece.shots
        yield Order(experiment, None, latest.key, need, piece)
