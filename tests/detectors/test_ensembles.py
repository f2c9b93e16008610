from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from qanom import QuantumKernel, RotatedBagging, VariableSubsampling, make_detector
from qanom.core.plugins import registered
from qanom.protocols import Protocol

RNG = np.random.default_rng(2)
TRAIN = RNG.normal(size=(300, 4))


def test_subsampling_measures_only_the_pairs_within_its_components():
    detector = VariableSubsampling(false_alarm_rate=None).fit(TRAIN)
    assert [50 <= len(sample) <= 100 for sample in detector.samples_] == [True] * 3
    pairs = {pair for sample in detector.samples_ for pair in combinations(sorted(sample), 2)}
    assert detector.kernel_.usage.circuits == len(pairs)


def test_max_takes_the_component_that_finds_the_row_most_anomalous():
    scores = {
        (count, combine): VariableSubsampling(
            QuantumKernel(protocol="exact"), n_components=count, combine=combine
        )
        .fit(TRAIN)
        .score_samples(TRAIN[:20] * 2)
        for count, combine in [(1, "mean"), (2, "mean"), (2, "max")]
    }
    first, second = scores[1, "mean"], 2 * scores[2, "mean"] - scores[1, "mean"]
    assert np.allclose(scores[2, "max"], np.minimum(first, second))


@pytest.mark.parametrize("protocol", registered(Protocol))
@pytest.mark.parametrize("kind", ["bagging", "subsampling"])
def test_ensembles_work_with_every_protocol(kind, protocol):
    detector = make_detector(detector=kind, protocol=protocol, components=2, keep="counts")
    scores = detector.fit(TRAIN[:90]).score_samples(np.vstack([TRAIN[-20:], TRAIN[-5:] + 5]))
    assert roc_auc_score(np.arange(25) >= 20, -scores) > 0.95


def test_bagging_sees_an_anomaly_in_any_of_many_columns():
    rows = RNG.normal(size=(200, 40))
    detector = RotatedBagging(n_qubits=4).fit(rows)
    assert detector.encoding_.width == 4
    assert (detector.predict(rows[:40] + 50 * np.eye(40)) == -1).all()


def test_scoring_costs_the_same_whatever_the_training_size():
    costs = []
    for n_rows in (200, 20_000):
        detector = make_detector(detector="bagging", components=3, keep="counts").fit(
            RNG.normal(size=(n_rows, 4))
        )
        before = detector.kernel_.usage.shots
        detector.score_samples(TRAIN[:7])
        costs.append(detector.kernel_.usage.shots - before)
    assert costs == [7 * 3 * 3 * 250] * 2


def test_anomalies_among_the_training_rows_are_not_hidden_by_themselves():
    rows = TRAIN[:100].copy()
    rows[:4] += 7 * np.eye(4)
    detector = make_detector(detector="bagging", keep="counts").fit(rows)
    assert set(range(4)) & set(detector.training_rows_)
    assert set(np.argsort(detector.score_samples(rows))[:4]) == set(range(4))
