"""Circuits of all shapes meet the same qubits of a device."""

import cirq
import numpy as np
import pytest

from qanom import QanomError, StateDetector, open_run
from qanom.backends.resolve import resolve_backend
from qanom.devices.compilation import compile_template
from qanom.states.bases import PauliBases
from qanom.states.shapes import shape_of

QUBITS = A, B, C, D = cirq.LineQubit.range(4)
TURNS = cirq.Circuit(cirq.ry(0.3 + 0.7 * k)(qubit) for k, qubit in enumerate(QUBITS))
LINE = TURNS + map(cirq.CNOT, QUBITS, QUBITS[1:])
STAR = TURNS + [cirq.CNOT(D, qubit) for qubit in (A, B, C)] + cirq.TOFFOLI(A, C, B)


def places(folder):
    store = open_run(folder).store
    details = (store.get(name, ()).description["details"] for name in store.names("segments"))
    return {tuple(map(tuple, each["measured"])) for each in details}


@pytest.mark.parametrize("circuit", [TURNS, LINE, STAR], ids=["turns", "line", "star"])
def test_a_circuit_that_is_routed_to_given_qubits_prepares_its_state(circuit):
    names, (shape, angles) = (("5_3", "4_2", "4_3", "4_1"),), shape_of(circuit)
    template = PauliBases(3, measured_on=names).template(shape, shape.n_features)
    program = compile_template(template, resolve_backend("rainbow").target)
    assert program.details()["measured"] == [list(names[0])]
    values = dict(zip(template.symbols, [*angles, *[0] * 8], strict=True))
    turns = [float(expression.subs(values)) for expression in program.expressions]
    gates = cirq.resolve_parameters(program.gates, dict(zip(program.symbols, turns, strict=True)))
    ket = gates.final_state_vector(qubit_order=[QUBITS[site] for site in program.measured])
    assert np.allclose(abs(ket) ** 2, abs(circuit.final_state_vector()) ** 2, atol=1e-5)


@pytest.mark.parametrize("first", [TURNS, LINE], ids=["turns", "line"])
def test_later_shapes_and_processes_keep_the_first_qubits(first, tmp_path):
    for circuits in ([first], [STAR, LINE, TURNS]):
        StateDetector(27, "rainbow", tmp_path, mitigation="none").measure(circuits)
    assert len(places(tmp_path)) == 1


def test_lanes_and_pins(tmp_path):
    pair = [cirq.Circuit(cirq.ry(t)(A), cirq.CNOT(A, B)) for t in (0.1, 0.2, 0.3, 0.4)]
    pins = ["4_2", "4_3", "6_2", "6_3"]
    detector = StateDetector(9, "rainbow", tmp_path, lanes=2, pin_qubits=pins).fit(pair)
    detector.predict([cirq.Circuit(cirq.H(B), cirq.I(A))])
    ((first, second),) = places(tmp_path)
    assert sorted(first + second) == pins and detector.plan(pair).shots == 0
    with pytest.raises(QanomError, match="does not take lanes"):
        StateDetector(lanes=2).fit(pair)


def test_the_inversion_test_trains_on_coupled_qubits_though_its_cnots_cancel():
    chain = [cirq.CNOT(A, B), cirq.CNOT(B, C)]
    normal = [cirq.Circuit(cirq.ry(angle)(A), chain) for angle in np.linspace(1, 1.2, 5)]
    detector = StateDetector(protocol="inversion", backend="rainbow", false_alarm_rate=0.2)
    assert detector.fit(normal).predict([normal[2] + cirq.rx(2.5)(B)]) == [-1]
