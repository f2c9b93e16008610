import tracemalloc
from itertools import islice

import cirq
import numpy as np
import pytest

from qanom import IQPFeatureMap, QanomError, QuantumKernel, estimate_overlaps
from qanom.protocols import ProjectedKernel, RandomizedMeasurements
from qanom.protocols.randomized import cross, wide
from tests.simulation import reference
from tests.simulation.reference import A, assert_mean_is, iqp_states, overlaps, rows

X = rows(4, 3, spread=0.8)
MANY_SHOTS = 10**8
# A complete array leaves only shot noise: about 1 / √shots for each of its settings.
TOLERANCE = 5 / np.sqrt(MANY_SHOTS)


def complete_array(**reading):
    return QuantumKernel(protocol=RandomizedMeasurements(27, MANY_SHOTS, **reading), keep="counts")


@pytest.mark.parametrize("estimator", ["cross", "shadow"])
@pytest.mark.parametrize("qubits", [None, [0], [2, 0], [1, 2]])
def test_overlaps_and_purities_are_those_of_the_reduced_states(estimator, qubits):
    found = complete_array(estimator=estimator, qubits=qubits).estimate(X)
    expected = overlaps(iqp_states(X), qubits or [0, 1, 2])
    np.testing.assert_allclose(found.value, expected, atol=TOLERANCE)
    np.testing.assert_allclose(found.purity, np.diag(expected), atol=TOLERANCE)


def test_purity_mitigation_divides_new_rows_by_their_own_purities():
    found = complete_array(qubits=[0, 1]).set_params(mitigation="purity")(X[:1], X[1:])
    raw = overlaps(iqp_states(X), [0, 1])
    expected = raw / np.sqrt(np.outer(np.diag(raw), np.diag(raw)))
    np.testing.assert_allclose(found, expected[:1, 1:], atol=2 * TOLERANCE)


@pytest.mark.parametrize("qubits", [None, [2, 0]])
def test_the_projected_estimator_compares_bloch_vectors(qubits):
    found = complete_array(estimator="projected", qubits=qubits, gamma=0.4)(X)
    np.testing.assert_allclose(
        found, reference.projected(iqp_states(X), 0.4, qubits), atol=TOLERANCE
    )


def test_shot_noise_does_not_lengthen_projected_distances():
    table, protocol = rows(2, 3, spread=1.5), ProjectedKernel(shots=40, gamma=1.0)
    samples = [QuantumKernel(protocol=protocol, random_state=seed)(*table) for seed in range(200)]
    assert_mean_is(np.log(samples), np.log(reference.projected(iqp_states(table), 1.0)[0, 1]))


def test_other_estimators_and_subsets_need_no_new_shots(tmp_path):
    QuantumKernel(protocol=RandomizedMeasurements(9, 50), store=tmp_path)(X)
    for reading in ({"estimator": "shadow"}, {"estimator": "projected"}, {"qubits": [1]}):
        protocol = RandomizedMeasurements(9, 50, **reading)
        stored = QuantumKernel(protocol=protocol, backend=None, store=tmp_path)(X)
        np.testing.assert_allclose(stored, QuantumKernel(protocol=protocol)(X), atol=1e-12)


@pytest.mark.parametrize("estimator", ["cross", "shadow"])
def test_explicit_features_give_the_kernel_between_different_rows(estimator):
    protocol = RandomizedMeasurements(9, 500, estimator=estimator)
    kernel, pairs = QuantumKernel(protocol=protocol), np.triu_indices(len(X), 1)
    features = kernel.features(X).value
    assert features.shape == (len(X), protocol.n_explicit_features(3))
    np.testing.assert_allclose((features @ features.T)[pairs], kernel(X)[pairs], atol=1e-12)


@pytest.mark.parametrize("rotation", [cirq.ry, cirq.rx], ids=["real", "complex"])
@pytest.mark.parametrize("design", ["haar", "auto"])
def test_3000_settings_of_16_shots_give_a_pure_state_purity_one(design, rotation):
    qubits = cirq.LineQubit.range(4)
    circuit = cirq.Circuit(rotation(A).on_each(qubits), map(cirq.CNOT, qubits, qubits[1:]))
    found = QuantumKernel(circuit, RandomizedMeasurements(3000, 16, design)).estimate([[0.9]])
    assert abs(found.purity - 1) < 3.5 * found.purity_stderr < 0.1


