"""Cutting the data rows and their column names out of a sheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from qanom.errors import QanomError
from qanom.tables._grid import SAVED_INDEX, Column, Grid
from qanom.tables._header import Top, counts_columns, joined_names, read_top
from qanom.tables._names import fold, positional_name
from qanom.tables._spelling import NUMERIC, Cells, as_text, is_missing, looks_numeric, matches
from qanom.tables._wording import counted, listing, numbered, shorten

_TOP_ROWS = 200
_TOP_CELLS = 100_000
_is_total = re.compile("(?i:(?:grand )?totals?|sum|summe|gesamt|average|mean):?").fullmatch
_is_rule = re.compile(r"[\[(]?[-–—]+[)\]]?|[-=_*+| ]{3,}").fullmatch


@dataclass(frozen=True)
class Sheet:
    """The text of a CSV file or a worksheet, with any title and header still among the rows."""

    columns: list[Cells]
    lines: np.ndarray
    """Where an editor or a spreadsheet shows each row."""
    fields: np.ndarray
    """How many cells each row had before it was padded."""
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def text(self, column: int, rows: np.ndarray) -> Cells:
        return as_text(_take(self.columns[column], rows))

    def rows(self, rows: np.ndarray) -> list[list[str]]:
        columns = [self.text(column, rows).to_pylist() for column in range(len(self.columns))]
        return [list(row) for row in zip(*columns, strict=True)]


def lay_out(sheet: Sheet, known_names: Collection[str]) -> Grid:
    extents = _extents(sheet)
    rows = np.flatnonzero(extents)
    if not len(rows):
        raise QanomError("The table is empty. Save or export it again.")
    head = sheet.rows(rows[: min(_TOP_ROWS, max(10, _TOP_CELLS // len(sheet.columns)))])
    top = read_top(head, sheet.lines[rows], sheet.fields[rows], known_names)
    notes = list(sheet.notes)
    if top.title_rows:
        title = shorten(" ".join(filter(None, head[0])))
        notes.append(f"Skipped {counted(top.title_rows, 'line')} above the table: {title!r}.")
    first, rows = rows[top.title_rows], rows[top.title_rows + top.header_rows :]
    if not len(rows):
        raise QanomError("The table has a header and no data rows. Save or export it again.")
    # A worksheet ends at its last cell, so rows that look empty there may hold error values.
    end = len(extents) if sheet.separator is None else rows[-1] + 1
    if empty := end - first - top.header_rows - len(rows):
        notes.append(f"Skipped {counted(empty, 'empty row')}, which row numbers do not count.")
    if 0 < len(skipped := _not_data(sheet, rows, head, top)) < len(rows):
        start = shorten(" ".join(filter(None, sheet.rows(skipped[:1])[0])))
        lines = numbered("line", sheet.lines[skipped].tolist())
        notes.append(f"Skipped {lines}, with no data: {start!r}.")
        rows = np.setdiff1d(rows, skipped)

    if top.has_header:
        header = joined_names(head[top.title_rows :][: top.header_rows])
        count = max(sheet.fields[first], np.flatnonzero(header)[-1] + 1)
        names = _names(sheet, header[:count], rows, extents)
        if top.header_rows > 1:
            notes.append(f"Joined the {top.header_rows} rows of the header, as in {names[-1]!r}.")
        if 2 * sum(bool(looks_numeric(name)) for name in names) > len(names):
            notes.append(f"Took the numbers on line {sheet.lines[first]} for column names.")
    else:
        names = [""] * int(np.bincount(sheet.fields[rows]).argmax())
        notes.append(
            f"Found no header, so line {sheet.lines[first]} is data and the columns are named "
            f"{positional_name(0)}, {positional_name(1)} and so on."
        )
    # A trailing separator leaves a column with neither name nor values.
    while len(names) > extents[rows].max() and not names[-1]:
        names.pop()
    _check_widths(sheet, rows, extents, len(names))

    columns, line_numbers = list[Column](), sheet.lines[rows]
    for name, whole in zip(names, sheet.columns, strict=False):
        cells, reserved = _take(whole, rows), None
        if not name and matches(cells, r"\s*").all():
            continue
        if not name and top.has_header:
            reserved = "unnamed" if columns else SAVED_INDEX
            name = "" if columns or "index" in names else "index"
        name = name or positional_name(len(columns))
        columns.append(Column(name, cells, reserved, lines=line_numbers))
    return Grid(columns, not top.has_header, sheet.separator, tuple(notes))


def _extents(sheet: Sheet) -> np.ndarray:
    """How many cells each row has, up to its last filled one."""
    extents = np.zeros(len(sheet.lines), dtype=int)
    for count in range(len(sheet.columns), 0, -1):
        open_rows = np.flatnonzero(extents == 0)
        if not len(open_rows):
            break
        text = sheet.text(count - 1, open_rows)
        extents[open_rows[np.asarray(pc.not_equal(text, ""), dtype=bool)]] = count
    return extents


def _take(cells: Cells, rows: np.ndarray) -> Cells:
    span = cells.slice(rows[0], rows[-1] - rows[0] + 1)
    return span if len(span) == len(rows) else span.take(rows - rows[0])


def _not_data(sheet: Sheet, rows: np.ndarray, head: list[list[str]], top: Top) -> np.ndarray:
    """The rows below the header that are units, comments, totals, or the header once more.

    A line is data if one of its cells is like those of its column. A doubtful line stays, so
    that its cells are reported and not lost.
    """
    numeric, text = (np.flatnonzero(kind).tolist() for kind in (top.numeric, ~top.numeric))
    n_above = top.title_rows + top.header_rows

    def has_number(cells: Sequence[str]) -> bool:
        return any(looks_numeric(cells[i]) for i in numeric)

    body = [row for row in head[n_above:] if has_number(row) and not counts_columns(row)]
    if not (body := [row for row in body if not row[0].startswith("# ")]):
        return rows[:0]
    usual = {i: {_shape(row[i]) for row in body if not is_missing(row[i])} for i in text}
    whole = np.mean([row[i].isdigit() for row in body for i in numeric])

    def fits(cells: Sequence[str]) -> bool:
        return has_number(cells) or any(_shape(cells[i]) in usual[i] for i in text)

    # Beside one column of numbers, a word may as well be a failed reading.
    n_between = head.index(body[0], n_above) - n_above
    units, first_row = [row for row in head[n_above:][:n_between] if not fits(row)], rows[n_between]
    headings = {tuple(map(fold, row)) for row in head[:n_above] + units * (len(numeric) > 1)}

    def is_data(row: int, cells: Sequence[str]) -> bool:
        filled = [i for i, cell in enumerate(cells) if cell]
        words = [i for i in filled if not (is_missing(cells[i]) or looks_numeric(cells[i]))]
        if counts_columns(cells):
            misplaced = any(usual.get(i, set()) - {"0"} for i in filled)
            return not (top.has_header and (misplaced or (len(filled) > 3 and whole < 0.5)))
        # Dashes say that there is no unit, or draw a line. Among the data they are failed readings.
        outside = row < first_row or (len(filled) == 1 and sheet.fields[row] < len(cells))
        if outside and all(_is_rule(cells[i]) for i in filled):
            return False
        if not words:
            return True
        if row >= rows[-3:][0] and _is_total(cells[words[0]]):
            # A word that its column holds more than once is a value, and not a footer.
            return pc.sum(pc.equal(sheet.text(words[0], rows), cells[words[0]])).as_py() > 1
        if cells[0].startswith("# ") or tuple(map(fold, cells)) in headings:
            return False
        return fits(cells) or 2 * len(filled) > len(cells)

    suspects = _suspects(sheet, rows, numeric)
    lines = zip(suspects.tolist(), sheet.rows(suspects), strict=True)
    return np.array([row for row, cells in lines if not is_data(row, cells)], int)


def _suspects(sheet: Sheet, rows: np.ndarray, numeric: list[int]) -> np.ndarray:
    """The few rows that may not be data. A pass over a column or two rules out the others."""

    def narrowed(patterns: dict[int, str], wanted: bool) -> np.ndarray:
        found = rows
        for column, pattern in patterns.items():
            if len(found):
                cells = sheet.text(column, found)
                found = found[matches(cells, pattern) == wanted]
        return found

    counting = {i: f"|{i - 1}|{i}|{i + 1}" for i in range(len(sheet.columns))}
    wordy = narrowed(dict.fromkeys(numeric, NUMERIC), False)
    found = wordy, narrowed(counting, True), narrowed({0: "# .*"}, True), rows[-3:]
    return np.unique(np.concatenate(found))


def _shape(cell: str) -> str:
    """The same for two dates, two names or two codes."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))


