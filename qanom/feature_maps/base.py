"""What every feature map provides."""

from __future__ import annotations

import numbers
import re
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_jsonable_python
from sklearn.base import BaseEstimator

from qanom.core.identity import digest
from qanom.errors import QanomError
from qanom.records import Template

if TYPE_CHECKING:
    import cirq

_ADDRESS = re.compile(r" at 0x\w+")


class FeatureMap(BaseEstimator, ABC):
    """Encodes a row x as the state that `circuit` prepares for the angles `scale * x`.

    A subclass that sets `name` can be chosen by that name, and its constructor's parameters are
    then settings.
    """

    scale: float | str = 1.0

    def identity(self) -> dict[str, Any]:
        """All that fixes the circuit, as JSON. The scale is part of the points instead."""
        options = {k: v for k, v in self.get_params(deep=False).items() if k != "scale"}
        return {
            "name": getattr(self, "name", type(self).__qualname__),
            **to_jsonable_python(options, fallback=np.ndarray.tolist),
        }

    @abstractmethod
    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        """The circuit on `LineQubit.range(n_qubits)`, with the symbols of `symbol_names(slot)`."""

    @abstractmethod
    def parameters(self, angles: np.ndarray) -> np.ndarray:
        """The values of the symbols, one row a point."""

    def sensitivity(self) -> float:
        """How far a unit of angle turns the state: for nearby rows 1 - K ≈ (this |Δa| / 2)²."""
        return 1.0

    def n_qubits(self, n_features: int) -> int:
        return n_features

    def telling_bases(self) -> str:
        """The Pauli bases in which a qubit responds to small angles."""
        return "XYZ"

    def fixed_width(self) -> int | None:
        """The only number of features that the map takes, or None if it takes any."""
        return None

    def in_order(self, X: Any) -> Any:
        """X, or if the map has names for its features a data frame's columns in their order."""
        return X

    def check(self) -> None:
        valid = isinstance(self.scale, numbers.Real) and 0 < float(self.scale) < np.inf
        if not valid and self.scale != "auto":
            raise QanomError(f'scale must be a positive number or "auto", not {self.scale!r}.')

    def angles(self, X: np.ndarray) -> np.ndarray:
        self.check()
        if self.scale == "auto":
            raise QanomError(
                'scale="auto" is chosen from training rows by a detector. '
                "Give a kernel that is used alone a number."
            )
        if self.fixed_width() not in (None, X.shape[1]):
            raise QanomError(
                f"The feature map takes {self.fixed_width()} features, not {X.shape[1]}."
            )
        return float(self.scale) * X

    def n_parameters(self, n_features: int) -> int:
        return self.parameters(np.empty((0, n_features))).shape[1]

    def preparation_key(self, n_features: int) -> str:
        if not self._outgrew_its_identity():
            return digest([self.identity(), n_features])
        probe = self.parameters(np.linspace(0.3, 0.9, n_features)[None]).round(9) + 0.0
        gates = list(map(repr, self.circuit(n_features).all_operations()))
        return digest([self.identity(), n_features, _ADDRESS.sub("", str(gates))], probe)

    def _outgrew_its_identity(self) -> bool:
        """Whether a subclass changed the circuit but kept `identity`, which then cannot name it."""
        for kind in type(self).__mro__:
            if "identity" in vars(kind):
                break
            if vars(kind).keys() & {"circuit", "parameters", "pairs"}:
                return True
        return False

    def preparation(self, n_features: int) -> Template:
        """The circuit alone, as a template without a measurement."""
        return Template(
            key=self.preparation_key(n_features),
            source=partial(self.circuit, n_features),
            n_qubits=self.n_qubits(n_features),
            n_measured=0,
            n_symbols={"x": self.n_parameters(n_features)},
            stock=type(self).__module__ == "qanom.feature_maps.iqp",
        )


def less_periods(values: np.ndarray, period: float = 2) -> np.ndarray:
    """qsim and Engine hold a symbol's value in float32, so whole periods are taken off first."""
    return values - period * np.rint(values / period)
