import pickle
from dataclasses import replace

import cirq
import cirq_google
import numpy as np
import pytest
import sympy

from qanom.backends.noisy import NoisyBackend
from qanom.devices.simulation import density_matrix
from qanom.devices.simulation.density_matrix import FusedCircuit
from qanom.errors import QanomError
from qanom.feature_maps import IQPFeatureMap
from qanom.protocols import InversionTest, ProjectedKernel
from tests.compilation.jobs import (
    DEVICES,
    PROTOCOLS,
    assert_drawn_from,
    backend_named,
    job_of,
    split,
    template_probabilities,
)


def cirq_probabilities(circuit, symbols, values):
    gates, order, n_measured = split(circuit, symbols, values)
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    diagonal = simulator.simulate(gates, qubit_order=order).final_density_matrix.diagonal()
    return diagonal.real.reshape(1 << n_measured, -1).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "protocol", "n_qubits"),
    [
        ("willow_pink", "projected", 3),
        ("willow_pink", "swap", 2),
        ("rainbow", "inversion", 3),
        ("weber", "destructive", 1),
    ],
)
def test_matches_cirqs_density_matrix_under_the_devices_noise(name, protocol, n_qubits):
    backend, job = backend_named(name), job_of(PROTOCOLS[protocol], n_qubits)
    program = backend.program(job.template)
    properties = cirq_google.engine.load_device_noise_properties(name)
    noisy = program.circuit.with_noise(cirq_google.NoiseModelFromGoogleNoiseProperties(properties))
    expected = cirq_probabilities(noisy, program.swept_symbols, program.sweep_table(job)[-1])
    np.testing.assert_allclose(backend.probabilities(job)[-1, -1], expected, atol=1e-9)


def test_symbols_may_vary_with_item_and_setting_anywhere_in_the_circuit(monkeypatch):
    monkeypatch.setattr(density_matrix, "_COEFFICIENTS_AT_ONCE", 16)
    (a, b, c), (s, t) = cirq.LineQubit.range(3), sympy.symbols("s t")
    circuit = cirq.Circuit(
        cirq.X(a) ** t,
        cirq.H(c),
        cirq.CNOT(a, b),
        cirq.amplitude_damp(0.2)(b),
        cirq.CNOT(b, a),
        cirq.XX(c, a) ** s,
        cirq.Y(c) ** t,
        cirq.Moment(cirq.measure(c, a, key="m")),
    )
    turns = [np.array([[0.1], [0.7], [-1.2]]), np.array([[0.3, 0.9]])]
    found = FusedCircuit(circuit, ["s", "t"]).probabilities(turns, (3, 2))
    for item, setting in np.ndindex(3, 2):
        expected = cirq_probabilities(circuit, "st", [turns[0][item, 0], turns[1][0, setting]])
        np.testing.assert_allclose(found[item, setting], expected, atol=1e-12)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", DEVICES)
def test_no_physical_gate_escapes_the_noise_model(name, protocol):
    job = job_of(PROTOCOLS[protocol], 2 if protocol == "swap" else 3)
    properties = cirq_google.engine.load_device_noise_properties(name)
    charged = {(op.gate_type, op.qubits) for op in properties.gate_pauli_errors}
    *gates, measurement = backend_named(name).program(job.template).circuit.all_operations()
    physical = [op for op in gates if not isinstance(op.gate, cirq.ZPowGate)]
    assert physical and not any(op.tags for op in gates)
    assert [op for op in physical if (type(op.gate), op.qubits) not in charged] == []
    assert set(measurement.qubits) <= set(properties.readout_errors)


def test_the_six_qubit_state_keeps_its_fidelity_on_the_chosen_qubits():
    backend, job = backend_named("willow_pink"), job_of(ProjectedKernel(), 6)
    program = backend.program(job.template)
    values = program.sweep_table(job)[0]
    ideal, order, _ = split(program.circuit, program.symbols, values)
    # Readout error is in, which can only lower the figure.
    noisy, _, _ = split(backend.noisy_circuit(job.template), program.symbols, values)
    state = cirq.final_state_vector(ideal, qubit_order=order)
    rho = cirq.DensityMatrixSimulator().simulate(noisy, qubit_order=order).final_density_matrix
    fidelity = (state.conj() @ rho @ state).real
    assert fidelity >= 0.74
    assert backend.forecast(job.template)["fidelity"] == pytest.approx(fidelity, abs=0.1)


def test_shots_follow_the_probabilities_and_not_the_batch():
    backend, job = backend_named("willow_pink"), job_of(ProjectedKernel(), 3, None, 4, 2000)
    whole = backend.run(job).shots
    assert_drawn_from(whole, backend.probabilities(job))
    part = replace(
        job, left=job.left[2:3], settings=job.settings[1:], seeds=job.seeds[2:3, 1:], shots=500
    )
    later = pickle.loads(pickle.dumps(backend)).run(replace(part, first_shot=1500)).shots
    np.testing.assert_array_equal(later.integers(), whole.integers()[2:3, 1:, 1500:])


def test_a_pickle_leaves_out_what_was_compiled():
    backend = backend_named("willow_pink")
    backend.run(job_of(ProjectedKernel(), 3))
    assert len(pickle.dumps(backend)) < 500


def test_item_i_runs_on_lane_i_modulo_the_lanes():
    backend, job = backend_named("willow_pink", lanes=3), job_of(ProjectedKernel(), 3, None, 4)
    job = replace(job, left=np.zeros(4, int))
    found = backend.probabilities(job)
    np.testing.assert_array_equal(found[3], found[0])
    np.testing.assert_array_equal(found[0], backend_named("willow_pink").probabilities(job)[0])
    assert abs(found[1] - found[0]).max() > 1e-4


def test_trajectories_serve_above_the_size_limit(monkeypatch):
    backend = backend_named("rainbow")
    job = job_of(InversionTest(), 2, IQPFeatureMap(layers=1), shots=1500)
    monkeypatch.setattr(density_matrix, "MAX_QUBITS", 1)
    result = backend.run(job)
    assert result.ordered  # each shot is a trajectory of its own
    assert_drawn_from(result.shots, backend.probabilities(job))


def test_the_simple_model_without_noise_is_the_template():
    job = job_of(PROTOCOLS["swap"], 2)
    found = NoisyBackend(0, 0).probabilities(job)
    np.testing.assert_allclose(found, template_probabilities(job), atol=1e-9)


@pytest.mark.parametrize("errors", [{1: (0.02, 0.1)}, [(0, 0), (0.02, 0.1)]])
def test_the_simple_model_misreads_only_the_qubit_that_it_is_told_to(errors):
    job = job_of(ProjectedKernel(), 2)
    confusion = np.kron(np.eye(2), [[0.98, 0.1], [0.02, 0.9]])
    found = NoisyBackend(0, errors).probabilities(job)
    np.testing.assert_allclose(found, template_probabilities(job) @ confusion.T, atol=1e-9)


def test_the_simple_model_depolarizes_fully_at_fifteen_sixteenths():
    found = NoisyBackend(15 / 16, 0).probabilities(job_of(ProjectedKernel(), 2))
    np.testing.assert_allclose(found, 0.25, atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"depolarizing": 1.5},
        {"depolarizing": float("nan")},
        {"readout_error": -0.1},
        {"readout_error": (0.1, 0.1, 0.1)},
        {"readout_error": "high"},
        {"lanes": 2},
    ],
    ids=str,
)
def test_the_simple_model_refuses_senseless_options(options):
    with pytest.raises(QanomError, match=next(iter(options))):
        NoisyBackend.create("", **options)
