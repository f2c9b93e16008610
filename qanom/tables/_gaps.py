"""Cells without a usable number or label: refusing, dropping or filling them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from qanom.errors import QanomError
from qanom.tables._grid import Grid, counted, listing

Missing = Literal["error", "drop", "fill"]


def medians(grid: Grid, features: dict[int, np.ndarray]) -> list[float]:
    result = []
    for column, values in features.items():
        finite = values[np.isfinite(values)]
        if not len(finite):
            raise QanomError(
                f"{grid.describe(0, column)}, and no cell of that column is a plain number. "
                "Save it without units, currency or percent signs, or --ignore it."
            )
        # Halved first, so that the mean of two huge values stays finite.
        huge = np.abs(finite).max() > 1e300
        result.append(float(2 * np.median(finite / 2) if huge else np.median(finite)))
    return result


def settle_features(
    grid: Grid,
    features: np.ndarray,
    columns: Sequence[int],
    missing: Missing,
    fill: Sequence[float],
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Which rows to keep, which cells to fill, and notes. It puts the medians in those for now."""
    bad = ~np.isfinite(features)
    keep = ~bad.any(axis=1)
    if keep.all():
        return keep, None, []
    row, feature = divmod(int(bad.argmax()), len(columns))
    first, count = grid.describe(row, columns[feature]), int(bad.sum())
    if missing == "error":
        more = f" ({counted(count, 'such cell')} in all)" if count > 1 else ""
        raise QanomError(
            f"{first}, where a finite number is needed{more}.\nCorrect it, or use --missing drop "
            "to leave such rows out, or --missing fill to score them by their other cells."
        )
    names = listing([grid.names[columns[i]] for i in np.flatnonzero(bad.any(axis=0)).tolist()])
    rows = np.flatnonzero(~keep).tolist()
    if missing == "drop":
        return (
            keep,
            None,
            [f"Dropped {counted(len(rows), 'row')} with no number in {names}: {listing(rows)}."],
        )
    if len(fill) != len(columns):
        raise QanomError(f"{first}, and training left no median to fill in. Use --missing drop.")
    np.copyto(features, np.asarray(fill), where=bad)
    return (
        np.ones_like(keep),
        bad,
        [
            f"Filled {counted(count, 'cell')} of {names} from the training rows, "
            f"in row{'s' * (len(rows) > 1)} {listing(rows)}."
        ],
    )


def settle_labels(
    grid: Grid, unlabelled: np.ndarray, column: int, missing: Missing
) -> tuple[np.ndarray, list[str]]:
    """Which rows to keep, and notes. A label is never filled in."""
    rows = np.flatnonzero(unlabelled).tolist()
    if rows and missing != "drop":
        raise QanomError(
            f"{grid.describe(rows[0], column)}, where a label is needed. "
            "Label the row, or use --missing drop to leave such rows out."
        )
    notes = [f"Dropped {counted(len(rows), 'row')} with no label: {listing(rows)}."] if rows else []
    return ~unlabelled, notes
