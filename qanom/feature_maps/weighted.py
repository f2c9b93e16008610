"""Circuits whose gates depend on a row's angles and on weights, with their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.errors import QanomError
from qanom.feature_maps.base import less_periods
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.iqp import IQPFeatureMap
from qanom.records import symbol_names

if TYPE_CHECKING:
    import cirq

# The values of a circuit's symbols (row, symbol), and the function that turns a gradient with
# respect to them into one with respect to the weights.
Differentiated = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]


class WeightedIQP:
    """The layers of `IQPFeatureMap`, with a factor on the angle of every gate."""

    width = None

    def __init__(self, layers: int, entanglement: str) -> None:
        self.plain = IQPFeatureMap(layers, entanglement=entanglement)

    def n_weights(self, n_features: int) -> int:
        return int(self.plain.layers) * self.plain.n_parameters(n_features)

    def circuit(self, n_features: int, slot: str) -> cirq.Circuit:
        import cirq
        import sympy

        layer = IQPFeatureMap(1, entanglement=self.plain.entanglement).circuit(n_features, "w")
        symbols = list(map(sympy.Symbol, symbol_names(slot, self.n_weights(n_features))))
        own = symbol_names("w", self.plain.n_parameters(n_features))
        return cirq.Circuit(
            cirq.resolve_parameters(layer, dict(zip(own, symbols[start:], strict=False))).moments
            for start in range(0, len(symbols), len(own))
        )

    def _turns(self, angles: np.ndarray) -> np.ndarray:
        return np.tile(self.plain.half_turns(angles), self.plain.layers)

    def parameters(self, angles: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return less_periods(self._turns(angles) * weights)

    def differentiated(self, angles: np.ndarray, weights: np.ndarray) -> Differentiated:
        turns = self._turns(angles)
        return turns * weights, lambda gradient: (gradient * turns).sum(axis=0)


class WeightedCircuit:
    """A user's own circuit. `plain` is the feature map whose last columns are the weights."""

    def __init__(self, template: Any, symbols: Sequence[Any] | None, weights: list[Any]) -> None:
        if not hasattr(template, "all_operations"):
            raise QanomError(f"template must be a Cirq circuit, not {template!r}.")
        self.weights, present = list(map(str, weights)), CircuitFeatureMap(template).analysed.names
        data = [n for n in present if n not in self.weights] if symbols is None else symbols
        self.data, self.width = list(map(str, data)), len(data)
        if not (self.width and self.weights and set(self.weights) <= set(present)):
            raise QanomError(
                f"weights must name some of the circuit's symbols, and leave others for the "
                f"columns: it has {present}, and the weights are {self.weights}."
            )
        self.plain = CircuitFeatureMap(template, self.data + self.weights)

    def n_weights(self, n_features: int) -> int:
        return len(self.weights)

    def circuit(self, n_features: int, slot: str) -> cirq.Circuit:
        return self.plain.circuit(n_features, slot)

    def at(self, weights: np.ndarray) -> CircuitFeatureMap:
        import cirq

        values = dict(zip(self.weights, weights.tolist(), strict=True))
        return CircuitFeatureMap(cirq.resolve_parameters(self.plain.template, values), self.data)

    def parameters(self, angles: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.plain.parameters(beside(angles, weights))

    @cached_property
    def _compiled(self) -> tuple[Callable[..., list[Any]], np.ndarray]:
        """Gives the symbols' values, then their derivatives, and each one's (symbol, weight)."""
        import sympy

        real = {
            name: sympy.Symbol(f"v{n}", real=True)
            for n, name in enumerate(self.plain.analysed.names)
        }
        values = [
            value.xreplace({symbol: real[symbol.name] for symbol in value.free_symbols})
            for value in self.plain.analysed.flattened[1]
        ]
        weights = [real[name] for name in self.weights]
        held = [value.free_symbols for value in values]
        where = np.argwhere([[weight in symbols for weight in weights] for symbols in held])
        slopes = [values[value].diff(weights[weight]) for value, weight in where]
        return sympy.lambdify(list(real.values()), values + slopes, np, docstring_limit=0), where

    def differentiated(self, angles: np.ndarray, weights: np.ndarray) -> Differentiated:
        evaluate, where = self._compiled
        with np.errstate(all="ignore"):
            found = np.array(np.broadcast_arrays(angles[:, 0], *evaluate(*angles.T, *weights))[1:])
        if not np.isfinite(found).all():
            raise QanomError(
                "A gate of the feature map has no finite value or slope for some rows."
            )
        values, slopes = np.split(found.T, [len(found) - len(where)], axis=1)

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            shares = (gradient[:, where[:, 0]] * slopes).sum(axis=0)
            return np.bincount(where[:, 1], shares, len(weights))

        return values, pull_back


def beside(angles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row, followed by its weights or by those that all rows share."""
    return np.hstack([angles, np.broadcast_to(weights, (len(angles), weights.shape[-1]))])
