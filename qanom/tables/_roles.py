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
from qanom.tables._grid import Grid, as_text, counted, listing
from qanom.tables._names import (
    DATE_NAME,
    ID_NAME,
    INDEX_NAME,
    Absent,
    find,
    find_features,
    fold,
    positions_of,
    unknown_column,
)
from qanom.tables._numbers import NumberReader, Numbers, matches
from qanom.tables._table import Schema, listed
from qanom.tables._typed import SAVED_INDEX

_ID_PREFIX = re.compile(r"(?i:id[\s_.-]\D.*)")
_DATE = r".*(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|\d:\d\d).*"
_ADDRESS = r"\d+(\.\d+){3}(:\d+)?|[\dA-Fa-f]*(:[\dA-Fa-f]*){4,}"
_COUNTER_NAMES = {"index", "idx", "row", "rownames", "#", "no", "nr"}
_VERDICT = "label|class|target|anomal(y|ous)|outlier|fraud(ulent)?|attack|malicious"
_LABEL_NAME = re.compile(rf"y|(is|has)?({_VERDICT})(label|flag)?")
_LABEL_WORD = re.compile(rf"{_VERDICT}|fault|failure|defect")
_TEXT, _IDENTIFIERS, _COUNTERS = "text or dates", "identifiers", "counts of time or rows"


@dataclass(frozen=True)
class Roles:
    numbers: dict[int, np.ndarray]
    """The values of each feature column of numbers, by position, in the order of the schema."""
    categories: list[int]
    label: int | None
    ignored: list[int]
    notes: list[str]
    absent: Absent
    clock: Clock


def choose_roles(
    grid: Grid,
    reader: NumberReader,
    label: str | None,
    ignore: Sequence[str],
    categorical: Sequence[str],
    time: str | None,
    missing: Missing,
) -> Roles:
    """For a training table: every column of measurements is a feature."""
    label_at, ignored, absent = _named(grid, label, ignore)
    automatic = "auto" in categorical and "auto" not in grid.names
    wanted = [name for name in categorical if not (automatic and name == "auto")]
    categories, unknown = positions_of(grid, wanted, "--categorical")
    if unknown:
        raise QanomError(next(iter(unknown.values())))
    if clash := [grid.names[i] for i in categories if i == label_at or i in ignored]:
        raise QanomError(f"--categorical names {listing(clash)}, and so does --label or --ignore.")
    given = {*ignored, *categories, *listed(label_at)}
    clock = find_clock(grid, reader, time, given, missing)
    if clash := [grid.names[i] for i in clock.columns if i == label_at or i in categories]:
        raise QanomError(f"--time names {listing(clash)}, and so does --label or --categorical.")
    features, hints, candidates = {}, [], []
    unused = defaultdict(list)
    for column, name in enumerate(grid.names):
        if column in given or column in clock.columns:
            continue
        if reason := grid.reserved.get(column) or (INDEX_NAME.fullmatch(name) and SAVED_INDEX):
            unused[reason].append(name)
            continue
        numbers = reader.read(column)
        reason = _why_not_a_feature(name, numbers, labelled=label is not None)
        reason = reason or (_COUNTERS if column in clock.others else None)
        coded = reason == _IDENTIFIERS or (reason and numbers.words)
        if (coded and _repeats(grid, column)) or (automatic and name in grid.nominal):
            if label is None and _LABEL_NAME.fullmatch(fold(name)):
                reason = "looks like a label; name it with --label"
            elif automatic:
                categories.append(column)
                continue
            else:
                candidates.append(name)
        if reason:
            unused[reason].append(name)
            continue
        features[column] = numbers.values
        hints += _hints(name, numbers)
    notes = [
        f"Not used as features ({why}): {listing(names, 50)}." for why, names in unused.items()
    ]
    notes += clock.notes
    if candidates:
        notes.append(
            f"These look like categories: {listing(candidates, 50)}. To use them, name them with "
            "--categorical, or give --categorical auto."
        )
    if automatic and not categories:
        notes.append("--categorical auto found no column of text whose values repeat.")
    if not features and not categories:
        raise QanomError(
            "No column of numbers is left to use as a feature. Check the file and --ignore.\n"
            + (" ".join(notes) or f"The table has {listing(grid.names)}.")
        )
    return Roles(features, sorted(set(categories)), label_at, ignored, notes + hints, absent, clock)


