"""Choosing a table's clock, and the time of each row."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.tables._candidates import Candidate, Claim, candidates, named_candidate, names_time
from qanom.tables._dates import DAY, has_zone, without_repeated_hours
from qanom.tables._gaps import Missing
from qanom.tables._grid import Column, Grid, names_of
from qanom.tables._names import NONE, ROWS, Absent, columns_named, is_positional
from qanom.tables._order import Arrangement, agree, in_order, most_resets, n_distinct, ticks
from qanom.tables._wording import counted, listing, numbered

# With fewer times than this, a column says when something happened to some of the rows.
_LEAST_KNOWN = 0.8
WANDERING = (
    "Values wander from row to row as no sort explains, so the order of the rows is the clock. "
    "If they are independent, give --time none."
)
_PERHAPS_A_LOG = (
    "Neighbouring rows resemble each other, but the table has no clock, so they count as "
    "independent. If the lines are in order of time, give --time rows."
)


@dataclass(frozen=True)
class Clock:
    name: str | None = None
    """As `--time` would give it. None if the rows are independent."""
    times: np.ndarray | None = None
    """NaN in the rows to drop."""
    columns: tuple[Column, ...] = ()
    others: frozenset[Column] = frozenset()
    """Further columns that count time or rows, and so are no features either."""
    notes: tuple[str, ...] = ()
    """Each of them mentions --time."""


def find_clock(grid: Grid, time: str | None, taken: Collection[Column], missing: Missing) -> Clock:
    """For a training table. The `taken` columns have another role, unless `time` names them."""
    if _is_word(time, NONE, grid):
        return Clock()
    free = [c for at, c in enumerate(grid.columns) if c not in taken and _may_be_guessed(c, at)]
    if time is None:
        return _guessed_clock(grid, free, missing)
    chosen = _named(grid, time)
    # Text is no feature anyway, so a fault in other dates is no concern.
    numbers = [column for column in free if column not in chosen.columns and column.numbers.numeric]
    return _settled(chosen, candidates(grid, numbers), missing)


def follow_clock(grid: Grid, time: str | None) -> tuple[Clock, Absent]:
    """For a later table. Most scores do not need its times, so a fault in them is not raised."""
    if time is None:
        return Clock(), {}
    try:
        return _settled(_named(grid, time), [], "error"), {}
    except QanomError as error:
        return Clock(time), {("--time", time): str(error)}


def _guessed_clock(grid: Grid, free: Sequence[Column], missing: Missing) -> Clock:
    found = [one for one in candidates(grid, free) if _has_times(one)]
    counting = {column for one in found for column in one.columns}
    measured = [c for c in grid.columns if c not in counting and not c.reserved]
    rivals, notes = [one for one in found if one.claim > Claim.COUNTER], list[str]()
    if not rivals:
        rivals, notes = _counters_of_a_log(found, measured)
    if not rivals:
        lines = _arrangement(measured, slice(None))
        hints = notes or _hints([column for column in free if column not in counting])
        if lines.wanders:
            return Clock(ROWS, _by_line(grid), (), _spare(found), (WANDERING, *hints))
        hints = hints or [_PERHAPS_A_LOG] * lines.like_a_log
        return Clock(others=_spare(found), notes=tuple(hints))
    chosen = max(rivals, key=lambda one: (one.claim, n_distinct(one.times)))
    for other in (one for one in rivals if one is not chosen and one.claim > Claim.INDEX):
        if not agree(chosen.times, other.times):
            first, second = sorted([chosen, other], key=lambda c: grid.columns.index(c.columns[0]))
            raise QanomError(
                f"Both {first.name!r} and {second.name!r} could be the clock, and they order the "
                "rows differently.\nName one with --time, or give --time none if the rows are "
                "independent."
            )
    clock = _settled(chosen, found, missing)
    said = (
        f"The clock is {clock.name!r}{_date_range(chosen)}: it orders the rows, and is no feature. "
        "If the rows are independent, give --time none."
    )
    return replace(clock, notes=(said, *clock.notes))


def _is_word(time: str | None, word: str, grid: Grid) -> bool:
    return time is not None and time.lower() == word and time not in grid.names


def _by_line(grid: Grid) -> np.ndarray:
    return np.arange(len(grid), dtype=float)


def _may_be_guessed(column: Column, position: int) -> bool:
    """A matrix is all measurements, and a data frame's row numbers are not data."""
    nameless = column.name == "index" if column.reserved else is_positional(column.name, position)
    return not (nameless and column.lines is None) or column.cells.type == "string"


def _has_times(one: Candidate) -> bool:
    known = np.isfinite(one.times).mean()
    return n_distinct(one.times) > 1 and (known >= _LEAST_KNOWN or in_order(one.times))


