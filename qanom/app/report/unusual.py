"""A row's unusual values, beside what is normal for their columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qanom.detectors.reasons import NormalRows, leading_feature, sources_of
from qanom.tables import ASPECTS, LogEncoding, Table, category_key

_RANGE = (0.01, 0.99)
_LONGEST_TEXT = 60


class Unusual(NamedTuple):
    column: str
    share: float
    value: str
    normal: str
    similar: str


def unusual_values(
    table: Table,
    shares: np.ndarray,
    named: Sequence[Sequence[int]],
    normal: NormalRows,
    log: LogEncoding | None,
) -> list[list[Unusual]]:
    """For each row, the columns in `named`. Of a window, each one's most unusual aspect."""
    schema, similar = table.schema, normal.expected(table.features)
    parts, sources = normal.shares(table.features), sources_of(schema, table.features.shape[1])

    def describe(row: int, column: int) -> Unusual:
        name, share = schema.columns[column], shares[row, column]
        if name in schema.categories:
            cell, counts = table.categories[name][row], schema.categories[name]
            seen, total = counts.get(category_key(cell), 0), sum(counts.values())
            usual = f"in {seen:,} of {total:,} training rows" if seen else "never seen in training"
            return Unusual(name, share, cell[:_LONGEST_TEXT] or "(empty)", usual, "")
        feature = leading_feature(parts[row], sources, column)
        ends = np.quantile(normal.trusted[:, feature], _RANGE, method="nearest")
        numbers = np.array([table.features[row, feature], *ends, similar[row, feature]])
        if log is not None and log.windows is not None:
            aspect = ASPECTS[feature % len(ASPECTS)]
            name += f": {aspect}"
            numbers = log.windows.as_sd(numbers, column) if aspect == "spread" else numbers
        name += " (less its cycle)" * bool(log and log.cycle)
        value, low, high, alike = _apart(*numbers)
        if table.filled is not None and table.filled[row, column]:
            value = "(empty)"
        return Unusual(name, share, value, low if low == high else f"{low} to {high}", alike)

    return [[describe(row, column) for column in columns] for row, columns in enumerate(named)]


def _apart(*numbers: float) -> list[str]:
    """With enough digits to tell them apart."""
    for digits in range(5, 18):
        written = [f"{number:.{digits}g}" for number in numbers]
        if len(set(written)) >= len(set(numbers)):
            break
    return written
