"""Rewrites gates so that symbols drive only Z and ZZ rotations, and none spans three qubits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cirq
import numpy as np
import sympy

from qanom.errors import QanomError


def isolate_symbols(operations: Iterable[cirq.Operation]) -> list[cirq.Operation]:
    """The same unitary, up to a global phase."""
    return [
        piece
        for op in operations
        for piece in cirq.decompose(
            op.untagged, keep=_is_simple, intercepting_decomposer=_rewrite, on_stuck_raise=_refusal
        )
        if piece.qubits
    ]


def _is_simple(op: cirq.Operation) -> bool:
    if op.qubits and cirq.is_parameterized(op):
        return type(op.gate) in (cirq.ZPowGate, cirq.ZZPowGate)
    return not op.qubits or (len(op.qubits) <= 2 and cirq.has_unitary(op))


def _rewrite(op: cirq.Operation) -> Any:
    gate, qubits = op.gate, op.qubits
    if isinstance(gate, cirq.ZPowGate):
        return cirq.Z(*qubits) ** gate.exponent
    if isinstance(gate, cirq.XPowGate):
        return [cirq.H(*qubits), cirq.Z(*qubits) ** gate.exponent, cirq.H(*qubits)]
    if isinstance(gate, cirq.YPowGate):
        quarter = cirq.X(*qubits) ** 0.5
        return [quarter, cirq.Z(*qubits) ** gate.exponent, quarter**-1]
    if isinstance(gate, cirq.CZPowGate):
        half = gate.exponent / 2
        return [(cirq.Z**half).on_each(qubits), cirq.ZZ(*qubits) ** -half]
    if isinstance(gate, cirq.ControlledGate) and isinstance(gate.sub_gate, cirq.GlobalPhaseGate):
        base, exponent = sympy.sympify(gate.sub_gate.coefficient).as_base_exp()
        if base.is_number and list(gate.control_values.expand()) == [(1,) * len(qubits)]:
            turn = cirq.Z(qubits[-1]) ** (exponent * np.angle(complex(base)) / np.pi)
            return turn.controlled_by(*qubits[:-1])
    if gate == cirq.CSWAP:
        # Cirq's form for line qubits that are not neighbours takes far more gates.
        control, a, b = qubits
        return [cirq.CNOT(b, a), cirq.TOFFOLI(control, a, b), cirq.CNOT(b, a)]
    return NotImplemented


def _refusal(op: cirq.Operation) -> QanomError:
    return QanomError(
        f"The gate {op} cannot be compiled for a device. Give it a decomposition into Cirq's "
        "one- and two-qubit gates."
    )
