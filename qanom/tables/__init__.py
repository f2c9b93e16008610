"""Users' tables in, as features, labels and carried columns; CSV files out."""

from qanom.tables._categories import key as category_key
from qanom.tables._cycles import Cycle
from qanom.tables._dates import as_seconds
from qanom.tables._frames import FrameReader, aligned, names_for
from qanom.tables._log import (
    Ending,
    Endings,
    LogEncoding,
    ending_of,
    in_sequence,
    window_hint,
    with_clock,
)
from qanom.tables._names import column_name, match_columns
from qanom.tables._read import read_table
from qanom.tables._table import Schema, Table
from qanom.tables._windows import ASPECTS, Windows
from qanom.tables._write import write_csv

__all__ = [
    "ASPECTS",
    "Cycle",
    "Ending",
    "Endings",
    "FrameReader",
    "LogEncoding",
    "Schema",
    "Table",
    "Windows",
    "aligned",
    "as_seconds",
    "category_key",
    "column_name",
    "ending_of",
    "in_sequence",
    "match_columns",
    "names_for",
    "read_table",
    "window_hint",
    "with_clock",
    "write_csv",
]