def summary(kernel):
    estimate = kernel.block(X, X[1:3])
    replicate = next(islice(estimate.replicates(np.random.default_rng(0)), 2, None))
    return np.concatenate([estimate.value, estimate.stderr(), replicate, *estimate.purity()], None)


@pytest.mark.parametrize("mitigation", ["none", "purity"])
@pytest.mark.parametrize("shots", [6, 200], ids=["outcomes", "histograms"])
@pytest.mark.parametrize("pairs_per_entry", [0, 10**6], ids=["vector", "pairs of shots"])
def test_the_wide_path_equals_the_dense_one(pairs_per_entry, shots, mitigation, monkeypatch):
    kernel = QuantumKernel(protocol=RandomizedMeasurements(5, shots, "haar"), mitigation=mitigation)
    dense = summary(kernel)
    monkeypatch.setattr(cross, "MAX_DENSE_QUBITS", 0)
    monkeypatch.setattr(wide, "_PAIRS_PER_ENTRY", pairs_per_entry)
    np.testing.assert_allclose(summary(kernel), dense, atol=1e-10)


def test_13_qubits_give_what_histograms_would(monkeypatch):
    kernel = QuantumKernel(IQPFeatureMap(1), RandomizedMeasurements(3, 400), mitigation="none")
    table = rows(3, 13, spread=0.2)
    found = kernel(table)
    monkeypatch.setattr(cross, "MAX_DENSE_QUBITS", 13)
    np.testing.assert_allclose(found, kernel(table), atol=1e-9)


def test_settings_read_in_chunks_give_the_same_result(monkeypatch):
    kernel = QuantumKernel(protocol=RandomizedMeasurements(7, 50, "haar"))
    at_once = summary(kernel)
    monkeypatch.setattr(cross, "_DENSE_BYTES", 3 * 8 * len(X) * 8)
    np.testing.assert_allclose(summary(kernel), at_once, atol=1e-10)


def test_20_qubits_need_less_memory_than_one_histogram():
    outcomes = np.random.default_rng(0).integers(1 << 20, size=(4, 3, 100))
    estimate_overlaps(outcomes[:1], 20)  # imports are not to be counted
    tracemalloc.start()
    try:
        found = estimate_overlaps(outcomes, 20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    distances = np.bitwise_count(outcomes[0, :, :, None] ^ outcomes[1, :, None, :]).astype(int)
    assert found.value[0, 1] == pytest.approx(2**20 * np.mean((-0.5) ** distances))


def test_purities_below_zero_leave_the_mitigated_kernel_in_range():
    kernel = QuantumKernel(protocol=RandomizedMeasurements(2, 2, "haar"))
    found = kernel.estimate(rows(20, 4, spread=1.0))
    assert found.purity.min() < 0
    assert (abs(found.value) <= 1).all() and np.isfinite(found.stderr).all()


@pytest.mark.parametrize("estimator", ["cross", "shadow"])
def test_one_setting_gives_no_error_bar(estimator):
    found = QuantumKernel(protocol=RandomizedMeasurements(1, 50, estimator=estimator)).estimate(X)
    assert np.isfinite(found.value).all() and np.isinf(found.stderr[0, 1])


@pytest.mark.parametrize(
    ("options", "width", "message"),
    [
        ({"shots": 1}, 3, "shots must be a whole number from 2"),
        ({"settings": 0}, 3, "settings must be"),
        ({"design": "sobol"}, 3, "auto, haar, pauli, orthogonal"),
        ({"estimator": "best"}, 3, "cross, shadow, projected"),
        ({"gamma": 0}, 3, "gamma must be a positive"),
        ({"qubits": [3]}, 3, "distinct qubits from 0 to 2"),
        ({"qubits": [1, 1]}, 3, "distinct qubits"),
        ({"qubits": []}, 3, "distinct qubits"),
        ({"qubits": 2}, 3, "a list of qubits"),
        ({"qubits": [1.0]}, 3, "whole number"),
        ({"estimator": "projected", "settings": 2}, 3, "three axes a qubit"),
        ({"estimator": "shadow"}, 9, "fit for 8 qubits"),
    ],
)
def test_bad_settings_are_refused_before_any_circuit_runs(options, width, message):
    kernel = QuantumKernel(protocol=RandomizedMeasurements(**options))
    with pytest.raises(QanomError, match=message):
        kernel(rows(2, width))
    assert kernel.usage.new_circuits == 0
