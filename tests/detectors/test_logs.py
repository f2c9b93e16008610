"""Windows, periods and updates, from Python."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from benchmarks.logs import healthy_log, pooled, skab_verdicts
from qanom import JoinedViews, QanomError, make_detector


def log_of(count, correlation=0.0, step="1min", seed=0):
    cells = healthy_log(np.random.default_rng(seed), count, correlation)
    times = pd.date_range("2025-01-01", periods=count, freq=step, name="time")
    return pd.DataFrame(cells, times, list("abcde")).reset_index()


def test_the_pumps_of_skab(shared_data):
    f1, false_alarms = pooled([skab_verdicts(f, window=10) for f in shared_data.glob("skab/*/*")])
    assert f1 >= 0.80
    assert false_alarms <= 0.18


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_a_healthy_log_has_few_events_and_a_shift_is_raised(correlation):
    frame = log_of(4500, correlation)
    frame.loc[4000:, ["a", "b"]] += 1.5
    raised = make_detector(window=10).fit(frame[:1000]).events(frame[1000:]).raised_row - 3000
    assert (raised < 0).sum() <= 1
    assert raised[raised >= 0].iloc[0] < (80 if correlation < 0.9 else 400)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda cells: 0 * cells, "c: spread low"),
        (lambda cells: 8 * cells * (-1) ** np.arange(len(cells)), "c: spread high"),
        (lambda cells: cells - 3, "c: level low"),
        (lambda cells: cells + 30, "c: level high"),
        (lambda cells: cells + 1e5, "c: level high"),
    ],
)
def test_a_reason_says_what_changed(change, reason):
    frame = log_of(500)
    frame.loc[400:, "c"] = change(frame.c[400:].to_numpy() + (reason.endswith("spread high")))
    detector = make_detector(window=10).fit(frame[:400])
    assert (detector.predict(frame[400:])[10:] == -1).all()
    assert detector.events(frame[400:]).reason[0].split(";")[0] == reason


def test_a_drifting_column_raises_no_event_unless_it_jumps():
    frame = log_of(1500)
    frame["a"] = 0.3 * frame.a + np.arange(1500) / 100
    detector = make_detector(window=10).fit(frame[:500])
    assert detector.events(frame[500:]).empty
    frame.loc[1000:, "a"] += 10
    assert detector.reasons(frame[500:])[504].startswith("a: ")


def test_frames_go_on_from_each_other_and_can_be_scored_again():
    frame = log_of(400)
    frame.loc[330:, "a"] = 0
    whole, detector = (make_detector(window=10).fit(frame[:300]) for _ in range(2))
    parts = [frame[300:343], frame[343:344], frame[344:]]
    scores = np.concatenate([detector.score_samples(part) for part in parts])
    assert np.array_equal(scores, whole.score_samples(frame[300:]))
    events = [detector.events(part) for part in parts]
    assert events[0].empty
    assert events[2].raised_time.tolist() == whole.events(frame[300:]).raised_time.tolist()
    assert np.array_equal(
        pickle.loads(pickle.dumps(detector)).score_samples(parts[1]), scores[43:44]
    )
    assert np.array_equal(clone(detector).fit(frame[:300]).score_samples(frame[300:]), scores)


def test_a_period_makes_a_daytime_value_wrong_at_night():
    frame = log_of(24 * 21, step="h")
    frame["a"] += 12 * frame.time.dt.hour.between(8, 17)
    night = frame[-24:].assign(a=12.0)[:6]
    assert make_detector().fit(frame[:-24]).predict(night).sum() >= 4
    assert set(make_detector(period="1d").fit(frame[:-24]).reasons(night)) == {"a"}


@pytest.mark.parametrize(
    "options", [{"detector": "bagging"}, {"missing": "fill", "categorical": "k"}]
)
def test_windows_suit_other_detectors_and_tables(options):
    frame = log_of(360).assign(k=["x", "y"] * 180)
    frame.loc[330:, "c"] += 6
    frame.loc[::17, "d"] = np.nan if "missing" in options else 0
    detector = make_detector(window=5, **options).fit(frame[:300])
    flagged = detector.predict(frame[300:]) < 0
    assert flagged[35:].all() and flagged[:30].mean() < 0.4
    assert detector.explain(frame[300:])[35:].mean().idxmax() == "c"


def new_mode(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 4)) * 0.5 + [7, 0, 0, 0]


ROWS = np.random.default_rng(0).normal(size=(1300, 4))


@pytest.mark.parametrize("options", [{}, {"training": "unlabelled"}, {"scorer": "svm"}])
def test_an_update_measures_only_its_rows(options):
    detector = make_detector(**options).fit(ROWS[:300])
    encoding, spent = detector.encoding_, detector.kernel_.usage.new.circuits
    assert clone(detector).fit(ROWS[:300]).predict(new_mode(50, 2)).max() == -1
    detector.partial_fit(new_mode(30, 1))
    assert detector.kernel_.usage.new.circuits - spent == 30 * 12
    assert detector.encoding_ is encoding
    assert (detector.predict(new_mode(30, 1)) == 1).all()
    assert (detector.predict(new_mode(50, 2)) == 1).mean() > 0.7
    assert detector.predict([[0, 7, 0, 0], [-7, 0, 0, 0]]).max() == -1


def test_an_update_under_fidelities_measures_only_pairs_with_its_rows():
    detector = make_detector(protocol="inversion", components=2).fit(ROWS[:40])
    spent = detector.kernel_.usage.new.circuits
    detector.partial_fit(new_mode(5, 1))
    assert detector.kernel_.usage.new.circuits - spent == 2 * (5 * 40 + 10)
    assert (detector.predict(new_mode(5, 1)) == 1).all()


def test_false_alarms_do_not_raise_the_threshold_but_a_fair_draw_joins_it():
    detector = JoinedViews().fit(ROWS[:300])
    before, alarms = detector.offset_, ROWS[300:][detector.predict(ROWS[300:]) < 0]
    assert len(detector.partial_fit(alarms).calibration_scores_) == 300
    assert detector.offset_ == pytest.approx(before, rel=0.03)
    assert len(JoinedViews().fit(ROWS[:300]).partial_fit(ROWS[300:500]).calibration_scores_) == 500


def test_updates_in_steps_come_to_the_same_as_one():
    one = JoinedViews().partial_fit(ROWS[:100]).partial_fit(ROWS[100:160])
    steps = JoinedViews().fit(ROWS[:100]).partial_fit(ROWS[100:130]).partial_fit(ROWS[120:160])
    assert np.array_equal(one.p_values(ROWS[200:300]), steps.p_values(ROWS[200:300]))


def test_an_update_over_the_limit_changes_and_spends_nothing():
    detector = make_detector(max_shots=110 * 3000).fit(ROWS[:100])
    with pytest.raises(QanomError, match="max_shots"):
        detector.partial_fit(ROWS[100:130])
    assert (len(detector.training_rows_), detector.kernel_.usage.new.shots) == (100, 300_000)


def test_a_slow_column_that_keeps_coming_back_is_no_drift():
    frame = log_of(1100)
    frame["a"] = 0.1 * frame.a + np.sin(np.arange(1100) * 2 * np.pi / 300)
    frame.loc[1000:, "a"] += 5
    assert (make_detector(window=10).fit(frame[:900]).predict(frame[900:])[115:] == -1).all()


def test_a_new_level_that_is_called_normal_raises_no_more_events():
    frame = log_of(900)
    frame.loc[400:, "b"] += 4
    frame.loc[800:, "c"] += 3
    detector = make_detector(window=10).fit(frame[:400])
    assert detector.events(frame[450:800]).raised_row[0] < 30
    (event,) = detector.partial_fit(frame[400:450]).events(frame[450:]).itertuples()
    assert 350 < event.raised_row < 390 and event.reason == "c: level high"


def test_an_update_takes_the_normal_rows_in_order_of_time():
    frame = log_of(400, 0.8).assign(bad=0)
    frame.loc[280:299, ["a", "bad"]] = 9, 1
    shuffled, ordered = (make_detector(label="bad", components=2).fit(frame[:200]) for _ in "12")
    shuffled.partial_fit(frame[200:300].sample(frac=1, random_state=0))
    ordered.partial_fit(frame[200:280].drop(columns="bad"))
    assert np.array_equal(shuffled.p_values(frame[280:]), ordered.p_values(frame[280:]))
    with pytest.raises(QanomError, match="All rows are labelled as anomalies"):
        ordered.partial_fit(frame[280:300])


def test_the_unit_of_given_times_makes_no_gaps_in_later_rows():
    rows, steps = ROWS[:300].copy(), np.arange(200)
    rows[250:, 1] = 0
    fits = [make_detector(window=10).fit(rows[:200], times=steps * unit) for unit in (1, 0.01)]
    assert np.array_equal(*(fit.p_values(rows[200:]) for fit in fits))
    with pytest.raises(QanomError, match="times of later rows"):
        make_detector(period=0.24).fit(rows[:200], times=steps * 0.01)
