"""What the protocols that measure one point at a time, in one-qubit bases, have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.feature_maps import FeatureMap
from qanom.protocols.base import SampledProtocol
from qanom.records import UNITARY_DIMENSIONS, symbol_names

if TYPE_CHECKING:
    import cirq


def values_of_axes(axes: np.ndarray) -> np.ndarray:
    """Symbol values (setting, 2 qubits) that turn Bloch axes (setting, qubit, 3) onto +Z."""
    x, y, z = np.moveaxis(axes, -1, 0)
    turns = -np.stack([np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)], axis=-1) / np.pi
    return turns.reshape(len(axes), -1)


def axes_of_values(values: np.ndarray) -> np.ndarray:
    """The inverse of `values_of_axes`."""
    azimuth, polar = -np.pi * values[:, 0::2], -np.pi * values[:, 1::2]
    sine = np.sin(polar)
    return np.stack([sine * np.cos(azimuth), sine * np.sin(azimuth), np.cos(polar)], axis=-1)


def unitaries_of_values(values: np.ndarray) -> np.ndarray:
    """Ry(π v) Rz(π u) for each setting and qubit: (setting, qubit, 2, 2)."""
    phase, half = np.exp(0.5j * np.pi * values[:, 0::2]), 0.5 * np.pi * values[:, 1::2]
    cos, sin = np.cos(half), np.sin(half)
    entries = np.stack([cos / phase, -sin * phase, sin / phase, cos * phase], axis=-1)
    return entries.reshape(*phase.shape, 2, 2)


class LocalBasisProtocol(SampledProtocol):
    """Prepares a point, turns each qubit by Z**u then Y**v, and measures them all.

    A last turn about Z would change no outcome, so two angles give every one-qubit basis.
    """

    def _n_setting_symbols(self, n_qubits: int) -> int:
        return 2 * n_qubits

    def describe_settings(self, values: np.ndarray) -> dict[str, tuple[tuple[str, ...], Any]]:
        unitaries = unitaries_of_values(values)
        return {
            "unitary_real": (UNITARY_DIMENSIONS, unitaries.real),
            "unitary_imag": (UNITARY_DIMENSIONS, unitaries.imag),
        }

    def _layout(
        self, feature_map: FeatureMap, n_features: int
    ) -> tuple[cirq.Circuit, list[cirq.LineQubit]]:
        import cirq
        import sympy

        qubits = cirq.LineQubit.range(feature_map.n_qubits(n_features))
        turns = [sympy.Symbol(name) for name in symbol_names("u", 2 * len(qubits))]
        basis = cirq.Circuit(
            [cirq.Z(qubit) ** turn for qubit, turn in zip(qubits, turns[0::2], strict=True)],
            [cirq.Y(qubit) ** turn for qubit, turn in zip(qubits, turns[1::2], strict=True)],
        )
        return feature_map.circuit(n_features) + basis, qubits
