"""A frozen encoding. A row's angles never depend on the rows that come with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from qanom.preprocessing.columns import standardised

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def array(*dimensions: str, **options: Any) -> Any:
    return field(metadata={"dimensions": dimensions}, **options)


@dataclass(frozen=True)
class Arrays:
    """Named arrays with their dimensions, as a run stores them."""

    def variables(self) -> Variables:
        return {f.name: (f.metadata["dimensions"], getattr(self, f.name)) for f in fields(self)}

    @classmethod
    def of(cls, variables: Mapping[str, tuple[Any, np.ndarray]]) -> Self:
        return cls(**{name: values for name, (_, values) in variables.items()})


def times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix, summed in a fixed order. BLAS's last bits would depend on the batch."""
    return np.einsum("ij,kj->ik", np.ascontiguousarray(rows), np.ascontiguousarray(matrix.T))


def compress(X: np.ndarray, center: np.ndarray, spread: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Standardised columns z, as k asinh(z / k) where the knee k is finite."""
    z = standardised(X, center, spread)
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
class Encoding(Arrays):
    """Columns are conditioned once. Each view then projects them onto the qubits.

    y = t + (t axes) gains axesᵀ, for t = compress(x) - offset, and a view's angles are
    bound tanh((project(y) - shift) factor / bound).
    """

    center: np.ndarray = array("column")
    spread: np.ndarray = array("column")
    knee: np.ndarray = array("column")
    offset: np.ndarray = array("column")
    axes: np.ndarray = array("column", "axis")
    gains: np.ndarray = array("axis")
    projection: np.ndarray = array("view", "column", "direction")
    shift: np.ndarray = array("view", "angle")
    factor: np.ndarray = array("view", "angle")
    bound: np.ndarray = array("view")
    # The lowest and highest angles that cannot have wrapped round, where there is no bound.
    span: np.ndarray = array("end", "span_angle", default_factory=lambda: np.zeros((2, 0)))

    @property
    def width(self) -> int:
        return self.shift.shape[1]

    @property
    def n_views(self) -> int:
        return len(self.shift)

    def condition(self, X: np.ndarray) -> np.ndarray:
        t = compress(X, self.center, self.spread, self.knee) - self.offset
        return t + times(times(t, self.axes) * self.gains, self.axes.T)

    def angles(self, conditioned: np.ndarray, view: int = 0) -> np.ndarray:
        projection, bound = self.projection[view], self.bound[view]
        features = project(conditioned, projection, projection.shape[1] < self.width)
        angles = (features - self.shift[view]) * self.factor[view]
        return bound * np.tanh(angles / bound) if np.isfinite(bound) else angles

    def beyond_span(self, X: np.ndarray) -> np.ndarray:
        """How many radians each row's farthest angle lies outside `span`."""
        if not self.span.size:
            return np.zeros(len(X))
        conditioned = self.condition(X)
        angles = np.hstack([self.angles(conditioned, view) for view in range(self.n_views)])
        return np.maximum(self.span[0] - angles, angles - self.span[1]).max(axis=1, initial=0)
