"""A source's data rows in named columns, before any column has a role."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qanom.errors import QanomError
from qanom.tables._numbers import NumberReader, Numbers, TwoReadings
from qanom.tables._spelling import Cells, as_text
from qanom.tables._wording import listing, shorten

SAVED_INDEX = "a saved index"


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Cells
    reserved: str | None = None
    """Why the source itself rules it out as a feature, if it does."""
    nominal: bool = False
    """Whether the source itself declares its values to be categories."""
    lines: np.ndarray | None = None
    """Where an editor or a spreadsheet shows each row."""
    reader: NumberReader = field(default_factory=NumberReader)

    @property
    def text(self) -> Cells:
        return as_text(self.cells)

    @cached_property
    def numbers(self) -> Numbers:
        try:
            return self.reader.read(self.cells)
        except TwoReadings as error:
            raise QanomError(f"{self.describe(error.row)}, {error}") from None

    def describe(self, row: int) -> str:
        """The start of a sentence about one cell."""
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        cell = as_text(self.cells.slice(row, 1))[0].as_py()
        # The workbook library gives #N/A and its kin as empty cells.
        worksheet = self.lines is not None and self.reader.separator is None
        empty = "is empty or an error value" if worksheet else "is empty"
        content = f"holds {shorten(cell)!r}" if cell else empty
        return f"The cell in row {row}{line}, column {self.name!r} {content}"


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    headerless: bool = False
    separator: str | None = None
    notes: tuple[str, ...] = ()
    stacked: bool = False
    """Whether it is several matrices, which only its last column tells apart."""

    def __len__(self) -> int:
        return len(self.columns[0].cells) if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def with_columns(self, columns: Iterable[Column], *notes: str) -> "Grid":
        return replace(self, columns=list(columns), notes=(*self.notes, *notes))


def names_of(columns: Iterable[Column], most: int = 8) -> str:
    """For a message."""
    return listing([column.name for column in columns], most)
