"""CSV, TSV and their kin."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from qanom.errors import QanomError
from qanom.tables._layout import Sheet
from qanom.tables._limits import check_shape
from qanom.tables._spelling import Cells, looks_numeric

_SEPARATORS = ",;\t| "
_HEAD = re.compile(rb"(?:[\r\n]*[^\r\n]+){,200}")
_HEAD_BYTES = 2**19
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


def read_delimited(data: bytes, notes: tuple[str, ...]) -> Sheet:
    """`data` is UTF-8."""
    head = _HEAD.findall(data[:_HEAD_BYTES])[0]
    tops = {separator: _top_rows(head, separator) for separator in _SEPARATORS}
    separator = max(tops, key=lambda candidate: _numeric_length(tops[candidate], candidate))
    width = int(np.bincount([*map(len, tops[separator]), 1]).argmax())
    n_lines = _line_ends(data) + (not data.endswith((b"\n", b"\r")))
    check_shape(n_lines - 1, width)
    data = _unpadded(data, separator)
    try:
        columns, fields = _split(data, separator, width)
    except pa.ArrowInvalid:  # an open quote has swallowed more than a block
        odd = (at for at, line in enumerate(data.splitlines(), 1) if line.count(b'"') % 2)
        raise _stray_quote(next(odd, 1)) from None
    sheet = Sheet(columns, np.arange(1, len(fields) + 1), fields, separator, notes)
    return sheet if len(fields) == n_lines else replace(sheet, lines=_first_lines(sheet, data))


def _line_ends(data: bytes) -> int:
    returns = data.count(b"\r")
    return data.count(b"\n") + (returns and returns - data.count(b"\r\n"))


def _top_rows(head: bytes, separator: str) -> list[tuple[str, ...]]:
    whole = head.decode(errors="ignore").encode()  # it may end within a letter
    columns, fields = _split(_unpadded(whole, separator), separator, 1)
    rows = zip(*(cells.to_pylist() for cells in columns), strict=True)
    return [row[:count] for row, count in zip(rows, fields, strict=True) if any(row)]


def _numeric_length(rows: list[tuple[str, ...]], separator: str) -> int:
    """How much of the text a separator cuts into numbers: most, for the right one.

    Counting columns would not do: commas cut `1,5;2,5` into more of them.
    """
    split = [row for row in rows if len(row) > 1]
    if 2 * len(split) < len(rows):
        return 0
    length = sum(len(c) for row in split for cell in row if looks_numeric(c := cell.strip()))
    # Splitting words proves nothing for a space, which names and text are full of.
    return length if separator == " " else length + len(split)


def _unpadded(data: bytes, separator: str) -> bytes:
    """Without spaces at the start of a cell, which Arrow would take for text or for separators."""
    if separator != " " and b' "' not in data:
        return data
    return re.sub(rb"(?<![^\r\n%b])(?: *(%b)| +)" % (separator.encode(), _QUOTED), rb"\1", data)


def _split(data: bytes, separator: str, width: int) -> tuple[list[Cells], np.ndarray]:
    """The columns, and each row's number of cells. Arrow reads the rows of one width at a time."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def read(text: bytes, count: int) -> list[Cells]:
        names = [str(i) for i in range(count)]
        return csv.read_csv(
            pa.py_buffer(text or b"\n"),
            # Threads would not know the number of a row.
            csv.ReadOptions(column_names=names, block_size=2**23, use_threads=False),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns

    columns = read(data, width)
    fields = np.full(len(columns[0]) + sum(map(len, others.values())), width)
    if not others:
        return columns, fields
    check_shape(len(fields) - 1, max(width, *others))
    parts = {width: columns}
    for count, rows in list(others.items()):
        fields[list(rows)] = count
        parts[count] = read("\n".join(rows.values()).encode(), count)
    columns = _stacked([parts.pop(count) for count in sorted(parts)])
    order = np.argsort(np.argsort(fields, kind="stable"))
    for i, cells in enumerate(columns):  # one at a time, so that the table is not held twice
        columns[i] = cells.take(order)
    return columns, fields


def _stacked(parts: list[list[Cells]]) -> list[Cells]:
    """Blocks of rows, one below another. Empty cells pad each to the width of the last."""
    for part in parts:
        part += [pa.chunked_array([pa.repeat("", len(part[0]))])] * (len(parts[-1]) - len(part))
    return [
        pa.chunked_array([chunk for cells in column for chunk in cells.chunks], pa.string())
        for column in zip(*parts, strict=True)
    ]


def _first_lines(sheet: Sheet, data: bytes) -> np.ndarray:
    """The line on which each row starts, where some cells hold line ends.

    A stray quote makes such a cell too, and would hide the rows that it swallows.
    """
    spans = np.ones(len(sheet.fields), int)
    for cells in sheet.columns:
        spans += pc.count_substring_regex(cells, r"\r\n?|\n").to_numpy()
    starts, lines = np.cumsum(spans) - spans, data.splitlines(keepends=True)
    separator = re.escape(str(sheet.separator).encode())
    cell = rb'(?:%b *|(?!")[^\r\n%b]*+)' % (_QUOTED, separator)
    is_row = re.compile(rb"%b(?:%b%b)*\r?\n?" % (cell, separator, cell)).fullmatch
    for start, span in zip(starts[spans > 1], spans[spans > 1], strict=True):
        if not is_row(b"".join(lines[start : start + span])):
            raise _stray_quote(start + 1)
    return starts + 1


def _stray_quote(line: int) -> QanomError:
    return QanomError(f'Line {line} cannot be split into cells. Look for a stray quote (") there.')
