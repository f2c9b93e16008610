"""What one training works on: a circuit, a sample of rows, and an objective."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.feature_maps.weighted import WeightedCircuit, WeightedIQP
from qanom.training.objectives import alignment, contrast, decoys

if TYPE_CHECKING:
    import cirq

# From rows of a table to their angles in each view.
ToViews = Callable[[np.ndarray], list[np.ndarray]]


def classes_of(y: Any, n_rows: int, objective: str) -> np.ndarray | None:
    """Which rows are of the first row's class, if the objective is the alignment."""
    labels = np.asarray([] if y is None else y)
    kinds = len(set(labels.ravel().tolist()))
    if objective == "one-class" or (objective == "auto" and kinds < 2):
        return None
    if y is None:
        raise QanomError(
            "Target alignment needs labelled rows of two classes: in Python, call fit(X, y). "
            'The objective "one-class" needs no labels.'
        )
    if labels.shape != (n_rows,) or kinds != 2:
        raise QanomError(
            f"Target alignment needs one of two labels for each of the {n_rows:,} rows, not "
            f"{kinds:,} kind(s) in an array of shape {labels.shape}."
        )
    return labels == labels[0]


@dataclass(frozen=True)
class Problem:
    """The objective takes the kernel of all rows against the first `n_columns`, mean over views.

    `angles` is (view, row, feature). Without `classes`, the second half of the rows are decoys.
    """

    circuit: WeightedCircuit | WeightedIQP
    angles: np.ndarray
    classes: np.ndarray | None

    @classmethod
    def of(
        cls,
        circuit: WeightedCircuit | WeightedIQP,
        X: np.ndarray,
        classes: np.ndarray | None,
        encode: ToViews,
        n_rows: int,
        seed: int,
    ) -> Problem:
        # RandomState keeps its streams, so a resumed training asks for the same circuits.
        order = np.random.RandomState(seed).permutation(len(X))
        if classes is None:
            if len(X) < 2:
                raise QanomError("One row is too few to train a feature map on.")
            rows = X[order[:n_rows]]
            spoilt, each = decoys(rows, seed), np.arange(len(rows))
            rows = np.vstack([rows, spoilt[each % len(spoilt), each]])
            return cls(circuit, np.array(encode(rows)), None)
        classes = classes[order]
        # The classes take turns, so that a rare one gets up to half of the sample.
        turns = np.where(classes, classes.cumsum(), (~classes).cumsum())
        chosen = np.argsort(turns, kind="stable")[:n_rows]
        return cls(circuit, np.array(encode(X[order[chosen]])), classes[chosen])

    @property
    def width(self) -> int:
        return self.angles.shape[2]

    @property
    def open_map(self) -> OpenMap:
        return OpenMap(self.circuit, self.width)

    @property
    def rows(self) -> np.ndarray:
        """The angles of all views, stacked."""
        return self.angles.reshape(-1, self.width)

    @property
    def n_columns(self) -> int:
        return self.angles.shape[1] // (2 if self.classes is None else 1)

    def objective(self, kernel: np.ndarray) -> tuple[float, np.ndarray]:
        if self.classes is None:
            return contrast(kernel)
        return alignment(kernel, self.classes)


@dataclass(eq=False, repr=False)
class OpenMap(FeatureMap):
    """Takes the weights as a row's last columns, so that one template serves all their values."""

    weighted: WeightedCircuit | WeightedIQP
    width: int

    def __sklearn_clone__(self) -> OpenMap:
        return self

    def identity(self) -> dict[str, Any]:
        return {"name": "open", "circuit": self.weighted.plain.identity(), "width": self.width}

    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        return self.weighted.circuit(self.width, slot)

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return self.weighted.parameters(angles[:, : self.width], angles[:, self.width :])

    def n_qubits(self, n_features: int) -> int:
        return self.weighted.plain.n_qubits(self.width)
