"""The ZZ feature map of Havlíček et al. (arXiv:1804.11326), as Qiskit defines it."""

from __future__ import annotations

import numpy as np

from qanom.feature_maps.iqp import IQPFeatureMap


class ZZFeatureMap(IQPFeatureMap):
    """Equal to Qiskit's `zz_feature_map`, with feature j on qubit j.

    With a = scale * x, a layer is H on every qubit, rz(2 a_j) on each, then
    rzz(2 (π - a_j)(π - a_k)) on every entangled pair.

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
