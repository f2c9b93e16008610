"""Cells on their way from a source to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray
"""One column: text, or numbers where the source stores them as such."""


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


@dataclass(frozen=True)
class Grid:
    """Data rows in named columns."""

    names: list[str]
    columns: list[Cells]
    headerless: bool = False
    lines: np.ndarray | None = None
    separator: str | None = None
    reserved: dict[int, str] = field(default_factory=dict)
    """Columns that the source itself rules out as features, and why."""
    notes: tuple[str, ...] = ()
    nominal: frozenset[str] = frozenset()
    """Columns that the source itself declares to be categories."""
    stacked: bool = False
    """Whether it is several matrices, which only its last column tells apart."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def locate(self, row: int, column: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"row {row}{line}, column {self.names[column]!r}"

    def describe(self, row: int, column: int) -> str:
        """The start of a sentence about one cell."""
        cell = as_text(self.columns[column].slice(row, 1))[0].as_py()
        # The workbook library gives #N/A and its kin as empty cells.
        worksheet = self.lines is not None and self.separator is None
        empty = "is empty or an error value" if worksheet else "is empty"
        content = f"holds {shorten(cell)!r}" if cell else empty
        return f"The cell in {self.locate(row, column)} {content}"


def as_text(cells: Cells) -> Cells:
    return pc.utf8_trim_whitespace(pc.fill_null(cells.cast(pa.string()), ""))


def text_columns(batches: Sequence[Sequence[Cells]]) -> list[Cells]:
    """Join batches of rows, padding the narrower ones with empty cells."""
    width = max(map(len, batches), default=0)
    return [
        pa.chunked_array(
            [
                chunk
                for b in batches
                for chunk in (b[i].chunks if i < len(b) else [pa.repeat("", len(b[0]))])
            ],
            pa.string(),
        )
        for i in range(width)
    ]


def transpose(rows: Sequence[Sequence[str]]) -> list[Cells]:
    return [pa.chunked_array([column], pa.string()) for column in zip_longest(*rows, fillvalue="")]


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(items: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(shorten(repr(item)) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
