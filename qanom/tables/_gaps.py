"""Cells without a usable number or label: refusing, dropping or filling them."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal

import numpy as np

from qanom.errors import QanomError
from qanom.tables._grid import Column, names_of
from qanom.tables._wording import counted, listing, numbered

Missing = Literal["error", "drop", "fill"]


def median(column: Column) -> float:
    values = column.numbers.values
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise QanomError(
            f"{column.describe(0)}, and no cell of that column is a plain number. "
            "Save it without units, currency or percent signs, or --ignore it."
        )
    # Halved first, so that the mean of two huge values stays finite.
    huge = np.abs(finite).max() > 1e300
    return float(2 * np.median(finite / 2) if huge else np.median(finite))


def settle_features(
    features: np.ndarray, columns: Sequence[Column], missing: Missing, medians: Sequence[float]
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Which rows to keep, which cells to fill, and notes. Those cells get the medians for now."""
    bad = ~np.isfinite(features)
    complete = ~bad.any(axis=1)
    if complete.all():
        return complete, None, []
    row, feature = divmod(int(bad.argmax()), len(columns))
    first, count = columns[feature].describe(row), int(bad.sum())
    if missing == "error":
        more = f" ({counted(count, 'such cell')} in all)" if count > 1 else ""
        raise QanomError(
            f"{first}, where a finite number is needed{more}.\nCorrect it, or use --missing drop "
            "to leave such rows out, or --missing fill to score them by their other cells."
        )
    names, rows = names_of(compress(columns, bad.any(axis=0))), np.flatnonzero(~complete).tolist()
    if missing == "drop":
        return complete, None, [_dropped(rows, f"no number in {names}")]
    if len(medians) != len(columns):
        raise QanomError(f"{first}, and training left no median to fill in. Use --missing drop.")
    np.copyto(features, np.asarray(medians), where=bad)
    cells = f"{counted(count, 'cell')} of {names}"
    note = f"Filled {cells} from the training rows, in {numbered('row', rows)}."
    return np.ones_like(complete), bad, [note]


def settle_labels(unlabelled: np.ndarray, column: Column, missing: Missing) -> list[str]:
    """The note on dropping those rows, if that is allowed. A label is never filled in."""
    rows = np.flatnonzero(unlabelled).tolist()
    if rows and missing != "drop":
        raise QanomError(
            f"{column.describe(rows[0])}, where a label is needed. "
            "Label the row, or use --missing drop to leave such rows out."
        )
    return [_dropped(rows, "no label")] if rows else []


def _dropped(rows: Sequence[int], lack: str) -> str:
    return f"Dropped {counted(len(rows), 'row')} with {lack}: {listing(rows)}."
