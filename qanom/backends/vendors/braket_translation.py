"""A compiled template as a Braket circuit, and a Braket device as a target."""

from __future__ import annotations

from typing import Any

import numpy as np

from qanom.devices import compilation
from qanom.devices.calibration.snapshot import (
    CouplerMetrics,
    QubitMetrics,
    Snapshot,
    as_rate,
    pauli_error,
)
from qanom.errors import QanomError

_PROGRAM = "braket.ir.openqasm.program"
_MICROS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def target_of(device: Any) -> compilation.Target:
    import cirq

    properties = device.properties
    if _PROGRAM not in getattr(properties, "action", {}):
        raise QanomError(f"Braket's device {device.name} does not run circuits of gates.")
    native = _native_gates(device)
    connectivity = getattr(properties.paradigm, "connectivity", None)
    on_a_chip = connectivity is not None and not connectivity.fullyConnected
    if on_a_chip and "cz" in native and ("prx" in native or {"rx", "rz"} <= native):
        return compilation.Target(snapshot=_snapshot_of(device), turns_frames="rz" not in native)
    if "zz" in _supported_gates(device) and not on_a_chip:
        return compilation.Target(
            cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate, cirq.ZZPowGate])
        )
    return compilation.Target()


def _native_gates(device: Any) -> set[str]:
    return {name.lower() for name in getattr(device.properties.paradigm, "nativeGateSet", ())}


def _supported_gates(device: Any) -> set[str]:
    return {name.lower() for name in device.properties.action[_PROGRAM].supportedOperations}


def _snapshot_of(device: Any) -> Snapshot:
    graph = device.properties.paradigm.connectivity.connectivityGraph
    pairs = sorted({tuple(sorted((int(a), int(b)))) for a in graph for b in graph[a]})
    published = getattr(device.properties, "standardized", None)
    of_qubits = getattr(published, "oneQubitProperties", None) or {}
    of_pairs = getattr(published, "twoQubitProperties", None) or {}

    def micros(time: Any) -> float | None:
        return (time and max(time.value * _MICROS[time.unit.lower()], 0)) or None

    def of_qubit(name: str) -> QubitMetrics:
        facts = of_qubits.get(name)
        listed = getattr(facts, "oneQubitFidelity", ())
        error = {known.fidelityType.name: 1 - known.fidelity for known in listed}
        benchmark = "RANDOMIZED_BENCHMARKING"
        misread = as_rate(error.get("READOUT"))
        return QubitMetrics(
            gate_error=pauli_error(error.get(f"SIMULTANEOUS_{benchmark}", error.get(benchmark)), 1),
            t1_micros=micros(getattr(facts, "T1", None)),
            t2_micros=micros(getattr(facts, "T2", None)),
            published_readout=None if misread is None else (misread, misread),
        )

    def of_coupler(a: int, b: int) -> CouplerMetrics:
        facts = of_pairs.get(f"{a}-{b}") or of_pairs.get(f"{b}-{a}")
        listed = getattr(facts, "twoQubitGateFidelity", ())
        errors = [1 - known.fidelity for known in listed if known.gateName.lower() == "cz"]
        return CouplerMetrics(
            qubits=(str(a), str(b)), gate_error=pauli_error(max(errors, default=None), 2)
        )

    return Snapshot(
        device=device.name,
        published=device.properties.service.updatedAt,
        entangler="cz",
        qubits={str(number): of_qubit(str(number)) for number in np.unique(pairs)},
        couplers=tuple(of_coupler(*pair) for pair in pairs),
    )


def to_braket(program: compilation.Program, device: Any, verbatim: bool) -> Any:
    """Each free parameter is π times the swept symbol of its name. All qubits are measured."""
    import cirq
    from braket.circuits import Circuit, FreeParameter

    def angle(turn: Any) -> Any:
        return FreeParameter(str(turn)) if cirq.is_parameterized(turn) else np.pi * float(turn)

    circuit, has_cz = Circuit(), verbatim or "cz" in _supported_gates(device)
    *gates, measurement = program.circuit.all_operations()
    # Braket knows only the qubits that a gate acts on.
    idle = set(measurement.qubits).difference(*(op.qubits for op in gates))
    in_frames = verbatim and "rz" not in _native_gates(device)
    nothing = cirq.PhasedXPowGate(phase_exponent=0, exponent=0) if in_frames else cirq.Z**0
    for op in (*nothing.on_each(sorted(idle)), *gates):
        gate: Any = op.gate
        on = [qubit.x for qubit in op.qubits]  # type: ignore[attr-defined]
        if isinstance(gate, cirq.ZZPowGate):
            circuit.zz(*on, angle(gate.exponent))
        elif len(on) == 2 and has_cz:
            circuit.cz(*_directed(on, device) if verbatim else on)
        elif len(on) == 2:
            circuit.h(on[1]).cnot(*on).h(on[1])
        elif isinstance(gate, cirq.ZPowGate):
            circuit.rz(*on, angle(gate.exponent))
        elif in_frames:
            circuit.prx(*on, angle(gate.exponent), angle(gate.phase_exponent))
        else:
            _append_pulses(circuit, on[0], cirq.unitary(op), quarter_turns=verbatim)
    used = sorted(qubit.x for qubit in program.circuit.all_qubits())  # type: ignore[attr-defined]
    return (Circuit().add_verbatim_box(circuit) if verbatim else circuit).measure(used)


def _directed(pair: list[int], device: Any) -> list[int]:
    """A CZ is symmetric, but a device may list a coupler one way only."""
    graph = device.properties.paradigm.connectivity.connectivityGraph
    return pair if str(pair[1]) in graph.get(str(pair[0]), ()) else pair[::-1]


def _append_pulses(circuit: Any, qubit: int, matrix: np.ndarray, quarter_turns: bool) -> None:
    """Rigetti's native X rotations are whole quarter turns only."""
    import cirq

    before, tilt, after = cirq.deconstruct_single_qubit_matrix_into_angles(matrix)
    tilt = (tilt + np.pi) % (2 * np.pi) - np.pi
    quarters = round(2 * tilt / np.pi)
    if (whole := np.isclose(tilt, quarters * np.pi / 2)) or not quarter_turns:
        tilt = quarters * np.pi / 2 if whole else tilt
        circuit.rz(qubit, before - np.pi / 2).rx(qubit, tilt).rz(qubit, after + np.pi / 2)
    else:
        circuit.rz(qubit, before).rx(qubit, np.pi / 2).rz(qubit, tilt)
        circuit.rx(qubit, -np.pi / 2).rz(qubit, after)
