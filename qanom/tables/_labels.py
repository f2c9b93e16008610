"""Which rows a label column calls anomalous."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from qanom.errors import QanomError
from qanom.tables._grid import Column
from qanom.tables._names import Absent
from qanom.tables._spelling import is_missing, meaning
from qanom.tables._wording import counted, listing

UNLABELLED = -1


def read_labels(
    column: Column, anomalous: Sequence[str], normal: Sequence[str]
) -> tuple[np.ndarray, list[str], Absent]:
    """1, 0 or UNLABELLED for each row; notes; and the given values that no row has."""
    text = column.text
    distinct = text.unique()
    written = distinct.to_pylist()
    codes = pc.index_in(text, value_set=distinct).to_numpy()
    meanings = [meaning(cell) for cell in written]
    given = {
        "--anomaly-value": _each(anomalous, meanings),
        "--normal-value": _each(normal, meanings),
    }
    ones, zeros = ({meaning(value) for value in values} for values in given.values())
    if both := [value for value in given["--normal-value"] if meaning(value) in ones]:
        raise QanomError(f"{both[0]!r} is given as --anomaly-value and as --normal-value.")
    named = bool(ones or zeros)
    if not named:
        ones, zeros = {1.0}, {0.0}
    classes = {
        value: cell
        for value, cell in zip(meanings, written, strict=True)
        if value in ones | zeros or not _is_absent(cell, named_classes=named)
    }
    name, held = column.name, listing(list(classes.values()))
    others = [value for value in classes if value not in ones | zeros]
    if others and ones and zeros:
        cell = column.describe(int(np.argmax(codes == meanings.index(others[0]))))
        raise QanomError(
            f"{cell}, which is neither a --normal-value nor an --anomaly-value. Add it to one."
            if named
            else f"{cell}, but labels are 0/1 or true/false.\nName the anomalous one of {held} "
            "with --anomaly-value, or the normal one with --normal-value."
        )
    ones = ones or set(others)
    labels = np.array([m in ones if m in classes else UNLABELLED for m in meanings], np.int8)[codes]
    notes = []
    if not zeros and len(others) > 1:
        notes.append(
            f"In column {name!r}, {listing([classes[value] for value in others])} all count as "
            f"normal ({counted(int((labels == 0).sum()), 'row')}). If some are anomalies, repeat "
            "--anomaly-value, or give --normal-value instead."
        )
    elif len(others) > 1:
        notes.append(f"In column {name!r}, {listing([classes[v] for v in others])} are anomalies.")
    absent: Absent = {
        (option, str(meaning(value))): f"No row has {value!r} in column {name!r}, which holds "
        f"{held}. Give one of those as {option}."
        for option, values in given.items()
        for value in values
        if meaning(value) not in classes
    }
    if named and classes and not classes.keys() & (zeros if normal else ones):
        wanted, verdict = (normal, "an anomaly") if normal else (anomalous, "normal")
        notes.append(
            f"No row has {listing(wanted)} in column {name!r}, which holds {held}, so every row "
            f"counts as {verdict}."
        )
    return labels, notes, absent


def _each(values: Sequence[str], held: Collection[float | str]) -> list[str]:
    """A value with commas is a list, unless some row has it."""
    return [
        part.strip()
        for value in values
        for part in ([value] if meaning(value) in held else value.split(","))
    ]


def _is_absent(cell: str, *, named_classes: bool) -> bool:
    # Beside a named fault, these are the usual names of the normal class.
    if named_classes and cell.lower() in ("none", "nil", "-"):
        return False
    return bool(is_missing(cell))
