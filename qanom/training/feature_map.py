"""A feature map with weights, which are trained before its kernel is used."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from qanom.core.limits import check_choice, check_count
from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.weighted import WeightedCircuit, WeightedIQP
from qanom.training.trainer import fit_alone

if TYPE_CHECKING:
    import cirq

OBJECTIVES = ("auto", "one-class", "alignment")
# It has no couplers, and so cannot follow a device's.
_ENTANGLEMENTS = ("all", "line", "ring", "none")


@dataclass(eq=False, repr=False)
class TrainableFeatureMap(FeatureMap):
    """A circuit with symbols for a row's columns, and others for weights.

    Train it with `fit`, or give it untrained to a detector, which then trains a copy on its own
    rows and stores the weights with its run. Once trained it is a feature map like any other: a
    detector does not train it again, and `sklearn.clone` keeps its weights.

    Args:
        template: A unitary Cirq circuit, whose gates may hold expressions of both kinds of symbol.
            By default the layers of `IQPFeatureMap`, with a factor on the angle of every gate.
        weights: The starting values. With a template, a mapping from each weight's symbol to its
            value, or the symbols alone, which then start at random in (-1, 1). Without one, the
            factors layer by layer, qubits before pairs, by default all 1.
        symbols: The template's symbol for each column. By default those that are not weights, in
            the order of their names.
        layers: How many layers there are, without a template.
        entanglement: Which pairs interact without a template: "all", "line", "ring" or "none".
        scale: The factor from features to angles. Inside a detector it may be "auto".
        objective: "one-class" needs no labels, and "alignment" needs two classes. "auto" takes
            the second where there are two.
        n_steps: The most evaluations of the objective and its gradient. By default 40, or 8 where
            they take shots. With 0 the starting values stay.
        n_sample_rows: The training rows that the objective sees. By default 200, or 12 where they
            take shots.
        simulated_training: Train on the noiseless simulator whatever the backend, and so without
            shots. The trained map is then measured on the backend.

    Attributes:
        weights_: The trained values, in the order of `weights`.
        history_: The objective at each evaluation. Higher is better, and the best one is kept.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(40, 2))
        >>> trained = TrainableFeatureMap(layers=1, scale=0.3).fit(rows, rows[:, 0] > 0)
        >>> bool(trained.history_.max() > 2 * trained.history_[0])
        True
    """

    name = "trainable"

    template: cirq.AbstractCircuit | None = None
    weights: Mapping[Any, float] | Sequence[Any] | None = None
    symbols: Sequence[Any] | None = None
    _: KW_ONLY
    layers: int = 2
    entanglement: str = "all"
    scale: float | str = 1.0
    objective: str = "auto"
    n_steps: int | None = None
    n_sample_rows: int | None = None
    simulated_training: bool = False

    def fit(self, X: Any, y: Any = None, *, kernel: Any = None) -> Self:
        """Train the weights from their starting values. If it fails, the map stays as it was.

        Args:
            X: Rows whose columns, times `scale`, go to the circuit as they are.
            y: Two classes, for the alignment.
            kernel: A `QuantumKernel` whose protocol, backend, store, budget and seed are used. By
                default the fidelity, on the noiseless simulator.
        """
        self.keep(*fit_alone(self, X, y, kernel))
        self._fitted_alone = True
        return self

    def keep(self, weights: np.ndarray, history: np.ndarray, n_features: int) -> Self:
        """Take the result of a training."""
        self.weights_, self.history_, self.n_features_in_ = weights, history, n_features
        return self

    @property
    def needs_training(self) -> bool:
        return self.n_steps != 0 and not hasattr(self, "weights_")

    @property
    def holds_own_parts(self) -> bool:
        """Whether it has a circuit or weights that a run's settings cannot give again."""
        given = self.template is not None or self.weights is not None
        return given or hasattr(self, "_fitted_alone")

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def weighted(self) -> WeightedCircuit | WeightedIQP:
        if self.template is None:
            return WeightedIQP(self.layers, self.entanglement)
        named = [] if self.weights is None else list(self.weights)
        return WeightedCircuit(self.template, self.symbols, named)

    def starting_weights(self, n_features: int) -> np.ndarray:
        count, given = self.weighted().n_weights(n_features), self.weights
        if self.template is not None and not isinstance(given, Mapping):
            return np.random.RandomState(0).uniform(-1, 1, count)
        values = list(given.values()) if isinstance(given, Mapping) else given
        try:
            found = np.ones(count) if values is None else np.array(values, float).ravel()
        except (TypeError, ValueError):
            found = np.array([])
        if len(found) != count or not np.isfinite(found).all():
            raise QanomError(f"weights must hold {count} finite numbers, not {given!r}.")
        return found

    def _values(self, n_features: int) -> np.ndarray:
        if not hasattr(self, "weights_"):
            return self.starting_weights(n_features)
        if len(self.weights_) != self.weighted().n_weights(n_features):
            raise QanomError(
                "The circuit has changed since its weights were trained: fit it again."
            )
        return self.weights_

    def check(self) -> None:
        super().check()
        check_choice("objective", self.objective, OBJECTIVES)
        if self.n_steps is not None:
            check_count("n_steps", self.n_steps, 0, 100_000)
        if self.n_sample_rows is not None:
            check_count("n_sample_rows", self.n_sample_rows, 4, 10_000)
        if self.template is None:
            check_choice("A trainable map's entanglement", self.entanglement, _ENTANGLEMENTS)
        self.weighted().plain.check()
        if (width := self.fixed_width()) is not None:
            self._values(width)

    def identity(self) -> dict[str, Any]:
        width, circuit = self.fixed_width(), self.weighted().plain.identity()
        values = self.weights if width is None else self._values(width)
        listed = None if values is None else np.array(values, float).ravel().tolist()
        # Without a template these are the constructor's own parameters, as an export needs them.
        return circuit | {
            "name": self.name if self.template is None else "weighted",
            "weights": listed,
        }

    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        return self.weighted().circuit(n_features, slot)

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return self.weighted().parameters(angles, self._values(angles.shape[1]))

    def sensitivity(self) -> float:
        """At the starting values, so that an automatic scale does not undo the training."""
        weighted = self.weighted()
        if isinstance(weighted, WeightedIQP):
            return weighted.plain.sensitivity()
        return weighted.at(self.starting_weights(weighted.width)).sensitivity()

    def telling_bases(self) -> str:
        return self.weighted().plain.telling_bases()

    def n_qubits(self, n_features: int) -> int:
        return self.weighted().plain.n_qubits(n_features)

    def in_order(self, X: Any) -> Any:
        if not isinstance(weighted := self.weighted(), WeightedCircuit):
            return X
        return CircuitFeatureMap(weighted.plain.template, weighted.data).in_order(X)

    def fixed_width(self) -> int | None:
        return self.weighted().width or getattr(self, "n_features_in_", None)
