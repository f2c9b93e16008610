"""Finding columns by name, whatever their letter case and punctuation."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

import pandas as pd

from qanom.errors import QanomError
from qanom.tables._grid import Column, Grid
from qanom.tables._wording import listing

Absent = dict[tuple[str, str], str]
"""The columns and labels that options name and a table lacks, each with its error message."""

# What --time takes in place of a column.
ROWS, NONE = "rows", "none"
INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1|level_0|__index_level_\d+__")
ID_NAME = re.compile(r"(?i:(.*[\s_.-])?id)|.*[a-z]I[dD]")
DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datetime|datum|day|timestamp|when)(?![a-z]))|Date")
_MARK = r"[\s_.:/()\[\]-]"


def fold(name: str) -> str:
    """The one rule for matching names: letter case and the marks between words do not count."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    # A mark that parts two numbers, or is a sign, does: x1.5 is not x15.
    return re.sub(
        rf"(?<=\d)({_MARK})+(?=\d)|^(-)(?=\d)|{_MARK}", lambda m: "_" * bool(m.lastindex), name
    )


def column_name(label: object) -> str:
    """A data frame's label of a column, as the header of its file would read."""
    return " ".join(map(str, label if isinstance(label, tuple) else [label])).strip()


def positional_name(position: int) -> str:
    return f"column{position + 1}"


def is_positional(name: str, position: int) -> bool:
    """Whether the name only numbers its column, as qanom or pandas does."""
    return name in (positional_name(position), str(position))


def check_distinct(names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise QanomError(
            f"More than one column is named {listing(repeated)}. Give each column its own name."
        )


def find(wanted: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The position of each wanted name that is there.

    Exact matches go first, since one table may hold both a time `t` and a temperature `T`.
    """
    exact = {name: position for position, name in enumerate(names)}
    found = {name: exact[name] for name in wanted if name in exact}
    alike = defaultdict(list)
    for position, name in enumerate(names):
        if name not in found:
            alike[fold(name)].append(position)
    for name in wanted:
        candidates = [] if name in found else alike.pop(fold(name), [])
        if len(candidates) > 1:
            raise QanomError(
                f"{name!r} could be any of the columns {listing([names[i] for i in candidates])}. "
                "Spell the name exactly."
            )
        if candidates:
            found[name] = candidates[0]
    return found


def _rejoined(parts: Sequence[str], names: Sequence[str]) -> list[str]:
    """A list that was cut at its commas, with the names that hold a comma whole again."""
    whole, rest = [], list(parts)
    keys = {fold(name): name.count(",") + 1 for name in names if "," in name}
    while rest:
        size = max((n for key, n in keys.items() if fold(",".join(rest[:n])) == key), default=1)
        whole.append(",".join(rest[:size]))
        del rest[:size]
    return whole


def find_features(columns: Sequence[str], names: Sequence[str]) -> list[int]:
    found = find(columns, names)
    if absent := [name for name in columns if name not in found]:
        raise QanomError(
            f"The table lacks {listing(absent)}, which training used. Add or rename "
            f"{'it' if len(absent) == 1 else 'them'}; the table has {listing(names)}."
        )
    return [found[name] for name in columns]


def match_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Just the named columns of `frame`, in that order and spelled that way."""
    names = [str(name) for name in frame.columns]
    wanted = [str(name) for name in columns]
    keys = set(map(fold, wanted))
    check_distinct([name for name in names if fold(name) in keys])
    return frame.iloc[:, find_features(wanted, names)].set_axis(list(columns), axis="columns")


def columns_named(grid: Grid, names: Sequence[str], option: str) -> tuple[list[Column], Absent]:
    """The columns that an option names, and its names that match none."""
    columns, absent = [], Absent()
    for name in dict.fromkeys(_rejoined(names, grid.names)):
        if found := find([name], grid.names):
            columns.append(grid.columns[found[name]])
        else:
            absent[option, name] = unknown_column(grid, name, option)
    return columns, absent


def refuse(absent: Absent) -> None:
    if absent:
        raise QanomError(next(iter(absent.values())))


def unknown_column(grid: Grid, name: str, option: str) -> str:
    close = get_close_matches(name, grid.names, n=1)
    header = " has no header, and its columns are named" if grid.headerless else " has"
    return (
        f"{option} names {name!r}, which is not a column. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"The table{header} {listing(grid.names, 40)}."
    )
