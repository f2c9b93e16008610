"""Reading the data frames and arrays that an estimator is given in Python."""

import logging
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.tables._clock import WANDERING
from qanom.tables._dates import as_seconds
from qanom.tables._log import (
    Ending,
    Endings,
    LogEncoding,
    ending_of,
    in_sequence,
    window_hint,
    with_clock,
)
from qanom.tables._names import NONE, ROWS, column_name, match_columns, positional_name
from qanom.tables._order import rows_wander
from qanom.tables._read import read_table
from qanom.tables._table import Schema, Table

log = logging.getLogger("qanom")

_OF_A_LOG = ("window", "period")
_NAMING_NOTHING = (("time", ROWS), ("time", NONE))


def aligned(rows: Any, like: Any) -> Any:
    """`rows` with the columns of `like`, in its order, where both are data frames."""
    rows, like = _as_pandas(rows), _as_pandas(like)
    if isinstance(rows, pd.Series) and isinstance(like, pd.Series):
        return aligned(rows.to_frame().T, like.to_frame().T).iloc[0]
    both = isinstance(rows, pd.DataFrame) and isinstance(like, pd.DataFrame)
    return match_columns(rows, like.columns) if both else rows


def names_for(table: Table, in_order: Callable[[Any], Any]) -> list[str]:
    """The names of its features, as a feature map's `in_order` arranges them."""
    return list(in_order(pd.DataFrame(columns=list(table.schema.columns))))


