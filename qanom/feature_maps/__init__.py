"""Feature maps: a symbolic Cirq circuit, and the values of its symbols for each row."""

from qanom.feature_maps.base import FeatureMap
from qanom.feature_maps.custom import CircuitFeatureMap
from qanom.feature_maps.iqp import IQPFeatureMap

__all__ = ["CircuitFeatureMap", "FeatureMap", "IQPFeatureMap"]
