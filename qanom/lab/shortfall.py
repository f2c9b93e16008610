"""What a plan still lacks, cut into jobs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qanom.core.identity import mix
from qanom.records import Cost, Plan
from qanom.store.catalog import Match
from qanom.store.segments import Batch


@dataclass(frozen=True)
class Rectangle:
    """Shots `first_shot` onward of some items and settings, by position in a plan."""

    items: np.ndarray | range
    settings: np.ndarray
    first_shot: int
    shots: int
    # On a device with several lanes: each item's turn on its lane.
    slots: np.ndarray | None = None

    @property
    def positions(self) -> np.ndarray:
        items = self.items
        return np.arange(items.start, items.stop) if isinstance(items, range) else items

    @property
    def cost(self) -> Cost:
        circuits = len(self.items) * len(self.settings)
        return Cost(circuits, circuits * self.shots)

    @property
    def n_slots(self) -> int:
        return len(self.items) if self.slots is None else int(self.slots.max()) + 1

    @property
    def device_circuits(self) -> int:
        return self.n_slots * len(self.settings)

    def batch(self, plan: Plan, setting_values: np.ndarray) -> Batch:
        settings = plan.settings[self.settings]
        own = plan.subset(self.positions, settings, self.shots)
        return Batch(own, setting_values[settings], self.first_shot)

    def split(self, most_shots: int, capacity: Callable[[int], int]) -> Iterator[Rectangle]:
        """Pieces of at most `most_shots` shots a circuit and `capacity(shots)` device circuits."""
        for done in range(0, self.shots, most_shots):
            shots = min(most_shots, self.shots - done)
            n_slots, n_settings = self._piece_shape(capacity(shots))
            for items, slots in self._turns(n_slots):
                for setting in range(0, len(self.settings), n_settings):
                    settings = self.settings[setting : setting + n_settings]
                    yield Rectangle(items, settings, self.first_shot + done, shots, slots)

    def n_pieces(self, most_shots: int, capacity: Callable[[int], int]) -> int:
        """How many `split` gives."""

        def count(shots: int) -> int:
            n_slots, n_settings = self._piece_shape(capacity(shots))
            return math.ceil(self.n_slots / n_slots) * math.ceil(len(self.settings) / n_settings)

        full, rest = divmod(self.shots, most_shots)
        return (full and full * count(most_shots)) + (rest and count(rest))

    def _piece_shape(self, circuits: int) -> tuple[int, int]:
        n_settings = min(len(self.settings), circuits)
        return circuits // n_settings, n_settings

    def _turns(self, at_once: int) -> Iterator[tuple[np.ndarray | range, np.ndarray | None]]:
        if self.slots is None:
            for start in range(0, len(self.items), at_once):
                yield self.items[start : start + at_once], None
            return
        order, positions = np.argsort(self.slots, kind="stable"), self.positions
        starts = np.searchsorted(self.slots[order], np.arange(at_once, self.n_slots, at_once))
        for part in np.split(order, starts):
            yield positions[part], self.slots[part] % at_once


@dataclass(frozen=True)
class Share:
    """How many of a match's shots each circuit takes, and whether they are its first."""

    match: Match
    taken: np.ndarray
    first: np.ndarray


def everything(shape: tuple[int, int], shots: int | np.ndarray) -> list[Rectangle]:
    """What a plan lacks when nothing is stored."""
    if isinstance(shots, int):
        return [Rectangle(range(shape[0]), np.arange(shape[1]), 0, shots)] if all(shape) else []
    return _rectangles(np.arange(shape[0]), np.arange(shape[1]), np.zeros_like(shots), shots)


def allot(
    plan: Plan, matches: Sequence[Match], older: Sequence[Match] = ()
) -> tuple[list[Share], list[Rectangle]]:
    """The stored shots that a plan uses, earliest first, and those that it lacks.

    What counts is the shots that were asked for, so a sampler that gives fewer is not asked again.
    Shots that are `older` than wanted are not used. New ones get the numbers after theirs, so
    that a simulator does not draw the same ones again.
    """
    if not matches and not older:
        return [], everything(plan.shape, plan.shots)
    items, settings = np.arange(len(plan.left)), np.arange(len(plan.settings))
    asked, end = np.zeros((2, len(items), len(settings)), np.int64)
    shares, lacking = [], []
    for match in older:
        where, header = np.ix_(match.items, match.settings), match.header
        end[where] = np.maximum(end[where], header.first_shot + header.requested_shots)
    for match in matches:
        where, header = np.ix_(match.items, match.settings), match.header
        before = asked[where]
        wanted = plan.shots if isinstance(plan.shots, int) else plan.shots[where]
        if header.description.get("seeded") and not older:
            # These shots are known by their numbers: a gap is filled, and a second copy skipped.
            start = np.minimum(header.first_shot, wanted)
            lacking += _rectangles(match.items, match.settings, before, start - before)
            taken = (before <= start) * np.minimum(header.requested_shots, wanted - start)
            before = np.maximum(before, start)
            end[where] = before + taken
        else:
            taken = np.minimum(wanted - before, header.requested_shots)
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