@dataclass(frozen=True, eq=False)
class FrameReader:
    """Reads a data frame as its file would be read. By default an array is all features."""

    options: dict[str, Any]
    """Those of `read_table`, and `window` and `period`."""
    strict: bool = True
    """Whether to refuse an option that names an absent column, or only to warn."""
    schema: Schema | None = None
    """Of the training rows, unless they were taken as they came."""
    times: np.ndarray | None = None
    """Of the rows that train, in their order. None if they are independent."""
    positions: np.ndarray | None = None
    """Of those rows, among the given ones. None if all of them train, in the given order."""
    filling: Table | None = None
    """The rows that train, if the gaps of later rows are filled from them."""
    whole: Schema | None = None
    """`schema` with the label and the clock, which a score does not need."""
    log: LogEncoding | None = None
    endings: Endings = field(default_factory=Endings)

    def training(
        self, X: Any, times: Any = None, in_order: Callable[[Any], Any] = lambda X: X
    ) -> tuple["FrameReader", Any, np.ndarray | None]:
        """The reader of later rows, the rows to train on, and their positions unless they are X.

        Rows with a clock are put in its order. `times`, one for each row of X, overrule the clock
        and leave the rows where they are. `in_order` is that of the feature map. If its symbols
        name just the columns of X, they are all features, whatever they look like.
        """
        given, options = _as_pandas(X), self.options
        X = in_order(given)
        is_frame = isinstance(X, pd.DataFrame)
        if times is not None and np.shape(times) != (n_rows := np.shape(X)[:1]):
            raise QanomError(f"times needs one value for each of the {sum(n_rows):,} rows.")
        naming = [name for name, value in options.items() if (name, value) not in _NAMING_NOTHING]
        if (is_frame and X is given) or options.keys() & _OF_A_LOG:
            return self._reading(X, times, in_order)
        if naming and (is_frame or self.strict):
            return self._reading(X, times, in_order)
        if naming:
            unused = ", ".join(naming)
            warnings.warn(f"An array has no names, so these are not used: {unused}.", stacklevel=4)
        if times is None and options.get("time") == ROWS:
            times = np.arange(sum(np.shape(X)[:1]))
        schema = Schema(list(map(column_name, X.columns))) if is_frame else None
        times = None if times is None else np.asarray(times)
        reader = FrameReader(options, self.strict, schema, times)
        return reader, reader.later(X), None

    def times_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Of the training rows. An array has none, unless its values wander from row to row."""
        has_been_read = self.positions is not None and not (self.schema and self.schema.headerless)
        if self.times is not None or has_been_read or "time" in self.options:
            return self.times
        if not rows_wander(rows):
            return None
        log.warning("%s", WANDERING)
        return np.arange(len(rows))

    def _reading(
        self, X: Any, times: Any, in_order: Callable[[Any], Any]
    ) -> tuple["FrameReader", Any, np.ndarray]:
        is_frame = isinstance(X, pd.DataFrame)
        time = self.options.get("time", None if times is None else ROWS)
        options: dict[str, Any] = dict(self.options)
        window, period = (options.pop(name, None) for name in _OF_A_LOG)
        if not is_frame:
            usual = ROWS if window or period else NONE
            time = positional_name(int(time)) if time and time.isdigit() else time or usual
        options["time"] = time
        table = read_table(_named(X), **options, strict=False)
        table = self._normal_rows(table.arranged(names_for(table, in_order)))
        table = table.in_time_order() if times is None else table
        times, encoding = None if times is None else np.asarray(times)[table.rows], None
        if window or period:
            table, encoding = _as_log(
                with_clock(table, time) if times is None else table, times, window, period
            )
            times = None
        hint = window_hint(table, window) if times is None else []
        for note in (*table.notes, *table.schema.category_notes(), *hint):
            log.warning("%s", note)
        table = replace(table, schema=replace(table.schema, headerless=not is_frame))
        reader = self.after(table, encoding)
        reader = reader if times is None else replace(reader, times=times)
        return reader, _features(table), table.rows

    def _normal_rows(self, table: Table) -> Table:
        """Those that train. What the options name and the table lacks is reported first."""
        for (option, _), message in table.absent.items():
            # Rows that all have one label need no anomaly among them.
            if option == "--anomaly-value" and table.carried.iloc[:, 0].nunique() == 1:
                continue
            if self.strict or option == "--normal-value":
                raise QanomError(message)
            warnings.warn(message, stacklevel=6)
        if table.labels is None:
            return table
        if table.labels.all():
            raise QanomError(
                "The table has no normal rows. Check --label and the values that you name."
            )
        return table.take(table.labels == 0)

    def after(self, train: Table, encoding: LogEncoding | None) -> "FrameReader":
        """The reader of later rows, given the table that trained."""
        # Every later row gets a score, so its label plays no part.
        schema = replace(train.schema, label=None, anomaly_value=(), normal_value=(), time=None)
        filling, endings = train if self.options.get("missing") == "fill" else None, Endings()
        endings.add(ending_of(train, encoding.window if encoding else 1, None))
        own = schema, train.times, train.rows, filling, train.schema, encoding, endings
        return FrameReader(self.options, self.strict, *own)

    def of_training_rows(self, y: Any) -> Any:
        """`y` in the order of training. It may label all given rows, or only those that train."""
        if y is None or self.positions is None:
            return y
        if len(y) == len(self.positions):
            return np.asarray(y)[self.positions.argsort().argsort()]
        return np.asarray(y)[self.positions] if len(y) > self.positions.max() else y

    def later(self, X: Any) -> Any:
        """The features of rows to score."""
        if self.schema is None:
            return X
        return _features(self.continued(X)[0] if self.log else self._table(X, self.schema))

    def continued(self, X: Any) -> tuple[Table, Ending | None]:
        """Later rows of a log, and the ending that they follow. It remembers where they end."""
        schema = self.schema or Schema([positional_name(i) for i in range(np.shape(X)[-1])])
        table = self._table(X, replace(schema, time=(self.whole or schema).time or ROWS))
        before = self.endings.before(table)
        table = self.log.applied(table, before) if self.log else table
        for note in table.notes:
            if re.search("--time|clock|repeats a time", note):
                warnings.warn(note, stacklevel=1)
        self.endings.add(ending_of(table, self.log.window if self.log else 1, before))
        return table, before

    def normal(self, X: Any) -> np.ndarray | slice:
        """The positions of later rows in order of time, less those labelled as anomalies."""
        if self.whole is None:
            return slice(None)
        table = self._table(X, self.whole)
        order = in_sequence(table)[0]
        if table.labels is not None and table.labels.all():
            raise QanomError("All rows are labelled as anomalies. Give normal ones, or no label.")
        return order if table.labels is None else order[table.labels[order] == 0]

    def filled(self, X: Any) -> np.ndarray | None:
        """`Table.filled` of rows to score."""
        return self._table(X, self.schema).filled if self.schema and self.filling else None

    def _table(self, X: Any, schema: Schema) -> Table:
        X = _as_pandas(X)
        schema = schema if isinstance(X, pd.DataFrame) else replace(schema, headerless=True)
        if self.filling is None:
            return read_table(_named(X), like=schema)
        return read_table(_named(X), missing="fill", like=schema).following(self.filling)


def _as_log(
    table: Table, times: np.ndarray | None, window: int | None, period: str | None
) -> tuple[Table, LogEncoding]:
    """Its samples. If `times` overrule its clock, later rows have only their order."""
    if times is not None:
        if period and not np.array_equal(times, table.rows):
            raise QanomError(
                "A period needs the times of later rows too. Instead of times=, give the rows a "
                "column or an index of them."
            )
        table = replace(table, times=as_seconds(times), schema=replace(table.schema, time=ROWS))
    encoding = LogEncoding.fit(table, window, period)
    samples = encoding.applied(table.take(in_sequence(table)[0]))
    return samples, encoding if times is None else replace(encoding, gap=np.inf)


def _as_pandas(X: Any) -> Any:
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else X


def _named(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        numbered = X.index.names == [None] and X.index.dtype.kind in "iu"
        return X.reset_index(drop=True) if numbered else X
    if np.ndim(X) != 2:
        raise QanomError(f"The rows must be a table (row, column), not of shape {np.shape(X)}.")
    frame = pd.DataFrame(X).infer_objects()
    return frame.set_axis([positional_name(i) for i in range(frame.shape[1])], axis="columns")


def _features(table: Table) -> Any:
    """With their names, if each has one, for scikit-learn's `feature_names_in_`."""
    if (names := table.schema.feature_names(table.features.shape[1])) is None:
        return table.features
    return pd.DataFrame(table.features, columns=names, copy=False)
