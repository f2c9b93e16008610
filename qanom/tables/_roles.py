"""Deciding which columns are features, which is the label, and which are only carried."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from qanom.errors import QanomError
from qanom.tables._grid import Grid, counted, listing
from qanom.tables._names import find, find_features, fold
from qanom.tables._numbers import NumberReader, Numbers
from qanom.tables._table import Schema
from qanom.tables._typed import SAVED_INDEX

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1|level_0|__index_level_\d+__")
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?id|id[\s_.-].*)|.*[a-z]I[dD]")
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datetime|datum|day|timestamp|when)(?![a-z]))|Date")
_COUNTER_NAMES = {"index", "idx", "row", "rownames", "#", "no", "no.", "nr", "nr."}
_LABEL_NAMES = {"label", "class", "target", "y", "anomaly", "isanomaly", "outlier", "isoutlier"}


@dataclass(frozen=True)
class Roles:
    features: dict[int, np.ndarray]
    """The values of each feature column, by position, in the order of the schema."""
    label: int | None
    ignored: list[int]
    notes: list[str]


def choose_roles(
    grid: Grid, reader: NumberReader, label: str | None, ignore: Sequence[str]
) -> Roles:
    """For a training table: every column of measurements is a feature."""
    label_at = None if label is None else _named(grid, label, "--label")
    ignored = [_named(grid, name, "--ignore") for name in ignore]
    features, hints = {}, []
    unused = defaultdict(list)
    for column, name in enumerate(grid.names):
        if column == label_at or column in ignored:
            continue
        if reason := grid.reserved.get(column) or (_INDEX_NAME.fullmatch(name) and SAVED_INDEX):
            unused[reason].append(name)
            continue
        numbers = reader.read(column)
        if reason := _why_not_a_feature(name, numbers, labelled=label is not None):
            unused[reason].append(name)
            continue
        features[column] = numbers.values
        if numbers.boolean:
            hints.append(f"Column {name!r} is a feature, with true as 1 and false as 0.")
        elif _counts_rows(numbers.values) or fold(name) in ("date", "datetime", "timestamp"):
            hints.append(
                f"Column {name!r} is a feature, but looks like a row number or a date. "
                "Leave it out with --ignore."
            )
    notes = [
        f"Not used as features ({why}): {listing(names, 50)}." for why, names in unused.items()
    ]
    if not features:
        raise QanomError(
            "No column of numbers is left to use as a feature. Check the file and --ignore.\n"
            + (" ".join(notes) or f"The table has {listing(grid.names)}.")
        )
    return Roles(features, label_at, ignored, notes + hints)


def follow_roles(
    grid: Grid, reader: NumberReader, like: Schema, label: str | None, ignore: Sequence[str]
) -> Roles:
    """For a later table: the features are those of training."""
    positions = find_features(like.columns, grid.names)
    others = {name: i for i, name in enumerate(grid.names) if i not in positions}
    expected = [*ignore, *like.header, *([] if label is None else [label])]
    names = list(others)
    found = {name: others[names[i]] for name, i in find(expected, names).items()}
    label_at = None
    if label is not None:
        label_at = next((others[names[i]] for i in find([label], names).values()), None)
        if label_at is None and fold(label) != fold(like.label or ""):
            raise _unknown(grid, label, "--label")
    further = [name for name, i in others.items() if i not in found.values()]
    notes = [f"Not used as features (not in training): {listing(further, 50)}."] if further else []
    features = {column: reader.read(column).values for column in positions}
    return Roles(features, label_at, [found[name] for name in ignore if name in found], notes)


def name_by_position(grid: Grid, like: Schema) -> Grid:
    """Give a later table the training table's names, where one of the two has no header."""
    if not (grid.headerless or like.headerless):
        return grid
    columns = [i for i in range(len(grid.names)) if i not in grid.reserved]
    unlabelled = [name for name in like.header if name != like.label]
    layouts = {len(names): names for names in (unlabelled, like.header, like.columns) if names}
    if len(columns) not in layouts:
        raise QanomError(
            f"The table has {counted(len(columns), 'column')}. Without a header on both tables, "
            f"columns are matched by position: give {' or '.join(map(str, sorted(layouts)))}, "
            "in the order of training."
        )
    renamed = dict(zip(columns, layouts[len(columns)], strict=True))
    return replace(
        grid,
        names=[renamed.get(i, name) for i, name in enumerate(grid.names)],
        notes=(*grid.notes, "Matched the columns to those of training by position."),
    )


def _named(grid: Grid, name: str, option: str) -> int:
    found = find([name], grid.names)
    if not found:
        raise _unknown(grid, name, option)
    return found[name]


def _unknown(grid: Grid, name: str, option: str) -> QanomError:
    close = get_close_matches(name, grid.names, n=1)
    header = " has no header, and its columns are named" if grid.headerless else " has"
    return QanomError(
        f"{option} names {name!r}, which is not a column. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"The table{header} {listing(grid.names, 40)}."
    )


def _why_not_a_feature(name: str, numbers: Numbers, *, labelled: bool) -> str | None:
    if not numbers.numeric:
        return "text or dates" if numbers.words else "no values"
    if numbers.words > numbers.numeric:
        return f"text, with numbers in only {counted(numbers.numeric, 'row')}"
    values = numbers.values[np.isfinite(numbers.values)]
    if len(values) and _DATE_NAME.search(name) and _are_dates(values):
        return "text or dates"
    if not np.array_equal(values, values.round()):
        return None
    if _ID_NAME.fullmatch(name):
        return "identifiers"
    # X is what R calls the row names of a file that it reads back.
    if (name == "X" and _counts_rows(values)) or (
        fold(name) in _COUNTER_NAMES and len(np.unique(values)) == len(values)
    ):
        return SAVED_INDEX
    if not labelled and fold(name) in _LABEL_NAMES and np.isin(values, (-1, 0, 1)).all():
        return "looks like a label; name it with --label"
    return None


def _are_dates(values: np.ndarray) -> bool:
    """Spreadsheet day numbers from 1982 to 2064, or dates such as 20240131."""
    low, high = values.min(), values.max()
    return bool((low >= 30_000 and high <= 60_000) or (low >= 19_000_101 and high <= 21_001_231))


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
