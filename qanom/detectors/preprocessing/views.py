"""The default detector's encoding: all the columns, tiled into a few views.

docs/detectors.md gives the reason for each constant.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from qanom.detectors.preprocessing.columns import closed_gaps, moments, nonzero_spread, standardised
from qanom.detectors.preprocessing.encoding import BaseEncoding, array, row_product
from qanom.detectors.preprocessing.isolation import LEAST_SPREAD, outlying_rows

# Radians for a standard deviation, and the most that a qubit turns.
_SCALE, _BOUND = 0.32, 2.5
_KNEE, _LEAST_KNEE, _MOST_KNEE = 8.0, 2.0, 6.0
# A column is divided by this power of its range, in standard deviations.
_RANGE_POWER = 0.6
# A direction of variance v is stretched by √(1 + lift / (v + floor)).
_PLAIN_LIFT, _MIXED_LIFT, _LIFT_FLOOR = 0.02, 0.5, 0.002
# A principal component of variance v is divided by (v + floor)^power.
_WHITENING, _VARIANCE_FLOOR = 0.15, 0.01
# A cell overflows beyond this many times its column's farthest training value.
_MARGIN = 4.0
# The shift for a unit of overflow, and for any change in a column that never moved.
_SPILL, _NOVELTY = 0.5, 10.0
# The RMS shift of all coordinates, in standard deviations, that overflow approaches.
_MOST_SHIFT = 4.5
_EXACT_SVD = 200


@dataclass(frozen=True)
class ViewEncoding(BaseEncoding):
    """A row's coordinates, cut into views. docs/format.md has the formula."""

    center: np.ndarray = array("column")
    spread: np.ndarray = array("column")
    limit: np.ndarray = array("column")
    knee: np.ndarray = array("column")
    offset: np.ndarray = array("column")
    projection: np.ndarray = array("column", "direction")
    axes: np.ndarray = array("column", "axis")
    residual: np.ndarray = array("residual_term")
    spill: np.ndarray = array("column", "coordinate")
    factor: np.ndarray = array("view", "angle")
    bound: np.ndarray = array("view")

    def condition(self, X: np.ndarray) -> np.ndarray:
        """The angles of all views, side by side."""
        z = standardised(X, self.center, self.spread)
        inside = np.clip(z, -self.limit, self.limit)
        overflow = np.where(self.limit > 0, z - inside, np.sign(z) * (np.abs(z) > 1))
        t = self.knee * np.arcsinh(inside / self.knee) - self.offset
        coordinates = row_product(t, self.projection)
        if len(self.residual):
            rest = (_residual(t, self.axes) - self.residual[0]) * self.residual[1]
            coordinates = np.column_stack([coordinates, rest])
        # One qubit cannot turn far enough to show a wild cell, so it turns them all.
        spilling = np.flatnonzero(overflow.any(axis=1))
        shift = row_product(overflow[spilling], self.spill)
        size = np.sqrt(np.einsum("ij,ij->i", shift, shift) / shift.shape[1])[:, None] + 1e-300
        coordinates[spilling] += (
            shift / size * _MOST_SHIFT * np.tanh(np.arcsinh(size) / _MOST_SHIFT)
        )
        bound = np.repeat(self.bound, self.width)
        return bound * np.tanh(coordinates * self.factor.ravel() / bound)

    def angles(self, conditioned: np.ndarray, view: int = 0) -> np.ndarray:
        return conditioned[:, view * self.width : (view + 1) * self.width]


def _residual(t: np.ndarray, axes: np.ndarray) -> np.ndarray:
    kept = row_product(t, axes)
    squares = np.einsum("ij,ij->i", t, t) - np.einsum("ij,ij->i", kept, kept)
    return np.sqrt(np.maximum(squares, 0))


