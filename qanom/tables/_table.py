"""What reading a table gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from qanom.tables._categories import Counts, code, code_width, count_values, is_open

Absent = dict[tuple[str, str], str]
"""The columns and labels that options name and a table lacks, each with its error message."""


@dataclass(frozen=True)
class Schema:
    """How a training table was read, so that later tables are read alike. Survives JSON."""

    columns: Sequence[str]
    """The feature columns, in order: those of numbers, then those of categories."""
    label: str | None = None
    anomaly_value: Sequence[str] = ()
    fill: Sequence[float] = ()
    """The median of each column of numbers."""
    header: Sequence[str] = ()
    """Every column, in the order of the file."""
    headerless: bool = False
    decimal: str | None = None
    """The decimal mark, where the file's numbers showed one."""
    normal_value: Sequence[str] = ()
    categories: Mapping[str, Counts] = field(default_factory=dict)
    """The values that each column of categories has in the training rows."""

    def __post_init__(self) -> None:
        # JSON turns tuples into lists, and a restored schema must equal its original.
        for name in ("columns", "fill", "header", "anomaly_value", "normal_value"):
            object.__setattr__(self, name, listed(getattr(self, name)))

    @property
    def n_numbers(self) -> int:
        return len(self.columns) - len(self.categories)

    @property
    def sources(self) -> np.ndarray:
        """For each column of `Table.features`, the position in `columns` that it comes from."""
        coded = [code_width(self.categories[name]) for name in self.columns[self.n_numbers :]]
        return np.repeat(np.arange(len(self.columns)), [1] * self.n_numbers + coded)

    def category_notes(self) -> list[str]:
        return [
            f"Column {name!r} has so many values that occur once that a new one is no anomaly."
            for name, counts in self.categories.items()
            if is_open(counts)
        ]


def listed(given: Any) -> tuple[Any, ...]:
    """None, one value or several, as a tuple."""
    return () if given is None else (given,) if np.isscalar(given) else tuple(given)


@dataclass(frozen=True)
class Table:
    features: np.ndarray
    """(row, feature) float64: finite and C-contiguous. A column of categories takes several."""
    labels: np.ndarray | None
    """int8, 1 for an anomaly."""
    rows: np.ndarray
    """The 0-based data row that each row was in its table. Dropped rows leave gaps."""
    carried: pd.DataFrame
    """The columns that are not features, as text: the label, the ignored ones, the rest."""
    schema: Schema
    notes: tuple[str, ...]
    """What the user must be told about the reading."""
    categories: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns of categories, as text."""
    absent: Absent = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def times(self) -> np.ndarray | None:
        """When each row was recorded."""
        return self.rows

    def take(self, index: npt.ArrayLike | slice) -> "Table":
        """The rows picked by positions, a mask or a slice."""
        positions = np.arange(len(self))[index]  # type: ignore[index]

        def of(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.iloc[positions].reset_index(drop=True) if len(frame) else frame

        return replace(
            self,
            features=np.ascontiguousarray(self.features[positions]),
            labels=None if self.labels is None else self.labels[positions],
            rows=self.rows[positions],
            carried=of(self.carried),
            categories=of(self.categories),
        )

    def for_training(self) -> "Table":
        """With the categories that its own normal rows have."""
        normal = slice(None) if self.labels is None else self.labels == 0
        counts = {name: count_values(cells[normal]) for name, cells in self.categories.items()}
        return self.coded(replace(self.schema, categories=counts))

    def coded(self, schema: Schema) -> "Table":
        """With its categories as numbers, by what `schema` has seen of them."""
        if not schema.categories:
            return self
        codes = [code(cells, schema.categories[name]) for name, cells in self.categories.items()]
        features = np.hstack([self.features[:, : schema.n_numbers], *codes])
        return replace(self, features=np.ascontiguousarray(features), schema=schema)
