"""Lets a protocol, which otherwise reads a store, read `Measurements` that are in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qanom.errors import QanomError
from qanom.measurements.packed import Measurements
from qanom.protocols.base import Protocol, Request
from qanom.protocols.local_bases import values_of_axes
from qanom.records import Block, Estimate, Plan, Points


def estimate_from(
    shots: Measurements, protocol: Protocol, mitigations: frozenset[str] = frozenset()
) -> Estimate:
    """The protocol's kernel between all items."""
    every, given = np.arange(len(shots)), _GivenShots(shots)
    points = Points(np.empty((len(shots), 0)), every.astype(np.uint64), 0 * every)
    return protocol.estimate(
        Request(protocol, given, points, every, every, mitigations, shots.n_qubits, True)
    )


@dataclass
class _GivenShots:
    shots: Measurements

    def read(self, plan: Plan) -> Iterator[Block]:
        shots = self.shots.take(slice(None), plan.settings)
        yield Block(plan.left, np.arange(len(plan.settings)), shots)

    def settings(self, count: int) -> np.ndarray:
        if self.shots.axes is None:
            raise QanomError("This estimator needs the unitaries, and they were not given.")
        return values_of_axes(self.shots.axes)
