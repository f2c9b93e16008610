"""Training rows that lie apart from the rest, alone or in a small cluster."""

from __future__ import annotations

import numpy as np

from qanom.detectors.preprocessing.columns import bent, closed_gaps, moments

# A cluster of less than this share of the rows cannot vouch for itself.
CLUSTER_SHARE = 0.1
_CROWD = 500
_STEPS = 3
_KNEE = 3.0
_CORE = 0.85
# In units of the distance from the median isolation to its 85th percentile.
_OUTLYING = 3.5
# Trimming makes a sparse column look constant, so a spread shrinks no further than this.
LEAST_SPREAD = 0.3
_FEWEST_ROWS = 20


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = rows @ (-2 * others.T)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", others, others)
    return np.maximum(squares, 0, out=squares)


def isolation(rows: np.ndarray, crowd: np.ndarray, share: float) -> np.ndarray:
    """The radius around each row that holds that share of the crowd."""
    if len(crowd) > _CROWD:
        crowd = crowd[np.random.RandomState(0).permutation(len(crowd))[:_CROWD]]
    rank = min(max(1, int(share * len(crowd))), len(crowd) - 1)
    return np.sqrt(np.partition(squared_distances(rows, crowd), rank, axis=1)[:, rank])


def outlying_rows(X: np.ndarray, closed: np.ndarray | None = None) -> np.ndarray:
    """Which rows stand out from the others. `closed` is `closed_gaps(X)`, if that is at hand.

    Outliers widen the scale that they are judged by, so it is refitted on the core of the rows.
    """
    if len(X) < _FEWEST_ROWS:
        return np.zeros(len(X), bool)
    closed = closed_gaps(X) if closed is None else closed
    center, whole = moments(closed)
    spread = whole
    for _ in range(_STEPS):
        points = bent(X, center, spread, _KNEE)
        reach = isolation(points, points, CLUSTER_SHARE)
        median, edge = np.quantile(reach, [0.5, _CORE])
        center, spread = moments(closed[reach <= edge])
        spread = np.maximum(spread, LEAST_SPREAD * whole)
    return reach > median + _OUTLYING * (edge - median) + 1e-6


def most_isolated(rows: np.ndarray, share: float) -> np.ndarray:
    """Marks that share of the rows, those farthest from the rest. A smaller cluster goes whole.

    It is repeated without the marked rows, so that they make no other row look well surrounded.
    """
    gone, count = np.zeros(len(rows), bool), round(share * len(rows))
    for _ in range(_STEPS if count else 0):
        order = np.argsort(-isolation(rows, rows[~gone], share), kind="stable")
        gone = np.isin(np.arange(len(rows)), order[:count])
    return gone
