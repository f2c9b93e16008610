"""Deciding which columns are features, which is the label, and which are only carried."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from qanom.errors import QanomError
from qanom.tables._clock import Clock, find_clock, follow_clock
from qanom.tables._dates import numbered_dates
from qanom.tables._gaps import Missing
from qanom.tables._grid import SAVED_INDEX, Column, Grid, names_of
from qanom.tables._names import (
    DATE_NAME,
    ID_NAME,
    INDEX_NAME,
    Absent,
    columns_named,
    find,
    find_features,
    fold,
    refuse,
    unknown_column,
)
from qanom.tables._spelling import matches
from qanom.tables._table import Schema, listed
from qanom.tables._wording import counted, listing

_ID_PREFIX = re.compile(r"(?i:id[\s_.-]\D.*)")
_DATE = r".*(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|\d:\d\d).*"
_ADDRESS = r"\d+(\.\d+){3}(:\d+)?|[\dA-Fa-f]*(:[\dA-Fa-f]*){4,}"
_COUNTER_NAMES = {"index", "idx", "row", "rownames", "#", "no", "nr"}
_VERDICT = "label|class|target|anomal(y|ous)|outlier|fraud(ulent)?|attack|malicious"
_LABEL_NAME = re.compile(rf"y|(is|has)?({_VERDICT})(label|flag)?")
_LABEL_WORD = re.compile(rf"{_VERDICT}|fault|failure|defect")
_TEXT, _IDENTIFIERS, _COUNTERS = "text or dates", "identifiers", "counts of time or rows"
_LIKE_A_LABEL = "looks like a label; name it with --label"


@dataclass(frozen=True)
class TableOptions:
    """Those of `read_table`."""

    label: str | None
    anomaly_value: Sequence[str]
    normal_value: Sequence[str]
    ignore: Sequence[str]
    categorical: Sequence[str]
    time: str | None
    missing: Missing


@dataclass(frozen=True)
class Roles:
    """The features are `numbers` and then `categories`, in the order of the schema."""

    numbers: list[Column]
    categories: list[Column]
    label: Column | None
    ignored: list[Column]
    notes: list[str]
    absent: Absent
    clock: Clock


def choose_roles(grid: Grid, options: TableOptions) -> Roles:
    """For a training table: every column of measurements is a feature."""
    label, ignored, absent = _label_and_ignored(grid, options)
    automatic = "auto" in options.categorical and "auto" not in grid.names
    wanted = [name for name in options.categorical if not (automatic and name == "auto")]
    categories, unknown = columns_named(grid, wanted, "--categorical")
    refuse(unknown)
    if clash := [column for column in categories if column is label or column in ignored]:
        raise QanomError(f"--categorical names {names_of(clash)}, and so does --label or --ignore.")
    given = {*ignored, *categories} | ({label} if label else set())
    clock = find_clock(grid, options.time, given, options.missing)
    if clash := [column for column in clock.columns if column is label or column in categories]:
        raise QanomError(f"--time names {names_of(clash)}, and so does --label or --categorical.")

    labelled = options.label is not None
    numbers, candidates, unused = [], [], defaultdict(list)
    for column in grid.columns:
        if column in given or column in clock.columns:
            continue
        if reason := column.reserved or (INDEX_NAME.fullmatch(column.name) and SAVED_INDEX):
            unused[reason].append(column)
            continue
        reason = _why_not_a_feature(column, labelled=labelled)
        reason = reason or (_COUNTERS if column in clock.others else None)
        coded = reason == _IDENTIFIERS or (reason and column.numbers.words)
        if (coded and _repeats(column)) or (automatic and column.nominal):
            if not labelled and _LABEL_NAME.fullmatch(fold(column.name)):
                reason = _LIKE_A_LABEL
            elif automatic:
                categories.append(column)
                continue
            else:
                candidates.append(column)
        if reason:
            unused[reason].append(column)
        else:
            numbers.append(column)

    notes = [_unused_note(why, columns) for why, columns in unused.items()]
    notes += clock.notes
    if candidates:
        notes.append(
            f"These look like categories: {names_of(candidates, 50)}. To use them, name them with "
            "--categorical, or give --categorical auto."
        )
    if automatic and not categories:
        notes.append("--categorical auto found no column of text whose values repeat.")
    if not numbers and not categories:
        raise QanomError(
            "No column of numbers is left to use as a feature. Check the file and --ignore.\n"
            + (" ".join(notes) or f"The table has {listing(grid.names)}.")
        )
    notes += filter(None, map(_hint, numbers))
    categories = [column for column in grid.columns if column in categories]
    return Roles(numbers, categories, label, ignored, notes, absent, clock)


def follow_roles(grid: Grid, options: TableOptions, like: Schema) -> Roles:
    """For a later table: the features are those of training, and no option can claim one."""
    features = [grid.columns[at] for at in find_features(like.columns, grid.names)]
    used = set(features)
    rest = grid.with_columns(column for column in grid.columns if column not in used)
    label, ignored, absent = _label_and_ignored(rest, options)
    name = options.label
    if name is not None and label is None and fold(name) != fold(like.label or ""):
        raise QanomError(unknown_column(grid, name, "--label"))
    known = {label, *ignored, *(rest.columns[at] for at in find(like.header, rest.names).values())}
    further = [column for column in rest.columns if column not in known]
    notes = [_unused_note("not in training", further)] if further else []
    clock, fault = follow_clock(grid, like.time)
    numbers, categories = features[: like.n_numbers], features[like.n_numbers :]
    return Roles(numbers, categories, label, ignored, [*notes, *clock.notes], absent | fault, clock)


def name_by_position(grid: Grid, like: Schema) -> Grid:
    """Give a later table the training table's names, where one of the two has no header."""
    if not (grid.headerless or like.headerless):
        return grid
    count = sum(not column.reserved for column in grid.columns)
    unlabelled = [name for name in like.header if name != like.label]
    used = set(like.columns)
    features = [name for name in like.header if name in used] or like.columns
    layouts = {len(names): names for names in (unlabelled, like.header, features) if names}
    if count not in layouts:
        raise QanomError(
            f"The table has {counted(count, 'column')}. Without a header on both tables, "
            f"columns are matched by position: give {' or '.join(map(str, sorted(layouts)))}, "
            "in the order of training."
        )
    names = iter(layouts[count])
    renamed = (c if c.reserved else replace(c, name=next(names)) for c in grid.columns)
    return grid.with_columns(renamed, "Matched the columns to those of training by position.")


