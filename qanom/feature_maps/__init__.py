"""Feature maps: a symbolic Cirq circuit, and the values of its symbols for each row."""

from qanom.core.plugins import lookup, names
from qanom.feature_maps.base import FeatureMap
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.iqp import IQPFeatureMap, ZZFeatureMap

__all__ = ["CircuitFeatureMap", "FeatureMap", "IQPFeatureMap", "ZZFeatureMap"]


def __getattr__(name: str) -> type[FeatureMap]:
    """A map that needs the kernel, as a trainable one does, is found by its entry point."""
    short = name.removesuffix("FeatureMap").lower()
    if name.endswith("FeatureMap") and short in names(FeatureMap):
        return lookup(FeatureMap, short)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
