"""Shots as packed bits, or as their counts. No other code knows where a qubit's bit lies."""

from qanom.measurements.counts import Counts
from qanom.measurements.packed import Measurements

__all__ = ["Counts", "Measurements"]
