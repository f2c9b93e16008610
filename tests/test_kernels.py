import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import OneClassSVM

from qanom import IQPFeatureMap, QanomError, QuantumKernel
from qanom.protocols import InversionTest
from tests.simulation.reference import fidelity, iqp_states, overlaps, rows

X = rows(12, 3)
EXACT = fidelity(iqp_states(X))


def test_it_is_a_callable_kernel_in_scikit_learn():
    kernel = QuantumKernel(protocol="exact")
    ours = OneClassSVM(kernel=kernel, nu=0.3, tol=1e-9).fit(X[:8])
    given = OneClassSVM(kernel="precomputed", nu=0.3, tol=1e-9).fit(EXACT[:8, :8])
    np.testing.assert_allclose(
        ours.decision_function(X[8:]), given.decision_function(EXACT[8:, :8]), atol=1e-6
    )
    np.testing.assert_allclose(pairwise_kernels(X[:3], metric=kernel), EXACT[:3, :3], atol=1e-12)


def test_lists_and_data_frames_are_rows_too():
    found = QuantumKernel(protocol="exact")(pd.DataFrame(X), X[:2].tolist())
    np.testing.assert_allclose(found, EXACT[:, :2], atol=1e-12)


@pytest.mark.parametrize("order", [[3, 0, 2, 1], [2, 0, 2, 1, 0]])
def test_purities_stand_in_the_order_of_the_rows(order):
    kernel = QuantumKernel(protocol="randomized", keep="counts")
    kernel.protocol = kernel.resolved_protocol().set_params(settings=27, shots=10**8, qubits=[0])
    found = kernel.estimate(2 * X[order], 2 * X[4:6])
    expected = overlaps(iqp_states(2 * X), [0])
    assert found.value.dims == ("row", "column")
    np.testing.assert_allclose(found.value, expected[order, 4:6], atol=5e-4)
    np.testing.assert_allclose(found.purity, np.diag(expected)[order], atol=5e-4)


@pytest.mark.parametrize("copy", [clone, lambda kernel: pickle.loads(pickle.dumps(kernel))])
@pytest.mark.parametrize("stored", [False, True])
def test_a_copy_gives_the_same_matrix_without_new_circuits(copy, stored, tmp_path):
    kernel = QuantumKernel(IQPFeatureMap(), InversionTest(50), store=tmp_path if stored else None)
    matrix, other = kernel(X), copy(kernel)
    before = other.usage.new_circuits
    np.testing.assert_array_equal(other(X), matrix)
    assert other.usage.new_circuits == before


def test_a_clones_settings_are_its_own_and_each_changes_the_result():
    kernel = QuantumKernel(IQPFeatureMap(), InversionTest(50))
    matrix = kernel(X)
    for change in (
        {"feature_map__scale": 0.5},
        {"feature_map__layers": 1},
        {"protocol__shots": 70},
        {"random_state": 1},
    ):
        assert (clone(kernel).set_params(**change)(X) != matrix).any()
    np.testing.assert_array_equal(kernel(X), matrix)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([[[0.1, np.nan]]], "Row 0, column 1 is nan"),
        ([X, [[0, 0, 0], [np.inf, 0, 0]]], "Row 1, column 0 is inf"),
        ([[["a", "b"]]], "real numbers"),
        ([[[1j, 0]]], "real numbers"),
        ([[[1, 2], [3]]], "real numbers"),
        ([X[0]], r"a table \(row, feature\)"),
        ([X[:0]], r"a table \(row, feature\)"),
        ([X, X[:, :2]], "X has 3 columns and Y 2"),
        ([X * 1e12], "too large"),
        ([np.zeros((2, 1025))], "number of qubits"),
        ([np.zeros((2_000_000, 1))], "memory"),
    ],
)
def test_bad_rows_are_named_before_any_circuit_runs(tables, message):
    kernel = QuantumKernel()
    with pytest.raises(QanomError, match=message):
        kernel(*tables)
    assert kernel.usage.new_circuits == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "teleport"}, "no protocol 'teleport'. Choose from: exact, inversion"),
        ({"protocol": InversionTest}, "a name or an instance"),
        ({"feature_map": 3}, "feature_map must be"),
        ({"backend": "abacus"}, "no backend 'abacus'"),
        ({"protocol": "swap", "mitigation": "purity"}, "no mitigation 'purity'"),
        ({"mitigation": None}, "Choose from: auto, none, readout, purity"),
        ({"keep": "all"}, "bitstrings, counts"),
        ({"random_state": None}, "random_state must be a whole number"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"max_shots": -1}, "max_shots must be"),
        ({"max_shots": "many"}, "max_shots must be"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(QanomError, match=message):
        QuantumKernel(**options)(X)


def test_a_pairwise_kernel_has_no_explicit_features():
    with pytest.raises(QanomError, match="no explicit features"):
        QuantumKernel(protocol="swap").features(X)
