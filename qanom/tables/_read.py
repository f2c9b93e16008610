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
from qanom.tables._gaps import Missing, medians, settle_features, settle_labels
from qanom.tables._grid import Grid, Sheet, as_text, listing
from qanom.tables._labels import UNLABELLED, read_labels
from qanom.tables._layout import lay_out
from qanom.tables._names import Absent, check_distinct
from qanom.tables._numbers import NumberReader
from qanom.tables._roles import choose_roles, follow_roles, name_by_position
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
    asked = Schema(
        (), None if label is None else str(label), anomalous, normal_value=normal, time=time
    )

    def build(grid: Grid) -> Table:
        table = _build(grid, asked, ignore, categorical, missing, like, strict and like is None)
        return table if train is None else table.following(train)

    if isinstance(source, pd.DataFrame):
        return build(read_frame(source))
    try:
        content = read_file(Path(source).expanduser())
        if isinstance(content, Sheet):
            known = [*ignore, *listed(asked.label), *(like.columns if like else categorical)]
            content = lay_out(content, known)
        if content.stacked and asked.label != content.names[-1]:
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


def _build(
    grid: Grid,
    asked: Schema,
    ignore: Sequence[str],
    categorical: Sequence[str],
    missing: Missing,
    like: Schema | None,
    strict: bool,
) -> Table:
    if not len(grid):
        raise QanomError("The table has no data rows. Save or export it again.")
    grid = _without_copies(grid if like is None else name_by_position(grid, like))
    reader = NumberReader(grid, like.decimal if like else None)
    if like is None:
        roles = choose_roles(grid, reader, asked.label, ignore, categorical, asked.time, missing)
        _refuse(roles.absent, strict)
        schema = replace(
            asked,
            columns=[grid.names[column] for column in (*roles.numbers, *roles.categories)],
            label=asked.label if roles.label is None else grid.names[roles.label],
            fill=medians(grid, roles.numbers),
            header=grid.names,
            headerless=grid.headerless,
            decimal=reader.mark,
            time=roles.clock.name,
        )
    else:
        roles, schema = follow_roles(grid, reader, like, asked.label, ignore), like

    features = np.ascontiguousarray(
        np.column_stack([np.empty((len(grid), 0)), *roles.numbers.values()])
    )
    keep, filled, gap_notes = settle_features(
        grid, features, list(roles.numbers), missing, schema.fill
    )
    filled = filled if filled is None else np.pad(filled, [(0, 0), (0, len(roles.categories))])
    if (times := roles.clock.times) is not None:
        keep &= np.isfinite(times)
    notes, absent = [*grid.notes, *roles.notes, *gap_notes], roles.absent
    labels = None
    if roles.label is not None:
        labels, label_notes, unmet = read_labels(
            grid, roles.label, asked.anomaly_value, asked.normal_value
        )
        absent = absent | unmet
        if not strict and (labels == UNLABELLED).all():
            labels, gap_notes = None, [f"Column {grid.names[roles.label]!r} holds no labels."]
        else:
            labelled, gap_notes = settle_labels(grid, labels == UNLABELLED, roles.label, missing)
            keep &= labelled
        _refuse(unmet, strict)
        notes += label_notes + gap_notes
    if not keep.any():
        raise QanomError(
            "--missing drop leaves no rows. Use --missing fill, or --ignore the columns with gaps."
            f"\n{' '.join(note for note in notes if note.startswith('Dropped'))}"
        )
    order = dict.fromkeys([roles.label, *roles.ignored, *range(len(grid.names))])
    used = {*roles.numbers, *roles.categories}
    carried = _text(grid, [i for i in order if i is not None and i not in used])
    categories = _text(grid, roles.categories)
    categories.columns = pd.Index(schema.columns[len(roles.numbers) :])
    rows = np.arange(len(grid))
    table = Table(
        features, labels, rows, carried, schema, tuple(notes), categories, absent, times, filled
    )
    table = table if keep.all() else table.take(keep)
    return table.for_training() if like is None else table.coded(like)


def _refuse(absent: Absent, strict: bool) -> None:
    if absent and strict:
        raise QanomError(next(iter(absent.values())))


def _without_copies(grid: Grid) -> Grid:
    """A column that repeats another's name and cells is read once."""
    first = {name: i for i, name in reversed(list(enumerate(grid.names)))}
    copies = [
        i
        for i, name in enumerate(grid.names)
        if i != first[name] and grid.columns[i].equals(grid.columns[first[name]])
    ]
    if copies:
        kept = [i for i in range(len(grid.names)) if i not in copies]
        names = listing([grid.names[i] for i in copies])
        grid = replace(
            grid,
            names=[grid.names[i] for i in kept],
            columns=[grid.columns[i] for i in kept],
            reserved={kept.index(i): why for i, why in grid.reserved.items() if i in kept},
            notes=(*grid.notes, f"Read {names} once: the table has it twice, with the same cells."),
        )
    check_distinct(grid.names)
    return grid


def _text(grid: Grid, columns: Sequence[int]) -> pd.DataFrame:
    text = {grid.names[column]: as_text(grid.columns[column]).to_pandas() for column in columns}
    return pd.DataFrame(text, index=pd.RangeIndex(len(grid)))
