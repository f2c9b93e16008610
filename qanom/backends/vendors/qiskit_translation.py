"""A compiled template as a Qiskit circuit, and a Qiskit target as a snapshot."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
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
from qanom.records import MEASUREMENT_KEY

# Each in the order of preference.
_PULSES = ("sx", "r", "rx", "u2", "u", "x")
_ENTANGLERS = ("cz", "ecr", "cx", "rxx", "ms", "iswap", "rzz")
# A simulator may claim thousands, all coupled.
_MOST_UNCOUPLED_QUBITS = 64


def to_qiskit(program: compilation.Program, index_of: Callable[[int], int] = int) -> Any:
    """On the backend's own qubit numbers. Parameter i is π times swept symbol i."""
    import cirq
    from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
    from qiskit.circuit import ParameterVector

    lanes = [[index_of(qubit.x) for qubit in lane] for lane in program.lanes]  # type: ignore[attr-defined]
    angles, width = ParameterVector("t", len(program.swept_symbols)), len(program.symbols)
    column = {symbol: number for number, symbol in enumerate(program.symbols)}
    measured = [lane[site] for lane in lanes for site in program.measured]
    sites = {site.x for site in program.gates.all_qubits()}  # type: ignore[attr-defined]
    used = sorted({lane[site] for lane in lanes for site in sites} | {*measured})
    bits = ClassicalRegister(len(measured), MEASUREMENT_KEY)
    circuit = QuantumCircuit(QuantumRegister(used[-1] + 1, "q"), bits)
    for moment in program.gates:
        for op in moment:
            gate, turns = op.gate, None
            if len(op.qubits) == 1 and not isinstance(gate, cirq.ZPowGate):
                turns = cirq.deconstruct_single_qubit_matrix_into_angles(cirq.unitary(op))
            for number, lane in enumerate(lanes):
                on = [lane[site.x] for site in op.qubits]  # type: ignore[attr-defined]
                if turns is not None:
                    before, tilt, after = turns
                    circuit.u(tilt, after, before, *on)
                elif isinstance(gate, cirq.ZPowGate):
                    swept = column.get(str(gate.exponent))
                    circuit.rz(
                        np.pi * gate.exponent if swept is None else angles[number * width + swept],
                        *on,
                    )
                else:
                    assert gate == cirq.CZ
                    circuit.cz(*on)
        # Qiskit would cancel folds and echoes, and time the echoes otherwise.
        if program.template.keeps_gates:
            circuit.barrier(used)
    circuit.measure(measured, bits)
    return circuit


def faulty_qubits(target: Any) -> frozenset[str]:
    """A target lists a qubit that is out of order, and leaves out its operations."""
    needed = ("measure", *[name for name in _PULSES if name in target][:1])
    return frozenset(
        str(number)
        for number in range(target.num_qubits)
        if not all(target.instruction_supported(name, (number,)) for name in needed)
    )


def snapshot_of(backend: Any) -> Snapshot:
    target = backend.target
    pulse, entangler = (
        next((n for n in names if n in target), None) for names in (_PULSES, _ENTANGLERS)
    )
    if "measure" not in target or not target.num_qubits:
        raise QanomError(f"The Qiskit backend {backend.name} states no qubits that it can measure.")

    def of_gate(name: str | None) -> dict[Any, Any]:
        return {on: facts for on, facts in (target[name] if name else {}).items() if on and facts}

    pulses, entanglers, readouts = of_gate(pulse), of_gate(entangler), of_gate("measure")

    def of_qubit(number: int) -> QubitMetrics:
        times = target.qubit_properties[number] if target.qubit_properties else None
        t1, t2 = (getattr(times, name, None) for name in ("t1", "t2"))
        misread = as_rate(getattr(readouts.get((number,)), "error", None))
        return QubitMetrics(
            gate_error=pauli_error(getattr(pulses.get((number,)), "error", None), 1),
            t1_micros=round(1e6 * t1, 3) or None if t1 and t1 > 0 else None,
            t2_micros=round(1e6 * t2, 3) or None if t2 and t2 > 0 else None,
            published_readout=None if misread is None else (misread, misread),
        )

    def of_coupler(a: int, b: int) -> CouplerMetrics:
        error = getattr(entanglers.get((a, b)) or entanglers.get((b, a)), "error", None)
        return CouplerMetrics(qubits=(str(a), str(b)), gate_error=pauli_error(error, 2))

    def nanos(gates: dict[Any, Any]) -> float | None:
        known = [facts.duration for facts in gates.values() if facts.duration]
        return round(1e9 * float(np.median(known)), 3) if known else None

    # A gate that is listed for no qubits in particular acts on any.
    coupled = {tuple(sorted(on)) for on in (target[entangler] if entangler else ()) if on}
    numbers = range(target.num_qubits)[: None if coupled else _MOST_UNCOUPLED_QUBITS]
    pairs = coupled or combinations(numbers, 2)
    durations = {"one_qubit_nanos": nanos(pulses), "two_qubit_nanos": nanos(entanglers)}
    return Snapshot(
        device=backend.name,
        entangler=entangler,
        qubits={str(number): of_qubit(number) for number in numbers},
        couplers=tuple(of_coupler(*pair) for pair in sorted(pairs)),
        **{name: value for name, value in durations.items() if value},  # type: ignore[arg-type]
    )