def _named(grid: Grid, time: str) -> Candidate:
    if _is_word(time, ROWS, grid):
        return Candidate((), _by_line(grid))
    columns, absent = columns_named(grid, [part.strip() for part in time.split(",")], "--time")
    if absent:
        raise QanomError(f"{next(iter(absent.values()))} --time also takes rows and none.")
    if one := named_candidate(columns):
        return one
    if len(columns) > 1:
        raise QanomError(
            f"--time names {names_of(columns)}. Give one column, or a date and a time of day, or "
            "the year, month and day."
        )
    raise QanomError(
        f"{columns[0].describe(0)}, but --time needs dates, times or numbers.\nWrite dates "
        "like 2024-01-31 14:30, or give --time rows if the lines are in order."
    )


def _counters_of_a_log(
    counters: Sequence[Candidate], measured: Sequence[Column]
) -> tuple[list[Candidate], list[str]]:
    """The counters that do not merely number sorted or saved rows, and notes on the others."""
    kept, notes = [], []
    for one in counters:
        rows = _arrangement(measured, np.argsort(one.times, kind="stable"))
        if rows.like_a_log or (one.claim == Claim.COUNTER and not rows.sorted_by):
            kept.append(one)
        elif one.claim == Claim.COUNTER:
            notes.append(
                f"Column {one.name!r} only counts rows that are sorted by {rows.sorted_by!r}, so "
                "they count as independent. If it is the clock, name it with --time."
            )
    return kept, notes


def _arrangement(columns: Sequence[Column], order: np.ndarray | slice) -> Arrangement:
    ordered = {}
    for column in columns:
        with suppress(QanomError):  # an ignored column may hold anything
            if column.numbers.numeric > column.numbers.words:
                ordered[column.name] = column.numbers.values[order]
                continue
            # Numbered as they first appear, values that stand together are in order.
            codes, values = pd.factorize(column.text.to_pandas().iloc[order])
            if 5 * len(values) <= len(codes):
                ordered[column.name] = codes
    return Arrangement.of(ordered)


def _hints(free: Sequence[Column]) -> list[str]:
    """For a table in which no clock was found."""
    for column in free:
        name, values = column.name, column.numbers.values
        if n_distinct(values) > 2 if names_time(name) else in_order(values) and ticks(values):
            return [f"Column {name!r} was not taken for the clock. If it is, name it with --time."]
    return []


def _spare(found: Sequence[Candidate], times: np.ndarray | None = None) -> frozenset[Column]:
    """The columns that count time or rows. A doubtful one must agree with the clock."""
    return frozenset(
        column
        for one in found
        if one.claim != Claim.LIKELY or (times is not None and agree(times, one.times))
        for column in one.columns
    )


def _settled(chosen: Candidate, found: Sequence[Candidate], missing: Missing) -> Clock:
    """The chosen clock, with its gaps and its repeated hours dealt with."""
    times, name, notes = chosen.times, chosen.name or ROWS, []
    unknown = np.flatnonzero(~np.isfinite(times)).tolist()
    rows = f"{counted(len(unknown), 'row')} with no time in {name!r}"
    if unknown and missing == "drop":
        notes.append(f"Dropped {rows}: {listing(unknown)}. --time none would keep them.")
    elif unknown and in_order(times):
        known = np.flatnonzero(np.isfinite(times))
        times = np.interp(np.arange(len(times)), known, times[known])
        notes.append(f"Placed {rows} by line, as --time rows would: {listing(unknown)}.")
    elif unknown:
        cells = "; ".join(column.describe(unknown[0]) for column in chosen.columns)
        raise QanomError(
            f"{cells.replace('; The', ' and the')}, where the clock needs a time.\nCorrect it, or "
            "use --missing drop, or --time rows if the lines are in order, or --time none."
        )
    if chosen.dated:
        times, repeated = without_repeated_hours(times)
        notes += _on_zones(chosen, repeated)
    back = np.flatnonzero(np.diff(times) < 0) + 1
    if 0 < len(back) <= most_resets(times):
        notes.append(
            f"The clock steps back at {numbered('row', back.tolist())}, and the rows are taken in "
            "its order. If it was reset, give --time rows."
        )
    return Clock(name, times, chosen.columns, _spare(found, times), tuple(notes))


def _on_zones(chosen: Candidate, repeated: list[int]) -> list[str]:
    notes = [
        f"The clock goes back an hour at row {row}, as when summer time ends, so the lines give "
        "the order there, as --time rows would."
        for row in repeated
    ]
    known = np.flatnonzero(np.isfinite(chosen.times))
    zoned = np.any([has_zone(column) for column in chosen.columns], axis=0)[known]
    if zoned.any() and not zoned.all():
        notes.append(
            f"The time in row {known[zoned.argmin()]} has no zone and is taken as UTC, but that in "
            f"row {known[zoned.argmax()]} has one. If the lines are in order, give --time rows."
        )
    return notes


def _date_range(one: Candidate) -> str:
    """It shows how the dates were read."""
    if not one.dated:
        return ""
    first, last = (np.datetime64(int(end(one.times) // DAY), "D") for end in (np.nanmin, np.nanmax))
    return f", on {first}" if first == last else f", from {first} to {last}"
