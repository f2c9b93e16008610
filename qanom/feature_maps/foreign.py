"""Qiskit's circuits and OpenQASM as Cirq's, with qubit j on `LineQubit(j)`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.errors import QanomError

if TYPE_CHECKING:
    import cirq

_INPUT = re.compile(r"^[^/\n]*?\binput\s+\w+\s*(?:\[[^\]]*\])?\s*(\w+)", re.MULTILINE)


def to_cirq(given: Any) -> cirq.Circuit:
    """From a Qiskit circuit, or the text of OpenQASM 2 or 3. Final measurements are left out.

    Args:
        given: The circuit or the text. Its parameters, or inputs, become symbols of their names.

    Example:
        >>> print(to_cirq('OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; x q[1];'))
        0: ───I───
        <BLANKLINE>
        1: ───X───
    """
    import cirq

    try:
        import qiskit
    except ImportError:
        raise QanomError("Reading QASM needs Qiskit: pip install 'qanom-cirq[qiskit]'") from None
    circuit = (_parsed(given) if isinstance(given, str) else given).remove_final_measurements(False)
    makers = _gate_makers()
    try:
        plain = qiskit.transpile(circuit, basis_gates=list(makers), optimization_level=0)
    except qiskit.QiskitError as error:
        raise QanomError(f"The circuit is not made of gates alone: {error.message}") from None
    qubits, steps = cirq.LineQubit.range(circuit.num_qubits), list(_steps(plain))
    if others := {name for name, _, _ in steps} - makers.keys():
        raise QanomError(f"The circuit is not made of gates alone: it has {min(others)}.")
    idle = set(range(len(qubits))) - {qubit for _, on, _ in steps for qubit in on}
    return cirq.Circuit(
        [cirq.I(qubits[qubit]) for qubit in sorted(idle)],
        [makers[name](*values).on(*(qubits[q] for q in on)) for name, on, values in steps],
    )


def parameter_names(given: Any) -> list[str]:
    """In Qiskit's order, or in that of a text's inputs."""
    if isinstance(given, str):
        return _INPUT.findall(given.replace(";", ";\n"))
    return [parameter.name for parameter in given.parameters]


def _parsed(text: str) -> Any:
    from qiskit import qasm2, qasm3

    try:
        if re.search(r"OPENQASM\s+2", text):
            custom = qasm2.LEGACY_CUSTOM_INSTRUCTIONS
            return qasm2.loads(text, include_path=(), custom_instructions=custom)
        return qasm3.loads(text)
    except ImportError:
        raise QanomError("OpenQASM 3 needs its reader: pip install 'qanom-cirq[qiskit]'") from None
    except Exception as error:  # each parser has errors of its own
        reason = str(error).strip("'\"").partition("\n")[0] or "a syntax error"
        raise QanomError(f"It cannot be read as OpenQASM: {reason}") from None


def _steps(circuit: Any) -> Iterator[tuple[str, list[int], list[Any]]]:
    """A Z rotation between two CNOTs is given as the ZZ rotation that it is, which commutes."""
    steps = [
        (
            step.name,
            [circuit.find_bit(q).index for q in step.qubits],
            list(map(_value, step.params)),
        )
        for step in circuit.data
        if step.name not in ("barrier", "delay", "id")
    ]
    following, latest = [dict[int, int]() for _ in steps], dict[int, int]()
    for number, (_, on, _) in enumerate(steps):
        for qubit in on:
            if qubit in latest:
                following[latest[qubit]][qubit] = number
            latest[qubit] = number
    absorbed = set[int]()
    for number, (name, on, values) in enumerate(steps):
        if name == "cx" and number not in absorbed and len(after := following[number]) == 2:
            undo, turn = after[on[0]], after[on[1]]
            closes = steps[undo][:2] == (name, on) and following[turn].get(on[1]) == undo
            if closes and steps[turn][0] in ("rz", "p"):
                absorbed |= {undo, turn}
                name, values = "rzz", steps[turn][2]
        if number not in absorbed:
            yield name, on, values


def _value(value: Any) -> Any:
    return value.sympify() if hasattr(value, "sympify") else value


def _gate_makers() -> dict[str, Callable[..., cirq.Gate]]:
    import cirq

    turned = {"rx": cirq.X, "ry": cirq.Y, "rz": cirq.Z, "p": cirq.Z, "cp": cirq.CZ}
    turned |= {"rxx": cirq.XX, "ryy": cirq.YY, "rzz": cirq.ZZ}
    fixed: dict[str, cirq.Gate] = {
        "h": cirq.H,
        "x": cirq.X,
        "y": cirq.Y,
        "z": cirq.Z,
        "s": cirq.S,
        "t": cirq.T,
    }
    fixed |= {"cx": cirq.CNOT, "cz": cirq.CZ, "swap": cirq.SWAP, "reset": cirq.ResetChannel()}
    fixed |= {"measure": cirq.MeasurementGate(1, key="measured")}
    return {
        **{name: lambda angle, g=gate: g ** (angle / np.pi) for name, gate in turned.items()},
        **{name: lambda g=gate: g for name, gate in fixed.items()},
    }
