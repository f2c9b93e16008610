"""Ordinary tables that once got wrong verdicts, through the command and through Python."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score

from qanom import make_detector
from qanom.app.settings.combining import as_flags, command_line
from qanom.detectors.rules import WRAPPED
from tests.generated import DETECTORS


@pytest.fixture
def judge(qanom):
    """Gives scores.csv, once Python has given the same verdicts. Without `new`, a table alone."""

    def judged(train, new=None, **options):
        options, words = {"keep": "counts"} | options, ["run", "train.csv", "--no-report"]
        for name, rows in (("train", train), ("new", new)):
            pd.DataFrame(rows).rename(columns=named).to_csv(f"{name}.csv", index=False)
        words += [] if new is None else ["--test", "new.csv"]
        qanom(command_line(*words, "-o", "run", *as_flags(options)).removeprefix("qanom "))
        scores = pd.read_csv("run/scores.csv", keep_default_na=False)
        found = make_detector(**options).fit(train).predict(train if new is None else new)
        np.testing.assert_array_equal(found == -1, scores["anomaly"])
        return scores

    return judged


def named(column):
    return column if isinstance(column, str) else f"x{column}"


def near_the_rate(alarms, n_calibration):
    """Within three standard deviations of one fit's rate, as those rows measure it."""
    return np.mean(alarms) < 0.05 + 3 * np.sqrt(0.05 / n_calibration + 0.05 / len(alarms))


def test_thyroid_sorted_by_a_column(judge, shared_data):
    table = pd.read_csv(shared_data / "thyroid.csv").sample(frac=1, random_state=0)
    normal, sick = (table[table["label"] == c].drop(columns="label") for c in (0, 1))
    alarms = judge(normal[:1000].sort_values("x1"), pd.concat([sick, normal[1000:2000]]))["anomaly"]
    assert alarms[: len(sick)].mean() > 0.9 and near_the_rate(alarms[len(sick) :], 1000)


def test_a_machine_that_mostly_idles(judge):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1560, 4))
    rows[:, 0] = np.where(rng.random(1560) < 0.8, 0.5 + 0.05 * rows[:, 0], 100 + 3 * rows[:, 0])
    rows[1000:1160, 0] = np.repeat([50, 200, 1000, 1e6], 40)
    alarms = judge(rows[:1000], rows[1000:])["anomaly"]
    assert alarms[:160].all() and near_the_rate(alarms[160:], 1000)


@pytest.mark.parametrize(("n_columns", "size", "recall"), [(30, 6, 0.92), (200, 8, 0.85)])
def test_one_far_cell_among_many_columns(judge, n_columns, size, recall):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1200, n_columns))
    rows[np.arange(500, 700), rng.integers(n_columns, size=200)] = size * rng.choice([-1, 1], 200)
    alarms = judge(rows[:500], rows[500:])["anomaly"]
    assert alarms[:200].mean() >= recall and near_the_rate(alarms[200:], 500)


@pytest.mark.parametrize(("n_train", "n_rare"), [(1000, 40), (100_000, 500)])
def test_a_distant_mode_of_the_training_rows(judge, n_train, n_rare):
    rows = np.random.default_rng(0).normal(size=(n_train + 600, 6))
    rows[n_train - n_rare : n_train + 300] += 12
    alarms = judge(rows[:n_train], rows[n_train:])["anomaly"]
    assert near_the_rate(alarms[:300], 40) and near_the_rate(alarms[300:], 1000)


def healthy_log(seed, length=1200):
    noise = np.random.default_rng(seed).normal(size=(length + 500, 5))
    log = pd.DataFrame(lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], noise, axis=0)[500:])
    times = pd.date_range("2025-03-01", periods=length, freq="min").strftime("%Y-%m-%dT%H:%M:%S")
    return log.add_prefix("x").assign(when=times)


def test_a_healthy_log_whose_lines_are_shuffled(judge):
    log = healthy_log(0)
    alarms = judge(log[:600].sample(frac=1, random_state=0), log[600:])["anomaly"]
    in_order = make_detector(keep="counts").fit(log[:600]).predict(log[600:]) == -1
    np.testing.assert_array_equal(alarms, in_order)
    assert alarms.mean() < 0.15


@pytest.mark.filterwarnings("ignore:The rbf detector does not use")
@pytest.mark.parametrize("name", DETECTORS)
def test_every_detector_treats_a_log_alike(name):
    rates = []
    for log in map(healthy_log, range(4)):
        few = {"components": 4} if name == "bagging" else {}
        detector = make_detector(detector=name, qubits=4, keep="counts", **few).fit(log[:600])
        rates.append(np.mean(detector.predict(log[600::3]) == -1))
    # 600 rows of this log hold about 15 independent ones, in training and in scoring.
    assert np.mean(rates) < 0.05 + 2 * np.sqrt(2 * 0.05 / 15 / 4)


def test_a_slow_sensor(judge, shared_cases):
    log = pd.read_csv(shared_cases / "slow-sensor/log.csv")
    scores, faulty = judge(log, missing="fill"), log["temp"] > 23
    assert faulty.sum() == 10 and scores["anomaly"][faulty].all()
    assert near_the_rate(scores["anomaly"][log["pressure"].notna()], 500)
    assert ((scores["filled"] == "pressure") == log["pressure"].isna()).all()


def test_a_row_that_is_nearly_empty_is_not_among_the_most_normal(judge):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 8))).add_prefix("x")
    rows.iloc[500:, 1:] = np.nan
    scores = judge(rows[:500], rows[500:], missing="fill")
    # Uniform p-values have the mean 0.5, to within 0.024 here.
    assert abs(scores["p_value"].mean() - 0.5) < 0.1
    assert (scores["filled"] == ";".join(rows.columns[1:])).all()


def test_a_kernel_of_pure_noise_ranks_by_chance(judge, shared_data):
    table = pd.read_csv(shared_data / "thyroid.csv").sample(frac=1, random_state=0)
    labels = table.pop("label")
    noise = {"preprocessing": "paper", "scale": 1000, "detector": "ocsvm", "protocol": "exact"}
    scores = judge(table[:500][labels[:500] == 0], table[500:], **noise)
    assert average_precision_score(labels[500:], scores["score"]) < 3 * labels.mean()
    wrapped = scores["reason"].str.endswith(WRAPPED)
    assert wrapped.any() and scores["anomaly"][wrapped].all()
