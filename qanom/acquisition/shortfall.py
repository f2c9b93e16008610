"""What a plan still lacks, cut into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qanom.identity import mix
from qanom.records import Cost, Plan
from qanom.store.catalog import Match


@dataclass(frozen=True)
class Rectangle:
    """Shots `first_shot` onward of some items and settings, by position in a plan."""

    items: np.ndarray
    settings: np.ndarray
    first_shot: int
    shots: int

    @property
    def cost(self) -> Cost:
        circuits = len(self.items) * len(self.settings)
        return Cost(circuits, circuits * self.shots)

    def split(
        self, most_shots: int, capacity: Callable[[int], int], lanes: int
    ) -> Iterator[Rectangle]:
        """Pieces of at most `most_shots` shots a circuit and `capacity(shots)` circuits."""
        for done in range(0, self.shots, most_shots):
            shots = min(most_shots, self.shots - done)
            circuits = capacity(shots)
            n_settings = max(1, min(len(self.settings), circuits // lanes))
            n_items = circuits // n_settings
            for item in range(0, len(self.items), n_items):
                for setting in range(0, len(self.settings), n_settings):
                    items = self.items[item : item + n_items]
                    settings = self.settings[setting : setting + n_settings]
                    yield Rectangle(items, settings, self.first_shot + done, shots)


def shortfall(plan: Plan, matches: Sequence[Match]) -> list[Rectangle]:
    """The shots to add so that each circuit has been asked for `plan.shots`.

    Requests count, not returns: a sampler that gives fewer shots is not asked again.
    """
    shape = len(plan.left), len(plan.settings)
    if not matches:
        whole = Rectangle(np.arange(shape[0]), np.arange(shape[1]), 0, plan.shots)
        return [whole] if plan.n_circuits else []
    asked, end = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for match in matches:
        where, header = np.ix_(match.items, match.settings), match.header
        asked[where] += header.requested_shots
        end[where] = header.first_shot + header.requested_shots
    lacking = np.where(asked < plan.shots, (end << 32) + plan.shots - asked, 0)
    items = np.flatnonzero(lacking.any(axis=1))
    patterns = mix(lacking[items], np.arange(shape[1])).sum(axis=1)
    rectangles = []
    for pattern in np.unique(patterns):
        alike = items[patterns == pattern]
        row = lacking[alike[0]]
        for code in np.unique(row[row > 0]).tolist():
            settings = np.flatnonzero(row == code)
            rectangles.append(Rectangle(alike, settings, code >> 32, code & 0xFFFFFFFF))
    return rectangles
