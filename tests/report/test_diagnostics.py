import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from sklearn import metrics

from qanom.app.report import diagnostics
from qanom.app.report.metrics import detection_metrics
from qanom.app.report.wording import duration

ROWS = np.random.default_rng(0).normal(size=(12, 3))
WIDE, NARROW = (metrics.pairwise.rbf_kernel(ROWS, gamma=gamma) for gamma in (0.3, 2.0))


def test_effective_rank_counts_equal_directions():
    three_groups = np.kron(np.eye(3), np.ones((4, 4)))
    ranks = [diagnostics.effective_rank(k) for k in (np.ones((12, 12)), three_groups, np.eye(12))]
    assert ranks == pytest.approx([1, 3, 12])


def test_alignment_ignores_scale_and_offset():
    assert diagnostics.alignment(WIDE, 3 * WIDE + 1) == pytest.approx(1)
    assert diagnostics.alignment(WIDE, NARROW) < 0.9


@pytest.mark.parametrize(("gamma", "ridge"), [(0.3, 1e-4), (2.0, 0.025)])
def test_geometric_difference_takes_the_largest_ridge_that_fits_the_training_rows(gamma, ridge):
    classical, root = metrics.pairwise.rbf_kernel(ROWS, gamma=gamma), sqrtm(NARROW)

    def definitions(ridge):
        inverse = np.linalg.inv(classical + ridge * np.eye(12))
        factors = ridge * inverse @ root, inverse @ sqrtm(classical) @ root
        return [np.sqrt(np.linalg.norm(factor.T @ factor, 2)) for factor in factors]

    ridges = [r for r in (1e-5, 1e-4, 1e-3, 0.01, 0.025, 0.05, 0.1) if definitions(r)[0] < 0.045]
    assert ridges[-1] == ridge
    found = diagnostics.geometric_difference(NARROW, classical)
    assert found == pytest.approx(definitions(ridge)[1])


def test_a_classical_kernel_that_cannot_fit_is_never_called_close():
    assert diagnostics.geometric_difference(NARROW, ROWS @ ROWS.T) == np.inf
    assert 0.9 < diagnostics.least_geometric_difference(NARROW, ROWS) < 1.2


@pytest.mark.parametrize(("floor", "word"), [(0.0, "as much as"), (0.009, "settings help most")])
def test_convergence_tells_shot_noise_from_the_choice_of_settings(floor, word):
    by_shots = {shots: np.sqrt(floor + 0.1 / shots) for shots in (25, 50, 100)}
    curves = diagnostics.Convergence(by_shots, {27: by_shots[100]})
    assert curves.shot_share() == pytest.approx(0.001 / (floor + 0.001))
    assert word in curves.advice()


def test_metrics_take_anomalies_as_the_positive_class():
    labels, score = np.array([0, 0, 0, 1, 0, 1]), np.arange(6.0)
    ours, flagged = detection_metrics(labels, score, score > 1.5), score > 1.5
    assert ours["average_precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert ours["f1"] == pytest.approx(metrics.f1_score(labels, flagged))
    assert (ours["precision"], ours["recall"], ours["false_alarms"]) == (0.5, 1.0, 0.5)
    assert detection_metrics(0 * labels, score, flagged)["average_precision"] is None


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-3, 3))))
def test_ranking_metrics_are_scikit_learns_also_with_ties(rows):
    labels, score = np.array([(0, 0), (1, 1), *rows]).T
    ours = detection_metrics(labels, score / 2, score > 0)
    assert ours["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, score))
    assert ours["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, score)
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_not_ranked(bad):
    score = np.array([0.0, 1.0, bad])
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        detection_metrics(np.array([0, 0, 1]), score, score > 0.5)


def test_durations_take_a_readable_unit():
    assert [duration(s) for s in (90, 7200, 8.05e9)] == ["90.0 seconds", "2.0 hours", "255 years"]
