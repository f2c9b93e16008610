"""Turns what a user gives as a feature map into a `FeatureMap`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from sklearn.base import clone

from qanom.core.plugins import lookup
from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.foreign import parameter_names, to_cirq
from qanom.feature_maps.iqp import IQPFeatureMap


def is_circuit(thing: Any) -> bool:
    """Cirq's or Qiskit's."""
    return not isinstance(thing, type) and (
        hasattr(thing, "all_operations") or hasattr(thing, "qregs")
    )


def as_feature_map(given: Any) -> FeatureMap:
    """`given` is a map, its name, a circuit with parameters, or an OpenQASM 3 file with inputs."""
    if hasattr(given, "all_operations"):
        return CircuitFeatureMap(given)
    if isinstance(given, str | Path) and str(given).lower().endswith(".qasm"):
        try:
            return clone(_of_text(Path(given).expanduser().read_text("utf-8-sig", "replace")))
        except (OSError, QanomError) as error:
            raise QanomError(f"{given}: {getattr(error, 'strerror', error)}") from None
    if is_circuit(given):
        return CircuitFeatureMap(to_cirq(given), parameter_names(given))
    if isinstance(given, str):
        return lookup(FeatureMap, given)()
    if not isinstance(given, FeatureMap | None):
        raise QanomError(
            "feature_map must be a FeatureMap or a parameterised Cirq or Qiskit circuit."
        )
    return given or IQPFeatureMap()


@lru_cache(8)
def _of_text(text: str) -> CircuitFeatureMap:
    return CircuitFeatureMap(to_cirq(text).freeze(), parameter_names(text))
