"""A frozen encoding. A row's angles never depend on the rows that come with it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

_LARGEST = 1e100  # its square is still finite


def _array(*dimensions: str) -> Any:
    return field(metadata={"dimensions": dimensions})


def times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix, summed in a fixed order. BLAS's last bits would depend on the batch."""
    return np.einsum("ij,kj->ik", np.ascontiguousarray(rows), np.ascontiguousarray(matrix.T))


def compress(X: np.ndarray, center: np.ndarray, spread: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Standardised columns z, as k asinh(z / k) where the knee k is finite."""
    with np.errstate(over="ignore"):
        z = np.clip((X - center) / spread, -_LARGEST, _LARGEST)
    bent = np.isfinite(knee)
    z[:, bent] = knee[bent] * np.arcsinh(z[:, bent] / knee[bent])
    return z


def project(y: np.ndarray, projection: np.ndarray, with_residual: bool) -> np.ndarray:
    """Coordinates along orthonormal axes, followed by the length of what they leave out."""
    kept = times(y, projection)
    if not with_residual:
        return kept
    rest = y - times(kept, projection.T)
    return np.column_stack([kept, np.sqrt(np.einsum("ij,ij->i", rest, rest))])


@dataclass(frozen=True)
class Encoding:
    """Columns are conditioned once. Each view then projects them onto the qubits.

    y = t + (t axes) gains axesᵀ, for t = compress(x) - offset, and a view's angles are
    bound tanh((project(y) - shift) factor / bound).
    """

    center: np.ndarray = _array("column")
    spread: np.ndarray = _array("column")
    knee: np.ndarray = _array("column")
    offset: np.ndarray = _array("column")
    axes: np.ndarray = _array("column", "axis")
    gains: np.ndarray = _array("axis")
    projection: np.ndarray = _array("view", "column", "direction")
    shift: np.ndarray = _array("view", "angle")
    factor: np.ndarray = _array("view", "angle")
    bound: np.ndarray = _array("view")

    @property
    def width(self) -> int:
        return self.shift.shape[1]

    def condition(self, X: np.ndarray) -> np.ndarray:
        t = compress(X, self.center, self.spread, self.knee) - self.offset
        return t + times(times(t, self.axes) * self.gains, self.axes.T)

    def angles(self, conditioned: np.ndarray, view: int = 0) -> np.ndarray:
        projection, bound = self.projection[view], self.bound[view]
        features = project(conditioned, projection, projection.shape[1] < self.width)
        angles = (features - self.shift[view]) * self.factor[view]
        return bound * np.tanh(angles / bound) if np.isfinite(bound) else angles

    def variables(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        return {f.name: (f.metadata["dimensions"], getattr(self, f.name)) for f in fields(self)}
