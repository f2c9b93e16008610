"""Turns what a user gives as a feature map into a `FeatureMap`."""

from typing import Any

from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.iqp import IQPFeatureMap
from qanom.plugins import lookup


def is_circuit(thing: Any) -> bool:
    """Cirq's or Qiskit's."""
    return not isinstance(thing, type) and (
        hasattr(thing, "all_operations") or hasattr(thing, "qregs")
    )


def as_feature_map(given: Any) -> FeatureMap:
    """`given` is a map, its name, a circuit with parameters, or an OpenQASM 3 file with inputs."""
    if hasattr(given, "all_operations"):
        return CircuitFeatureMap(given)
    if isinstance(given, str):
        return lookup(FeatureMap, given)()
    if not isinstance(given, FeatureMap | None):
        raise QanomError(
            "feature_map must be a FeatureMap or a parameterised Cirq or Qiskit circuit."
        )
    return given or IQPFeatureMap()
