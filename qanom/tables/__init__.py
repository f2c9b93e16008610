"""Users' tables in, as features, labels and carried columns; CSV files out."""

from qanom.tables._names import match_columns
from qanom.tables._read import read_table
from qanom.tables._table import Schema, Table
from qanom.tables._write import write_csv

__all__ = ["Schema", "Table", "match_columns", "read_table", "write_csv"]
