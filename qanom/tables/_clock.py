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
from qanom.tables._grid import Grid, as_text, counted, listing
from qanom.tables._names import Absent, positional_name, positions_of
from qanom.tables._numbers import NumberReader
from qanom.tables._order import Arrangement, agree, in_order, n_distinct, ticks

ROWS, NONE = "rows", "none"
# With fewer times than this, a column says when something happened to some of the rows.
_LEAST_KNOWN = 0.8
MOST_RESETS = 10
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
    columns: tuple[int, ...] = ()
    others: frozenset[int] = frozenset()
    """Further columns that count time or rows, and so are no features either."""
    notes: tuple[str, ...] = ()
    """Each of them mentions --time."""


def find_clock(
    grid: Grid, reader: NumberReader, time: str | None, taken: Collection[int], missing: Missing
) -> Clock:
    """For a training table. The `taken` columns have another role, unless `time` names them."""
    if _is_word(time, NONE, grid):
        return Clock()
    free = [i for i in range(len(grid.names)) if i not in taken and _may_be_guessed(grid, i)]
    if time is not None:
        return _named_clock(grid, reader, time, free, missing)
    found = [one for one in candidates(grid, reader, free) if _has_times(one)]
    counting = {i for one in found for i in one.columns}
    rivals, notes = [one for one in found if one.claim > Claim.COUNTER], list[str]()
    if not rivals:
        rivals, notes = _counters_of_a_log(grid, reader, found, counting)
    if not rivals:
        lines = _arrangement(grid, reader, counting, slice(None))
        hints = notes or _hints(grid, reader, [i for i in free if i not in counting])
        if lines.wanders:
            by_line = np.arange(len(grid), dtype=float)
            return Clock(ROWS, by_line, (), _spare(found), (WANDERING, *hints))
        hints = hints or [_PERHAPS_A_LOG] * lines.like_a_log
        return Clock(others=_spare(found), notes=tuple(hints))
    chosen = max(rivals, key=lambda one: (one.claim, n_distinct(one.times)))
    for other in rivals:
        if (
            other is not chosen
            and other.claim > Claim.INDEX
            and not agree(chosen.times, other.times)
        ):
            first, second = (
                _name(grid, one) for one in sorted([chosen, other], key=lambda one: one.columns)
            )
            raise QanomError(
                f"Both {first!r} and {second!r} could be the clock, and they order the rows "
                "differently.\nName one with --time, or give --time none if the rows are "
                "independent."
            )
    clock = _settled(grid, chosen, found, missing)
    said = (
        f"The clock is {clock.name!r}{_period(chosen)}: it orders the rows, and is no feature. "
        "If the rows are independent, give --time none."
    )
    return replace(clock, notes=(said, *clock.notes))


def follow_clock(grid: Grid, reader: NumberReader, time: str | None) -> tuple[Clock, Absent]:
    """Of a later table, and why it has no times. Most scores do not hang on them."""
    if time is None or _is_word(time, ROWS, grid):
        return Clock(time, None if time is None else np.arange(len(grid), dtype=float)), {}
    try:
        own = _settled(grid, _named(grid, reader, time), [], "error")
    except QanomError as error:
        return Clock(time), {("--time", time): str(error)}
    return Clock(time, own.times, notes=own.notes), {}


def _is_word(time: str | None, word: str, grid: Grid) -> bool:
    return time is not None and time.lower() == word and time not in grid.names


def _may_be_guessed(grid: Grid, column: int) -> bool:
    """A matrix is all measurements, and the numbers of a frame's rows are no part of its file."""
    names = positional_name(column), str(column), *["index"] * (column in grid.reserved)
    nameless = grid.lines is None and grid.names[column] in names
    return not nameless or grid.columns[column].type == "string"


def _has_times(one: Candidate) -> bool:
    known = np.isfinite(one.times).mean()
    return n_distinct(one.times) > 1 and (known >= _LEAST_KNOWN or in_order(one.times))


def _name(grid: Grid, one: Candidate) -> str:
    return ",".join(grid.names[i] for i in one.columns)


def _named(grid: Grid, reader: NumberReader, time: str) -> Candidate:
    columns, absent = positions_of(grid, [part.strip() for part in time.split(",")], "--time")
    if absent:
        raise QanomError(f"{next(iter(absent.values()))} --time also takes rows and none.")
    if one := named_candidate(grid, reader, columns):
        return one
    if len(columns) > 1:
        raise QanomError(
            f"--time names {listing([grid.names[i] for i in columns])}. Give one column, or a "
            "date and a time of day, or the year, month and day."
        )
    raise QanomError(
        f"{grid.describe(0, columns[0])}, but --time needs dates, times or numbers.\nWrite dates "
        "like 2024-01-31 14:30, or give --time rows if the lines are in order."
    )


def _named_clock(
    grid: Grid, reader: NumberReader, time: str, free: Sequence[int], missing: Missing
) -> Clock:
    by_line = Candidate((), np.arange(len(grid), dtype=float))
    chosen = by_line if _is_word(time, ROWS, grid) else _named(grid, reader, time)
    # Text is no feature anyway, so a fault in other dates is no concern.
    numbers = [i for i in free if i not in chosen.columns and reader.read(i).numeric]
    return _settled(grid, chosen, candidates(grid, reader, numbers), missing)


