from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from qanom import QanomError, QuantumKernel, repair_psd
from qanom.backends.statevector import StatevectorBackend
from qanom.devices.calibration import readout
from qanom.devices.simulation.sampling import draw
from qanom.measurements import Measurements
from qanom.mitigation import choose_mitigations
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from qanom.protocols.randomized import cross
from qanom.records import Result
from tests.simulation import reference
from tests.simulation.reference import fidelity, iqp_states, rows

INDEFINITE = np.array([[1, 0.9, 0.1], [0.9, 1, 0.9], [0.1, 0.9, 1]])
EIGENVALUES = np.array([1.05 - np.sqrt(1.6225), 0.9, 1.05 + np.sqrt(1.6225)])
X = rows(4, 2, spread=0.6)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("clip", np.maximum(EIGENVALUES, 0)),
        ("shift", EIGENVALUES - EIGENVALUES[0]),
        ("flip", abs(EIGENVALUES)),
        ("none", EIGENVALUES),
    ],
)
def test_psd_repair_changes_only_eigenvalues_and_records_the_change(method, expected):
    given = INDEFINITE.copy()
    repaired, record = repair_psd(given, method)
    assert repaired.dtype == float and (repaired == repaired.T).all()
    vectors = np.linalg.eigh(INDEFINITE)[1]
    np.testing.assert_allclose(vectors.T @ repaired @ vectors, np.diag(expected), atol=1e-12)
    change = np.linalg.norm(expected - EIGENVALUES) / np.linalg.norm(EIGENVALUES)
    assert record.method == method
    assert (record.least_eigenvalue, record.change) == pytest.approx((EIGENVALUES[0], change))
    np.testing.assert_array_equal(given, INDEFINITE)


@pytest.mark.parametrize("method", ["clip", "shift", "flip"])
def test_a_positive_definite_matrix_is_left_alone(method):
    repaired, record = repair_psd(INDEFINITE + np.eye(3), method)
    assert (repaired == INDEFINITE + np.eye(3)).all() and record.change == 0


@pytest.mark.parametrize(
    ("matrix", "method", "message"),
    [
        (INDEFINITE[:2], "clip", "square"),
        (np.empty((0, 0)), "clip", "square"),
        (INDEFINITE * np.nan, "clip", "NaN"),
        (INDEFINITE, "square", "clip, shift, flip, none"),
    ],
)
def test_what_cannot_be_repaired_is_refused(matrix, method, message):
    with pytest.raises(QanomError, match=message):
        repair_psd(matrix, method)


@pytest.mark.parametrize(
    "given", ["auto", "purity+readout", "readout, purity", ["purity", "readout"]]
)
def test_mitigations_are_named_in_several_ways(given):
    assert choose_mitigations(given, RandomizedMeasurements()) == {"readout", "purity"}


class FaultyBackend(StatevectorBackend):
    """Depolarises the whole register, then misreads its first qubit."""

    noisy = True

    def __init__(self, survival=1.0, errors=None):
        self.survival, self.errors, self.calibrates = survival, errors, errors is not None

    def run(self, job):
        ideal = np.vstack([part for _, part in self.probabilities(job)])
        mixed = self.survival * ideal + (1 - self.survival) / ideal.shape[1]
        up, down = self.errors or (0, 0)
        others = [np.eye(2)] * (job.template.n_measured - 1)
        confusion = reduce(np.kron, others, np.array([[1 - up, down], [up, 1 - down]]))
        outcomes = draw(mixed @ confusion.T, job.seeds.ravel(), job.shots, job.first_shot)
        shots = Measurements.of_integers(outcomes.reshape(*job.shape, -1), job.template.n_measured)
        return Result(shots, ordered=True)


@pytest.mark.parametrize(
    "protocol", [InversionTest(100_000), SwapTest(100_000), SwapTest(100_000, destructive=True)]
)
def test_depolarizing_is_undone_from_the_measured_diagonal(protocol):
    kernel, exact = QuantumKernel(None, protocol, FaultyBackend(0.6)), fidelity(iqp_states(X))
    found = kernel.estimate(X[:3], X[1:])
    np.testing.assert_array_less(abs(found.value - exact[:3, 1:]), 4.5 * found.stderr + 1e-12)
    assert found.stderr.max() < 0.01
    assert np.diag(kernel.set_params(mitigation="none")(X)).max() < 0.75


@pytest.mark.parametrize(
    "protocol",
    [
        InversionTest(100_000),
        SwapTest(100_000),
        SwapTest(100_000, destructive=True),
        ProjectedKernel(100_000, gamma=0.5),
        RandomizedMeasurements(9, 100_000),
        RandomizedMeasurements(9, 100_000, estimator="shadow"),
    ],
    ids=repr,
)
def test_uneven_readout_error_on_one_qubit_is_undone(protocol):
    X = rows(6, 2, spread=1.2)
    states = iqp_states(X)
    exact = reference.projected(states, 0.5) if protocol.name == "projected" else fidelity(states)
    kernel = QuantumKernel(None, protocol, FaultyBackend(errors=(0.1, 0.25)), mitigation="readout")
    # Calibration limits it: the contrast of 0.65 is known to √(0.28 / shots), and enters twice.
    tolerance = 3 * 2 * np.sqrt(0.28 / readout.CALIBRATION_SHOTS) / 0.65
    assert abs(kernel(X) - exact).max() < tolerance
    assert abs(kernel.set_params(mitigation="none")(X) - exact).max() > 2 * tolerance


def test_readout_correction_is_the_same_without_histograms(monkeypatch):
    backend = FaultyBackend(errors=(0.02, 0.1))
    kernel = QuantumKernel(
        None, RandomizedMeasurements(4, 30, "haar"), backend, mitigation="readout"
    )
    dense = kernel(X)
    monkeypatch.setattr(cross, "MAX_DENSE_QUBITS", 0)
    np.testing.assert_allclose(kernel(X), dense, atol=1e-10)


@pytest.mark.parametrize("estimator", ["cross", "projected"])
def test_a_subset_can_leave_out_a_qubit_whose_readout_tells_nothing(estimator):
    protocol = RandomizedMeasurements(9, 100, estimator=estimator)
    kernel = QuantumKernel(None, protocol, FaultyBackend(errors=(0.5, 0.5)))
    with pytest.raises(QanomError, match="Readout of qubit 0 cannot be corrected"):
        kernel(X)
    corrected = kernel.set_params(protocol__qubits=[1])(X)
    np.testing.assert_allclose(corrected, kernel.set_params(mitigation="none")(X), atol=1e-12)


def test_a_refusal_names_the_qubit_and_not_its_place_in_the_subset():
    with pytest.raises(QanomError, match="qubit 2"):
        readout.invert_confusion(np.array([np.eye(2), np.eye(2), np.full((2, 2), 0.5)]), [1, 2])


def test_confusion_is_counted_for_each_qubit_without_the_padding():
    zeros, ones = [0b00, 0b10, 0b00, 0b00], [0b11, 0b10, 0b11, 0b11]
    shots = Measurements.of_integers(np.array([[zeros, ones]]), 2)
    [found] = readout.confusion_matrices(replace(shots, counts=np.array([[4, 2]])))
    np.testing.assert_allclose(found, [[[0.75, 0], [0.25, 1]], [[1, 0.5], [0, 0.5]]])
