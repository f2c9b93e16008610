"""The inversion test."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.measurements import Measurements
from qanom.measurements.loops import MAX_HISTOGRAM_BITS
from qanom.protocols.pairwise import PairProtocol
from qanom.records import Shots

if TYPE_CHECKING:
    import cirq


class InversionTest(PairProtocol):
    """Prepares x, undoes y and measures all qubits: one circuit a pair.

    K is the share of all-zero outcomes, with variance K (1 - K) / shots.

    Args:
        shots: Shots a pair of rows.

    Example:
        >>> from qanom import IQPFeatureMap, QuantumKernel
        >>> round(QuantumKernel(IQPFeatureMap(1), InversionTest(10_000))([0.0], [np.pi / 2]), 1)
        0.5
    """

    name = "inversion"
    miss_rate = 0.0

    def __init__(self, shots: int = 1000) -> None:
        self.shots = shots

    def _layout(
        self, feature_map: FeatureMap, n_features: int
    ) -> tuple[cirq.Circuit, list[cirq.LineQubit]]:
        import cirq

        undo = cirq.inverse(feature_map.circuit(n_features, "y"), None)
        if undo is None:
            raise QanomError(
                "The inversion test undoes the feature map, and Cirq cannot invert one of its "
                "gates. Give that gate a __pow__ method, or take another protocol."
            )
        qubits = cirq.LineQubit.range(feature_map.n_qubits(n_features))
        return feature_map.circuit(n_features, "x") + undo, qubits

    def tallied(self, shots: Shots, n_qubits: int) -> np.ndarray:
        return shots.n_within(0)[..., None]

    def _corrected_moments(self, shots: Shots, correction: np.ndarray) -> np.ndarray:
        if isinstance(shots, Measurements) and shots.n_qubits > MAX_HISTOGRAM_BITS:
            return shots.product_moments(correction[:, 0])
        return super()._corrected_moments(shots, correction)

    def _shot_value(self, bits: np.ndarray, correction: np.ndarray) -> np.ndarray:
        factors = (matrix[0, bit] for matrix, bit in zip(correction, bits, strict=True))
        return np.asarray(math.prod(factors))

    def _mixed_value(self, n_qubits: int) -> float:
        return 0.5**n_qubits
