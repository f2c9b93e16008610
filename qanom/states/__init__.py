"""Anomaly detection on quantum data: states, shadows, and a device's own shots."""

from qanom.shots import Measurements, Shadows
from qanom.shots.arrays import from_outcomes as RandomizedShots
from qanom.states.detector import StateDetector
from qanom.states.kernels import state_kernel

__all__ = ["Measurements", "RandomizedShots", "Shadows", "StateDetector", "state_kernel"]
