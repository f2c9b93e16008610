"""What reading a table gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt
import pandas as pd


@dataclass(frozen=True)
class Schema:
    """How a training table was read, so that later tables are read alike. Survives JSON."""

    columns: Sequence[str]
    """The feature columns, in order."""
    label: str | None = None
    anomaly_value: str | None = None
    fill: Sequence[float] = ()
    """The median of each feature column."""
    header: Sequence[str] = ()
    """Every column, in the order of the file."""
    headerless: bool = False
    decimal: str | None = None
    """The decimal mark, where the file's numbers showed one."""

    def __post_init__(self) -> None:
        # JSON turns tuples into lists, and a restored schema must equal its original.
        for name in ("columns", "fill", "header"):
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True)
class Table:
    features: np.ndarray
    """(row, feature) float64: finite and C-contiguous."""
    labels: np.ndarray | None
    """int8, 1 for an anomaly."""
    rows: np.ndarray
    """The 0-based data row that each row was in its table. Dropped rows leave gaps."""
    carried: pd.DataFrame
    """The columns that are not features, as text: the label, the ignored ones, the rest."""
    schema: Schema
    notes: tuple[str, ...]
    """What the user must be told about the reading."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: npt.ArrayLike | slice) -> "Table":
        """The rows picked by positions, a mask or a slice."""
        positions = np.arange(len(self))[index]  # type: ignore[index]
        return replace(
            self,
            features=np.ascontiguousarray(self.features[positions]),
            labels=None if self.labels is None else self.labels[positions],
            rows=self.rows[positions],
            carried=self.carried.iloc[positions].reset_index(drop=True),
        )
