"""The IQP feature map, and the ZZ map, which has the same circuit with other angles."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.core.limits import MAX_LAYERS, check_choice, check_count
from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap, less_periods
from qanom.records import symbol_names

if TYPE_CHECKING:
    import cirq

ENTANGLEMENTS = ("all", "line", "ring", "device", "none")


@dataclass(eq=False, repr=False)
class IQPFeatureMap(FeatureMap):
    """Instantaneous quantum polynomial encoding, one qubit a feature.

    With a = scale * x, a layer is H on every qubit, rz(a_j) on each, then ZZ**(a_j a_k / π) on
    every entangled pair j < k.

    Args:
        layers: How often the layer is repeated.
        scale: The factor from features to angles. Inside a detector it may be "auto".
        entanglement: Which pairs interact: "all", "line", "ring", "none", or "device" for the
            chip's own couplers.
        couplers: For "device", the pairs of qubits. A kernel takes them from its backend.

    Example:
        >>> IQPFeatureMap(layers=1, entanglement="line").pairs(3)
        [(0, 1), (1, 2)]
    """

    name = "iqp"

    layers: int = 2
    scale: float | str = 1.0
    entanglement: str = "all"
    couplers: list[list[int]] | None = None

    @property
    def lacks_couplers(self) -> bool:
        return self.entanglement == "device" and self.couplers is None

    def check(self) -> None:
        super().check()
        check_count("layers", self.layers, 1, MAX_LAYERS)
        check_choice("entanglement", self.entanglement, ENTANGLEMENTS)

    def identity(self) -> dict[str, Any]:
        facts = {"name": self.name, "layers": int(self.layers), "entanglement": self.entanglement}
        return facts | ({"couplers": self.couplers} if self.entanglement == "device" else {})

    def sensitivity(self) -> float:
        # Near a = 0, layers turn a qubit about X and Z by turns, and only one of the two moves it.
        return (self.layers + 1) // 2

    def telling_bases(self) -> str:
        # Near a = 0 a qubit leaves Z, or X after an odd number of layers, towards Y.
        return "XY" if self.layers % 2 else "YZ"

    def pairs(self, n_qubits: int) -> list[tuple[int, int]]:
        if self.entanglement == "device":
            pairs = [(min(pair), max(pair)) for pair in self.couplers or ()]
            if not all(0 <= j < k < n_qubits for j, k in pairs):
                raise QanomError(f"couplers must be pairs of qubits from 0 to {n_qubits - 1}.")
            return pairs
        if self.entanglement == "all":
            return list(combinations(range(n_qubits), 2))
        line = list(pairwise(range(n_qubits))) if self.entanglement != "none" else []
        return line + [(0, n_qubits - 1)] * (self.entanglement == "ring" and n_qubits > 2)

    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        import cirq
        import sympy

        self.check()
        qubits, pairs = cirq.LineQubit.range(n_features), self.pairs(n_features)
        # Each exponent is a plain symbol, the only kind that every sampler can sweep.
        turns = [sympy.Symbol(name) for name in symbol_names(slot, n_features + len(pairs))]
        layer = cirq.Circuit(
            cirq.H.on_each(qubits),
            [cirq.Z(qubit) ** t for qubit, t in zip(qubits, turns, strict=False)],
            [
                cirq.ZZ(qubits[j], qubits[k]) ** t
                for (j, k), t in zip(pairs, turns[n_features:], strict=True)
            ],
        )
        return layer * int(self.layers)

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return less_periods(self.half_turns(angles))

    def half_turns(self, angles: np.ndarray) -> np.ndarray:
        """The exponent of each gate in a layer: (row, gate)."""
        j, k = np.array(self.pairs(angles.shape[1]), dtype=int).reshape(-1, 2).T
        return self._radians(angles, j, k) / np.pi

    def _radians(self, angles: np.ndarray, j: np.ndarray, k: np.ndarray) -> np.ndarray:
        """Of each qubit's Z rotation, and then of each pair's ZZ rotation."""
        return np.hstack([angles, angles[:, j] * angles[:, k]])


class ZZFeatureMap(IQPFeatureMap):
    """The map of Havlíček et al. (arXiv:1804.11326), equal to Qiskit's `zz_feature_map`.

    Feature j is on qubit j. With a = scale * x, a layer is H on every qubit, rz(2 a_j) on each,
    then rzz(2 (π - a_j)(π - a_k)) on every entangled pair.

    Args:
        layers: Qiskit's `reps`.
        scale: The factor from features to angles. Inside a detector it may be "auto".
        entanglement: "all", "line" or "ring", which Qiskit calls full, linear and circular, or
            "device" or "none".
        couplers: For "device", the pairs of qubits. A kernel takes them from its backend.

    Example:
        >>> ZZFeatureMap(entanglement="line").parameters(np.array([[0.0, np.pi]])) % 2
        array([[0., 0., 0.]])
    """

    name = "zz"

    def sensitivity(self) -> float:
        # Near a = 0 a unit of angle turns each pair of its qubit by 2π, as well as the qubit by 2.
        return 2.0 * self.layers if self.entanglement == "none" else 2 * np.pi * self.layers**0.5

    def telling_bases(self) -> str:
        return "XYZ"

    def _radians(self, angles: np.ndarray, j: np.ndarray, k: np.ndarray) -> np.ndarray:
        return 2 * np.hstack([angles, (np.pi - angles[:, j]) * (np.pi - angles[:, k])])
