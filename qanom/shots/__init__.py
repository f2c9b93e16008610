"""The container of measured states, its importers, and the estimators that read it."""

from qanom.measurements.packed import Measurements
from qanom.shots.shadows import Shadows

__all__ = ["Measurements", "Shadows"]