def fit_views(
    X: np.ndarray,
    width: int,
    n_views: int,
    scale: float | str,
    sensitivity: float,
    seed: int,
    shrink: float = 1.0,
) -> ViewEncoding:
    """`sensitivity` is how far the feature map turns a qubit for a unit of angle.

    `shrink` multiplies the automatic scale.
    """
    rng, count = np.random.RandomState(seed), width * n_views
    (center, spread, limit, knee, offset), t, change_rate = _columns(X)
    live = np.flatnonzero(limit)
    wide = len(live) > count
    projection = np.zeros((X.shape[1], count - wide))
    axes, residual = np.zeros((X.shape[1], (count - 1) * wide)), np.zeros(0)
    if wide:
        projection[live], axes[live], usual = _components(t[:, live], count - 1, rng)
        residual = np.array([np.median(_residual(t, axes)), 1 / usual])
    elif len(live):
        projection[live] = _copies(t[:, live], count, rng)
    # Distinct signs keep two columns' overflows from cancelling in a table of few columns.
    shape = X.shape[1], count
    spill = rng.choice([-1.0, 1.0], shape) * rng.uniform(0.5, 1.5, shape)
    spill *= _SPILL / np.sqrt(np.clip(len(live), 1, count))
    spill[limit == 0] *= max(_NOVELTY / (1 + 30 * change_rate), _NOVELTY / 3) / _SPILL
    size = shrink * _SCALE / sensitivity if scale == "auto" else float(scale) / np.sqrt(width)
    # Views that hold the same columns must be different circuits, with shots of their own.
    factor = size * np.repeat(1 + 0.01 * np.arange(n_views)[:, None], width, axis=1)
    bound = np.full(n_views, _BOUND / sensitivity)
    return ViewEncoding(
        center, spread, limit, knee, offset, projection, axes, residual, spill, factor, bound
    )


def _columns(X: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray, float]:
    """The arrays of `ViewEncoding` that condition each column, X conditioned by them, and a rate.

    The rate is how often a normal row may change a constant column. It is estimated from the
    columns that change in only one training row.
    """
    closed = closed_gaps(X)
    center, core = 2 * np.median(X / 2, axis=0), ~outlying_rows(X, closed)
    spread = np.maximum(moments(closed[core])[1], LEAST_SPREAD * moments(closed)[1])
    live = spread > 0
    spread = nonzero_spread(center, spread)
    z = standardised(closed, center, spread) * live
    limit = _MARGIN * np.abs(z).max(axis=0)
    # Heavy tails bend early, so that their normal rows do not outrank anomalies.
    squares = z[core] ** 2
    kurtosis = np.mean(squares**2, axis=0) / np.maximum(squares.mean(axis=0), 1) ** 2
    knee = np.clip(_KNEE / np.sqrt(np.maximum(kurtosis, 1)), _LEAST_KNEE, _MOST_KNEE)
    t = knee * np.arcsinh(z / knee)
    offset = t[core].mean(axis=0)
    weight = np.maximum(np.ptp(t, axis=0), 2) ** -_RANGE_POWER
    variance = np.sum(((t[core] - offset) * weight) ** 2) / (core.sum() * max(live.sum(), 1))
    weight = np.where(live, weight / (np.sqrt(variance) or 1), 1)
    moved_once = np.count_nonzero(np.count_nonzero(z, axis=0) == 1)
    terms = center, spread / weight, limit * weight, knee * weight, offset * weight
    return terms, (t - offset) * weight, moved_once / len(z)


def _normalised(t: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return projection / max(np.sqrt(np.mean((t @ projection) ** 2)), 1e-12)


def _copies(t: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """The columns on a qubit each, twice, and then random mixtures until the views are full."""
    n_columns = t.shape[1]
    variances, axes = np.linalg.eigh(t.T @ t / len(t))
    shares = np.maximum(variances, 0) / max(variances.mean(), 1e-300)
    # A broken correlation shows in a direction so thin that shot noise would hide it.
    plain, mixed = (
        _normalised(t, axes * np.sqrt(1 + lift / (shares + _LIFT_FLOOR)) @ axes.T)
        for lift in (_PLAIN_LIFT, _MIXED_LIFT)
    )
    copies = [
        plain[:, rng.permutation(n_columns)] * rng.choice([-1, 1], n_columns)
        if copy < 2
        else mixed @ np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
        for copy in range(-(-count // n_columns))
    ]
    return np.hstack(copies)[:, :count]


def _components(
    t: np.ndarray, count: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, float]:
    """Principal components, mixed so that all qubits turn alike; their axes; their RMS size."""
    if not count:
        return np.zeros((t.shape[1], 0)), np.zeros((t.shape[1], 0)), 1.0
    if min(t.shape) > _EXACT_SVD:
        _, singular, rows = randomized_svd(t, count, random_state=rng)
    else:
        _, singular, rows = np.linalg.svd(t, full_matrices=False)
    axes, variances = np.zeros((t.shape[1], count)), np.zeros(count)
    axes[:, : len(rows)], variances[: len(rows)] = rows[:count].T, singular[:count] ** 2 / len(t)
    mixing = np.linalg.qr(rng.standard_normal((count, count)))[0]
    whitened = axes * (1 + variances / (_VARIANCE_FLOOR * np.mean(t**2))) ** -_WHITENING
    return _normalised(t, whitened @ mixing), axes, float(np.sqrt(variances.mean()))
