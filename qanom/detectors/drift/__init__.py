"""Checks that a device has not drifted between the calibration rows and the scored rows."""

from qanom.detectors.drift.watch import Watch, may_drift

__all__ = ["Watch", "may_drift"]
