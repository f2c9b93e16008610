"""The columns that could be a table's clock, by their names and values.

The order of the lines counts only for a column named `time` or the like.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from qanom.tables import _dates as dates
from qanom.tables._grid import Column, Grid
from qanom.tables._names import DATE_NAME, ID_NAME, INDEX_NAME
from qanom.tables._order import has_no_tails, in_order, n_distinct, ticks


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STAMPS = _words("timestamp timestamps datetime stamp unixtime zeitstempel date datum")
_TIMES = _words("time zeit uhrzeit temps tiempo tempo timestep step cycle tick epoch iteration")
# These may as well name a duration or another measurement.
_VAGUE = _words("t ts times elapsed uptime clock millis micros frame iter unix utc mjd jd day hour")
_UNIT_WORDS = _words(
    "sec secs second seconds ms msec millisecond milliseconds usec microseconds mins minute "
    "minutes hr hrs hour hours day days week weeks month months year years cycles"
)
# Alone, these are as often a field, a distance or a minimum.
_UNITS = _UNIT_WORDS | _words("s us µs μs ns min h d")
_COUNTERS = _words(
    "row rownames record rec sample counter seq sequence n no nr num number obs observation "
    "scan reading measurement line shot"
)
_QUALIFIERS = _COUNTERS | _words(
    "index idx id in since start utc gmt local unix posix gps sys system rel relative abs absolute "
    "log event sim elapsed"
)
# Dates that belong to a row's subject, and do not say when the row was recorded.
_OTHER_DATES = re.compile(
    r"birth|\b(born|dob|bday|due|deadline|until|hired?|founded|built)\b|geb(urt|oren)|naissance"
    r"|nacimiento|expir|maturity|manufactur"
)
_PARTS = ("year", "month", "day", "hour", "minute", "second")
_MOST_CYCLIC_VALUES, _FEWEST_SPREAD_VALUES, _FEWEST_COUNTED_ROWS = 31, 10, 20


class Claim(IntEnum):
    """How strongly a column claims to be the clock."""

    INDEX = 0
    """Programs write an index or an identifier beside any rows."""
    COUNTER = 1
    LIKELY = 2
    SURE = 3


@dataclass(frozen=True)
class Candidate:
    columns: tuple[Column, ...]
    times: np.ndarray
    """NaN where a cell is empty or unreadable."""
    claim: Claim = Claim.SURE
    dated: bool = False
    """Whether `times` are seconds since 1970."""

    @property
    def name(self) -> str:
        return ",".join(column.name for column in self.columns)

    @property
    def is_text(self) -> bool:
        return not self.columns[0].numbers.numeric


def candidates(grid: Grid, free: Sequence[Column]) -> list[Candidate]:
    """Among the `free` columns."""
    free = [column for column in free if not _OTHER_DATES.search(" ".join(name_words(column.name)))]
    found = [joined] if (joined := _from_parts(free)) else []
    free = [column for column in free if not (joined and column in joined.columns)]
    read = {column: one for column in free if (one := _read(column))}
    hours = [column for column, one in read.items() if _is_time_of_day(one)]
    days = [c for c, one in read.items() if one.dated and not np.nansum(one.times % dates.DAY)]
    for day in days:
        at = grid.columns.index(day)
        neighbours = grid.columns[at + 1 : at + 2] + grid.columns[at - 1 : at]
        if beside := [c for c in neighbours if c in hours] or hours * (len(days) == 1):
            hours.remove(beside[0])
            read[day] = _at_time_of_day(read[day], read.pop(beside[0]))
    alone = sum(not one.is_text for one in read.values()) < 2
    for column, one in read.items():
        if column in hours and one.is_text:
            if joined or any(other.dated for other in read.values()):
                continue  # beside a date it is only a part of one
            one = _across_midnight(one)
        if one.dated or (one.is_text and ticks(one.times)):
            found.append(one)
        elif (claim := _claim(column.name, one.times, alone=alone)) is not None:
            found.append(replace(one, claim=claim))
    return found


def named_candidate(columns: Sequence[Column]) -> Candidate | None:
    """The times in those columns, whatever their names. None if they hold none."""
    if (joined := _from_parts(columns)) and len(joined.columns) == len(columns):
        return joined
    read = [one for column in columns if (one := _read(column, as_date=len(columns) > 1))]
    read.sort(key=lambda one: not one.dated)
    if len(read) == len(columns) == 1:
        (one,) = read
        return _across_midnight(one) if one.is_text and _is_time_of_day(one) else one
    if len(read) == len(columns) == 2 and read[0].dated and not read[1].dated:
        return _at_time_of_day(*read)
    return None


def name_words(name: str) -> list[str]:
    """`TimeStamp_ms` is timestamp and ms. A lone T stays a capital: it is a temperature."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced if name == "T" else spaced.lower()))
    return re.sub(r"\b(time|date|unix) (stamp|step|time)\b", r"\1\2", words).split()


def names_time(name: str) -> bool:
    """Whether it is a word for time, with at most a unit or the like beside it."""
    return _is_plain(name_words(name), _TIMES | _STAMPS)


