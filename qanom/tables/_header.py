"""Telling the title, the header and the data apart in the top rows of a sheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from qanom.tables._names import fold
from qanom.tables._spelling import is_missing, looks_numeric

_is_whole = re.compile(r"-?\d{1,18}").fullmatch
_MOST_HEADER_ROWS = 4

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Top:
    title_rows: int
    header_rows: int
    numeric: np.ndarray
    """Which columns hold numbers."""

    @property
    def has_header(self) -> bool:
        return self.header_rows > 0


def read_top(rows: Rows, lines: np.ndarray, fields: np.ndarray, known: Collection[str]) -> Top:
    """The header is the row that has words where the rows below it have numbers.

    `rows` are the first that are not empty, `lines` their line numbers, and `fields` their numbers
    of cells. `known` holds the column names that the options or the training table give.
    """
    number = np.array([[bool(looks_numeric(cell)) for cell in row] for row in rows])
    word = ~number & np.array([[not is_missing(cell) for cell in row] for row in rows])
    # Beside a line of words above the data, column numbers are neither names nor data.
    counting = np.array([counts_columns(row) for row in rows])
    per_row = number.sum(axis=1)
    data = (per_row > 0) & ~counting & (2 * per_row >= np.median(per_row))
    if 2 * word[: data.argmax()].sum(axis=1).max(initial=0) > word.shape[1]:
        number[counting] = False
    # The lower rows are clear of any title, and a footer has too few numbers to count.
    lower = np.flatnonzero(number.any(axis=1))
    lower = lower[len(lower) // 2 :]
    numeric = number[lower].sum(axis=0) >= np.maximum(word[lower].sum(axis=0), 1)
    if not numeric.any():
        return Top(0, 1, numeric)
    numbers, words = number[:, numeric].sum(axis=1), word[:, numeric].sum(axis=1)
    after_details, first_data = _past_details(
        rows, 2 * numbers > numbers.max(), words == numeric.sum()
    )
    filled = (number | word)[first_data:]
    width, extent = int(filled.sum(axis=1).max()), np.flatnonzero(filled.any(axis=0))[-1] + 1

    keys = {fold(name) for name in known if not looks_numeric(name)}
    expected = [len(keys.intersection(map(fold, row))) for row in rows[: first_data + 1]]
    distinct = [len(set(row[:extent]) - {""}) for row in rows[: first_data + 1]]
    candidates = [
        i
        for i in range(after_details, first_data + 1)
        if (expected[i] or words[i] > numbers[i]) and 2 * distinct[i] >= width
    ]
    # In a header of several rows, each may have only a few names.
    candidates = candidates or [
        i for i in range(first_data) if 2 * word[i].sum() > width and distinct[i] > 1
    ]
    numerals = set(filter(looks_numeric, known))
    numbered = numerals <= set(rows[first_data]) and len(numerals) > 1
    if numbered or (not candidates and _numbers_as_names(rows[first_data:], number[first_data])):
        return Top(first_data, 1, numeric)
    if candidates:
        # Of two full rows of words, the lower is units, unless an empty line parts them or the
        # upper is a logger's banner: wider than the table, or with serial numbers in it.
        gaps = lines[: len(rows)] - np.arange(len(rows))
        n_cells = fields[first_data : len(rows)].max()

        def rank(i: int) -> tuple[int, ...]:
            is_narrow = not any(rows[i][n_cells:])
            return words[i] > 0, expected[i], is_narrow, distinct[i], gaps[i], -number[i].sum()

        header = _with_neighbours(rows, max(candidates, key=rank), first_data, filled.any(axis=0))
        return Top(header.start, len(header), numeric)
    titles = (distinct[i] == 1 and word[i, 0] and not numbers[i] for i in range(first_data + 1))
    return Top(next(i for i, title in enumerate(titles) if not title), 0, numeric)


def joined_names(header: Rows) -> list[str]:
    """A group's name stands over the first of its columns, or over all of them."""
    levels = [list(row) for row in header]
    for depth, level in enumerate(levels[:-1]):
        for i in range(1, len(level)):
            starts_a_group = any(row[i] and row[i] != row[i - 1] for row in header[:depth])
            if not (level[i] or starts_a_group) and any(row[i] for row in header[depth + 1 :]):
                level[i] = level[i - 1]
    return [" ".join(" ".join(parts).split()) for parts in zip(*levels, strict=True)]


def _with_neighbours(rows: Rows, best: int, first_data: int, used: np.ndarray) -> range:
    """The fewest rows around the best one that give each `used` column a name of its own."""
    cells = {i: [row[i] for row in rows[first_data:]] for i in np.flatnonzero(used).tolist()}

    def names_all(span: range) -> bool:
        names, first = joined_names([rows[i] for i in span]), dict[str, list[str]]()
        # The first may be an index, and a column may be there twice.
        return all(
            (names[i] or i == 0) and first.setdefault(names[i], column) == column
            for i, column in cells.items()
        )

    for size in range(1, _MOST_HEADER_ROWS + 1):
        for start in range(max(best - size + 1, 0), min(best, first_data - size) + 1):
            span = range(start, start + size)
            if all(sum(map(bool, rows[i])) > 1 for i in span) and names_all(span):
                # pandas gives the name of the index a row of its own.
                name, *rest = rows[span.stop]
                own_row = size > 1 and name[:1].isalpha() and not any(rest)
                return range(start, span.stop + own_row)
    return range(best, best + 1)


def _past_details(rows: Rows, has_numbers: np.ndarray, has_names: np.ndarray) -> tuple[int, int]:
    """The first row that may be the header, and the first of data.

    Lines such as `Sample rate,100` have numbers too. They start with a word where the data starts
    with a number or a date, and the header lies between them and the data.
    """
    first = int(has_numbers.argmax())
    led_by_digit = has_numbers & [row[0].lstrip("+-")[:1].isdigit() for row in rows]
    data = int(led_by_digit.argmax())
    if data > first and 2 * led_by_digit.sum() > len(rows) - data:
        after = int(np.flatnonzero(has_numbers[:data])[-1]) + 1
        if has_names[after:data].any():
            return after, data
    return 0, first


def counts_columns(row: Sequence[str]) -> bool:
    """Whether it reads 0, 1, 2, ... or 1, 2, 3, ..., perhaps beside empty cells."""
    cells = [cell for cell in row if cell]
    first = int(cells[:1] == ["1"])
    return len(cells) > 2 and cells == [str(first + i) for i in range(len(cells))]


def _numbers_as_names(rows: Rows, number: np.ndarray) -> bool:
    """Whether the first row is pandas' 0, 1, 2, or a name and then years or wavelengths."""
    first, positions = rows[0], np.flatnonzero(number).tolist()
    if len(positions) < 2 or not all(_is_whole(first[i]) for i in positions):
        return False
    steps = np.diff([int(first[i]) for i in positions])
    below = [bool(_is_whole(row[i])) for row in rows[1:] for i in positions]
    unlike_data = 2 * sum(below) < len(below)
    if first[positions[0]] == "0" and (steps == 1).all():
        return unlike_data or first[0] == ""
    return unlike_data and not number[0] and len(steps) > 2 and bool((steps > 0).all())
