"""How large a table may be. It is held in memory whole."""

from qanom.errors import QanomError

MAX_BYTES = 2 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 250_000_000


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise QanomError(
            f"The table exceeds the limit of {MAX_BYTES:,} bytes, uncompressed. "
            "Split it, or save fewer rows or columns."
        )


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise QanomError(
            f"The table has {columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Save fewer columns, with one sample in each row."
        )
    fitting = min(MAX_ROWS, MAX_CELLS // max(columns, 1))
    if rows > fitting:
        raise QanomError(
            f"The table has {rows:,} rows, and with {columns:,} columns the limit is "
            f"{fitting:,}. Split it, or save fewer rows or columns."
        )
