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


@dataclass(frozen=True)
class Share:
    """How many of a match's shots each circuit takes, and whether they are its first."""

    match: Match
    taken: np.ndarray
    first: np.ndarray


def allot(plan: Plan, matches: Sequence[Match]) -> tuple[list[Share], list[Rectangle]]:
    """The stored shots that a plan uses, earliest first, and those that it lacks.

    Requests count, not returns: a sampler that gives fewer shots is not asked again.
    """
    items, settings = np.arange(len(plan.left)), np.arange(len(plan.settings))
    if not matches:
        return [], [Rectangle(items, settings, 0, plan.shots)] if plan.n_circuits else []
    asked, end = np.zeros((2, len(items), len(settings)), np.int64)
    shares, lacking = [], []
    for match in matches:
        where, header = np.ix_(match.items, match.settings), match.header
        before = asked[where]
        if header.description.get("seeded"):
            # These shots are known by their numbers: a gap is filled, and a second copy skipped.
            start = min(header.first_shot, plan.shots)
            lacking += _rectangles(match.items, match.settings, before, start - before)
            taken = (before <= start) * min(header.requested_shots, plan.shots - start)
            before = np.maximum(before, start)
            end[where] = before + taken
        else:
            taken = np.minimum(plan.shots - before, header.requested_shots)
            end[where] = np.maximum(end[where], header.first_shot + header.requested_shots)
        asked[where] = before + taken
        shares.append(Share(match, taken, before == 0))
    return shares, lacking + _rectangles(items, settings, end, plan.shots - asked)


def _rectangles(
    items: np.ndarray, settings: np.ndarray, first_shot: np.ndarray, shots: np.ndarray
) -> list[Rectangle]:
    """Groups the circuits that lack the same shots."""
    if shots.max() <= 0:
        return []
    codes = np.where(shots > 0, (first_shot << 32) + shots, 0)
    rows = np.flatnonzero(codes.any(axis=1))
    patterns = mix(codes[rows], np.arange(len(settings))).sum(axis=1)
    rectangles = []
    for pattern in np.unique(patterns):
        alike = rows[patterns == pattern]
        row = codes[alike[0]]
        for code in np.unique(row[row > 0]).tolist():
            columns = settings[row == code]
            rectangles.append(Rectangle(items[alike], columns, code >> 32, code & 0xFFFFFFFF))
    return rectangles
