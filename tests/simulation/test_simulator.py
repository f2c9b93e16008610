import json
from dataclasses import replace

import cirq
import numpy as np
import pytest
import sympy

from qanom import IQPFeatureMap, QuantumKernel
from qanom.devices.simulation import fidelity, simulator
from qanom.devices.simulation.lowering import gates_as_json, gates_from_json, lower
from qanom.devices.simulation.stock import remembered
from qanom.errors import DamagedRunError
from qanom.records import Job, Template
from tests.simulation import reference
from tests.simulation.reference import cirq_probabilities, iqp_states, rows

GATES = [
    *(cirq.H, cirq.H, cirq.X, cirq.Y, cirq.Z, cirq.T, cirq.ZPowGate(global_shift=-0.5)),
    *(cirq.CZ, cirq.ZZ, cirq.CNOT, cirq.ISWAP, cirq.YY, cirq.CCZ, cirq.CCX),
    cirq.ControlledGate(cirq.rz(2.0)),
    cirq.ControlledGate(cirq.ry(1.0), control_values=[0]),
]


def random_job(seed):
    """Gates of every kind, in every slot and qubit order, so that fusion meets each case."""
    rng, qubits = np.random.default_rng(seed), cirq.LineQubit.range(4)
    circuit = cirq.Circuit(cirq.H.on_each(qubits))
    for index in rng.integers(len(GATES), size=40):
        gate, symbol = GATES[index], sympy.Symbol(f"{rng.choice(list('xxyu'))}{rng.integers(2)}")
        exponent = [1, 1, rng.normal(), symbol, 0.3 - 1.5 * symbol][rng.integers(5)]
        circuit.append((gate**exponent).on(*rng.permutation(qubits)[: gate.num_qubits()]))
    circuit.append(cirq.Moment(cirq.measure(*rng.permutation(qubits)[:3], key="m")))
    template = Template(f"random {seed}", circuit, 4, 3, dict.fromkeys("xyu", 2))
    left, right, seeds = np.array([0, 1]), np.array([2, 0]), np.zeros((2, 2), np.uint64)
    return Job(template, rng.normal(size=(3, 2)), left, right, rng.normal(size=(2, 2)), seeds, 1)


def probabilities(lowered, job):
    return np.vstack([part for _, part in simulator.probabilities(lowered, job)])


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_give_cirqs_probabilities(seed, monkeypatch):
    monkeypatch.setattr(simulator, "_PROBABILITIES_AT_ONCE", 24)  # uneven slices
    job = random_job(seed)
    found = probabilities(lower(job.template), job)
    np.testing.assert_allclose(found, cirq_probabilities(job), rtol=0, atol=1e-10)


def test_gates_come_back_from_json_bit_for_bit():
    job = random_job(0)
    stored = gates_from_json(json.loads(json.dumps(gates_as_json(lower(job.template)))))
    np.testing.assert_array_equal(
        probabilities(stored, job), probabilities(lower(job.template), job)
    )


@pytest.mark.parametrize("qubits", [[4], [-1], [0, 0], [0, 1], []])
def test_a_stored_gate_that_does_not_fit_is_refused(qubits):
    stored = gates_as_json(lower(random_job(0).template))
    stored["gates"][0][0] = qubits
    with pytest.raises(ValueError, match="a stored gate"):
        gates_from_json(stored)


def test_stored_gates_of_a_wider_circuit_are_refused():
    narrow, wide = IQPFeatureMap().preparation(2), IQPFeatureMap().preparation(3)
    with pytest.raises(DamagedRunError, match="another circuit"):
        lower(replace(narrow, lowered=lower(wide)))


def test_an_exact_gram_matrix_of_100_rows_takes_100_preparations(monkeypatch):
    prepared, states = [], simulator.states

    def counted(preparation, parameters):
        prepared.append(len(parameters))
        return states(preparation, parameters)

    monkeypatch.setattr(simulator, "states", counted)
    kernel, X = QuantumKernel(protocol="exact"), rows(100, 4)
    np.testing.assert_allclose(kernel(X), reference.fidelity(iqp_states(X)), atol=1e-12)
    assert sum(prepared) == kernel.usage.circuits == 100
    np.testing.assert_allclose(
        kernel(X[:5] + 1, X),
        reference.fidelity(iqp_states(np.vstack([X[:5] + 1, X])))[:5, 5:],
        atol=1e-12,
    )
    assert sum(prepared) == 105


@pytest.mark.parametrize(("left", "right"), [(11, 11), (11, 7), (4, 11)])
def test_fidelities_are_the_same_when_the_states_do_not_fit_in_memory(left, right, monkeypatch):
    monkeypatch.setattr(fidelity, "_MOST_HELD_BYTES", 3 * 16 * 8)
    monkeypatch.setattr(fidelity, "_STREAMED_BYTES", 2 * 16 * 8)
    monkeypatch.setattr(fidelity, "_AMPLITUDES_AT_ONCE", 3)
    X = rows(11, 3)
    found = QuantumKernel(protocol="exact")(X[:left], X[:right])
    np.testing.assert_allclose(found, reference.fidelity(iqp_states(X))[:left, :right], atol=1e-12)


def test_stock_templates_are_lowered_once_for_each_user(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    own = type("Own", (IQPFeatureMap,), {})
    made = []
    for feature_map in (IQPFeatureMap(), IQPFeatureMap(), IQPFeatureMap(3), own(), own()):
        remembered(feature_map.preparation(2), "gates", lambda: made.append(None) or [1])
    assert len(made) == 4
    for file in tmp_path.rglob("*.json"):
        file.write_text("[1")
    assert remembered(IQPFeatureMap().preparation(2), "gates", lambda: [2]) == [2]


def test_a_gate_that_decomposes_into_sympys_numbers_is_lowered():
    gate = cirq.PhasedXZGate(
        x_exponent=reference.A, z_exponent=reference.B, axis_phase_exponent=0.1
    )
    circuit, X = cirq.Circuit(gate(cirq.LineQubit(0))), rows(3, 2)
    expected = reference.fidelity(reference.circuit_states(circuit, X))
    np.testing.assert_allclose(QuantumKernel(circuit, "exact")(X), expected, atol=1e-9)
