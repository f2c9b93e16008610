"""What a detector needs measured, stated before any shot is taken."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qanom.kernels import QuantumKernel
from qanom.lab.needs import Needs
from qanom.lab.schedule import Schedule
from qanom.records import Cost

# The angles of a block's rows, and of its columns unless they are the same.
Blocks = list[tuple[np.ndarray, np.ndarray | None]]


class MeasuredBlock(NamedTuple):
    """Positions in X. All pairs of `rows` are measured, and each new row against `reference`."""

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
        """These rounds after `count` others, whose results they depend on."""
        if not count:
            return self
        return Rounds(self.kernel, first, later + self.first + self.later, count + self.count)

    @property
    def first_is_stored(self) -> bool:
        """If it is, the second round is known exactly, and need not be forecast."""
        schedule = self.kernel.lab.schedule(self.first)
        return schedule.is_empty and not schedule.awaited

    def check(self) -> None:
        """Refuse a job that the backend, the budget or the disk cannot see through."""
        first = self.kernel.lab.schedule(self.first) if self.later.parts else self.schedule
        first.check(self.later)
