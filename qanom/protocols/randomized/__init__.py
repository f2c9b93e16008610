"""Randomized measurements: designs, and the kernels that one run's shots give."""

from qanom.protocols.randomized.protocol import RandomizedMeasurements

__all__ = ["RandomizedMeasurements"]
