"""Every scored row is measured together with the calibration rows, or with check circuits.

The circuits of a batch are dealt evenly over its jobs. So any drift, whether in a queue, during an
interruption or before a top-up, affects them all alike. If the batch holds the calibration rows,
the p-values stay valid. If it holds check circuits, those show the drift.
"""

import logging
from dataclasses import replace
from itertools import chain

import numpy as np

from qanom.core.identity import digest, point_keys
from qanom.detectors.drift.batches import (
    NOT_YET,
    UNLISTED,
    History,
    LaterBatch,
    RowBatch,
    whose_shots,
)
from qanom.detectors.drift.checks import CheckCircuits, sharing
from qanom.detectors.drift.judging import UNCHECKED, Judgement, Model, corrected, judge
from qanom.detectors.rounds import Blocks
from qanom.errors import DriftError
from qanom.kernels import QuantumKernel
from qanom.lab.needs import Needs
from qanom.mitigation.drift import Correction
from qanom.protocols.local_bases import LocalBasisProtocol
from qanom.protocols.pairwise import PairProtocol
from qanom.store.folder import now, timestamp

log = logging.getLogger("qanom")


def may_drift(kernel: QuantumKernel, width: int) -> bool:
    known = isinstance(kernel.resolved_protocol(), PairProtocol | LocalBasisProtocol)
    return known and kernel.experiments(width)[0].noisy


