"""Backends: simulators and devices that run jobs."""

from qanom.backends.base import Backend

__all__ = ["Backend"]
