"""Sees that scored rows meet the device as the calibration rows did, or holds them against it."""

from qanom.detectors.drift.watch import Watch, needs_of_round

__all__ = ["Watch", "needs_of_round"]
