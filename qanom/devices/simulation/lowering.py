"""Reads a Cirq template as a list of plain gates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.devices.simulation.stock import remembered
from qanom.errors import DamagedRunError
from qanom.records import Gate, GateList, Template

if TYPE_CHECKING:
    import cirq

_WIDEST_GATE = 3
_PROBE = 0.37

_lowered: dict[str, GateList | None] = {}


class _UnsupportedGateError(Exception):
    pass


def lower(template: Template) -> GateList | None:
    """The template's gates, or None if the fast simulator lacks one of them."""
    if template.lowered is not None:
        # The compiled kernels would write past the state of a narrower template.
        if template.lowered.n_qubits != template.n_qubits:
            raise DamagedRunError("The gates stored in the run are those of another circuit.")
        return template.lowered
    if template.key not in _lowered:
        try:
            gates = remembered(template, "gates", lambda: gates_as_json(_lower(template)))
            _lowered[template.key] = gates_from_json(gates)
        except _UnsupportedGateError:
            _lowered[template.key] = None
    return _lowered[template.key]


def _lower(template: Template) -> GateList:
    import cirq

    gates: list[Gate] = []
    measured: tuple[int, ...] = ()
    for operation in template.circuit.all_operations():
        if cirq.is_measurement(operation):
            measured = _indices(operation)
        else:
            gates.extend(_gates(operation))
    return GateList(template.n_qubits, tuple(gates), measured)


def _indices(operation: Any) -> tuple[int, ...]:
    return tuple(qubit.x for qubit in operation.qubits)


def _gates(operation: cirq.Operation) -> Iterator[Gate]:
    import cirq

    qubits = _indices(operation)
    if not qubits:
        return  # a global phase
    symbols = cirq.parameter_symbols(operation)
    if len(qubits) <= _WIDEST_GATE and not symbols:
        # A decomposition may leave numbers of SymPy's, which count as parameters until resolved.
        matrix = cirq.unitary(cirq.resolve_parameters(operation, {"unused": 0}))
        yield Gate(qubits, "", 0, np.zeros(1), matrix[None].astype(complex))
    elif (
        len(qubits) <= _WIDEST_GATE
        and len(symbols) == 1
        and (turn := _rotation(operation, *symbols))
    ):
        yield turn
    elif (pieces := cirq.decompose_once(operation, None)) is not None:
        for piece in pieces:
            yield from _gates(piece)
    else:
        raise _UnsupportedGateError


def _rotation(operation: cirq.Operation, symbol: Any) -> Gate | None:
    """The operation as a power of a fixed gate, linear in the symbol, or None if it is not one."""
    import cirq

    try:
        turns, parts = _eigenspaces(operation.gate, symbol)
    except (AttributeError, TypeError):
        return None
    # Cirq has no public way to a gate's eigenspaces, so they are held against its matrix.
    matrix = cirq.unitary(cirq.resolve_parameters(operation, {symbol: _PROBE}))
    if not np.allclose(np.tensordot(np.exp(1j * np.pi * _PROBE * turns), parts, 1), matrix):
        return None
    return Gate(_indices(operation), symbol.name[0], int(symbol.name[1:]), turns, parts)


def _eigenspaces(gate: Any, symbol: Any) -> tuple[np.ndarray, np.ndarray]:
    import cirq

    if isinstance(gate, cirq.ControlledGate):
        turns, parts = _eigenspaces(gate.sub_gate, symbol)
        on = np.zeros(gate.control_qid_shape)
        on[tuple(np.transpose(list(gate.control_values.expand())))] = 1
        idle = np.kron(np.diag(1 - on.ravel()), np.eye(parts.shape[1]))
        return np.append(turns, 0.0), np.array([*np.kron(np.diag(on.ravel()), parts), idle])
    slope, offset = float(gate.exponent.diff(symbol)), float(gate.exponent.subs(symbol, 0))
    turns, projectors = map(np.array, zip(*gate._eigen_components(), strict=True))
    turns = turns + gate.global_shift  # a global phase matters under a control
    phases = np.exp(1j * np.pi * offset * turns)[:, None, None]
    return slope * turns, phases * projectors.astype(complex)


def gates_as_json(gates: GateList) -> dict[str, Any]:
    rows = [
        [g.qubits, g.slot, g.symbol, g.turns.tolist(), g.parts.real.tolist(), g.parts.imag.tolist()]
        for g in gates.gates
    ]
    return {"n_qubits": gates.n_qubits, "gates": rows, "measured": gates.measured}


def gates_from_json(stored: dict[str, Any]) -> GateList:
    gates = tuple(
        Gate(tuple(qubits), slot, symbol, np.array(turns), np.array(real) + 1j * np.array(imag))
        for qubits, slot, symbol, turns, real, imag in stored["gates"]
    )
    lowered = GateList(stored["n_qubits"], gates, tuple(stored["measured"]))
    # The compiled kernels do not check bounds, and a run may come from anyone.
    for qubits in (lowered.measured, *(gate.qubits for gate in gates)):
        if len(set(qubits) & set(range(lowered.n_qubits))) != len(qubits):
            raise ValueError("a stored gate lies outside its circuit")
    for gate in gates:
        width = len(gate.qubits)
        if not 0 < width <= _WIDEST_GATE or gate.parts.shape[1:] != (1 << width,) * 2:
            raise ValueError("a stored gate has the wrong size")
    return lowered
