"""What reading a table gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from qanom.core.identity import mix, row_keys
from qanom.errors import QanomError
from qanom.tables._categories import Counts, code, code_width, count_values, is_open
from qanom.tables._dates import unix_unit
from qanom.tables._filling import Filler
from qanom.tables._names import ROWS, Absent, find, is_positional
from qanom.tables._wording import listing


@dataclass(frozen=True)
class Schema:
    """How a training table was read, so that later tables are read alike. Survives JSON."""

    columns: Sequence[str]
    """The feature columns, in order: those of numbers, then those of categories."""
    label: str | None = None
    anomaly_value: Sequence[str] = ()
    fill: Sequence[float] = ()
    """The median of each column of numbers, for gaps where no training rows are at hand."""
    header: Sequence[str] = ()
    """Every column, in the order of the file."""
    headerless: bool = False
    decimal: str | None = None
    """The decimal mark, where the file's numbers showed one."""
    normal_value: Sequence[str] = ()
    categories: Mapping[str, Counts] = field(default_factory=dict)
    """The values that each column of categories has in the training rows."""
    time: str | None = None
    """The clock, as `--time` would name it. None if the rows are independent."""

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

    def feature_names(self, count: int) -> list[str] | None:
        """None unless each of that many features is a column with a name of its own."""
        plain = all(is_positional(name, at) for at, name in enumerate(self.columns))
        return None if self.categories or plain or count > len(self.columns) else list(self.columns)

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
    times: np.ndarray | None = None
    """The clock's reading in each row, with dates as seconds since 1970. None without a clock."""
    filled: np.ndarray | None = None
    """(row, column of the schema) bool: the cells that were filled in. None if there are none."""
    readings: np.ndarray | None = None
    """The features as they were read, where `features` now holds a log's windows of them."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cells(self) -> np.ndarray:
        """Each row's numbers as they were read, before any window."""
        return self.features if self.readings is None else self.readings

    @property
    def has_times(self) -> bool:
        """Whether a column gives its times. Line numbers cannot be compared between tables."""
        return self.times is not None and self.schema.time not in (None, ROWS)

    @property
    def ticks_a_second(self) -> float:
        """The clock's ticks per second if it counts from 1970, and otherwise 0."""
        return unix_unit(self.times) if self.times is not None and self.has_times else 0

    def time_labels(self) -> pd.Series | None:
        """The clock's cells as they were written. None if no carried column holds them."""
        names = (self.schema.time or "").split(",")
        found = find(names, list(self.carried))
        if len(found) < len(names) or self.schema.time in (None, ROWS):
            return None
        first, *rest = (self.carried.iloc[:, found[name]] for name in names)
        return first.str.cat(rest, sep=" ") if rest else first

    @property
    def predates_clocks(self) -> bool:
        """Whether qanom 0.2 stored it. That took row numbers for times, and medians for gaps."""
        return self.times is not None and self.schema.time is None

    def take(self, index: npt.ArrayLike | slice) -> "Table":
        """The rows picked by positions, a mask or a slice."""
        positions = np.arange(len(self))[index]  # type: ignore[index]
        taken: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                taken[name] = np.ascontiguousarray(value[positions])
            elif isinstance(value, pd.DataFrame) and len(value):
                taken[name] = value.iloc[positions].reset_index(drop=True)
        if "filled" in taken and not taken["filled"].any():
            taken["filled"] = None
        return replace(self, **taken)

    def in_time_order(self) -> "Table":
        """Rows of one time are sorted by content, so the order of the lines does not matter."""
        if self.times is None:
            return self
        keys = row_keys(np.nan_to_num(self._with_gaps()))
        content = mix(keys, 0 if self.labels is None else self.labels)
        return self.take(np.lexsort([content, self.times]))

    def arranged(self, names: Sequence[str]) -> "Table":
        """A training table with its columns of numbers in that order, if they are just those."""
        columns = list(self.schema.columns)
        if self.schema.categories or list(names) == columns or sorted(names) != sorted(columns):
            return self
        at = list(map(columns.index, names))
        schema = replace(self.schema, columns=names, fill=[self.schema.fill[i] for i in at])
        features, filled = self.features.take(at, axis=1), self.filled
        filled = None if filled is None else filled[:, at]
        return replace(self, features=features, filled=filled, schema=schema).for_training()

    def for_training(self) -> "Table":
        """With the categories that its own normal rows have, and its gaps filled from those."""
        counts = {
            name: count_values(cells[self._normal]) for name, cells in self.categories.items()
        }
        coded = self.coded(replace(self.schema, categories=counts))
        return coded._filled_from(coded)

    def following(self, train: "Table") -> "Table":
        """With the categories of the training rows, and its gaps filled from those."""
        return self.coded(train.schema)._filled_from(train)

    def filled_columns(self) -> np.ndarray:
        """For each row, the names of its filled cells, joined by semicolons."""
        if self.filled is None:
            return np.full(len(self), "", object)
        patterns, of_row = np.unique(self.filled, axis=0, return_inverse=True)
        names = np.array(self.schema.columns, object)
        return np.array([";".join(names[pattern]) for pattern in patterns], object)[of_row]

    def coded(self, schema: Schema) -> "Table":
        """With its categories as numbers, by what `schema` has seen of them."""
        if not schema.categories:
            return self
        codes = [code(cells, schema.categories[name]) for name, cells in self.categories.items()]
        features = np.hstack([self.features[:, : schema.n_numbers], *codes])
        return replace(self, features=np.ascontiguousarray(features), schema=schema)

    @property
    def _normal(self) -> np.ndarray | slice:
        return slice(None) if self.labels is None else self.labels == 0

    def _with_gaps(self, value: Any = np.nan) -> np.ndarray:
        """The features, with `value` in the cells that were filled."""
        if self.filled is None:
            return self.cells
        return np.where(self.filled[:, self.schema.sources], value, self.cells)

    def _filled_from(self, train: "Table") -> "Table":
        if self.filled is None or not len(train.rows[train._normal]):
            return self
        if train.predates_clocks:
            codes = self.features.shape[1] - self.schema.n_numbers
            return replace(self, features=self._with_gaps(np.pad(train.schema.fill, (0, codes))))
        return replace(self, features=train._filler.filled(self._with_gaps()))

    @cached_property
    def _filler(self) -> Filler:
        rows = self._with_gaps()[self._normal]
        empty = np.flatnonzero(np.isnan(rows).all(axis=0)).tolist()
        if names := [self.schema.columns[at] for at in empty]:
            raise QanomError(
                f"No training row has a number in {listing(names)}, so there is nothing to fill "
                "in. Leave it out with --ignore, or train on other rows."
            )
        return Filler(rows)
