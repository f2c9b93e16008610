"""Excel and OpenDocument workbooks."""

from itertools import zip_longest
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from qanom.errors import QanomError
from qanom.tables._layout import Sheet
from qanom.tables._limits import check_shape
from qanom.tables._spelling import looks_numeric
from qanom.tables._wording import listing


def read_workbook(file: BinaryIO) -> Sheet:
    """The first visible worksheet with rows of numbers, which passes over a cover sheet."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        chosen, rows, most = "", [], -1
        for name in (s.name for s in sheets if s.visible == SheetVisibleEnum.Visible):
            candidate = _rows(book, name)
            numeric = sum(any(map(looks_numeric, row)) for row in candidate[:200])
            if numeric > most:
                chosen, rows, most = name, candidate, numeric
            if numeric > 1:
                break
    except CalamineError as error:
        raise QanomError(
            f"The file is not a readable workbook ({error}). Save it again, "
            "with no password and no stray cells far from the table."
        ) from None
    notes = []
    if others := [sheet.name for sheet in sheets if sheet.name != chosen]:
        notes.append(
            f"Read the worksheet {chosen!r}, and not {listing(others)}. "
            "To read another, move it to the front."
        )
    columns = [pa.chunked_array([cells], pa.string()) for cells in zip_longest(*rows, fillvalue="")]
    lines = np.arange(1, len(rows) + 1)
    return Sheet(columns, lines, np.full(len(rows), len(columns)), notes=tuple(notes))


def _rows(book: CalamineWorkbook, name: str) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None or sheet.end is None:
        return []
    check_shape(sheet.end[0], sheet.width)
    above: list[list[str]] = [[""]] * sheet.start[0]
    return above + [[_text(cell) for cell in row] for row in sheet.to_python()]


def _text(cell: object) -> str:
    # A float's text is exact. Workbooks store whole numbers as floats too.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
