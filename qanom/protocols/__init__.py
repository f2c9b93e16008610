"""Protocols: the circuits that measure a kernel, and the estimators that read their shots."""

from qanom.protocols.base import Protocol, SampledProtocol
from qanom.protocols.exact import Exact
from qanom.protocols.inversion import InversionTest
from qanom.protocols.projected import ProjectedKernel
from qanom.protocols.randomized import RandomizedMeasurements
from qanom.protocols.swap import SwapTest

__all__ = [
    "Exact",
    "InversionTest",
    "ProjectedKernel",
    "Protocol",
    "RandomizedMeasurements",
    "SampledProtocol",
    "SwapTest",
]
