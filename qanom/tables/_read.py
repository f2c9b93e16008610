"""The steps from a source to a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from qanom.errors import QanomError
from qanom.tables._files import read_file
from qanom.tables._gaps import Missing, median, settle_features, settle_labels
from qanom.tables._grid import Column, Grid, names_of
from qanom.tables._labels import UNLABELLED, read_labels
from qanom.tables._layout import Sheet, lay_out
from qanom.tables._names import check_distinct, refuse
from qanom.tables._numbers import NumberReader
from qanom.tables._roles import TableOptions, choose_roles, follow_roles, name_by_position
from qanom.tables._table import Schema, Table, listed
from qanom.tables._typed import read_frame


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    label: str | None = None,
    anomaly_value: str | float | Sequence[str | float] | None = None,
    normal_value: str | float | Sequence[str | float] | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    time: str | None = None,
    missing: Missing = "error",
    like: Table | Schema | None = None,
    strict: bool = True,
) -> Table:
    """Read a CSV, Excel, Parquet, ARFF, NumPy or MATLAB file, gzipped or not, or a data frame.

    Args:
        source: The file or the data frame.
        label: The column that says which rows are anomalies.
        anomaly_value: The anomalous label or labels, unless labels are 0/1 or true/false.
        normal_value: The normal label or labels. Every other one is then anomalous.
        ignore: Columns to carry along without using them.
        categorical: Columns to use as categories. "auto" takes text whose values repeat.
        time: The clock: a column, or "Date,Time" for two, or "rows" for the order of the lines, or
            "none" for independent rows. By default it is found.
        missing: What to do with a cell that has no finite number, in a feature column.
        like: The training table, when this one is to be scored. It gives the features, the rows to
            fill gaps from, and defaults for `label` and its values. Its schema will do, but then
            gaps get medians.
        strict: Whether a training table must have the columns and labels that are named.
            If not, `Table.absent` lists those that it lacks.

    Raises:
        QanomError: The table is unreadable or ambiguous. The message says where and what to do.

    Example:
        >>> frame = pd.DataFrame({"temp": [1.5, 2.5, 9.0], "state": ["ok", "ok", "leak"]})
        >>> read_table(frame, label="state", normal_value="ok").labels.tolist()
        [0, 0, 1]
    """
    if missing not in get_args(Missing):
        raise QanomError(f"--missing is error, drop or fill, not {missing!r}.")
    train, like = (like, like.schema) if isinstance(like, Table) else (None, like)
    anomalous, normal, ignore, categorical = (
        [str(item) for item in listed(given)]
        for given in (anomaly_value, normal_value, ignore, categorical)
    )
    if like is not None:
        if categorical or time:
            raise QanomError(
                "A later table has the categories and the clock of its training table."
            )
        label = like.label if label is None else label
        if not (anomalous or normal):
            anomalous, normal = list(like.anomaly_value), list(like.normal_value)
    if label is None and (anomalous or normal):
        option = "--anomaly-value" if anomalous else "--normal-value"
        raise QanomError(f"{option} needs --label, the column that holds that value.")
    label = None if label is None else str(label)
    options = TableOptions(label, anomalous, normal, ignore, categorical, time, missing)

    def build(grid: Grid) -> Table:
        table = _build(grid, options, like, strict and like is None)
        return table if train is None else table.following(train)

    if isinstance(source, pd.DataFrame):
        return build(read_frame(source))
    try:
        content = read_file(Path(source).expanduser())
        if isinstance(content, Sheet):
            known = [*ignore, *listed(label), *(like.columns if like else categorical)]
            content = lay_out(content, known)
        if content.stacked and label != content.names[-1]:
            raise QanomError(
                "Its matrices do not make one table, unless their names are labels. Save one "
                "matrix, or give --label array and name the anomalous ones with --anomaly-value."
            )
        table = build(content)
    except QanomError as error:
        raise QanomError(f"{source}: {error}") from error.__cause__
    # Arrow keeps freed memory for itself, and the measurement that follows needs it.
    del content
    pa.default_memory_pool().release_unused()
    return table


def _build(grid: Grid, options: TableOptions, like: Schema | None, strict: bool) -> Table:
    if not len(grid):
        raise QanomError("The table has no data rows. Save or export it again.")
    grid = _without_copies(grid if like is None else name_by_position(grid, like))
    training_mark = like.decimal if like else None
    reader = NumberReader([column.cells for column in grid.columns], grid.separator, training_mark)
    grid = grid.with_columns(replace(column, reader=reader) for column in grid.columns)
    roles = choose_roles(grid, options) if like is None else follow_roles(grid, options, like)
    if strict:
        refuse(roles.absent)
    schema = like or Schema(
        columns=[column.name for column in (*roles.numbers, *roles.categories)],
        label=roles.label.name if roles.label else options.label,
        anomaly_value=options.anomaly_value,
        normal_value=options.normal_value,
        fill=list(map(median, roles.numbers)),
        header=grid.names,
        headerless=grid.headerless,
        decimal=reader.mark,
        time=roles.clock.name,
    )

    values = (column.numbers.values for column in roles.numbers)
    features = np.ascontiguousarray(np.column_stack([np.empty((len(grid), 0)), *values]))
    keep, filled, gap_notes = settle_features(features, roles.numbers, options.missing, schema.fill)
    filled = filled if filled is None else np.pad(filled, [(0, 0), (0, len(roles.categories))])
    if (times := roles.clock.times) is not None:
        keep &= np.isfinite(times)
    notes, absent, labels = [*grid.notes, *roles.notes, *gap_notes], roles.absent, None
    if label := roles.label:
        labels, label_notes, unmet = read_labels(label, options.anomaly_value, options.normal_value)
        notes, absent, unlabelled = notes + label_notes, absent | unmet, labels == UNLABELLED
        if not strict and unlabelled.all():
            labels = None
            notes.append(f"Column {label.name!r} holds no labels.")
        else:
            notes += settle_labels(unlabelled, label, options.missing)
            keep &= ~unlabelled
        if strict:
            refuse(unmet)
    if not keep.any():
        raise QanomError(
            "--missing drop leaves no rows. Use --missing fill, or --ignore the columns with gaps."
            f"\n{' '.join(note for note in notes if note.startswith('Dropped'))}"
        )

    rows, used = np.arange(len(grid)), {*roles.numbers, *roles.categories}
    order = dict.fromkeys([label, *roles.ignored, *grid.columns])
    carried = _as_frame({c.name: c for c in order if c and c not in used}, len(grid))
    names = schema.columns[len(roles.numbers) :]
    categories = _as_frame(dict(zip(names, roles.categories, strict=True)), len(grid))
    table = Table(
        features, labels, rows, carried, schema, tuple(notes), categories, absent, times, filled
    )
    table = table if keep.all() else table.take(keep)
    return table.for_training() if like is None else table.coded(like)


def _without_copies(grid: Grid) -> Grid:
    """A column that repeats another's name and cells is read once."""
    first = {column.name: column for column in reversed(grid.columns)}
    copies = [c for c in grid.columns if c is not first[c.name] and c.cells == first[c.name].cells]
    if copies:
        note = f"Read {names_of(copies)} once: the table has it twice, with the same cells."
        grid = grid.with_columns((column for column in grid.columns if column not in copies), note)
    check_distinct(grid.names)
    return grid


def _as_frame(columns: dict[str, Column], n_rows: int) -> pd.DataFrame:
    text = {name: column.text.to_pandas() for name, column in columns.items()}
    return pd.DataFrame(text, index=pd.RangeIndex(n_rows))
