"""Squared distances between rows, summed over views: the exponent of their joined kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from qanom.detectors.preprocessing.isolation import squared_distances
from qanom.kernels import QuantumKernel

# On this grid every product and sum is exact, so no distance depends on the rows beside it.
_GRID = 2.0**18
_REPLICATES = 24


@dataclass(frozen=True)
class Distances:
    """From some rows to the reference rows."""

    squares: np.ndarray
    # The variance of Σⱼ u[row, j] squares[row, j], for dense or sparse weights u.
    variance: Callable[[Any], np.ndarray]


class Reference(ABC):
    """Measured reference rows. `views` always holds the angles (row, angle) of each view."""

    # The mean squared distance between two of them.
    spread: float

    @abstractmethod
    def distances(self, kernel: QuantumKernel, views: Sequence[np.ndarray]) -> Distances:
        """From other rows, which are measured for it."""

    @abstractmethod
    def among(self, rows: np.ndarray) -> np.ndarray:
        """Squared distances from some of the reference rows to all of them."""

    @abstractmethod
    def within(self, groups: np.ndarray) -> np.ndarray:
        """Squared distances (group, member, member) inside groups of reference rows."""


class Vectors(Reference):
    """Rows that are measured one at a time, as vectors of expectation values."""

    def __init__(self, value: np.ndarray, variance: np.ndarray) -> None:
        self.value, self.noise = np.rint(value * _GRID) / _GRID, variance
        self.spread = float(2 * value.var(axis=0).sum())

    @classmethod
    def measure(cls, kernel: QuantumKernel, views: Sequence[np.ndarray]) -> Vectors:
        value, variance = kernel.coordinates(np.vstack(views))
        return cls(*(np.hstack(np.split(part, len(views))) for part in (value, variance)))

    def distances(self, kernel: QuantumKernel, views: Sequence[np.ndarray]) -> Distances:
        def shifts() -> Iterator[np.ndarray]:
            found = kernel.calibration_shifts(np.vstack(views))
            return (np.hstack(np.split(shift, len(views))) for shift in found)

        return self.distances_of(self.measure(kernel, views), shifts)

    def distances_of(
        self, rows: Vectors, shifts: Callable[[], Iterable[np.ndarray]] = tuple
    ) -> Distances:
        """`shifts` gives the errors that the calibration may have left in the rows."""
        x, r = rows.value, self.value

        def variance(u: Any) -> np.ndarray:
            # The reference rows' own shots are part of the fitted model, which is held fixed.
            total = np.asarray(u.sum(axis=1))[:, None]
            slope = 2 * (total * x - u @ r)
            linear = (rows.noise * slope**2).sum(axis=1)
            # The measured differences hold that noise already, so it would count twice.
            shots = np.maximum(linear - 2 * ((total * rows.noise) ** 2).sum(axis=1), linear / 4)
            return shots + sum((slope * shift).sum(axis=1) ** 2 for shift in shifts())

        return Distances(squared_distances(x, r), variance)

    def among(self, rows: np.ndarray) -> np.ndarray:
        return squared_distances(self.value[rows], self.value)

    def within(self, groups: np.ndarray) -> np.ndarray:
        members = self.value[groups]
        inner = members @ members.mT
        norms = np.einsum("gii->gi", inner)
        return norms[:, :, None] + norms[:, None, :] - 2 * inner


class Overlaps(Reference):
    """Rows that are compared by their fidelity K, whose squared distance is 2 (1 - K)."""

    def __init__(self, kernel: QuantumKernel, views: Sequence[np.ndarray]) -> None:
        self.views = list(views)
        self.squares = self._summed([kernel(view) for view in views])
        self.spread = float(self.squares.mean())

    @staticmethod
    def _summed(fidelities: Sequence[np.ndarray]) -> np.ndarray:
        return np.maximum(np.rint(sum(2 * (1 - k) for k in fidelities) * _GRID) / _GRID, 0)

    def distances(self, kernel: QuantumKernel, views: Sequence[np.ndarray]) -> Distances:
        blocks = [kernel.block(*pair) for pair in zip(views, self.views, strict=True)]

        def variance(u: Any) -> np.ndarray:
            rng = np.random.default_rng(kernel.random_state)
            draws = islice(zip(*(b.replicates(rng) for b in blocks), strict=False), _REPLICATES)
            return np.var([(u * self._summed(draw)).sum(axis=1) for draw in draws], axis=0, ddof=1)

        return Distances(self._summed([block.value for block in blocks]), variance)

    def among(self, rows: np.ndarray) -> np.ndarray:
        return self.squares[rows]

    def within(self, groups: np.ndarray) -> np.ndarray:
        return self.squares[groups[:, :, None], groups[:, None, :]]
