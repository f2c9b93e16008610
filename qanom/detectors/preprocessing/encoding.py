"""What all encodings share. A row's angles never depend on the rows that come with it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def array(*dimensions: str, **options: Any) -> Any:
    return field(metadata={"dimensions": dimensions}, **options)


@dataclass(frozen=True)
class Arrays:
    """Named arrays with their dimensions, as a run stores them."""

    def variables(self) -> Variables:
        return {f.name: (f.metadata["dimensions"], getattr(self, f.name)) for f in fields(self)}

    @classmethod
    def of(cls, variables: Mapping[str, tuple[Any, np.ndarray]]) -> Self:
        return cls(**{name: values for name, (_, values) in variables.items()})


def row_product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix, summed in a fixed order. BLAS's last bits would depend on the other rows."""
    return np.einsum("ij,kj->ik", np.ascontiguousarray(rows), np.ascontiguousarray(matrix.T))


class BaseEncoding(Arrays, ABC):
    """Rows are *conditioned* once, and each view then takes its angles from the result."""

    # The scale of each angle: (view, angle).
    factor: np.ndarray

    @abstractmethod
    def condition(self, X: np.ndarray) -> np.ndarray:
        """The steps that all views share."""

    @abstractmethod
    def angles(self, conditioned: np.ndarray, view: int = 0) -> np.ndarray:
        """Those of one view: (row, angle)."""

    @property
    def width(self) -> int:
        return self.factor.shape[1]

    @property
    def n_views(self) -> int:
        return len(self.factor)

    def views(self, conditioned: np.ndarray) -> list[np.ndarray]:
        return [self.angles(conditioned, view) for view in range(self.n_views)]

    def encode(self, X: np.ndarray, view: int = 0) -> np.ndarray:
        return self.angles(self.condition(X), view)

    def encode_all(self, X: np.ndarray) -> np.ndarray:
        """The angles of all views, side by side."""
        return np.hstack(self.views(self.condition(X)))

    def beyond_span(self, X: np.ndarray) -> np.ndarray:
        """By how many radians each row's angles may have wrapped round. Bounded ones cannot."""
        return np.zeros(len(X))
