"""Each column's centre and spread, which a few wild values must not decide."""

from __future__ import annotations

import numpy as np

# A column that varies by less than this share of its size holds one value and rounding.
ROUNDING = 1e-13
_LARGEST = 1e100  # its square is still finite
_LONGEST_GAP = 3
_CELLS_AT_ONCE = 1_000_000
# What any change counts for in a column that never moved, in standard deviations.
_NOVELTY = 12.0


def standardised(X: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.clip((X - center) / spread, -_LARGEST, _LARGEST)


def moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation, at any magnitude. A constant's is 0."""
    unit = 2.0 ** np.frexp(np.abs(X).max(axis=0))[1].clip(max=1023)  # keeps squares finite
    cells = X / unit
    low = cells.min(axis=0)
    constant = cells.max(axis=0) - low <= ROUNDING * np.abs(low)
    mean, spread = cells.mean(axis=0), cells.std(axis=0)
    return np.where(constant, low, mean) * unit, np.where(constant, 0, spread) * unit


def robust_moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation once the gaps are closed, so that no wild value sets them."""
    return moments(closed_gaps(X))


def nonzero_spread(center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A spread to divide by. That of a constant column is the size of its rounding error."""
    return np.where(spread > 0, spread, np.maximum(ROUNDING * np.abs(center), 1e-300))


def closed_gaps(X: np.ndarray) -> np.ndarray:
    """The table with each gap between a column's values cut to three standard deviations.

    Encodings take their statistics from it. A code such as -9999 then stands just beside the
    readings and cannot set their scale, while a mode with over an eighth of the rows stays put.
    """
    return np.hstack([_closed(X[:, columns]) for columns in column_blocks(X)])


def column_blocks(X: np.ndarray) -> list[np.ndarray]:
    """Positions of a few columns at a time, so that sorting a large table takes little memory."""
    return np.array_split(np.arange(X.shape[1]), min(X.shape[1], 1 + X.size // _CELLS_AT_ONCE))


def _closed(X: np.ndarray) -> np.ndarray:
    order = np.argsort(X, axis=0)
    halves = np.take_along_axis(X, order, axis=0) / 2  # their differences are finite
    gaps, middle = np.diff(halves, axis=0, prepend=halves[:1]), len(X) // 2
    # The longest gap starts at a usual cell's distance from the median, and grows with the spread.
    distances = np.sort(np.abs(halves - halves[middle]), axis=0)
    usual = len(X) - 1 - np.count_nonzero(distances, axis=0) // 2
    longest, widest = distances[usual, np.arange(X.shape[1])], gaps.max(axis=0)
    growing = np.flatnonzero(longest < widest)
    while len(growing):
        now = longest[growing]
        spread = (np.minimum(gaps[:, growing], now) / now).cumsum(axis=0).std(axis=0)
        longest[growing] *= np.maximum(_LONGEST_GAP * spread, 1)
        growing = growing[(_LONGEST_GAP * spread > 1.02) & (longest[growing] < widest[growing])]
    steps, closed = np.minimum(gaps, longest).cumsum(axis=0), np.empty_like(X)
    np.put_along_axis(closed, order, 2 * (steps - steps[middle] + halves[middle]), axis=0)
    return np.where(longest < widest, closed, X)


def bent(X: np.ndarray, center: np.ndarray, spread: np.ndarray, knee: float) -> np.ndarray:
    """Standard deviations, compressed beyond `knee`. Any change in a constant column is large."""
    z = standardised(X, center, nonzero_spread(center, spread))
    return np.where(spread > 0, knee * np.arcsinh(z / knee), _NOVELTY * (np.abs(z) > 1))
