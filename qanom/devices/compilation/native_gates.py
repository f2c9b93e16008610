"""Writes gates in a device's gate set, in such a way that their symbols can be swept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import cirq
import numpy as np
import sympy

from qanom.errors import QanomError

# A generic pulse, to ask whether a gate set takes every one. A special one may just equal its H.
ANY_PULSE = cirq.PhasedXZGate(x_exponent=0.3, z_exponent=0.2, axis_phase_exponent=0.1)

_PAIR = cirq.LineQubit.range(2)


def isolate_symbols(operations: Iterable[cirq.Operation]) -> list[cirq.Operation]:
    """The same unitary in gates on one or two qubits, with symbols only in Z and ZZ rotations."""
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


def to_native(
    operations: Iterable[cirq.Operation], gateset: cirq.CompilationTargetGateset
) -> Iterator[cirq.Operation]:
    """Native two-qubit gates, symbolic rotations, and the fewest native gates between them."""
    pieces = (piece for op in operations for piece in _expand(op, gateset))
    waiting: dict[cirq.Qid, np.ndarray] = {}
    for op in _with_native_entanglers(pieces, gateset):
        if len(op.qubits) == 1 and not cirq.is_parameterized(op):
            waiting[op.qubits[0]] = cirq.unitary(op) @ waiting.get(op.qubits[0], np.eye(2))
            continue
        for qubit in op.qubits:
            # A diagonal gate commutes with a Z rotation, and so joins the next pulse.
            if qubit in waiting and not (len(op.qubits) == 1 and cirq.is_diagonal(waiting[qubit])):
                yield from _native_pulse(waiting.pop(qubit), qubit, gateset)
        yield op
    for qubit, matrix in waiting.items():
        yield from _native_pulse(matrix, qubit, gateset)


def _expand(op: cirq.Operation, gateset: cirq.Gateset) -> list[cirq.Operation]:
    """CNOTs as CZs, and a swept ZZ as two of them unless the gate set can sweep it."""
    if op in gateset and not isinstance(op.gate, cirq.ZZPowGate):
        return [op]
    if op.gate == cirq.CNOT:
        return [cirq.H(op.qubits[1]), cirq.CZ(*op.qubits), cirq.H(op.qubits[1])]
    if not isinstance(op.gate, cirq.ZZPowGate) or op in gateset or not cirq.is_parameterized(op):
        return [op]
    if (sideways := cirq.XX(*op.qubits) ** op.gate.exponent) in gateset:
        return [*cirq.H.on_each(op.qubits), sideways, *cirq.H.on_each(op.qubits)]
    cnot = _expand(cirq.CNOT(*op.qubits), gateset)
    return [*cnot, cirq.Z(op.qubits[1]) ** op.gate.exponent, *cnot]


def _with_native_entanglers(
    operations: Iterable[cirq.Operation], gateset: cirq.CompilationTargetGateset
) -> Iterator[cirq.Operation]:
    """Synthesises each run of fixed gates on one pair as a whole, and equal runs once."""
    known: dict[cirq.FrozenCircuit, list[cirq.Operation]] = {}
    merged = cirq.merge_k_qubit_unitaries(cirq.Circuit(operations), k=2, rewriter=lambda run: run)
    for op in merged.all_operations():
        if len(op.qubits) == 1 or cirq.is_parameterized(op):
            yield op
            continue
        run = op.untagged.circuit.unfreeze()  # type: ignore[attr-defined]
        key = run.transform_qubits(dict(zip(op.qubits, _PAIR, strict=True))).freeze()
        if key not in known:
            known[key] = _synthesise(key, gateset)
        for piece in known[key]:
            yield piece.transform_qubits(dict(zip(_PAIR, op.qubits, strict=True)))


def _native_pulse(
    matrix: np.ndarray, qubit: cirq.Qid, gateset: cirq.CompilationTargetGateset
) -> list[cirq.Operation]:
    if cirq.is_diagonal(matrix):
        turn = np.angle(matrix[1, 1] / matrix[0, 0]) / np.pi
        return [cirq.Z(qubit) ** turn] if abs(turn) > 1e-9 else []
    # Preferred to the gate set's own choice: Google's noise models charge no other pulse.
    op = cirq.PhasedXZGate.from_matrix(matrix).on(qubit)
    return [op] if ANY_PULSE in gateset else _synthesise(cirq.Circuit(op), gateset)


def without_z_gates(circuit: cirq.Circuit) -> cirq.Circuit:
    """Writes each Z rotation as a PhasedXZ gate without a pulse."""

    def rewrite(op: cirq.Operation, _: int) -> cirq.Operation:
        if not isinstance(op.gate, cirq.ZPowGate):
            return op
        phase = cirq.PhasedXZGate(x_exponent=0, z_exponent=op.gate.exponent, axis_phase_exponent=0)
        return phase.on(*op.qubits)

    return cirq.map_operations(circuit, rewrite)


class SweptSymbols:
    """Gives each swept angle a plain symbol, since not every sampler can sweep an expression.

    With `in_frames`, a Z rotation becomes no gate: it turns the axes of its qubit's later pulses.
    What is left of it at the end would change no outcome.
    """

    def __init__(self, in_frames: bool) -> None:
        self.in_frames = in_frames
        self.symbol_of: dict[sympy.Expr, sympy.Symbol] = {}
        self._frames: defaultdict[cirq.Qid, Any] = defaultdict(float)

    def rewritten(self, operations: Iterable[cirq.Operation]) -> Iterator[cirq.Operation]:
        """The gates with plain symbols. The frames carry over from one call to the next."""
        for op in operations:
            gate, qubit = op.gate, op.qubits[0]
            if self.in_frames and isinstance(gate, cirq.ZPowGate):
                self._frames[qubit] += gate.exponent
            elif self.in_frames and len(op.qubits) == 1:
                gate = cirq.PhasedXZGate.from_matrix(cirq.unitary(op))
                axis = gate.axis_phase_exponent - self._frames[qubit]
                self._frames[qubit] += gate.z_exponent
                yield self._pulse(axis, gate.x_exponent).on(qubit)
            elif isinstance(gate, cirq.EigenGate) and cirq.is_parameterized(op):
                yield type(gate)(exponent=self._plain(gate.exponent)).on(*op.qubits)
            elif isinstance(gate, cirq.PhasedXPowGate) and cirq.is_parameterized(op):
                yield self._pulse(gate.phase_exponent, gate.exponent).on(qubit)
            else:
                yield op

    def identity_gate(self) -> cirq.Gate:
        """A swept gate that does nothing."""
        zero = sympy.Integer(0)
        return self._pulse(zero, 0) if self.in_frames else cirq.Z ** self._plain(zero)

    def _pulse(self, axis: Any, turn: Any) -> cirq.Gate:
        return cirq.PhasedXPowGate(phase_exponent=self._plain(axis), exponent=turn)

    def _plain(self, angle: Any) -> Any:
        if not cirq.is_parameterized(angle):
            return angle
        return self.symbol_of.setdefault(angle, sympy.Symbol(f"t{len(self.symbol_of)}"))


def with_native_pulses(
    circuit: cirq.Circuit, gateset: cirq.CompilationTargetGateset
) -> cirq.Circuit:
    """Synthesises each run of one-qubit gates, for a gate set that has no gate to sweep."""

    def rewrite(run: cirq.CircuitOperation) -> list[cirq.Operation]:
        pulse = cirq.MatrixGate(cirq.unitary(run)).on(*run.qubits)
        pieces = cirq.flatten_to_ops(gateset.decompose_to_target_gateset(pulse, 0))  # type: ignore[arg-type]
        return [piece for piece in pieces if piece.qubits]

    return cirq.merge_k_qubit_unitaries(circuit, k=1, rewriter=rewrite)


def _synthesise(
    circuit: cirq.AbstractCircuit, gateset: cirq.CompilationTargetGateset
) -> list[cirq.Operation]:
    native = cirq.optimize_for_target_gateset(circuit, gateset=gateset)
    # A global phase acts on no qubit, and IonQ's native gate sets refuse their own.
    operations = [op for op in native.all_operations() if op.qubits]
    if not all(op in gateset for op in operations):
        raise QanomError(f"{type(gateset).__name__} cannot express the circuit's gates.")
    return [_as_listed(op, gateset) for op in operations]


def _as_listed(op: cirq.Operation, gateset: cirq.Gateset) -> cirq.Operation:
    """The gate as the gate set lists it. An equal gate of another type may not serialize."""
    if any(isinstance(family.gate, type) and op in family for family in gateset.gates):
        return op
    return next(family.gate for family in gateset.gates if op in family).on(*op.qubits)  # type: ignore[arg-type]
