"""What every detector's verdicts must keep to, on generated tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import betabinom
from sklearn.base import clone

from qanom import make_detector
from qanom.detectors.rules import FAR_CELL, RARE_MODE, WRAPPED, Rules
from tests.generated import DETECTORS, sources

RATE = 0.05
pytestmark = [
    pytest.mark.parametrize("name", DETECTORS),
    pytest.mark.filterwarnings("ignore:The rbf detector does not use"),
]


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


def detector_for(name, source, **options):
    small = {"qubits": min(3, source.width), "keep": "counts", "seed": source.seed}
    few = {"components": 3} if name in ("bagging", "subsampling") else {}
    return make_detector(detector=name, **small | few | options)


def noise(detector, n_scored):
    """How far one fit's false-alarm rate, as those rows measure it, passes RATE once in 5,000."""
    count = len(detector.calibration_scores_) + 1
    rank = int(RATE * count)
    return betabinom.isf(2e-4, n_scored, rank, count - rank) / n_scored - RATE


@examples(5)
@given(source=sources, column=st.integers(0, 499))
def test_sorting_independent_rows_changes_verdicts_only_by_noise(name, source, column):
    rng = np.random.default_rng(source.seed)
    train, new = source.rows(rng, 240), source.rows(rng, 200)
    shuffled = detector_for(name, source).fit(train)
    ordered = clone(shuffled).fit(train[np.argsort(train[:, column % source.width])])
    assert ordered.lag_ == 0
    assert ordered.calibration_scores_.size <= (len(ordered.held_out_rows_) or len(train))
    faulty = new + 6 * train.std(axis=0) * rng.choice([-1, 1], new.shape)
    alarms, recall = (
        [np.mean(fit.predict(rows) == -1) for fit in (shuffled, ordered)] for rows in (new, faulty)
    )
    assert max(alarms) < RATE + noise(ordered, len(new))
    assert abs(recall[0] - recall[1]) < 0.15 and min(recall) > 0.8


@examples(4)
@given(source=sources)
def test_shuffling_a_log_that_has_its_times_changes_nothing(name, source):
    rng = np.random.default_rng(source.seed)
    log = pd.DataFrame(source.rows(rng, 150)).add_prefix("x")
    log["x0"] += 3 * rng.normal(size=150).cumsum()
    log["when"] = pd.Timestamp("2025-03-01") + pd.to_timedelta(np.arange(150) // 2, "min")
    in_order, shuffled = (
        detector_for(name, source).fit(rows).verdicts(log[120:])
        for rows in (log[:120], log[:120].sample(frac=1, random_state=source.seed))
    )
    np.testing.assert_array_equal(in_order.normality, shuffled.normality)
    np.testing.assert_array_equal(in_order.p_value, shuffled.p_value)


@examples(8)
@given(source=sources, column=st.integers(0, 499), side=st.sampled_from([-1, 1]))
def test_moving_a_cell_farther_out_never_turns_an_alarm_off(name, source, column, side):
    rng, column = np.random.default_rng(source.seed), column % source.width
    train, rows = source.rows(rng, 150), np.repeat(source.rows(rng, 6)[:, None], 12, axis=1)
    cells = side * train[:, column]
    steps = (cells.std() or 1) * np.array([0.1, 0.5, 1, 2, 4, 8, 30, 100, 1e3, 1e6, 1e12, 1e200])
    rows[:, :, column], rows = side * (cells.max() + steps), rows.reshape(-1, source.width)
    detector = detector_for(name, source).fit(train)
    alarms = (detector.predict(rows) == -1).reshape(6, -1)
    # Other shots may turn a verdict that lies within their noise of the threshold.
    margin = -detector.decision_function(rows) - 4 * detector.resample_scores(rows).std(axis=0)
    firm = (detector.verdicts(rows).certain | (margin > 0)).reshape(6, -1) & alarms
    assert alarms[np.maximum.accumulate(firm, axis=1)].all()
    assert alarms[:, -3:].all()


@examples(5)
@given(source=sources, idle=st.floats(0.5, 0.95))
def test_a_cell_far_from_every_mode_of_its_column_is_flagged(name, source, idle):
    rng = np.random.default_rng(source.seed)
    rows = source.rows(rng, 440)
    rows[:, 0] = np.where(
        rng.random(440) < idle, rng.normal(0.5, 0.1, 440), rng.normal(100, 2, 440)
    )
    # Among hundreds of heavy tails, a cell 25 deviations out is what a normal row has.
    near = [] if source.width > 30 and "heavy" in source.kinds else [-50, 50, 200]
    rows[400:, 0] = np.resize([*near, 1000, 1e6], 40)
    assert (detector_for(name, source).fit(rows[:400]).predict(rows[400:]) == -1).all()


def assert_a_mode_is_normal(name, source, n_train, n_rare, **options):
    rng = np.random.default_rng(source.seed)
    rows = source.rows(rng, n_train + 300)
    rare = rows[n_train - n_rare : n_train + 100]
    rare += 30 * rng.choice([-1, 1], source.width) * rows.std(axis=0)
    detector = detector_for(name, source, **options).fit(rng.permutation(rows[:n_train]))
    alarms = detector.predict(rows[n_train:]) == -1
    # At best, the mode's own rows set its threshold, and 20 of them are among any 5,000.
    assert alarms[:100].mean() < RATE + 4 * np.sqrt(RATE / 20 + RATE / 100)
    assert alarms[100:].mean() < RATE + noise(detector, 200)


@examples(4)
@given(source=sources)
def test_a_mode_of_40_in_1000_training_rows_is_normal(name, source):
    assert_a_mode_is_normal(name, source, 1000, 40)


@examples(2)
@given(source=sources.filter(lambda source: source.width < 30))
def test_a_mode_of_4_in_1000_of_many_training_rows_is_normal(name, source):
    # The others measure every training row, so they get the same share of fewer.
    n_train = 100_000 if name in ("views", "bagging") else 3000
    protocol = {"protocol": "exact"} if name in ("ocsvm", "nystrom", "block-basis") else {}
    assert_a_mode_is_normal(name, source, n_train, n_train // 250, **protocol)


@examples(4)
@given(source=sources, preprocessing=st.sampled_from(["auto", "paper"]))
def test_a_rule_changes_no_score_and_shows_as_the_reason(name, source, preprocessing):
    rng = np.random.default_rng(source.seed)
    train, rows = source.rows(rng, 120), source.rows(rng, 40)
    rows[:20, 0] += np.geomspace(5, 1e5, 20)
    scale = {"scale": 1.0} if preprocessing == "paper" else {}
    detector = detector_for(name, source, preprocessing=preprocessing, **scale).fit(train)
    verdicts, reasons = detector.verdicts(rows), np.array(detector.reasons(rows))
    overruled = verdicts.flagged != (detector.decision_function(rows) < 0)
    assert all(reason.endswith((FAR_CELL, RARE_MODE, WRAPPED)) for reason in reasons[overruled])
    np.testing.assert_array_equal(verdicts.flagged, verdicts.p_value <= RATE)
    detector._rules = Rules(detector.encoding_)
    np.testing.assert_array_equal(detector.score_samples(rows), verdicts.normality)
