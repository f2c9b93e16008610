"""What a detector needs measured, stated before any shot is taken."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qanom.acquisition.needs import Needs
from qanom.acquisition.schedule import Schedule
from qanom.detectors.blocks import row_blocks
from qanom.kernels import QuantumKernel
from qanom.preprocessing import Encoding, ViewEncoding
from qanom.records import Cost

# The angles of a block's rows, and of its columns unless they are the same.
Blocks = list[tuple[np.ndarray, np.ndarray | None]]


class MeasuredBlock(NamedTuple):
    """Positions in X: all pairs of `rows` are measured, and new rows meet `reference`."""

    rows: np.ndarray
    reference: np.ndarray
    view: int = 0


@dataclass(frozen=True)
class Rounds:
    """The circuits of a job. Those of one round wait for no result, and go out together.

    Attributes:
        kernel: The kernel that would measure them.
        first: The circuits of the first round.
        later: Where results decide on further rounds, a forecast of what they need: the least for
            support vectors, and the most for the training of a feature map.
        count: The number of rounds.
    """

    kernel: QuantumKernel
    first: Needs
    later: Needs
    count: int

    @cached_property
    def schedule(self) -> Schedule:
        """The jobs of all rounds, less what is stored or under way."""
        return self.kernel.lab.schedule(self.first + self.later)

    @property
    def cost(self) -> Cost:
        """Of all the circuits, stored or not, and of the calibrations that are yet to be taken."""
        calibrations = (order.cost for order in self.schedule.calibrations)
        return sum(calibrations, (self.first + self.later).cost)

    def after(self, first: Needs, later: Needs, count: int) -> Rounds:
        """With other rounds before them, on whose results all of these depend."""
        if not count:
            return self
        return Rounds(self.kernel, first, later + self.first + self.later, count + self.count)

    @property
    def first_is_stored(self) -> bool:
        """Then the second round need not be forecast."""
        schedule = self.kernel.lab.schedule(self.first)
        return schedule.is_empty and not schedule.awaited

    def check(self) -> None:
        """Refuse a job that the backend, the budget or the disk cannot see through."""
        first = self.kernel.lab.schedule(self.first) if self.later.parts else self.schedule
        first.check(self.later)


class StatesItsNeeds:
    """The part of a detector that says which blocks of the kernel it will ask for.

    Most detectors only implement `planned_blocks`. A block that is not stated is measured when it
    is asked for, in a round of its own, and `plan` does not count it.
    """

    kernel_: QuantumKernel
    encoding_: Encoding | ViewEncoding

    def planned_blocks(self) -> list[MeasuredBlock]:
        """One for each component, once the encoding is fitted and before any shot."""
        return []

    def measured_blocks(self) -> list[MeasuredBlock]:
        """The same after the fit, when each `reference` holds just the rows that new rows meet."""
        return self.planned_blocks()

    def _reference_share(self) -> float:
        """The least share of a planned `reference` that new rows meet. Below 1, results decide."""
        return 1.0

    def _meets_references(self) -> bool:
        """False if a new row is read alone, as a vector."""
        return True

    def _training_blocks(self, X: np.ndarray) -> Blocks:
        return [(self._view_of(X[block.rows], block.view), None) for block in self.planned_blocks()]

    def _scoring_blocks(self, conditioned: np.ndarray) -> Blocks:
        angles = {view: self.encoding_.angles(conditioned, view) for view, _ in self._references}
        return [(angles[view], reference) for view, reference in self._references]

    def _view_of(self, rows: np.ndarray, view: int) -> np.ndarray:
        return self.encoding_.angles(self.encoding_.condition(rows), view)

    def _choose_references(self, X: np.ndarray, blocks: list[MeasuredBlock], share: float) -> None:
        def angles(block: MeasuredBlock) -> np.ndarray:
            rows = block.reference[: math.ceil(share * len(block.reference))]
            return self._view_of(X[rows], block.view)

        meets = self._meets_references()
        self._references = [(block.view, angles(block) if meets else None) for block in blocks]

    def _blocks_to_score(self, rows: np.ndarray) -> Blocks:
        parts = map(self.encoding_.condition, row_blocks(rows, rows.shape[1]))
        return [block for part in parts for block in self._scoring_blocks(part)]

    def _rounds(self, X: np.ndarray, scored: np.ndarray) -> Rounds:
        kernel = self.kernel_
        pairwise = getattr(kernel.resolved_protocol(), "slots", "x") == "xy"
        share = self._reference_share() if pairwise and len(scored) else 1.0
        self._choose_references(X, self.planned_blocks(), share)
        training, scoring = self._training_blocks(X), self._blocks_to_score(scored)
        if training:
            as_features = not (
                self._meets_references() or kernel.resolved_protocol().has_coordinates
            )
            kernel.check_reading(training[0][0].shape[1], "features" if as_features else "estimate")
        if share < 1:
            return Rounds(kernel, kernel.needs(training), kernel.needs(scoring), 2)
        needs = kernel.needs(training + scoring)
        return Rounds(kernel, needs, Needs(), int(bool(needs.parts)))
