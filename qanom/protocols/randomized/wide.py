"""One setting's shots as a list of outcomes, for registers too wide for a histogram a circuit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qanom.core.limits import check_memory
from qanom.protocols.base import Request
from qanom.protocols.randomized.kronecker import W, apply_to_each_qubit
from qanom.records import Plan

_PAIRS_AT_ONCE = 1 << 22
# An entry of a dense vector costs about as much as this many pairs of outcomes.
_PAIRS_PER_ENTRY = 5


@dataclass
class OutcomeLists:
    """One entry for each outcome that a point gave under a single setting, sorted by point.

    It holds one vector over outcomes at a time, or none where comparing shots is cheaper.
    """

    width: int
    point: np.ndarray
    outcome: np.ndarray
    # How often the outcome came, and the position in `corrections` of its readout correction.
    weight: np.ndarray
    correction: np.ndarray
    corrections: list[np.ndarray | None]

    n_settings = 1

    @classmethod
    def read(cls, request: Request, plan: Plan, qubits: list[int]) -> OutcomeLists:
        entries = []
        corrections: dict[bytes | None, tuple[int, np.ndarray | None]] = {}
        for block in request.measurements.read(plan):
            shots, correction = (
                block.shots.subset(qubits),
                request.readout_correction(block, qubits),
            )
            key = None if correction is None else correction.tobytes()
            number, _ = corrections.setdefault(key, (len(corrections), correction))
            every = shots.integers() if shots.form == "outcomes" else shots.data
            for point, data, count in zip(
                block.items, every[:, 0], shots.counts[:, 0], strict=True
            ):
                if shots.form == "histogram":
                    outcomes, weights = np.flatnonzero(data), data[data > 0]
                else:
                    outcomes, weights = np.unique(data[:count], return_counts=True)
                entries.append(np.broadcast_arrays(point, outcomes.astype(int), weights, number))
        entries.sort(key=lambda entry: entry[0][0])
        point, outcome, weight, number = np.hstack(entries)
        return cls(
            len(qubits), point, outcome, weight, number, [c for _, c in corrections.values()]
        )

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.point, self.weight)

    def _entries_of(self, point: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.point, [point, point + 1]))

    def _weighted(self, own: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Σ over the shots in `own` of W[shot, target], for each entry in `targets`."""
        plain = all(correction is None for correction in self.corrections)
        if plain and len(own) * len(targets) < _PAIRS_PER_ENTRY << self.width:
            table = 2.0**self.width * (-0.5) ** np.arange(self.width + 1)
            parts = np.array_split(targets, 1 + len(own) * len(targets) // _PAIRS_AT_ONCE)
            distances = (np.bitwise_count(self.outcome[p, None] ^ self.outcome[own]) for p in parts)
            return np.concatenate([table[hamming] @ self.weight[own] for hamming in distances])
        check_memory(32 << self.width, f"A kernel on {self.width} qubits", "Take a subset of them.")
        dense = np.zeros(1 << self.width)
        for number in np.unique(self.correction[own]):
            part = own[self.correction[own] == number]
            histogram = np.bincount(self.outcome[part], self.weight[part], len(dense))
            dense += apply_to_each_qubit(W @ self._matrices(number), histogram)
        result = np.empty(len(targets))
        for number in np.unique(self.correction[targets]):
            transposed = self._matrices(number).transpose(0, 2, 1)
            vector = dense if plain else apply_to_each_qubit(transposed, dense)
            alike = self.correction[targets] == number
            result[alike] = vector[self.outcome[targets[alike]]]
        return result

    def _matrices(self, number: int) -> np.ndarray:
        correction = self.corrections[number]
        return np.broadcast_to(np.eye(2), (self.width, 2, 2)) if correction is None else correction

    @cached_property
    def purities(self) -> np.ndarray:
        with_itself = np.empty(len(self.point))
        for number in range(len(self.corrections)):
            matrices, alike = self._matrices(number), self.correction == number
            diagonals = np.einsum("qts,tu,qus->qs", matrices, W, matrices)[::-1]
            bits = ((self.outcome[alike] >> shift) & 1 for shift in range(self.width))
            with_itself[alike] = math.prod(map(np.take, diagonals, bits))
        sums = np.empty(len(self.counts))
        for point in range(len(sums)):
            own = self._entries_of(point)
            sums[point] = (self._weighted(own, own) - with_itself[own]) @ self.weight[own]
        return (sums / (self.counts * np.maximum(self.counts - 1, 1)))[:, None]

    def overlaps(self, rows: np.ndarray, columns: np.ndarray, setting: int | None) -> np.ndarray:
        targets = np.flatnonzero(np.isin(self.point, rows))
        result = np.empty((len(rows), len(columns)))
        for position, column in enumerate(columns):
            values = self._weighted(self._entries_of(column), targets) * self.weight[targets]
            result[:, position] = np.bincount(self.point[targets], values)[rows]
        return result / np.outer(self.counts[rows], self.counts[columns])
