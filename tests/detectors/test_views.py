"""The default detector's parts, against Cirq and closed forms."""

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from qanom import IQPFeatureMap, JoinedViews, QuantumKernel, make_detector
from qanom.core.plugins import registered
from qanom.detectors.distances import Vectors
from qanom.detectors.lags import time_lag
from qanom.detectors.scorers import Neighbours
from qanom.protocols import Protocol

RNG = np.random.default_rng(4)
ROWS = RNG.normal(size=(260, 8)) @ RNG.normal(size=(8, 8))
TRAIN, NEW = ROWS[:200], ROWS[200:]


@pytest.mark.parametrize("n_columns", [1, 3, 8, 30, 120])
def test_a_row_costs_twelve_small_entangling_circuits_and_3000_shots(n_columns):
    detector = make_detector(keep="counts").fit(RNG.normal(size=(60, n_columns)))
    detector.predict(RNG.normal(size=(20, n_columns)))
    kernel, width = detector.kernel_, detector.encoding_.width
    assert (kernel.usage.circuits, kernel.usage.shots) == (80 * 12, 80 * 3000)
    circuit = kernel.protocol.circuit(kernel.feature_map, np.ones(width))
    assert len(circuit.all_qubits()) == min(6, n_columns)
    assert sum(len(op.qubits) == 2 for op in circuit[:-1].all_operations()) == 2 * (width - 1)


def test_the_measured_vectors_are_cirqs_expectation_values():
    detector = make_detector(shots=10**6, keep="counts").fit(TRAIN[:30])
    angles, qubits = (
        detector.angles(TRAIN[detector.training_rows_[:1]], view=2),
        cirq.LineQubit.range(6),
    )
    feature_map = IQPFeatureMap(entanglement="line")
    template = feature_map.preparation(6)
    values = dict(zip(template.symbols, feature_map.parameters(angles)[0].tolist(), strict=True))
    observables = [pauli(qubit) for pauli in (cirq.Y, cirq.Z) for qubit in qubits]
    expected = cirq.Simulator().simulate_expectation_values(template.circuit, observables, values)
    found = detector.comparison_.reference.value[0, 24:36]
    np.testing.assert_allclose(found, np.real(expected), atol=4.5e-3)


def test_the_neighbours_score_is_the_minimum_that_its_formula_states():
    points, row = RNG.normal(size=(9, 5)), RNG.normal(size=(1, 5))
    reference = Vectors(points, 0 * points)
    squares = cdist(row, points, "sqeuclidean")
    near = np.argsort(squares[0])[:4]

    def objective(free):
        w = np.append(free, 1 - free.sum())
        return ((row[0] - w @ points[near]) ** 2).sum() + w**2 @ squares[0, near]

    found = Neighbours(reference, np.ones(9, bool)).score(squares.copy())[0]
    assert found[0] == pytest.approx(minimize(objective, np.full(3, 0.25)).fun, rel=1e-4)


def test_both_scorers_and_all_kinds_of_training_read_the_same_shots(tmp_path):
    make_detector(store=tmp_path).fit(TRAIN).predict(np.vstack([NEW, 9 * NEW]))
    for scorer in ("neighbours", "svm"):
        for training in ("clean", "unlabelled", "auto"):
            offline = make_detector(store=tmp_path, backend=None, scorer=scorer, training=training)
            p_values = offline.fit(TRAIN).p_values(np.vstack([NEW, 9 * NEW]))
            # The median of 60 p-values from 200 rows is off by 0.074.
            assert (p_values[60:] < 0.05).all() and abs(np.median(p_values[:60]) - 0.5) < 0.25


@pytest.mark.parametrize(
    ("scorer", "training"),
    [("neighbours", "clean"), ("neighbours", "unlabelled"), ("svm", "clean")],
)
def test_error_bars_are_the_spread_over_other_shots(scorer, training):
    def fitted(seed):
        kernel = QuantumKernel(keep="counts", random_state=seed)
        return JoinedViews(kernel, scorer=scorer, training=training).fit(TRAIN)

    spread = np.std([fitted(seed).score_samples(NEW) for seed in range(12)], axis=0, ddof=1)
    stated = fitted(0).resample_scores(NEW, 200).std(axis=0)
    # Each spread is good to 21%, and their median over 60 rows to a few per cent.
    assert np.median(stated / spread) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("protocol", registered(Protocol))
def test_it_works_with_every_protocol(protocol):
    detector = make_detector(protocol=protocol, components=2, qubits=4, keep="counts")
    rows = np.vstack([NEW[:20], 5 * NEW[-5:]])
    assert roc_auc_score(np.arange(25) >= 20, -detector.fit(TRAIN[:60]).score_samples(rows)) > 0.95
    assert np.isfinite(detector.resample_scores(rows, 3)).all()


def test_a_scored_row_meets_a_bounded_number_of_training_rows():
    rows = RNG.normal(size=(5000, 3))
    rows[:, 2] = 0
    rows[4321, 2] = 1
    detector = make_detector(references=200, keep="counts").fit(rows)
    assert detector.kernel_.usage.circuits == 200 * 12
    assert detector.comparison_.reference.value.shape == (200, 36)
    assert detector.encoding_.limit[2] > 0


def test_times_put_shuffled_rows_back_in_order():
    walk, order = RNG.normal(size=(300, 3)).cumsum(axis=0), RNG.permutation(300)
    detector = make_detector(keep="counts")
    in_order = detector.fit(walk).lag_, detector.offset_
    assert in_order[0] > 20
    assert (detector.fit(walk[order], times=order).lag_, detector.offset_) == pytest.approx(
        in_order
    )
    assert detector.fit(walk[order]).lag_ == 0


@given(st.integers(0, 1000), st.integers(1, 40))
def test_shuffled_rows_have_no_lag_to_speak_of(seed, n_columns):
    assert time_lag(np.random.default_rng(seed).normal(size=(400, n_columns))) == 0


def test_interleaved_logs_show_their_lag():
    machines = RNG.normal(size=(200, 3, 4)).cumsum(axis=0)
    assert time_lag(machines.reshape(600, 4)) > 30