class Watch:
    """Keeps track of the batches in which a detector's rows are measured on a noisy backend.

    It begins with a round of `fit`, which measures the blocks that set the threshold and those of
    some new rows.

    Attributes:
        due: The check circuits that this round must measure too.
    """

    def __init__(self, kernel: QuantumKernel, calibration: Blocks, new: Blocks) -> None:
        self._width = calibration[0][0].shape[1]
        self._pairwise = isinstance(kernel.resolved_protocol(), PairProtocol)
        self._checks = CheckCircuits.among(calibration, self._pairwise)
        self._since = _since(kernel)
        self._batches: dict[str, RowBatch] = {}
        self._belonging: dict[str, bool] = {}
        self._judgements: dict[str, Judgement] = {}
        self._told: set[str] = set()
        self._attach(kernel)
        own, others = History.of(kernel, calibration), History.of(kernel, new)
        together = self._open_together(own, others)
        # The batches of the calibration rows, and whether a simulator measured those.
        self._home, self._seeded = set(whose_shots(self._batches, own)), own.seeded
        self.due = self._checks_for(new, others, together) if self.is_on(kernel) else []

    def is_on(self, kernel: QuantumKernel) -> bool:
        """Not if the kernel was told to ignore drift, or has been given an ideal backend."""
        return kernel.drift != "ignore" and len(self._checks) > 1 and may_drift(kernel, self._width)

    def measure(self, needs: Needs, later: Needs | None = None) -> None:
        """New batches are stored before any shot, so that no row is ever scored without its own."""
        lab = self._kernel.lab
        if self._opened:
            lab.schedule(needs).check(later)  # a batch that the budget refuses is not stored
        for name in self._opened:
            kind, key = name.split("-", 1)
            lab.store.remember(kind, key, self._batches[name].document)
        lab.measure(needs, later)

    def checked(self, detector: Model, rows: np.ndarray) -> Model:
        """Measure the rows, and give the detector with the corrections that they need."""
        kernel, blocks = detector.kernel_, detector._blocks_to_score(rows)
        self._attach(kernel)
        history = History.of(kernel, blocks)
        self.measure(kernel.needs(blocks + self._checks_for(blocks, history)))
        checking, unchecked = self._checking(history)
        if len(unchecked):
            self._tell(UNLISTED, UNCHECKED)
        corrections: list[Correction] = []
        for name, (batch, points) in reversed(checking.items()):
            if name not in self._judgements:
                self._judgements[name] = judge(detector, rows, name, batch, points)
            self._tell(name, judgement := self._judgements[name])
            if judgement.correction is not None:
                done = np.concatenate([points[:0], *(each.keys for each in corrections)])
                corrections.append(replace(judgement.correction, keys=np.setdiff1d(points, done)))
        return corrected(detector, corrections)

    def _attach(self, kernel: QuantumKernel) -> None:
        """Read its stored batches. A detector's kernel may have changed since the last call."""
        self._kernel, self._opened = kernel, list[str]()
        store, key = kernel.lab.store, kernel.experiments(self._width)[0].key
        kinds = (store.names("records", f"{kind}-{key}-") for kind in ("together", "references"))
        names = {name.removeprefix("records/").rsplit("-", 1)[0]: name for name in chain(*kinds)}
        self._batches = {
            stem: self._batches.get(stem) or RowBatch.of(store.get(name))
            for stem, name in names.items()
        }

    def _tell(self, name: str, judgement: Judgement) -> None:
        failed = judgement.outcome == "failed"
        if failed and self._kernel.drift == "refuse":
            raise DriftError(
                f"{judgement.message}\nThe shots are kept. Train anew on the device as it is now, "
                "in a new run, or measure the rows again with --fresh once it is recalibrated. "
                "--drift warn scores them all the same."
            )
        if judgement.message and name not in self._told:
            log.log(logging.WARNING if failed else logging.INFO, "%s", judgement.message)
            self._told.add(name)

    def _checking(
        self, history: History
    ) -> tuple[dict[str, tuple[LaterBatch, np.ndarray]], np.ndarray]:
        """The later batches, each with the points that it checks, and the points left unchecked."""
        checking, unchecked = {}, history.points[:0]
        for name, points in whose_shots(self._batches, history).items():
            if batch := self._own_later_batch(name):
                checking[name] = batch, points
            elif name not in self._home and not (self._seeded and history.seeded):
                unchecked = np.union1d(unchecked, points)
        for name, listed in self._batches.items():
            if getattr(listed, "in_arrears", False):
                points = np.intersect1d(unchecked, listed.points)
                if len(points) and (batch := self._own_later_batch(name)):
                    checking[name], unchecked = (batch, points), np.setdiff1d(unchecked, points)
        return checking, unchecked

    def _own_later_batch(self, name: str) -> LaterBatch | None:
        """That batch, if its check circuits were first measured with this fit's calibration rows.

        A store may hold other fits, whose check circuits say nothing about this one.
        """
        if not isinstance(batch := self._batches.get(name), LaterBatch):
            return None
        if name not in self._belonging:
            first = History.of(sharing(self._kernel, since=batch.since), batch.first.blocks())
            self._belonging[name] = not self._home.isdisjoint(whose_shots(self._batches, first))
        return batch if self._belonging[name] else None

    def _checks_for(self, blocks: Blocks, history: History, together: str | None = None) -> Blocks:
        """The check circuits of those rows.

        It opens a batch for the rows that lack shots, and one for shots that were never checked.
        """
        if self._kernel.lab.backend is not None:
            if len(points := self._without_batch(history, together)):
                share = float(history.lacking[np.isin(history.points, points)].mean())
                self._open_later(self._checks.for_batch(history.n_lacking), points, share, False)
            if len(points := self._checking(history)[1]):
                parts = [(rows[np.isin(point_keys(rows), points)], met) for rows, met in blocks]
                own = CheckCircuits.among([part for part in parts if len(part[0])], self._pairwise)
                first = self._checks.for_batch(len(points)).joined(own.for_batch(len(points)))
                self._open_later(first, points, 1.0, True)
        checking, _ = self._checking(history)
        return [block for batch, _ in checking.values() for block in batch.again.blocks()]

    def _without_batch(self, history: History, together: str | None) -> np.ndarray:
        """The points that lack shots, less those whose batch is still under way."""
        points = history.unmeasured
        ahead = replace(history, jobs=[(NOT_YET, points)])
        for name, own in whose_shots(self._batches, ahead).items():
            if name == together or self._is_under_way(name):
                points = np.setdiff1d(points, own)
        return points

    def _is_under_way(self, name: str) -> bool:
        batch = self._own_later_batch(name)
        if batch is None or batch.time < (_since(self._kernel) or ""):
            return False
        return bool(History.of(self._kernel, batch.again.blocks()).lacking.any())

    def _open_together(self, own: History, others: History) -> str | None:
        """The batch of calibration rows that lack shots. Rows that lack the same ones join it."""
        if self._kernel.lab.backend is None or not own.lacking.any():
            return None
        earlier = {name: b for name, b in self._batches.items() if not isinstance(b, LaterBatch)}
        begun = [name for name, b in earlier.items() if np.isin(own.points, b.points).any()]
        listed = earlier[begun[-1]].points if begun else own.points[:0]
        alike = np.isin(others.points, listed)
        if anew := np.allclose(own.lacking, own.lacking[0]):
            alike |= np.isclose(others.lacking, own.lacking[0])
        batch = RowBatch(now(), np.union1d(own.points, others.points[alike]))
        if not anew and np.array_equal(batch.points, listed):
            return begun[-1]
        return self._open("together", batch, len(earlier), digest([], batch.points))

    def _open_later(
        self, first: CheckCircuits, points: np.ndarray, share: float, in_arrears: bool
    ) -> None:
        kernel, backend = self._kernel, self._kernel.lab.backend
        assert backend is not None
        number = sum(isinstance(batch, LaterBatch) for batch in self._batches.values())
        salt, template = digest(number, points), kernel.experiments(self._width)[0].template
        again = first.repeated(int(salt, 16), backend.n_lanes(template))
        fresh = _since(kernel) != self._since
        facts = backend.reproducible, first, again, self._since, fresh, share, in_arrears
        self._open("references", LaterBatch(now(), points, *facts), number, salt)

    def _open(self, kind: str, batch: RowBatch, number: int, salt: str) -> str:
        name = f"{kind}-{self._kernel.experiments(self._width)[0].key}-{number:06}-{salt}"
        self._batches[name] = batch
        self._opened.append(name)
        return name


def _since(kernel: QuantumKernel) -> str | None:
    return None if kernel.since is None else timestamp(kernel.since)
