"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from qanom.tables._spelling import is_number


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write UTF-8 without the index. Floats read back exactly, and no cell runs as a formula."""
    safe = frame.set_axis(range(frame.shape[1]), axis="columns")
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufM":
            safe[position] = pd.Series(
                [_defuse(cell) for cell in safe[position].tolist()], index=safe.index, dtype=object
            )
    header = [_defuse(str(name)) for name in frame.columns]
    safe.to_csv(path, index=False, header=header, encoding="utf-8", lineterminator="\n")


def _defuse(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # Some Python versions leave a lone carriage return unquoted, which would start a new row.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number(cell.strip()):
        return "'" + cell
    return cell
