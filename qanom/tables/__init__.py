"""Users' tables in, as features, labels and carried columns; CSV files out."""

from qanom.tables._categories import key as category_key
from qanom.tables._frames import FrameReader, aligned
from qanom.tables._names import column_name, match_columns
from qanom.tables._read import read_table
from qanom.tables._table import Schema, Table
from qanom.tables._write import write_csv

__all__ = [
    "FrameReader",
    "Schema",
    "Table",
    "aligned",
    "category_key",
    "column_name",
    "match_columns",
    "read_table",
    "write_csv",
]
