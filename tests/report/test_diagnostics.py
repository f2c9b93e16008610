import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import sqrtm
from sklearn import metrics

from qanom.report import diagnostics
from qanom.report.metrics import detection_metrics
from qanom.report.study import mean_and_interval
from qanom.report.wording import duration

ROWS = np.random.default_rng(0).normal(size=(12, 3))
WIDE, NARROW = (metrics.pairwise.rbf_kernel(ROWS, gamma=gamma) for gamma in (0.3, 2.0))


def test_effective_rank_counts_equal_directions():
    three_groups = np.kron(np.eye(3), np.ones((4, 4)))
    ranks = [diagnostics.effective_rank(k) for k in (np.ones((12, 12)), three_groups, np.eye(12))]
    assert ranks == pytest.approx([1, 3, 12])


def test_alignment_ignores_scale_and_offset():
    assert diagnostics.alignment(WIDE, 3 * WIDE + 1) == pytest.approx(1)
    assert diagnostics.alignment(WIDE, NARROW) < 0.9


def test_geometric_difference_follows_its_definition():
    expected = np.sqrt(np.linalg.norm(sqrtm(NARROW) @ np.linalg.inv(WIDE) @ sqrtm(NARROW), 2))
    assert diagnostics.geometric_difference(NARROW, WIDE, ridge=0) == pytest.approx(expected)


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


def test_the_interval_is_students():
    mean, half = mean_and_interval(pd.Series([*ROWS[:, 0], np.nan]))
    assert (mean - half, mean + half) == pytest.approx(
        stats.ttest_1samp(ROWS[:, 0], 0).confidence_interval()
    )


def test_durations_take_a_readable_unit():
    assert [duration(s) for s in (90, 7200, 8.05e9)] == ["90.0 seconds", "2.0 hours", "255 years"]
