"""Work in blocks of rows, so that a large table streams."""

import numpy as np

_MOST_ROWS = 16_384
_ENTRIES_AT_ONCE = 4_000_000


def row_blocks(rows: np.ndarray, entries_each: int) -> list[np.ndarray]:
    size = int(np.clip(_ENTRIES_AT_ONCE // max(entries_each, 1), 64, _MOST_ROWS))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
