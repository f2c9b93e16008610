"""Finds a plan's shots in the store and reads them. It cannot measure."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from qanom.core import progress
from qanom.core.identity import digest
from qanom.errors import MissingShotsError
from qanom.lab.corrections import blocks_of, lost_calibration
from qanom.lab.experiment import Experiment
from qanom.lab.forms import cache_key, compact, histogram_is_slight, thin
from qanom.lab.pending import Pending
from qanom.lab.shortfall import Rectangle, Share, allot
from qanom.records import Block, Cost, Plan, Shots
from qanom.store.catalog import Match
from qanom.store.segments import SegmentHeader, read_shots


@dataclass(frozen=True)
class Found:
    """What the store has of a plan, and what it lacks."""

    shares: list[Share]
    lacking: list[Rectangle] = field(default_factory=list)
    # Jobs under way that it counts on.
    awaited: set[str] = field(default_factory=set)
    # Absent readout calibrations that can be taken again.
    again: set[str] = field(default_factory=set)
    # Those that cannot, so that their shots count as lacking.
    lost: set[str] = field(default_factory=set)

    @property
    def complete(self) -> bool:
        return not (self.lacking or self.awaited or self.again)


def look_up(experiment: Experiment, plan: Plan, pending: Pending | None = None) -> Found:
    store, backend, since = experiment.store, experiment.session.backend, experiment.terms.since
    queued = pending.catalog.find(plan) if pending else []
    matches = sorted(experiment.catalog.find(plan) + queued, key=lambda m: m.header.first_shot)
    older = [match for match in matches if since and match.header.sent < since]
    matches = [match for match in matches if not since or match.header.sent >= since]
    absent = {match.header.description["readout"] for match in matches} - {None}
    if absent:
        absent -= {name.split("-")[1] for name in store.names("records", "readout-")}
    coming = pending.calibrations if pending else {}
    # A device's past readout cannot be measured now, so the shots that need it are taken anew.
    # One that never came back was not lost: taking it late is better than paying for the rows.
    again = {
        key
        for key in absent - coming.keys()
        if backend and (backend.reproducible or store.names("records", f"unread-{key}-"))
    }
    if again and backend and not backend.reproducible:  # it must be of the qubits that they ran on
        now = backend.placement(experiment.template).get("measured")
        ran = (match.header.description for match in matches)
        again -= {f["readout"] for f in ran if f.get("details", {}).get("measured", now) != now}
    lost = absent - again - coming.keys()
    readable = [match for match in matches if match.header.description["readout"] not in lost]
    shares, lacking = allot(plan, readable, older)
    used = [share.match.header for share in shares if share.taken.any()]
    awaited = {h.description["job_id"] for h in used if h.name.startswith("pending/")}
    awaited |= {coming[key] for key in absent & coming.keys()}
    return Found(shares, lacking, awaited, again, lost)


class Reader:
    """What a protocol sees of one experiment. Each of `corrections` rewrites a block of shots."""

    def __init__(
        self, experiment: Experiment, corrections: Sequence[Callable[[Block], Block]] = ()
    ) -> None:
        self.experiment, self._corrections = experiment, corrections
        self._latest: tuple[Plan, Found] | None = None
        self._redraw: int | None = None

    def redrawn(self, redraw: int) -> Reader:
        """The same shots, under one of the redraws of their calibrations."""
        twin = copy.copy(self)
        twin._redraw = redraw
        return twin

    @property
    def is_calibrated(self) -> bool:
        """Whether any of the experiment's shots come with a calibration."""
        return any(header.description["readout"] for header in self.experiment.catalog.headers)

    def settings(self, count: int) -> np.ndarray:
        self.experiment.catalog.refresh()
        return self.experiment.setting_values(count)

    def find(self, plan: Plan) -> Found:
        if self._latest is None or self._latest[0] is not plan or not self._latest[1].complete:
            self.experiment.catalog.refresh()
            self._latest = plan, look_up(self.experiment, plan)
            if self._latest[1].shares:
                self.experiment.register()  # in case its record was set aside
        return self._latest[1]

    def expect(self, measured: Sequence[tuple[Rectangle, SegmentHeader]]) -> None:
        """Take note of new segments. If they are just what was lacking, it saves a look-up."""
        assert self._latest is not None
        (plan, found), shares = self._latest, []
        is_all = _cost(found.lacking) == _cost([piece for piece, _ in measured])
        # After older shots, a piece's numbers do not tell whether it has a circuit's first.
        if is_all and not self.experiment.terms.since:
            for piece, header in measured:
                whole = np.arange(len(header.keys)), np.arange(len(header.settings))
                match = Match(header, piece.positions, piece.settings, *whole)
                shape, first = (len(piece.items), len(piece.settings)), piece.first_shot == 0
                taken = np.broadcast_to(piece.shots, shape)
                shares.append(Share(match, taken, np.broadcast_to(first, shape)))
            self._latest = plan, Found(found.shares + shares)

    def read(self, plan: Plan) -> Iterator[Block]:
        found = self.find(plan)
        if found.lacking:
            raise MissingShotsError(_cost(found.lacking).circuits, _cost(found.lacking).shots)
        if found.again:
            raise lost_calibration(min(found.again))
        for share in found.shares:
            for part, count, first in _uniform_parts(share):
                for block in self._use(part, self._load(part.header, count), first):
                    for correct in self._corrections:
                        block = correct(block)
                    yield block

    def _load(self, header: SegmentHeader, count: int) -> Shots:
        experiment, session = self.experiment, self.experiment.session
        key = cache_key(experiment, header.name)

        def load() -> Shots:
            n_bits, facts = experiment.n_measured, header.description
            counted = histogram_is_slight(n_bits, header.requested_shots)
            shots = read_shots(session.store, header.name, facts["form"], n_bits, counted)
            return compact(shots, experiment, bool(facts["readout"]))

        def load_fewer() -> Shots:
            rng = np.random.default_rng(int(digest([experiment.key, count], header.keys), 16))
            stored = session.cached(key, load)
            return thin(stored, np.minimum(count / stored.counts, 1), rng)

        if count == header.requested_shots:
            return session.cached(key, load)
        return session.cached((key, count), load_fewer)

    def _use(self, match: Match, stored: Shots, first: np.ndarray) -> Iterator[Block]:
        name, facts, usage = match.header.name, match.header.description, self.experiment.usage
        shots, where = stored.take(match.rows, match.columns), np.ix_(match.rows, match.columns)
        unseen = usage.add_shots(name, stored.counts.shape, where, shots.counts, first)
        if name not in usage.measured:
            progress.advance(unseen)
        usage.add_discarded(facts.get("details", {}).get("discarded_weight", 0))
        if not facts.get("seeded"):
            usage.times.add(facts["time"])
        return blocks_of(self.experiment, match, shots, self._redraw)


class Unmeasured(Reader):
    """A reader that has the settings, and no shots."""

    def read(self, plan: Plan) -> Iterator[Block]:
        raise MissingShotsError(plan.n_circuits, 0)


def _cost(rectangles: Sequence[Rectangle]) -> Cost:
    return sum((rectangle.cost for rectangle in rectangles), Cost())


def _uniform_parts(share: Share) -> Iterator[tuple[Match, int, np.ndarray]]:
    """Rectangles of a share that each take one number of shots. Nearly always there is one."""
    match, taken = share.match, share.taken
    if taken.min() == taken.max():
        parts = [(slice(None), slice(None), taken.flat[0])]
    else:
        parts = [
            (column == count, slice(index, index + 1), count)
            for index, column in enumerate(taken.T)
            for count in np.unique(column)
        ]
    for rows, columns, count in parts:
        if count:
            items, settings = match.items[rows], match.settings[columns]
            part = Match(match.header, items, settings, match.rows[rows], match.columns[columns])
            yield part, int(count), share.first[rows, columns]
