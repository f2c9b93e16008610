"""A template as OpenQASM 2, in the gates of the standard qelib1.inc alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from qanom.errors import QanomError

# Each takes its angle in half turns. A global phase changes no outcome.
_ROTATIONS = {
    cirq.XPowGate: "rx(pi*{t}) {0};",
    cirq.YPowGate: "ry(pi*{t}) {0};",
    cirq.ZPowGate: "rz(pi*{t}) {0};",
    cirq.CZPowGate: "cu1(pi*{t}) {0},{1};",
    cirq.ZZPowGate: "cx {0},{1};\nrz(pi*{t}) {1};\ncx {0},{1};",
}
_FIXED = {cirq.H: "h", cirq.X: "x", cirq.CZ: "cz", cirq.CNOT: "cx", cirq.CCX: "ccx"}


def as_qasm(circuit: cirq.Circuit, symbols: Sequence[str], table: np.ndarray) -> Iterator[str]:
    """The circuit's text for each row of symbol values. Bit m[i] is its i-th measured qubit."""
    expressions: list[Any] = []
    width = 1 + max(qubit.x for qubit in circuit.all_qubits())  # type: ignore[attr-defined]
    lines = ['OPENQASM 2.0;\ninclude "qelib1.inc";', f"qreg q[{width}];"]
    for operation in cirq.decompose(circuit, keep=_is_written, on_stuck_raise=_stuck):
        lines += _lines(operation, expressions)
    text = "\n".join(lines) + "\n"
    evaluate = sympy.lambdify([sympy.Symbol(name) for name in symbols], expressions)
    angles = np.column_stack(np.broadcast_arrays(np.zeros(len(table)), *evaluate(*table.T)))[:, 1:]
    return (text.format(*row) for row in angles.tolist())


def _is_written(operation: cirq.Operation) -> bool:
    small = len(operation.qubits) < 2 and cirq.has_unitary(operation)
    return (
        small
        or isinstance(operation.gate, (*_ROTATIONS, cirq.MeasurementGate))
        or _fixed(operation) is not None
    )


def _fixed(operation: cirq.Operation) -> str | None:
    return next((name for gate, name in _FIXED.items() if operation.gate == gate), None)


def _stuck(operation: cirq.Operation) -> QanomError:
    return QanomError(f"The gate {operation.gate} cannot be written as OpenQASM: decompose it.")


def _lines(operation: cirq.Operation, expressions: list[Any]) -> list[str]:
    """An angle with symbols becomes a format field, and joins `expressions`."""
    gate, qubits = operation.gate, [f"q[{qubit.x}]" for qubit in operation.qubits]  # type: ignore[attr-defined]
    if isinstance(gate, cirq.MeasurementGate):
        reads = [f"measure {qubit} -> m[{bit}];" for bit, qubit in enumerate(qubits)]
        return [f"creg m[{len(qubits)}];", *reads]
    if name := _fixed(operation):
        return [f"{name} {','.join(qubits)};"]
    for kind, pattern in _ROTATIONS.items():
        if isinstance(gate, kind):
            expressions.append(gate.exponent)
            return [pattern.format(*qubits, t=f"({{{len(expressions) - 1}:.15f}})")]
    if not qubits:
        return []
    before, turn, after = cirq.deconstruct_single_qubit_matrix_into_angles(cirq.unitary(operation))
    return [f"u3({turn:.15f},{after:.15f},{before:.15f}) {qubits[0]};"]
