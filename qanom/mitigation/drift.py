"""Undoes a device's drift in a kernel's values. `qanom.detectors.drift` finds the drift."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qanom.records import Estimate

# Values (circuit, column) and their variances.
Readings = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Correction:
    """The inverse of a drift that took each value v to `moved` + `gain` (v - `centre`).

    Attributes:
        leftover: A safe estimate of the RMS error that it leaves. That counts the residual of the
            fit, the fit's own error, and the shot noise that dividing by `gain` amplifies.
        keys: The points that were measured after the drift. Others stay as they are.
        probe: A seed. With it, random errors of the size of `leftover` are added, to try them out.

    Example:
        >>> Correction(np.zeros(1), np.full(1, 0.2), 0.9, 0.0).undone(np.array([[0.65]])).round(3)
        array([[0.5]])
    """

    centre: np.ndarray
    moved: np.ndarray
    gain: float
    leftover: float
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    probe: int | None = None

    def undone(self, values: np.ndarray) -> np.ndarray:
        """The values (point, column) as the device would have given them before the drift."""
        return self.centre + (values - self.moved) / self.gain

    def coordinates(self, keys: np.ndarray, value: np.ndarray, variance: np.ndarray) -> Readings:
        later = np.isin(keys, self.keys)[:, None]
        corrected = self.undone(value) + self._errors(value.shape)
        return np.where(later, corrected, value), variance / np.where(later, self.gain**2, 1)

    def entries(self, row_keys: np.ndarray, estimate: Estimate) -> Estimate:
        """A probe gives all entries of a row the same error, which is the worst case."""
        later = np.isin(row_keys, self.keys)[:, None]
        errors, gains = self._errors(later.shape), np.where(later, self.gain, 1)

        def corrected(block: np.ndarray) -> np.ndarray:
            return np.where(later, self.undone(block) + errors, block)

        def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
            return map(corrected, estimate.replicates(rng))

        return replace(
            estimate,
            value=corrected(estimate.value),
            stderr=lambda: estimate.stderr() / gains,
            replicates=replicates,
        )

    def _errors(self, shape: tuple[int, ...]) -> np.ndarray | float:
        if self.probe is None:
            return 0.0
        return np.random.default_rng(self.probe).normal(0, self.leftover, shape)
