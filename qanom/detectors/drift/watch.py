"""Every scored row is measured along with calibration rows, or along with references to them.

The circuits of a batch are dealt evenly over its jobs. So a drift in a queue, between an
interruption and its resumption or before a top-up befalls the calibration rows or the references
as it befalls the scored rows. The first keeps the p-values as they are, and the second shows.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from itertools import chain

import numpy as np

from qanom.acquisition.needs import Needs
from qanom.detectors.drift.batches import UNLISTED, LaterBatch, RowBatch, whose_shots
from qanom.detectors.drift.history import NOT_YET, History
from qanom.detectors.drift.references import References, sharing
from qanom.detectors.drift.verdicts import UNCHECKED, Verdict, corrected, judge
from qanom.detectors.drift.watched import Kind, Watched
from qanom.detectors.rounds import Blocks, Rounds
from qanom.errors import DriftError
from qanom.identity import digest, point_keys
from qanom.kernels import QuantumKernel
from qanom.mitigation.drift import Correction
from qanom.protocols.local_bases import LocalBasisProtocol
from qanom.protocols.pairwise import PairProtocol
from qanom.store.folder import now, timestamp

log = logging.getLogger("qanom")


def needs_of_round(
    detector: Watched,
    X: np.ndarray,
    scored: np.ndarray,
    rounds: Rounds,
    second: bool = False,
    planned: bool = False,
) -> Needs:
    """All that a round of `fit` measures, references included. The detector gets its watch.

    `scored` starts with the held-out rows. Unless it is only `planned`, the run keeps its batches.
    """
    kernel, detector._watch = detector.kernel_, None
    if not (training := detector._training_blocks(X) if _may_drift(detector) else []):
        return kernel.needs(detector._blocks_to_score(scored)) if second else rounds.first
    calibration, new = training, []
    if second or rounds.count == 1:
        parts = np.split(scored, [len(detector.held_out_rows_)])
        held_out, new = map(detector._blocks_to_score, parts)
        calibration = (held_out or training) if second else training + held_out
    detector._watch = watch = Watch(kernel, calibration)
    opened, references = watch.begin(detector, calibration, new)
    again = [] if calibration is training and second else calibration
    needs = kernel.needs(again + new + references)
    if not planned:
        watch.keep(kernel, opened, needs, None if second else rounds.later)
    return needs


class Watch:
    """Part of a detector on a noisy backend. `calibration` has the blocks behind its threshold."""

    def __init__(self, kernel: QuantumKernel, calibration: Blocks) -> None:
        self._width, self._pairwise = calibration[0][0].shape[1], _is_pairwise(kernel)
        self._references = References.among(calibration, self._pairwise)
        self._since = _since(kernel)
        self._batches: dict[str, RowBatch] = {}
        # The batches of the calibration rows, and whether a simulator measured those.
        self._home: set[str] = set()
        self._seeded = True
        self._tied: dict[str, bool] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._told: set[str] = set()

    def begin(
        self, detector: Watched, calibration: Blocks, new: Blocks
    ) -> tuple[list[str], Blocks]:
        """The batches that a round of `fit` opens, and the references that it needs."""
        kernel = detector.kernel_
        self._read_batches(kernel)
        known = set(self._batches)
        own, others = History.of(kernel, calibration), History.of(kernel, new)
        together = self._open_together(kernel, own, others)
        self._home, self._seeded = set(whose_shots(self._batches, own)), own.seeded
        references: Blocks = []
        if self.is_on(detector):
            self._open_later(kernel, new, others, together)
            references = self._references_of(kernel, others)
        return [name for name in self._batches if name not in known], references

    def is_on(self, detector: Watched) -> bool:
        """Not if the kernel was told to ignore drift, or has been given an ideal backend."""
        wanted = detector.kernel_.drift != "ignore" and len(self._references) > 1
        return wanted and _may_drift(detector)

    def checked(self, detector: Kind, rows: np.ndarray) -> Kind:
        """Measure the rows, and give the detector as it is to score them."""
        kernel, blocks = detector.kernel_, detector._blocks_to_score(rows)
        self._read_batches(kernel)
        history = History.of(kernel, blocks)
        opened = self._open_later(kernel, blocks, history)
        needs = kernel.needs(blocks + self._references_of(kernel, history))
        self.keep(kernel, opened, needs)
        kernel.lab.measure(needs)
        answering, unchecked = self._answering(kernel, history)
        if len(unchecked):
            self._tell(kernel, UNLISTED, UNCHECKED)
        corrections: list[Correction] = []
        for name, (batch, points) in reversed(answering.items()):
            if name not in self._verdicts:
                self._verdicts[name] = judge(detector, rows, name, batch, points)
            self._tell(kernel, name, verdict := self._verdicts[name])
            if verdict.change is not None:
                done = np.concatenate([points[:0], *(each.keys for each in corrections)])
                corrections.append(Correction(np.setdiff1d(points, done), verdict.change))
        return corrected(detector, corrections)

    def _tell(self, kernel: QuantumKernel, name: str, verdict: Verdict) -> None:
        failed = verdict.outcome == "failed"
        if failed and kernel.drift == "refuse":
            raise DriftError(
                f"{verdict.message}\nThe shots are kept. Train anew on the device as it is now, in "
                "a new run, or measure the rows again with --fresh once it is recalibrated. "
                "--drift warn scores them all the same."
            )
        if verdict.message and name not in self._told:
            log.log(logging.WARNING if failed else logging.INFO, "%s", verdict.message)
            self._told.add(name)

    def _answering(
        self, kernel: QuantumKernel, history: History
    ) -> tuple[dict[str, tuple[LaterBatch, np.ndarray]], np.ndarray]:
        """The batches whose references answer for some points, and the points that need one."""
        answering, unchecked = {}, history.points[:0]
        for name, points in whose_shots(self._batches, history).items():
            if isinstance(batch := self._batches.get(name), LaterBatch) and self._is_tied(
                kernel, name, batch
            ):
                answering[name] = batch, points
            elif name not in self._home and not (self._seeded and history.seeded):
                unchecked = np.union1d(unchecked, points)
        for name, batch in self._batches.items():
            if isinstance(batch, LaterBatch) and batch.in_arrears:
                points = np.intersect1d(unchecked, batch.points)
                if len(points) and self._is_tied(kernel, name, batch):
                    answering[name], unchecked = (batch, points), np.setdiff1d(unchecked, points)
        return answering, unchecked

    def _is_tied(self, kernel: QuantumKernel, name: str, batch: LaterBatch) -> bool:
        """A store may hold other fits, whose references tell nothing of this one's device."""
        if name not in self._tied:
            first = History.of(sharing(kernel, since=batch.since), batch.first.blocks())
            self._tied[name] = not self._home.isdisjoint(whose_shots(self._batches, first))
        return self._tied[name]

    def _references_of(self, kernel: QuantumKernel, history: History) -> Blocks:
        answering, _ = self._answering(kernel, history)
        return [block for batch, _ in answering.values() for block in batch.again.blocks()]

    def _open_together(self, kernel: QuantumKernel, own: History, others: History) -> str | None:
        """The batch of calibration rows that lack shots, with the rows that have fared alike."""
        if kernel.lab.backend is None or not own.lacking.any():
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
        return self._open(kernel, "together", batch, len(earlier), digest([], batch.points))

    def _open_later(
        self, kernel: QuantumKernel, blocks: Blocks, history: History, together: str | None = None
    ) -> list[str]:
        """A batch for the rows that lack shots, and one for shots that lack references."""
        if (backend := kernel.lab.backend) is None:
            return []

        def opened(first: References, points: np.ndarray, share: float, arrears: bool) -> str:
            number = sum(isinstance(batch, LaterBatch) for batch in self._batches.values())
            salt, template = digest(number, points), kernel.experiments(self._width)[0].template
            again = first.repeated(int(salt, 16), backend.n_lanes(template))
            fresh = _since(kernel) != self._since
            facts = backend.reproducible, first, again, self._since, fresh, share, arrears
            return self._open(kernel, "references", LaterBatch(now(), points, *facts), number, salt)

        names = []
        if len(points := self._unaccompanied(kernel, history, together)):
            share = float(history.lacking[np.isin(history.points, points)].mean())
            names.append(
                opened(self._references.for_batch(history.n_lacking), points, share, False)
            )
        if len(points := self._answering(kernel, history)[1]):
            parts = [(rows[np.isin(point_keys(rows), points)], met) for rows, met in blocks]
            own = References.among([part for part in parts if len(part[0])], self._pairwise)
            first = self._references.for_batch(len(points)).joined(own.for_batch(len(points)))
            names.append(opened(first, points, 1.0, True))
        return names

    def _unaccompanied(
        self, kernel: QuantumKernel, history: History, together: str | None
    ) -> np.ndarray:
        """The points that lack shots, less those whose batch is still under way."""
        points = history.unmeasured
        ahead = replace(history, jobs=[(NOT_YET, points)])
        for name, own in whose_shots(self._batches, ahead).items():
            if name == together:
                points = np.setdiff1d(points, own)
            elif isinstance(batch := self._batches.get(name), LaterBatch):
                begun_in_time = batch.time >= (_since(kernel) or "")
                waits = begun_in_time and History.of(kernel, batch.again.blocks()).lacking.any()
                if waits and self._is_tied(kernel, name, batch):
                    points = np.setdiff1d(points, own)
        return points

    def _open(
        self, kernel: QuantumKernel, kind: str, batch: RowBatch, number: int, salt: str
    ) -> str:
        stem = f"{kind}-{kernel.experiments(self._width)[0].key}-{number:06}-{salt}"
        self._batches[stem] = batch
        return stem

    def keep(
        self, kernel: QuantumKernel, opened: list[str], needs: Needs, later: Needs | None = None
    ) -> None:
        """Store the batches before any shot, so that no row is scored without its own."""
        if opened:
            kernel.lab.schedule(needs).check(
                later
            )  # a batch that the budget refuses leaves nothing
        for stem in opened:
            kind, key = stem.split("-", 1)
            kernel.lab.store.remember(kind, key, self._batches[stem].document)

    def _read_batches(self, kernel: QuantumKernel) -> None:
        store, key = kernel.lab.store, kernel.experiments(self._width)[0].key
        kinds = (store.names("records", f"{kind}-{key}-") for kind in ("together", "references"))
        names = {name.removeprefix("records/").rsplit("-", 1)[0]: name for name in chain(*kinds)}
        self._batches = {
            stem: self._batches.get(stem) or RowBatch.of(store.get(name))
            for stem, name in names.items()
        }


def _may_drift(detector: Watched) -> bool:
    kernel = detector.kernel_
    known = isinstance(kernel.resolved_protocol(), PairProtocol | LocalBasisProtocol)
    if detector.classical or not known:
        return False
    return kernel.experiments(detector.encoding_.width)[0].noisy


def _since(kernel: QuantumKernel) -> str | None:
    return None if kernel.since is None else timestamp(kernel.since)


def _is_pairwise(kernel: QuantumKernel) -> bool:
    return isinstance(kernel.resolved_protocol(), PairProtocol)
