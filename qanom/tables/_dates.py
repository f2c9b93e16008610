"""Dates and times of day, as people write them, to seconds."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from qanom.errors import QanomError
from qanom.tables._grid import Column
from qanom.tables._order import agree
from qanom.tables._spelling import MISSING, Cells, as_text, matches

DAY, _HOUR = 86_400, 3600
_SAMPLE = 200
_SPREADSHEET_DAYS_TO_1970 = 25_569

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_LAST = r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)((?:[ T,].*)?)"
_VERSION = r"\d\.\d+\.\d\d|\d+\.\d\.\d\d"
_DATE = (
    rf"(?i:\d{{4}}[-/.] ?\d\d?[-/.] ?\d\d?(?:\D.*)?|\d{{4}}(?:[-/]\d\d|-?Q\d)|\d{{8}}[T ]\d.*"
    rf"|{_YEAR_LAST}|(?:[a-z]+,? +)?(?:\d+[a-z]{{0,2}}[-/. ]*{_MONTH}.*\d.*|{_MONTH}[-/. ]+\d.*))"
)
_TIME = (
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_DURATION = rf"(?i)^(?:(?P<days>\d+) days?,? )?{_TIME}$"
_TIME_IN_DATE = rf"(?i)(?P<before>[ T]){_TIME}"
_GLUED_TIME = r"(\d{4}|[-/]\d\d)[_:](\d\d)[-:](\d\d)[-:](\d\d)", r"\1 \2:\3:\4"
_ZONED = r".*:\d\d(?:[.,]\d+)? ?(?:Z|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|[A-Z]{3,4})(?: .*|\[.*)?"
# Zones whose clocks change in summer. Any other is the same in every row, and keeps their order.
_HOURS_EAST = {"BST": 1, "WEST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
_HOURS_EAST |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_HOURS_EAST |= {"PDT": -7, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
# What pandas does not read, and its usual spelling.
_RESPELLINGS = {
    r"^(\d{4})年 ?(\d+)月 ?(\d+)日": r"\1-\2-\3",
    r"(?:UTC|GMT)([+-]\d)": r"\1",
    r"^\[(.*)\]$|^'(.*)$|([^ ]) ?(?:\[.*\]|\(.*\))$": r"\1\2\3",
}


def read_dates(column: Column) -> np.ndarray | None:
    """Seconds since 1970, or NaN. None unless most of the filled cells are dates."""
    text = column.text
    filled = text.filter(~matches(text, MISSING))
    sample = filled.take(np.arange(0, len(filled), len(filled) // _SAMPLE + 1))
    if not 2 * np.isfinite(_readings(sample)[0]).sum() >= len(sample) > 0:
        return None
    first, *others = _readings(text)
    if unclear := [other for other in others if not agree(first, other)]:
        row = int(np.argmax(np.abs(first - unclear[0]) > 0))
        raise QanomError(
            f"{column.describe(row)}, and no cell shows which part is the day.\nWrite the "
            "dates like 2024-01-31, or give --time rows or --time none."
        )
    return first


def read_durations(column: Column) -> np.ndarray | None:
    """Seconds, or NaN, of cells like 14:05, 2:05:30 PM or 1 day, 02:00:00. None if few are."""
    text = column.text
    parts = pc.extract_regex(text, _DURATION)
    if 2 * (len(parts) - parts.null_count) <= (~matches(text, MISSING)).sum():
        return None
    return DAY * _number(parts, "days") + _since_midnight(parts)


def numbered_dates(values: np.ndarray) -> np.ndarray | None:
    """Seconds since 1970, of spreadsheet days from 1982 to 2064 or of dates such as 20240131."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low >= 30_000 and high <= 60_000:
        return ((values - _SPREADSHEET_DAYS_TO_1970) * DAY).round(3)
    if low >= 19_000_101 and high <= 21_001_231:
        return joined_dates(
            {"year": values // 1e4, "month": values // 100 % 100, "day": values % 100}
        )
    return None


def joined_dates(parts: dict[str, np.ndarray]) -> np.ndarray:
    """Seconds since 1970, or NaN, from the year, month, day and any of hour, minute and second."""
    frame = pd.DataFrame(parts).where(lambda cells: cells.abs() < 1e4).dropna()
    stamps = pd.to_datetime(frame, errors="coerce", utc=True)
    return _seconds(stamps.reindex(range(len(parts["day"]))))


def unix_unit(values: np.ndarray) -> float:
    """Ticks per second, if the values are Unix times in the years 1989 to 2042, and otherwise 0."""
    low, high = np.quantile(values[np.isfinite(values)], [0.01, 0.99], method="nearest")
    return sum(unit for unit in (1, 1e3, 1e6, 1e9) if low >= 6e8 * unit and high <= 2.3e9 * unit)


def as_seconds(times: np.ndarray) -> np.ndarray:
    """Dates become seconds since 1970, numbers stay, and other values become their ranks."""
    if times.dtype.kind == "M":
        return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    numbers = times if times.dtype.kind in "iuf" else np.unique(times, return_inverse=True)[1]
    return numbers.astype(float)


def has_zone(column: Column) -> np.ndarray:
    return matches(column.text, _ZONED)


def without_repeated_hours(times: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """When summer time ends, one hour comes twice. Both passes are squeezed into that hour.

    It also gives the rows at which the clock went back.
    """
    steps = np.diff(times)
    if np.nansum(np.sign(steps)) < 0:
        times, rows = without_repeated_hours(times[::-1])
        return times[::-1], [len(times) - row for row in rows]
    back = np.flatnonzero(steps < 0) + 1
    most = 1 + _span(times) / (30 * DAY) + len(times) / 20 if len(back) else 0
    if not 0 < len(back) <= most:
        return times, []
    times, rows, usual = times.copy(), [], np.nanquantile(steps, 0.9)
    for row in back.tolist():
        hour = times[row] // _HOUR * _HOUR
        at_night = (hour + _HOUR) % DAY <= 4 * _HOUR
        if at_night and times[row - 1] < hour + _HOUR and steps[row - 1] + _HOUR <= 3 * usual:
            inside = (times >= hour) & (times < hour + _HOUR)
            times[inside] = (
                hour + (times[inside] - hour + _HOUR * (np.flatnonzero(inside) >= row)) / 2
            )
            rows.append(row)
    return times, rows


def _number(parts: Cells, name: str) -> np.ndarray:
    digits = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
    return pc.utf8_lpad(digits, 1, "0").cast("float64").to_numpy()


def _since_midnight(parts: Cells) -> np.ndarray:
    half, hours = as_text(pc.struct_field(parts, "half")), _number(parts, "hours")
    hours = np.where(matches(half, ""), hours, hours % 12) + 12 * matches(half, "[pP]")
    return 3600 * hours + 60 * _number(parts, "minutes") + _number(parts, "seconds")


def _readings(cells: Cells) -> list[np.ndarray]:
    """Each likely way to read the cells. There are several if the day may be the month.

    pandas is slow on most layouts, so it gets each day once, at midnight.
    """
    cells = pc.replace_substring_regex(cells, *_GLUED_TIME)
    seconds = np.nan_to_num(_since_midnight(pc.extract_regex(cells, _TIME_IN_DATE)))
    midnights = pc.replace_substring_regex(cells, _TIME_IN_DATE, r"\100:00:00", max_replacements=1)
    of_row = pc.index_in(midnights, value_set=(days := midnights.unique())).to_numpy()
    return [times[of_row] + seconds for times in _days(days)]


def _days(cells: pa.Array) -> list[np.ndarray]:
    for pattern, usual in _RESPELLINGS.items():
        cells = pc.replace_substring_regex(cells, pattern, usual)
    dated = matches(cells, _DATE) & ~matches(cells, _VERSION)
    text = pd.Series(cells.to_pandas()).where(dated, "")
    if (zoned := matches(cells, r".*:\d\d [A-Z]{3,4}(?: \d{4})?")).any():
        text[zoned] = text[zoned].str.replace(
            r"(?<=\d) ([A-Z]{3,4})\b(?=$| \d{4}$)", _offset, regex=True
        )
    if not (year_last := matches(cells, _YEAR_LAST) & dated).any():
        return [_parsed(text)]

    def read(order: str) -> np.ndarray:
        ordered = text[year_last].str.replace(f"^{_YEAR_LAST}$", order + r"\4", regex=True)
        for short, century in ((r"^([0-6]\d-)", "20"), (r"^([7-9]\d-)", "19")):
            ordered = ordered.str.replace(short, century + r"\1", regex=True)
        # pandas would swap a month above 12 with the day, in that cell alone.
        possible = ordered.str.match(r"\d{4}-(?:0?[1-9]|1[0-2])-\d\d?(?:\D|$)")
        return _parsed(text.mask(year_last, ordered.where(possible, "")))

    dotted = matches(cells, r"\d+\..*")[year_last].all()
    readings = [
        read(order) for order in (r"\3-\2-\1", r"\3-\1-\2", r"\1-\2-\3")[: 1 if dotted else 3]
    ]
    most = max(np.isfinite(times).sum() for times in readings)
    readings = [times for times in readings if np.isfinite(times).sum() == most]
    if not most:
        return readings[:1]
    # Read the wrong way round, some weeks of a log are strewn over a year.
    readings.sort(key=_span)
    return [times for times in readings if _span(times) <= 2 * _span(readings[0])]


def _offset(zone: re.Match[str]) -> str:
    return f" {_HOURS_EAST.get(zone[1], 0):+03}:00"


def _span(times: np.ndarray) -> float:
    return float(np.nanmax(times) - np.nanmin(times))


def _parsed(text: pd.Series) -> np.ndarray:
    """ISO 8601 is the quickest, then one layout for all cells, and last a layout for each."""
    seconds = np.full(len(text), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for layout in ("ISO8601", None, "mixed"):
            if (left := np.isnan(seconds) & (text != "").to_numpy()).any():
                layout = layout or guess_datetime_format(text[left].iloc[0]) or "ISO8601"
                stamps = pd.to_datetime(text[left], format=layout, errors="coerce", utc=True)
                seconds[left] = _seconds(stamps)
    return seconds


def _seconds(stamps: pd.Series) -> np.ndarray:
    return as_seconds(stamps.dt.tz_localize(None).to_numpy().astype("datetime64[us]"))
