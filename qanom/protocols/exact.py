"""The noiseless fidelity, as the reference for the sampled protocols."""

from qanom.protocols.base import Protocol, Request
from qanom.records import Estimate


class Exact(Protocol):
    """K = |⟨ψ(x)|ψ(y)⟩|², simulated here whatever the backend: one state a row, and no shots.

    Example:
        >>> import numpy as np
        >>> from qanom import IQPFeatureMap, QuantumKernel
        >>> round(QuantumKernel(IQPFeatureMap(1), Exact())([0.0], [np.pi / 2]), 6)
        0.5
    """

    name = "exact"

    def estimate(self, request: Request) -> Estimate:
        assert request.fidelities is not None
        return Estimate.exact(request.fidelities())
