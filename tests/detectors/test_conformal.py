import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import make_detector
from qanom.detectors import conformal
from qanom.store import MemoryStore

scores = st.lists(st.integers(-20, 20).map(float), min_size=20, max_size=60).map(np.array)


@given(scores, scores, st.floats(0.05, 0.95))
def test_a_row_is_flagged_exactly_when_its_p_value_is_within_the_rate(held_out, new, rate):
    held_out = np.sort(held_out)
    flagged = new < conformal.threshold(held_out, rate)
    assert np.array_equal(flagged, conformal.p_values(held_out, new) <= rate + 1e-11)


@given(st.integers(3, 10**7))
def test_both_parts_of_the_training_rows_are_usable(n_rows):
    assert 1 <= conformal.calibration_size(n_rows) <= n_rows - 2


def test_unseen_normal_rows_are_flagged_at_the_rate_asked_for():
    rng, repeats, rates = np.random.default_rng(0), 60, []
    for seed in range(repeats):
        detector = make_detector(
            detector="bagging", components=1, keep="counts", seed=seed, false_alarm_rate=0.1
        )
        rows = rng.exponential(size=(320, 2))
        rates.append((detector.fit(rows[:120]).predict(rows[120:]) == -1).mean())
    # A fit's rate is Beta(4, 36), and it is measured on 200 rows.
    assert abs(np.mean(rates) - 0.1) < 3 * np.sqrt((0.09 / 41 + 0.09 / 200) / repeats)


def test_too_few_held_out_rows_give_about_the_rate_and_not_their_own_share():
    rng = np.random.default_rng(0)
    limits = [conformal.threshold(np.sort(-rng.exponential(size=9)), 0.02, 0) for _ in range(400)]
    # The worst of nine alone would give 0.1. Estimating the tail's width leaves some excess.
    assert 0.02 <= np.exp(limits).mean() < 0.05


def copied(rng, count=30, times=20):
    return rng.permutation(np.repeat(rng.normal(size=(count, 5)), times, axis=0))


@pytest.mark.parametrize(
    "options", [{"detector": "rbf"}, {"detector": "bagging", "components": 3, "protocol": "exact"}]
)
def test_copies_of_training_rows_do_not_raise_the_false_alarms(options):
    rng = np.random.default_rng(0)
    fits = [make_detector(**options, seed=seed).fit(copied(rng)) for seed in range(10)]
    assert np.mean([fit.predict(rng.normal(size=(200, 5))) == -1 for fit in fits]) < 0.08


def test_a_log_that_repeats_each_reading_keeps_its_rate():
    rng, detector = np.random.default_rng(0), make_detector(detector="rbf", time="rows")
    logs = np.repeat(rng.normal(size=(20, 280, 4)), 5, axis=1)
    assert np.mean([detector.fit(log[:400]).predict(log[400:]) == -1 for log in logs]) < 0.08


def test_rows_that_will_come_again_all_train():
    rng, detector = np.random.default_rng(0), make_detector(detector="rbf", time="none")
    few_values = rng.integers(0, 3, (600, 3)).astype(float)
    assert len(detector.fit(few_values).training_rows_) == 600 - conformal.calibration_size(600)
    idle = np.vstack([np.zeros((200, 5)), copied(rng, 100, 4)])
    assert (detector.fit(idle).training_rows_ < 200).sum() > 100


def test_a_stored_fit_that_held_out_single_copies_keeps_its_rows(tmp_path, monkeypatch):
    rows = copied(np.random.default_rng(0), 30, 4)
    options = {"detector": "bagging", "protocol": "exact", "store": tmp_path, "training": "clean"}
    with monkeypatch.context() as earlier:
        earlier.setattr("qanom.detectors.model.originals", lambda _: None)
        first = make_detector(**options, components=2).fit(rows)
    again, more = (make_detector(**options, components=n).fit(rows) for n in (2, 3))
    assert np.array_equal(first.p_values(rows + 0.5), again.p_values(rows + 0.5))
    assert np.array_equal(first.training_rows_, more.training_rows_)
    options["store"] = MemoryStore(first.kernel_.lab.store)  # as in a plan, or a report's control
    assert np.array_equal(first.training_rows_, make_detector(**options).fit(rows).training_rows_)