def _names(sheet: Sheet, header: list[str], rows: np.ndarray, extents: np.ndarray) -> list[str]:
    # numpy.savetxt writes its header as a comment.
    if sheet.separator == " " and header[0] == "#":
        return header[1:]
    names = [header[0].removeprefix("# "), *header[1:]]
    # R's write.table leaves the row names out of the header.
    if len(names) > 1 and (sheet.fields[rows] == len(names) + 1).all():
        leading = sheet.text(0, rows).to_pylist()
        counts = leading == [str(i + 1) for i in range(len(rows))]
        named = len(set(leading)) == len(rows) and not any(map(looks_numeric, leading))
        if extents[rows].max() > len(names) and (counts or named):
            return ["", *names]
    return names


def _check_widths(sheet: Sheet, rows: np.ndarray, extents: np.ndarray, width: int) -> None:
    """A row with a cell too many or too few may have all its values in the wrong columns."""
    ragged = rows[(sheet.fields[rows] < width) | (extents[rows] > width)]
    if len(ragged):
        count = sheet.fields[ragged[0]]
        cells = sheet.rows(ragged[:1])[0][:count]
        remedy = (
            "Complete or remove the line."
            if count < width
            else f"Quote any cell that contains {sheet.separator!r}, and name every column."
        )
        raise QanomError(
            f"Line {sheet.lines[ragged[0]]} has {counted(count, 'cell')} ({listing(cells, 4)}) "
            f"where the table has {counted(width, 'column')}. {remedy}"
        )
