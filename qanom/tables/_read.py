"""The steps from a source to a `Table`."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from qanom.errors import QanomError
from qanom.tables._files import read_file
from qanom.tables._gaps import Missing, medians, settle_features, settle_labels
from qanom.tables._grid import Grid, Sheet, as_text
from qanom.tables._labels import UNLABELLED, read_labels
from qanom.tables._layout import lay_out
from qanom.tables._names import check_distinct
from qanom.tables._numbers import NumberReader
from qanom.tables._roles import Roles, choose_roles, follow_roles, name_by_position
from qanom.tables._table import Schema, Table
from qanom.tables._typed import read_frame


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    label: str | None = None,
    anomaly_value: str | float | None = None,
    ignore: Sequence[str] = (),
    missing: Missing = "error",
    like: Schema | None = None,
) -> Table:
    """Read a CSV, TSV, Excel, Parquet or NumPy file, gzipped or not, or a data frame.

    Args:
        source: The file or the data frame.
        label: The column that says which rows are anomalies.
        anomaly_value: The anomalous label, unless labels are 0/1 or true/false.
        ignore: Columns to carry along without using them.
        missing: What to do with a cell that has no finite number, in a feature column.
        like: The schema of the training table, when this table is to be scored. It gives the
            features, the medians to fill in, and defaults for `label` and `anomaly_value`.

    Raises:
        QanomError: The table is unreadable or ambiguous. The message says where and what to do.
    """
    if missing not in get_args(Missing):
        raise QanomError(f"--missing is error, drop or fill, not {missing!r}.")
    if like is not None:
        label = like.label if label is None else label
        anomaly_value = like.anomaly_value if anomaly_value is None else anomaly_value
    if label is None and anomaly_value is not None:
        raise QanomError("--anomaly-value needs --label, the column that holds that value.")
    label = None if label is None else str(label)
    value = None if anomaly_value is None else str(anomaly_value)
    ignore = [ignore] if isinstance(ignore, str) else [str(name) for name in ignore]

    if isinstance(source, pd.DataFrame):
        return _build(read_frame(source), label, value, ignore, missing, like)
    try:
        content = read_file(Path(source).expanduser())
        if isinstance(content, Sheet):
            known = [*ignore, *([label] if label else []), *(like.columns if like else [])]
            content = lay_out(content, known)
        table = _build(content, label, value, ignore, missing, like)
    except QanomError as error:
        raise QanomError(f"{source}: {error}") from error.__cause__
    # Arrow keeps freed memory for itself, and the measurement that follows needs it.
    del content
    pa.default_memory_pool().release_unused()
    return table


def _build(
    grid: Grid,
    label: str | None,
    anomaly_value: str | None,
    ignore: Sequence[str],
    missing: Missing,
    like: Schema | None,
) -> Table:
    if not len(grid):
        raise QanomError("The table has no data rows. Save or export it again.")
    if like is not None:
        grid = name_by_position(grid, like)
    check_distinct(grid.names)
    reader = NumberReader(grid, like.decimal if like else None)
    if like is None:
        roles = choose_roles(grid, reader, label, ignore)
        schema = Schema(
            columns=[grid.names[column] for column in roles.features],
            label=None if roles.label is None else grid.names[roles.label],
            anomaly_value=anomaly_value,
            fill=medians(grid, roles.features),
            header=grid.names,
            headerless=grid.headerless,
            decimal=reader.mark,
        )
    else:
        roles, schema = follow_roles(grid, reader, like, label, ignore), like

    features = np.ascontiguousarray(np.column_stack(list(roles.features.values())))
    keep, gap_notes = settle_features(grid, features, list(roles.features), missing, schema.fill)
    notes = [*grid.notes, *roles.notes, *gap_notes]
    labels = None
    if roles.label is not None:
        labels, label_notes = read_labels(grid, roles.label, anomaly_value, training=like is None)
        if like is not None and (labels == UNLABELLED).all():
            labels, gap_notes = None, [f"Column {grid.names[roles.label]!r} holds no labels."]
        else:
            labelled, gap_notes = settle_labels(grid, labels == UNLABELLED, roles.label, missing)
            keep &= labelled
        notes += label_notes + gap_notes
    if not keep.any():
        raise QanomError(
            "--missing drop leaves no rows. Use --missing fill, or --ignore the columns with gaps."
            f"\n{' '.join(note for note in notes if note.startswith('Dropped'))}"
        )
    rows = np.arange(len(grid))
    table = Table(features, labels, rows, _carried(grid, roles), schema, tuple(notes))
    return table if keep.all() else table.take(keep)


def _carried(grid: Grid, roles: Roles) -> pd.DataFrame:
    order = dict.fromkeys([roles.label, *roles.ignored, *range(len(grid.names))])
    columns = {
        grid.names[column]: as_text(grid.columns[column]).to_pandas()
        for column in order
        if column is not None and column not in roles.features
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(grid)))
