"""The swap test, with an ancilla or destructive."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.feature_maps import FeatureMap
from qanom.protocols.pairwise import PairProtocol
from qanom.records import FidelityLaw

if TYPE_CHECKING:
    import cirq

_PARITY = np.array([[1.0, 1.0], [1.0, -1.0]])


class BellLaw(FidelityLaw):
    """Marks a Bell measurement, whose outcomes a simulator can draw from the two states."""


@dataclass(eq=False, repr=False)
class SwapTest(PairProtocol):
    """Prepares x and y side by side and measures their symmetry: one circuit a pair.

    With an ancilla, on 2d + 1 qubits, K = 2 P(ancilla = 0) - 1. The destructive form makes a Bell
    measurement on 2d qubits, and K is the mean of (-1)^popcount(a & b) over the two registers'
    outcomes. Both have variance (1 - K²) / shots.

    Args:
        shots: Shots a pair of rows.
        destructive: Whether to do without the ancilla.

    Example:
        >>> from qanom import IQPFeatureMap, QuantumKernel
        >>> round(QuantumKernel(IQPFeatureMap(1), SwapTest(10_000))([0.0], [np.pi / 2]), 1)
        0.5
    """

    name = "swap"
    miss_rate = 0.5

    shots: int = 1000
    destructive: bool = False

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"destructive": bool(self.destructive)}

    def _fidelity_law(self, feature_map: FeatureMap, n_features: int) -> FidelityLaw:
        law = super()._fidelity_law(feature_map, n_features)
        # A subclass may measure otherwise.
        bell = self.destructive and type(self)._layout is SwapTest._layout
        return BellLaw(**vars(law)) if bell else law

    def n_circuit_qubits(self, n_qubits: int) -> int:
        return 2 * n_qubits + (not self.destructive)

    def n_measured(self, n_qubits: int) -> int:
        return 2 * n_qubits if self.destructive else 1

    def _layout(
        self, feature_map: FeatureMap, n_features: int
    ) -> tuple[cirq.Circuit, list[cirq.LineQubit]]:
        import cirq

        width = feature_map.n_qubits(n_features)
        first, second = cirq.LineQubit.range(width), cirq.LineQubit.range(width, 2 * width)
        twins = list(zip(first, second, strict=True))
        moved = feature_map.circuit(n_features, "y").transform_qubits(dict(twins))
        both = cirq.Circuit.zip(feature_map.circuit(n_features, "x"), moved)
        if self.destructive:
            bell = cirq.Circuit(cirq.CNOT.on_each(twins), cirq.H.on_each(first))
            return both + bell, first + second
        ancilla = cirq.LineQubit(2 * width)
        swaps = [cirq.CSWAP(ancilla, a, b) for a, b in twins]
        return both + cirq.Circuit(cirq.H(ancilla), swaps, cirq.H(ancilla)), [ancilla]

    def _shot_value(self, bits: np.ndarray, correction: np.ndarray) -> np.ndarray:
        if not self.destructive:
            return (_PARITY[1] @ correction[0])[bits[0]]
        width, value = len(bits) // 2, np.ones(bits.shape[1:])
        for a, b in zip(range(width), range(width, 2 * width), strict=True):
            value *= (correction[a].T @ _PARITY @ correction[b])[bits[a], bits[b]]
        return value

    def _mixed_value(self, n_qubits: int) -> float:
        return 0.5**n_qubits if self.destructive else 0.0
