"""Columns of categories, as a few numbers each."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from qanom.tables._spelling import is_missing, meaning

Counts = Mapping[str, int]
"""How many training rows hold each value of a column."""

# A rarer value's indicator would make its rows look like a cluster of outliers.
_COMMON_SHARE = 0.15
# Values down to the first share get places on a circle, if together they have the second.
_MIDDLING_SHARE, _CIRCLE_SHARE = 0.02, 0.5
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# Above this share of values seen once, which is the chance of a new one, new values are usual.
_OPEN_SHARE = 0.05
_FEWEST_SINGLES = 10


def key(cell: str) -> str:
    """One spelling for each value. All the spellings of a missing cell give an empty one."""
    return "" if is_missing(cell) else str(meaning(cell))


def count_values(cells: pd.Series) -> dict[str, int]:
    """From the commonest value down, in an order that does not depend on that of the rows."""
    counts: Counter[str] = Counter()
    for cell, count in cells.value_counts().items():
        counts[key(cell)] += count
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def is_open(counts: Counts) -> bool:
    """Whether normal rows often bring a new value, as addresses and order numbers do."""
    singles = sum(count == 1 for count in counts.values())
    return singles >= max(_OPEN_SHARE * sum(counts.values()), _FEWEST_SINGLES)


def code(cells: pd.Series, counts: Counts) -> np.ndarray:
    """At most ten numbers for each cell."""
    positions, written = pd.factorize(cells)
    values, codes = _codes(counts)
    return codes[pd.Index(values).get_indexer([key(cell) for cell in written])][positions]


def code_width(counts: Counts) -> int:
    return _codes(counts)[1].shape[1]


def _codes(counts: Counts) -> tuple[list[str], np.ndarray]:
    """The known values, and a row of numbers for each and then for any new one.

    They are an indicator for each common value, a place on a circle for the middling ones, the
    share of rows that have a commoner value, and whether it is new. The last is 0 in every
    training row, and detectors take any change in such a column for an anomaly. In an open
    column a new value is only as rare as one that was seen once.
    """
    values = sorted(counts, key=lambda value: (-counts[value], value))
    seen, rank = np.array([*map(counts.get, values), 0]), np.arange(len(values) + 1)
    share = seen / max(seen.sum(), 1)
    # Of two values, one tells the other.
    n_common = 1 if len(values) == 2 else np.count_nonzero(share >= _COMMON_SHARE)
    columns = [rank == common for common in range(n_common)]
    middling = (rank >= n_common) & (share >= _MIDDLING_SHARE)
    if len(values) > 2 and share[middling].sum() >= _CIRCLE_SHARE:
        turn = _GOLDEN_ANGLE * rank
        columns += [middling * np.cos(turn).round(6), middling * np.sin(turn).round(6)]
    if len(values) > max(n_common, 2):
        before, least = np.append(0, np.cumsum(share)), -np.maximum(seen, 1)
        ends = np.searchsorted(-seen, least), np.searchsorted(-seen, least, "right")
        columns.append((before[ends[0]] + before[ends[1]]) / 2)
    columns.append((seen == 0) & (not is_open(counts)))
    return values, np.column_stack(columns).astype(float)
