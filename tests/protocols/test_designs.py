import random

import cirq
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from qanom import QuantumKernel
from qanom.measurements.packed import axes_of_unitaries
from qanom.protocols import RandomizedMeasurements
from qanom.protocols.local_bases import unitaries_of_values, values_of_axes
from qanom.protocols.randomized.designs import Frames, draw_axes
from tests.simulation.reference import PAULIS, assert_mean_is, fidelity, iqp_states, overlaps, rows

DESIGNS = ["haar", "pauli", "orthogonal"]


def test_30_settings_on_6_qubits_are_180_different_unitaries():
    values = RandomizedMeasurements(30, design="haar").setting_values(6, 30, seed=7)
    assert pdist(axes_of_unitaries(unitaries_of_values(values)).reshape(180, 3)).min() > 1e-3


@pytest.mark.parametrize("design", DESIGNS)
def test_the_global_generators_are_untouched(design):
    def state():
        return repr(np.random.get_state()[1:3]), np.random.get_state()[1].sum(), random.getstate()  # noqa: NPY002

    before = state()
    QuantumKernel(protocol=RandomizedMeasurements(30, 20, design)).estimate(rows(2, 6))
    assert state() == before


def test_the_stored_unitaries_are_the_circuits_gates_and_measure_the_drawn_axes():
    axes = draw_axes("haar", 1, 5, seed=0)
    values = values_of_axes(axes)
    for [axis], (u, v), [unitary] in zip(axes, values, unitaries_of_values(values), strict=True):
        gates = cirq.unitary(cirq.Y**v) @ cirq.unitary(cirq.Z**u)
        assert cirq.equal_up_to_global_phase(unitary, gates)
        measured = unitary.conj().T @ PAULIS[2] @ unitary
        np.testing.assert_allclose(measured, np.tensordot(axis, PAULIS, 1), atol=1e-12)
        np.testing.assert_allclose(axes_of_unitaries(unitary), axis, atol=1e-12)


@pytest.mark.parametrize("design", ["haar", "orthogonal"])
def test_each_setting_is_uniform_on_the_sphere(design):
    axes = np.array([draw_axes(design, 2, 5, seed)[4, 1] for seed in range(1000)])
    for component in axes.T:
        assert stats.kstest(component, stats.uniform(-1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("width", [2, 6])
def test_more_settings_extend_fewer(design, width):
    np.testing.assert_array_equal(
        draw_axes(design, width, 800, 3)[:20], draw_axes(design, width, 20, 3)
    )


def test_27_orthogonal_settings_show_any_two_qubits_every_pair_of_axes_equally_often():
    words = Frames.of("orthogonal", 6, 27).words
    for j, k in zip(*np.triu_indices(6, 1), strict=True):
        assert np.bincount(3 * words[:, j] + words[:, k]).tolist() == [3] * 9


@pytest.mark.parametrize("estimator", ["cross", "shadow"])
@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_is_unbiased_with_few_settings_and_shots(design, estimator):
    # 11 settings of 2 qubits end partway through the second frame of an array.
    X, protocol = rows(3, 2, spread=0.8), RandomizedMeasurements(11, 6, design, estimator)
    samples = [
        QuantumKernel(protocol=protocol, mitigation="none", random_state=seed)(X)
        for seed in range(250)
    ]
    assert_mean_is(samples, overlaps(iqp_states(X), [0, 1]))


def test_orthogonal_arrays_beat_haar_settings_at_one_budget():
    def rms_error(protocol):
        errors = []
        for seed in range(12):
            X = rows(10, 6, spread=6**-0.5, seed=seed)
            kernel = QuantumKernel(protocol=protocol, keep="counts", random_state=seed)
            errors.append(kernel(X) - fidelity(iqp_states(X)))
        return np.sqrt(np.mean(np.square(errors)))

    many, few = RandomizedMeasurements(243, 1111), RandomizedMeasurements(27, 10_000)
    assert rms_error(many) <= 0.2 * rms_error(RandomizedMeasurements(30, 9000, "haar"))
    assert rms_error(few) <= 0.8 * rms_error(RandomizedMeasurements(27, 10_000, "haar"))
