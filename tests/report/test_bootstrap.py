import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from benchmarks.comparisons import coverage
from qanom.app.report.bootstrap import METRICS, Interval, RowBootstrap, Scored
from qanom.app.report.metrics import background_rejection, detection_metrics


def scored(seed, n=400, first_key=0, gap=1.5):
    labels = (np.arange(n) % 4 == 0).astype(int)
    score = np.random.default_rng(seed).normal(gap * labels)
    return Scored(first_key + np.arange(n), labels, score, score > 1)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_replicates_are_weighted_metrics_also_with_ties(rows):
    labels, score = np.array([(0, 2), (1, 3), *rows], int).T
    keys, flagged = np.arange(len(labels)), score > 2
    bootstrap = RowBootstrap(keys)
    values = bootstrap.replicates([Scored(keys, labels, score, flagged)]).values[0]
    found, weights = dict(zip(METRICS, values, strict=True)), bootstrap.weights[:, 7]
    for name, value in detection_metrics(labels, score, flagged).items():
        assert found[name][0] == pytest.approx(value)
    assert np.exp(found["rejection"][0]) == pytest.approx(background_rejection(labels, score, 0.8))
    for name in ("average_precision", "roc_auc"):
        expected = getattr(metrics, f"{name}_score")(labels, score, sample_weight=weights)
        assert found[name][7] == pytest.approx(expected, abs=1e-5)


def test_rejection_is_read_off_the_roc_curve():
    one = scored(0)
    alarms, recall, _ = metrics.roc_curve(one.labels, one.score, drop_intermediate=False)
    expected = [1 / alarms[np.argmax(recall >= wanted)] for wanted in (0.6, 0.8)]
    assert background_rejection(one.labels, one.score, [0.6, 0.8]) == pytest.approx(expected)
    assert background_rejection(one.labels, one.labels, 0.8) == 300


def test_seeds_that_agree_keep_delongs_error_from_the_rows():
    one = scored(0)
    wins = one.score[one.labels == 1, None] > one.score[one.labels == 0]
    error = np.sqrt(wins.mean(1).var(ddof=1) / 100 + wins.mean(0).var(ddof=1) / 300)
    found = RowBootstrap(one.keys).replicates([one] * 4, range(4)).intervals()["roc_auc"]
    # 1,000 replicates know a standard deviation to 2.2%.
    assert found.high - found.value == pytest.approx(1.98 * error, rel=0.08)


def test_seeds_with_rows_of_their_own_give_students_interval():
    seeds = [scored(seed, first_key=400 * seed) for seed in range(6)]
    found = RowBootstrap(np.arange(2400)).replicates(seeds, range(6)).intervals()["roc_auc"]
    areas = [metrics.roc_auc_score(one.labels, one.score) for one in seeds]
    low, high = stats.ttest_1samp(areas, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_pairing_shows_a_difference_far_smaller_than_either_error():
    bootstrap = RowBootstrap(np.arange(400))
    worse, better = (bootstrap.replicates([scored(0, gap=gap)]) for gap in (1.5, 1.55))
    gap, alone = (better - worse).intervals()["roc_auc"], better.intervals()["roc_auc"]
    assert gap.shows_a_difference and gap.value < (alone.high - alone.value) / 3
    assert not any(found.shows_a_difference for found in (worse - worse).intervals().values())


def test_intervals_cover_the_difference_between_two_detectors():
    for share in coverage((4, 50, 120, 30, 1), 250).values():
        assert share == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 250))


def test_an_interval_shows_the_digits_that_differ():
    assert Interval(0.99641, 0.99618, 0.99664).text() == "0.99641 ± 0.00023"
    assert Interval(0.02, -0.18, 0.22).text("+") == "+0.020 ± 0.200"
    assert Interval(200.4, 160, 251, is_ratio=True).text() == "200 (160 to 251)"
    assert Interval(1.5, 1.2, 1.875, True).text(latex=True) == "$1.50^{+0.38}_{-0.30}$"
    assert Interval(0.2, 0.0004, 100, True).text() == "0.20 (0.0004 to 100.0)"
    assert Interval(1.0, 1.0, 1.0).text() == "1.000"


def test_an_interval_far_past_all_possible_values_is_not_spelt_out():
    assert Interval(0.5, -4.6, 5.6).text() == "0.500 ± over 1"
    assert Interval(19, 5e-9, 7e10, is_ratio=True).text() == "19.00 (too uncertain)"
