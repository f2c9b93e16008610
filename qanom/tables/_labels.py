"""Which rows a label column calls anomalous."""

import re
import unicodedata

import numpy as np
import pyarrow.compute as pc

from qanom.errors import QanomError
from qanom.tables import _spelling as spelling
from qanom.tables._grid import Grid, as_text, listing

UNLABELLED = -1


def read_labels(
    grid: Grid, column: int, anomaly_value: str | None, *, training: bool
) -> tuple[np.ndarray, list[str]]:
    """1, 0 or UNLABELLED for each row, and notes."""
    text = as_text(grid.columns[column])
    distinct = text.unique()
    written = distinct.to_pylist()
    codes = pc.index_in(text, value_set=distinct).to_numpy()
    meanings = [_meaning(cell) for cell in written]
    anomalous = 1.0 if anomaly_value is None else _meaning(anomaly_value)
    classes = {
        meaning: cell
        for meaning, cell in zip(meanings, written, strict=True)
        if meaning == anomalous or not _is_absent(cell, named_classes=anomaly_value is not None)
    }
    name, values = grid.names[column], listing(list(classes.values()))
    notes = []
    if anomaly_value is None:
        if odd := [i for i, m in enumerate(meanings) if m in classes and m not in (0.0, 1.0)]:
            raise QanomError(
                f"{grid.describe(int(np.argmax(codes == odd[0])), column)}, but labels are 0/1 or "
                f"true/false.\nName the anomalous one of {values} with --anomaly-value."
            )
    elif classes and anomalous not in classes:
        absent = f"No row has {anomaly_value!r} in column {name!r}, which holds {values}"
        if training:
            raise QanomError(f"{absent}. Give one of those as --anomaly-value.")
        notes.append(f"{absent}, so every row counts as normal.")
    elif len(classes) > 2:
        normal = [cell for meaning, cell in classes.items() if meaning != anomalous]
        notes.append(f"In column {name!r}, {listing(normal)} all count as normal.")
    labels = [meaning == anomalous if meaning in classes else UNLABELLED for meaning in meanings]
    return np.array(labels, dtype=np.int8)[codes], notes


def _is_absent(cell: str, *, named_classes: bool) -> bool:
    # Beside a named fault, these are the usual names of the normal class.
    if named_classes and cell.lower() in ("none", "nil", "-"):
        return False
    return bool(spelling.is_missing(cell))


def _meaning(cell: str) -> float | str:
    """The same for 1, 1.0, '1' and true, and for Fraud and fraud."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip()
    if quoted := re.fullmatch(r"""b?(['"])(.*)\1""", cell):
        cell = quoted[2]
    if re.fullmatch(spelling.TRUE, cell):
        return 1.0
    if re.fullmatch(spelling.FALSE, cell):
        return 0.0
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", cell):
        return float(cell.replace(",", "."))
    return cell.casefold()
