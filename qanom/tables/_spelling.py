"""How people write numbers and missing values. The patterns suit both `re` and Arrow."""

import re
import unicodedata
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray
"""One column's cells: text, or numbers where the source stores them as such."""

_GAPS = " '’\u00a0\u202f"


def _number(decimal: str, thousands: str) -> str:
    # Groups of two are the Indian way: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    whole = grouped if thousands == "," else grouped.split("|")[0]
    return rf"[+-]?(?:(?:{whole}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""A number, by its decimal mark."""
GROUPING = {".": f"[,{_GAPS}]", ",": f"[.{_GAPS}]"}
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"
TWO_READINGS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""1,234 is a little over one, or over a thousand."""
AMOUNT = rf"[-−(]?[$€£¥]? ?{ANY_NUMBER} ?[$€£¥%]?[-)]?"
"""What a person takes for a number, though it may not be readable as one."""
MISSING = (
    r"(?i:|n/?a|n\.a\.?|<na>|[+-]?nan|nat|null|none|nil|missing|\\N|[-–—?.]+|[+-]?inf(?:inity)?"
    r"|#(?:n/a|nv|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|wert!|#+))"
)
TRUE, FALSE = "(?i:true|wahr|vrai)", "(?i:false|falsch|faux)"
NUMERIC = f"{AMOUNT}|{TRUE}|{FALSE}"

is_number = re.compile(ANY_NUMBER).fullmatch
is_missing = re.compile(MISSING).fullmatch
looks_numeric = re.compile(NUMERIC).fullmatch


def as_text(cells: Cells) -> Cells:
    return pc.utf8_trim_whitespace(pc.fill_null(cells.cast(pa.string()), ""))


def matches(text: Cells, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"), dtype=bool)


def meaning(cell: str) -> float | str:
    """The same for 1, 1.0, '1' and true, and for Fraud, fraud and "fraud." as in KDD's files."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip()
    if quoted := re.fullmatch(r"""b?(['"])(.*)\1""", cell):
        cell = quoted[2]
    if re.fullmatch(TRUE, cell):
        return 1.0
    if re.fullmatch(FALSE, cell):
        return 0.0
    if re.fullmatch(r"[+-]?\d{1,15}([.,]\d*)?([eE][+-]?\d{1,2})?", cell):
        return float(cell.replace(",", ".")) + 0.0
    return cell.casefold().removesuffix(".")