def _label_and_ignored(
    grid: Grid, options: TableOptions
) -> tuple[Column | None, list[Column], Absent]:
    labels, no_label = columns_named(grid, listed(options.label), "--label")
    ignored, not_ignored = columns_named(grid, options.ignore, "--ignore")
    return next(iter(labels), None), ignored, no_label | not_ignored


def _unused_note(why: str, columns: Sequence[Column]) -> str:
    return f"Not used as features ({why}): {names_of(columns, 50)}."


def _repeats(column: Column) -> bool:
    """Whether most rows share their value with another row, and the values are not dates."""
    text = column.text
    values, counts = pc.value_counts(text.filter(pc.not_equal(text, ""))).flatten()
    dates = matches(values, _DATE) & ~matches(values, _ADDRESS)
    return 2 * int((counts.to_numpy() == 1).sum()) < pc.sum(counts).as_py() and dates.mean() < 0.5


def _hint(feature: Column) -> str | None:
    name, values = fold(feature.name), feature.numbers.values
    start = f"Column {feature.name!r} is a feature"
    if _LABEL_WORD.search(name) and np.isin(values, np.arange(-1, 10)).all():
        return f"{start}, but looks like a label. Name it with --label or --ignore."
    if feature.numbers.boolean:
        return f"{start}, with true as 1 and false as 0."
    if _counts_rows(values) or name in ("date", "datetime", "timestamp"):
        return f"{start}, but looks like a row number or a date. Leave it out with --ignore."
    return None


def _why_not_a_feature(column: Column, *, labelled: bool) -> str | None:
    name, numbers = column.name, column.numbers
    if not numbers.numeric:
        return _TEXT if numbers.words else "no values"
    if numbers.mostly_words:
        return f"text, with numbers in only {counted(numbers.numeric, 'row')}"
    values = numbers.values[np.isfinite(numbers.values)]
    if len(values) and DATE_NAME.search(name) and numbered_dates(values) is not None:
        return _TEXT
    if not np.array_equal(values, values.round()):
        return None
    # The name alone is not enough: id_01 may be one of a family of measurements.
    if (values >= -1).all() and (
        ID_NAME.fullmatch(name)
        or (_ID_PREFIX.fullmatch(name) and len(np.unique(values)) > 0.9 * len(values))
    ):
        return _IDENTIFIERS
    # X is what R calls the row names of a file that it reads back.
    if (name == "X" and _counts_rows(numbers.values)) or (
        fold(name) in _COUNTER_NAMES and len(np.unique(values)) == len(values)
    ):
        return SAVED_INDEX
    if not labelled and _LABEL_NAME.fullmatch(fold(name)) and np.isin(values, (-1, 0, 1)).all():
        return _LIKE_A_LABEL
    return None


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > (2 if values[0] in (0, 1) else 20) and bool((np.diff(values) == 1).all())
