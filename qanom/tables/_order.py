"""What the values of a column, and the order of the rows, say about time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

_FEWEST_TICKS = 10
# With more groups than this, a sort leaves too little of any other order to see.
_MOST_GROUPS = 12
_WINDOW = 5000
_FEWEST_MOVING_ROWS = 20
# In a column that wanders, cells this many rows apart differ that many times as much as neighbours.
_STEP, _WIDENING = 4, 1.5


def in_order(values: np.ndarray) -> bool:
    """Whether the known values never fall, or never rise."""
    known = values[np.isfinite(values)]
    return bool((known[1:] >= known[:-1]).all() or (known[1:] <= known[:-1]).all())


def most_resets(times: np.ndarray) -> int:
    """A log may step back this often, as after restarts. With more steps back, it is shuffled."""
    return min(10, len(times) // 20)


def is_shuffled(times: np.ndarray) -> bool:
    steps = np.diff(times)
    return bool(min((steps < 0).sum(), (steps > 0).sum()) > most_resets(times))


def n_distinct(values: np.ndarray) -> int:
    return len(np.unique(values[np.isfinite(values)]))


def ticks(values: np.ndarray) -> bool:
    """Whether the values are nearly all distinct and evenly spaced, as no measurement's are."""
    steps = np.diff(np.unique(known := values[np.isfinite(values)]))
    if len(steps) + 1 < max(0.9 * len(known), _FEWEST_TICKS):
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) >= 0.7)


def has_no_tails(values: np.ndarray) -> bool:
    """A clock starts and stops, while a duration thins out towards its extremes.

    The outer 5% of the values cover 0.05 of the range if they are uniform, and 0.17 if Gaussian.
    """
    low, early, late, high = np.quantile(values[np.isfinite(values)], [0.01, 0.06, 0.94, 0.99])
    return bool(max(early - low, high - late) < 0.115 * (high - low))


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two clocks put the rows in nearly the same order. Either may be the coarser."""
    known = np.isfinite(first) & np.isfinite(second)
    keys = first[known], second[known]
    moved = np.abs(np.argsort(np.lexsort(keys)) - np.argsort(np.lexsort(keys[::-1])))
    return bool(np.count_nonzero(moved > 0.02 * len(moved)) <= 0.01 * len(moved))


@dataclass(frozen=True)
class Arrangement:
    """What lies behind an order of the rows."""

    sorted_by: str | None
    like_a_log: bool
    """Whether neighbouring rows resemble each other more than any sort explains."""
    wanders: bool = False
    """Whether they also differ more with every step. A sort by an absent column cannot do that."""

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> "Arrangement":
        """A sort by a label or another column of few values makes groups, each judged alone."""
        rest, key = dict(columns), None
        starts = np.zeros(max(map(len, columns.values()), default=1) - 1, bool)
        while name := next((n for n, values in rest.items() if _sorts(values, starts)), None):
            values, key = rest.pop(name), key or name
            starts |= (values[1:] > values[:-1]) | (values[1:] < values[:-1])
            if starts.sum() >= _MOST_GROUPS:
                return cls(name, False)
        groups = np.append(0, starts.cumsum())[:_WINDOW]
        lasting = [v[:_WINDOW] for v in rest.values() if _persists(v[:_WINDOW], groups)]
        return cls(key, bool(lasting), any(_widens(v[np.isfinite(v)]) for v in lasting))


def rows_wander(X: np.ndarray) -> bool:
    """`Arrangement.wanders` of an array. Most are told by their steps alone, which is quick."""
    if len(X) < _FEWEST_MOVING_ROWS or not any(map(_widens, X[:_WINDOW].T)):
        return False
    return Arrangement.of({str(number): column for number, column in enumerate(X.T)}).wanders


def _widens(values: np.ndarray) -> bool:
    """Whether distant rows differ more than neighbours. The largest jumps are left out."""
    near, far = (np.sort(np.abs(values[step:] / 2 - values[:-step] / 2)) for step in (1, _STEP))
    most = slice(int(0.75 * len(far)))
    return bool(far[most].sum() > _WIDENING * near[most].sum())


def _sorts(values: np.ndarray, starts: np.ndarray) -> bool:
    rises, falls = (values[1:] > values[:-1]) & ~starts, (values[1:] < values[:-1]) & ~starts
    return bool(rises.any() != falls.any())


def _persists(values: np.ndarray, groups: np.ndarray) -> bool:
    """Whether ranks correlate with the next row's, by 0.3 and by five standard errors."""
    known = np.isfinite(values)
    ranks, groups = pd.Series(values[known]).rank().to_numpy(), groups[known]
    if len(ranks) - np.unique_counts(ranks).counts.max(initial=0) < _FEWEST_MOVING_ROWS:
        return False
    ranks = ranks - (np.bincount(groups, ranks) / np.maximum(np.bincount(groups), 1))[groups]
    return bool(ranks[1:] @ ranks[:-1] > max(0.3, 5 / np.sqrt(len(ranks))) * (ranks @ ranks))