def _is_plain(words: Sequence[str], heads: frozenset[str]) -> bool:
    """Whether the name is one of the `heads`, apart from units and qualifiers."""
    own = [word for word in words if word not in _UNITS | _QUALIFIERS]
    return own[0] in heads if len(own) == 1 else not own and not heads.isdisjoint(words)


def _read(column: Column, as_date: bool = False) -> Candidate | None:
    numbers = column.numbers
    if numbers.boolean:
        return None
    if numbers.mostly_words:
        if (times := dates.read_dates(column)) is not None:
            return Candidate((column,), times, dated=True)
        times = dates.read_durations(column)
        return None if times is None else Candidate((column,), times)
    values = numbers.values
    values = np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
    if not np.isfinite(values).any():
        return None
    named = as_date or DATE_NAME.search(column.name)
    times = dates.numbered_dates(values) if named else None
    return Candidate((column,), values if times is None else times, dated=times is not None)


def _from_parts(columns: Sequence[Column]) -> Candidate | None:
    """Columns named year, month, day and so on."""
    at = {column.name.lower(): column for column in columns if column.name.lower() in _PARTS}
    if not at.keys() >= set(_PARTS[:3]):
        return None
    times = dates.joined_dates({part: column.numbers.values for part, column in at.items()})
    return Candidate(tuple(at.values()), times, dated=True) if np.isfinite(times).any() else None


def _is_time_of_day(one: Candidate) -> bool:
    """Written like 14:30, or as a spreadsheet's fraction of a day."""
    if one.dated:
        return False
    if one.is_text:
        return bool(np.nanmax(one.times) <= dates.DAY)
    plain = name_words(one.name) in (["time"], ["zeit"], ["uhrzeit"])
    return plain and bool(np.nanmin(one.times) >= 0 and np.nanmax(one.times) < 1)


def _at_time_of_day(day: Candidate, hour: Candidate) -> Candidate:
    is_share = not hour.is_text and np.nanmax(hour.times) < 1
    seconds = (hour.times * dates.DAY).round(3) if is_share else hour.times
    return Candidate(day.columns + hour.columns, day.times + seconds, dated=True)


def _across_midnight(one: Candidate) -> Candidate:
    """Adds the days to times of day. If the lines are shuffled, the longest pause is the start."""
    steps = np.diff(one.times, prepend=one.times[0])
    if (steps < 0).any() and (steps[steps < 0] < -dates.DAY / 2).all():
        return Candidate(one.columns, one.times + dates.DAY * np.cumsum(steps < 0))
    known = np.unique(one.times[np.isfinite(one.times)])
    pauses = np.diff(known, prepend=known[-1] - dates.DAY)
    if in_order(one.times) or pauses.max() < 2 * pauses[0]:
        return one
    return Candidate(one.columns, one.times + dates.DAY * (one.times < known[pauses.argmax()]))


def _claim(name: str, values: np.ndarray, *, alone: bool) -> Claim | None:
    """Of a column of numbers or durations. `alone` if the table has no other numbers."""
    words, count = name_words(name), n_distinct(values)
    if count < 3:
        return None
    # The hour of the day, or the step of a recipe, comes round again and again.
    many = count > min(_MOST_CYCLIC_VALUES, 0.9 * len(values))
    if _is_plain(words, _STAMPS) and many:
        return Claim.SURE
    timely = not (_STAMPS | _TIMES | _VAGUE | _UNITS).isdisjoint(words) or words[-1:] == ["at"]
    if dates.unix_unit(values) and (
        _is_plain(words, _STAMPS | _TIMES | _VAGUE)
        or (timely and has_no_tails(values))
        or (ticks(values) and np.nanmax(values) < 1.1 * np.nanmin(values))
    ):
        return Claim.SURE
    has_word = not (_STAMPS | _TIMES | {"elapsed", "uptime"}).isdisjoint(words)
    if (has_word or _is_plain(words, _VAGUE | _UNIT_WORDS)) and ticks(values):
        return Claim.SURE
    spread = many and count > _FEWEST_SPREAD_VALUES and has_no_tails(values)
    if names_time(name) and (spread or (many and in_order(values))):
        return Claim.LIKELY
    if _is_plain(words, _VAGUE) and spread and count >= 0.25 * len(values):
        return Claim.LIKELY
    return _counting_claim(name, values, alone=alone) if count >= 0.9 * len(values) else None


def _counting_claim(name: str, values: np.ndarray, *, alone: bool) -> Claim | None:
    known = values[np.isfinite(values)]
    if not (np.array_equal(known, known.round()) and ticks(values)):
        return None
    if name.lower() in ("index", "idx") or INDEX_NAME.fullmatch(name) or ID_NAME.fullmatch(name):
        return Claim.INDEX
    if name == "#" or _is_plain(name_words(name), _COUNTERS):
        return Claim.COUNTER
    # Under any other name it takes an unbroken count from 0 or 1.
    counts = known.min() in (0, 1) and np.array_equal(
        np.sort(values) - known.min(), np.arange(len(values))
    )
    if counts and len(values) >= _FEWEST_COUNTED_ROWS and not alone:
        return Claim.INDEX if name == "X" else Claim.COUNTER
    return None
