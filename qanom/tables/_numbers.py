"""Columns of cells to correctly rounded floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qanom.tables import _spelling as spelling
from qanom.tables._spelling import Cells, as_text, matches

_SAMPLE = 1000


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    """Not finite where a cell holds no usable number."""
    numeric: int
    """Cells that a person would take for numbers."""
    words: int = 0
    """Cells that are neither numeric nor missing."""
    boolean: bool = False

    @property
    def mostly_words(self) -> bool:
        return self.words > self.numeric


class TwoReadings(Exception):
    """Nothing shows whether a cell such as 1,234 is a little over one, or over a thousand."""

    def __init__(self, text: Cells, row: int, separator: str | None) -> None:
        self.row, cell = row, text[row].as_py()
        remedy = (
            "Store the table's numbers as numbers, not as text"
            if separator is None
            else "Save the table with commas between columns, decimal points and no thousands marks"
        )
        super().__init__(
            f"which could be {cell.replace(',', '.')} or {cell[:-4] + cell[-3:]}.\n"
            f"{remedy}, or --ignore the column."
        )


@dataclass(frozen=True)
class NumberReader:
    """Reads the columns of one table. Each shows its own decimal mark, or takes the table's."""

    table: Sequence[Cells] = ()
    separator: str | None = None
    training_mark: str | None = None

    def read(self, cells: Cells) -> Numbers:
        values = _plain_floats(cells)
        if values is not None and not self._points_may_group(cells):
            return Numbers(values, int(np.isfinite(values).sum()))

        text = _tidy(cells)
        missing = matches(text, spelling.MISSING)
        numeric = int(matches(text, spelling.AMOUNT).sum())
        others = len(text) - int(missing.sum()) - numeric
        if others > numeric:
            true, false = matches(text, spelling.TRUE), matches(text, spelling.FALSE)
            if (booleans := int((true | false).sum())) > numeric:
                values = np.select(
                    [true | matches(text, "1"), false | matches(text, "0")], [1.0, 0.0], np.nan
                )
                return Numbers(values, booleans + numeric, others - booleans, boolean=True)
        mark = _shown_mark(text) or ("." if others > numeric else self._settle(text))
        values = _floats(text, mark)
        if mark == "," and self.separator is None:
            # A worksheet's true numbers reach us with points, among text typed with commas.
            if len(unclear := np.flatnonzero(matches(text, r"-?[1-9]\d{0,2}\.\d{3}"))):
                raise TwoReadings(text, int(unclear[0]), self.separator)
            values = np.where(matches(text, r"-?\d+\.\d+"), _floats(text, "."), values)
        return Numbers(values, numeric, others)

    @property
    def mark(self) -> str | None:
        """The decimal mark, if the top of the table shows exactly one."""
        return next(iter(self._marks)) if len(self._marks) == 1 else None

    @cached_property
    def _marks(self) -> set[str | None]:
        text = (cells for cells in self.table if pa.types.is_string(cells.type))
        return {_shown_mark(_tidy(cells.slice(0, _SAMPLE))) for cells in text} - {None}

    def _points_may_group(self, cells: Cells) -> bool:
        """Whether 1.234 might be a thousand and more, as in files written with decimal commas."""
        return (
            pa.types.is_string(cells.type)
            and self.separator not in (",", " ")
            and _shown_mark(cells.slice(0, _SAMPLE)) is None
        )

    def _settle(self, text: Cells) -> str:
        """The decimal mark of a column that does not show its own."""
        unclear = np.flatnonzero(matches(text, spelling.TWO_READINGS))
        written = {cell[-4] for cell in text.take(unclear).unique().to_pylist()}
        separator = self.separator
        if not written or (written == {"."} and separator in (",", " ")):
            return "."
        # The points of a worksheet's true numbers say nothing of how its text was typed.
        if separator is None and "," in self._marks:
            return ","
        if separator is not None and self.mark:
            return self.mark
        if written == {self.training_mark} or (written == {"."} and separator != ";"):
            return written.pop()
        raise TwoReadings(text, int(unclear[0]), self.separator)


def _plain_floats(cells: Cells) -> np.ndarray | None:
    try:
        # Unsafe, so that integers above 2**53 are rounded as their text would be.
        return cells.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None


def _tidy(cells: Cells) -> Cells:
    """Plain digits, and a leading hyphen for the other ways to write a negative number."""
    text = as_text(cells)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Full-width forms only: wider normalisation would read 10² as 102.
        plain = {0xFF00 + i: 0x20 + i for i in range(1, 0x5F)} | {ord("−"): ord("-")}
        text = pa.chunked_array([[cell.translate(plain) for cell in text.to_pylist()]], pa.string())
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        text = pc.replace_substring_regex(text, r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$", r"-\1\2")
    return text


def _shown_mark(text: Cells) -> str | None:
    """The decimal mark under which more cells are numbers, in a column that is mostly numbers."""
    point, comma = (matches(text, spelling.NUMBER[mark]) for mark in ".,")
    if point.sum() == comma.sum() and (point == comma).all():
        return None
    if 2 * (point | comma).sum() < (~matches(text, spelling.MISSING)).sum():
        return None
    return "." if point.sum() >= comma.sum() else ","


def _floats(text: Cells, mark: str) -> np.ndarray:
    text = pc.if_else(matches(text, spelling.NUMBER[mark]), text, "nan")
    text = pc.replace_substring_regex(text, spelling.GROUPING[mark], "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