def _counters_of_a_log(
    grid: Grid, reader: NumberReader, counters: Sequence[Candidate], counting: Collection[int]
) -> tuple[list[Candidate], list[str]]:
    """Those that record more than a sort or the saving of a file, and notes on the others."""
    kept, notes = [], []
    for one in counters:
        rows = _arrangement(grid, reader, counting, np.argsort(one.times, kind="stable"))
        if rows.like_a_log or (one.claim == Claim.COUNTER and not rows.sorted_by):
            kept.append(one)
        elif one.claim == Claim.COUNTER:
            notes.append(
                f"Column {_name(grid, one)!r} only counts rows that are sorted by "
                f"{rows.sorted_by!r}, so they count as independent. If it is the clock, name it "
                "with --time."
            )
    return kept, notes


def _arrangement(
    grid: Grid, reader: NumberReader, counting: Collection[int], order: np.ndarray | slice
) -> Arrangement:
    columns = {}
    for column, name in enumerate(grid.names):
        if column in counting or column in grid.reserved:
            continue
        with suppress(QanomError):  # an ignored column may hold anything
            numbers = reader.read(column)
            if numbers.numeric > numbers.words:
                columns[name] = numbers.values[order]
                continue
            # Numbered as they first appear, values that stand together are in order.
            codes, values = pd.factorize(as_text(grid.columns[column]).to_pandas().iloc[order])
            if 5 * len(values) <= len(codes):
                columns[name] = codes
    return Arrangement.of(columns)


def _hints(grid: Grid, reader: NumberReader, free: Sequence[int]) -> list[str]:
    """For a table in which no clock was found."""
    for column in free:
        name, values = grid.names[column], reader.read(column).values
        if n_distinct(values) > 2 if names_time(name) else in_order(values) and ticks(values):
            return [f"Column {name!r} was not taken for the clock. If it is, name it with --time."]
    return []


def _spare(found: Sequence[Candidate], times: np.ndarray | None = None) -> frozenset[int]:
    """The columns that count time or rows. One that only might must keep pace with the clock."""
    return frozenset(
        column
        for one in found
        if one.claim != Claim.LIKELY or (times is not None and agree(times, one.times))
        for column in one.columns
    )


def _settled(grid: Grid, chosen: Candidate, found: Sequence[Candidate], missing: Missing) -> Clock:
    times, name, notes = chosen.times, _name(grid, chosen) or ROWS, []
    unknown = np.flatnonzero(~np.isfinite(times)).tolist()
    rows = f"{counted(len(unknown), 'row')} with no time in {name!r}"
    if unknown and missing == "drop":
        notes.append(f"Dropped {rows}: {listing(unknown)}. --time none would keep them.")
    elif unknown and in_order(times):
        known = np.flatnonzero(np.isfinite(times))
        times = np.interp(np.arange(len(times)), known, times[known])
        notes.append(f"Placed {rows} by line, as --time rows would: {listing(unknown)}.")
    elif unknown:
        cells = "; ".join(grid.describe(unknown[0], column) for column in chosen.columns)
        raise QanomError(
            f"{cells.replace('; The', ' and the')}, where the clock needs a time.\nCorrect it, or "
            "use --missing drop, or --time rows if the lines are in order, or --time none."
        )
    if chosen.dated:
        times, repeated = without_repeated_hours(times)
        notes += _on_zones(grid, chosen, repeated)
    back = np.flatnonzero(np.diff(times) < 0) + 1
    if 0 < len(back) <= min(MOST_RESETS, len(times) // 20):
        notes.append(
            f"The clock steps back at row{'s' * (len(back) > 1)} {listing(back.tolist())}, and the "
            "rows are taken in its order. If it was reset, give --time rows."
        )
    return Clock(name, times, chosen.columns, _spare(found, times), tuple(notes))


def _on_zones(grid: Grid, chosen: Candidate, repeated: list[int]) -> list[str]:
    notes = [
        f"The clock goes back an hour at row {row}, as when summer time ends, so the lines give "
        "the order there, as --time rows would."
        for row in repeated
    ]
    known = np.flatnonzero(np.isfinite(chosen.times))
    zoned = np.any([has_zone(grid.columns[column]) for column in chosen.columns], axis=0)[known]
    if zoned.any() and not zoned.all():
        notes.append(
            f"The time in row {known[zoned.argmin()]} has no zone and is taken as UTC, but that in "
            f"row {known[zoned.argmax()]} has one. If the lines are in order, give --time rows."
        )
    return notes


def _period(one: Candidate) -> str:
    """It shows how the dates were read."""
    if not one.dated:
        return ""
    first, last = (np.datetime64(int(end(one.times) // DAY), "D") for end in (np.nanmin, np.nanmax))
    return f", on {first}" if first == last else f", from {first} to {last}"