def follow_roles(
    grid: Grid, reader: NumberReader, like: Schema, label: str | None, ignore: Sequence[str]
) -> Roles:
    """For a later table: the features are those of training."""
    positions = find_features(like.columns, grid.names)
    # An empty name matches nothing, so no option can claim a feature.
    rest = replace(grid, names=["" if i in positions else n for i, n in enumerate(grid.names)])
    label_at, ignored, absent = _named(rest, label, ignore)
    if label is not None and label_at is None and fold(label) != fold(like.label or ""):
        raise QanomError(unknown_column(grid, label, "--label"))
    known = {*positions, label_at, *ignored, *find(like.header, rest.names).values()}
    further = [name for i, name in enumerate(grid.names) if i not in known]
    notes = [f"Not used as features (not in training): {listing(further, 50)}."] if further else []
    numbers = {column: reader.read(column).values for column in positions[: like.n_numbers]}
    clock, fault = follow_clock(grid, reader, like.time)
    notes, absent = [*notes, *clock.notes], absent | fault
    return Roles(numbers, positions[like.n_numbers :], label_at, ignored, notes, absent, clock)


def name_by_position(grid: Grid, like: Schema) -> Grid:
    """Give a later table the training table's names, where one of the two has no header."""
    if not (grid.headerless or like.headerless):
        return grid
    columns = [i for i in range(len(grid.names)) if i not in grid.reserved]
    unlabelled = [name for name in like.header if name != like.label]
    used = set(like.columns)
    features = [name for name in like.header if name in used] or like.columns
    layouts = {len(names): names for names in (unlabelled, like.header, features) if names}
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


def _named(
    grid: Grid, label: str | None, ignore: Sequence[str]
) -> tuple[int | None, list[int], Absent]:
    labels, no_label = positions_of(grid, [] if label is None else [label], "--label")
    ignored, not_ignored = positions_of(grid, ignore, "--ignore")
    return next(iter(labels), None), ignored, no_label | not_ignored


def _repeats(grid: Grid, column: int) -> bool:
    """Whether most rows share their value with another row, and the values are not dates."""
    text = as_text(grid.columns[column])
    values, counts = pc.value_counts(text.filter(pc.not_equal(text, ""))).flatten()
    dates = matches(values, _DATE) & ~matches(values, _ADDRESS)
    return 2 * int((counts.to_numpy() == 1).sum()) < pc.sum(counts).as_py() and dates.mean() < 0.5


def _hints(name: str, numbers: Numbers) -> list[str]:
    values, start = numbers.values, f"Column {name!r} is a feature"
    if _LABEL_WORD.search(fold(name)) and np.isin(values, np.arange(-1, 10)).all():
        return [f"{start}, but looks like a label. Name it with --label or --ignore."]
    if numbers.boolean:
        return [f"{start}, with true as 1 and false as 0."]
    if _counts_rows(values) or fold(name) in ("date", "datetime", "timestamp"):
        return [f"{start}, but looks like a row number or a date. Leave it out with --ignore."]
    return []


def _why_not_a_feature(name: str, numbers: Numbers, *, labelled: bool) -> str | None:
    if not numbers.numeric:
        return _TEXT if numbers.words else "no values"
    if numbers.words > numbers.numeric:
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
        return "looks like a label; name it with --label"
    return None


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > (2 if values[0] in (0, 1) else 20) and bool((np.diff(values) == 1).all())
