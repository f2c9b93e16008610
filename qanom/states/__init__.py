"""Anomaly detection on quantum data: states, shadows, and a device's own shots."""

from qanom.shots import Measurements, Shadows
from qanom.shots.arrays import from_outcomes as RandomizedShots
from qanom.shots.two_copies import BellShots
from qanom.states.boundaries import find_boundaries
from qanom.states.detector import StateDetector
from qanom.states.kernels import state_kernel
from qanom.states.regions import lattice_subsets

__all__ = [
    "BellShots",
    "Measurements",
    "RandomizedShots",
    "Shadows",
    "StateDetector",
    "find_boundaries",
    "lattice_subsets",
    "state_kernel",
]
