"""Reasons, categories and data frames, in Python."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from qanom import QanomError, make_detector
from qanom.backends.statevector import StatevectorBackend
from qanom.core.plugins import registered
from qanom.detectors import Detector
from qanom.tables import aligned, read_table

MIXING = np.random.RandomState(9).randn(3, 8)


def dozen(n_rows, seed):
    """Eight correlated columns in any units, a heavy tail, a constant and two of categories."""
    rng = np.random.RandomState(seed)
    values = (rng.randn(n_rows, 3) @ MIXING + 0.5 * rng.randn(n_rows, 8)) * 10.0 ** np.arange(-3, 5)
    zipf = np.arange(1, 16) ** -1.5
    return pd.DataFrame(values, columns=list("abcdefgh")).assign(
        size=rng.lognormal(0, 1, n_rows),
        spare=0.0,
        mode=rng.choice(["day", "night", "idle"], n_rows),
        site=[f"s{n}" for n in rng.choice(15, n_rows, p=zipf / zipf.sum())],
    )


TRAIN, NEW = dozen(400, 0), dozen(100, 1)
NUMBERS = TRAIN[["a", "b", "c"]][:80]


def exact(**options):
    return make_detector(detector="rbf", **options)


@pytest.fixture(scope="module")
def fitted():
    return make_detector(categorical="auto", keep="counts").fit(TRAIN)


@pytest.mark.parametrize("column", TRAIN.columns)
def test_the_first_reason_is_the_changed_column(fitted, column):
    cells = TRAIN[column]
    odd = (
        "new" if column in ("mode", "site") else cells.max() + 6 * cells.std() + (column == "spare")
    )
    rows, before = NEW.assign(**{column: odd}), fitted.kernel_.usage.shots
    shares = fitted.explain(rows)
    assert fitted.kernel_.usage.shots == before
    # Clean training rows lie far out in a heavy tail too.
    assert (shares.idxmax(axis=1) == column).mean() >= (0.8 if column == "size" else 0.9)
    assert np.allclose(shares.sum(axis=1), 1) and set(shares) == set(TRAIN)


def test_a_new_category_is_an_alarm_and_known_ones_seldom_are(fitted):
    assert (fitted.predict(NEW[:30].assign(site="new")) == -1).all()
    # 5% of 100 rows, and three standard deviations.
    assert (fitted.predict(NEW) == -1).sum() <= 12


def test_a_broken_correlation_names_its_columns():
    rng = np.random.RandomState(0)
    frame = pd.DataFrame(rng.randn(500, 6), columns=list("abcdef"))
    frame["b"] = frame["a"] + 0.1 * rng.randn(500)
    shares = exact().fit(frame).explain(frame[:50].assign(a=1.0, b=-1.0))
    assert (shares[["a", "b"]].sum(axis=1) > 0.8).mean() >= 0.9


def test_anomalies_among_the_training_rows_do_not_vouch_for_each_other():
    rows = np.random.RandomState(0).randn(300, 12)
    rows[:15, 4] += 12
    assert (exact().fit(rows).explain(rows[:15]).idxmax(axis=1) == "column5").all()


@pytest.mark.parametrize("name", registered(Detector))
def test_every_detector_flags_and_explains_a_new_category(name):
    columns = ["a", "b", "mode"]
    cheap = {"settings": 9, "shots": 2000} if name == "linear" else {"protocol": "exact"}
    detector = make_detector(detector=name, categorical=["mode"], qubits=2, **cheap)
    odd = NEW[columns][:5].assign(mode="new").set_axis(list("vwxyz"))
    assert (detector.fit(TRAIN[columns][:80]).predict(odd) == -1).all()
    assert detector.explain(odd).idxmax(axis=1).to_dict() == dict.fromkeys("vwxyz", "mode")


def test_thousands_of_values_stay_narrow_and_new_ones_are_usual():
    rng = np.random.RandomState(0)
    frame = pd.DataFrame({"x": rng.randn(6000), "host": rng.zipf(1.1, 6000)})
    assert frame["host"].nunique() > 2000
    assert read_table(frame, categorical=["host"]).features.shape[1] <= 11
    detector = exact(categorical=["host"]).fit(frame[:1000])
    assert (detector.predict(frame[1000:]) == -1).mean() < 0.1


def test_a_category_is_one_in_any_spelling():
    train = pd.DataFrame({"code": [1, 2, 2, None] * 20, "kind": ["TCP", "udp"] * 40})
    table = read_table(train, categorical=["code", "kind"])
    later = pd.DataFrame({"Kind": [" tcp", "UDP", "Tcp", "udp"], "code": ["1", "2.0", "02", "n/a"]})
    assert np.array_equal(read_table(later, like=table.schema).features, table.features[:4])


def test_label_and_ignore_are_honoured_also_by_clones_and_pickles():
    frame = NUMBERS.assign(pump=np.arange(80) % 3, state=["ok"] * 70 + ["leak", "fire"] * 5)
    detector = exact(label="state", normal_value="ok", ignore=["pump"])
    expected = exact().fit(NUMBERS[:70]).score_samples(NUMBERS)
    for twin in (clone(detector), pickle.loads(pickle.dumps(detector))):
        assert np.array_equal(twin.fit(frame).score_samples(frame), expected)
        assert np.array_equal(twin.score_samples(NUMBERS), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_size": 10}, "takes no train_size"),
        ({"ignore": ["pmup"]}, "'pmup', which is not a column"),
        ({"label": "mode"}, "--normal-value"),
        ({"categorical": ["nothing"]}, "not a column"),
        ({"backend": StatevectorBackend(), "lanes": 2}, "lanes"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(QanomError, match=message):
        exact(**options).fit(TRAIN)


@pytest.mark.parametrize("setting", [{"landmarks": 5}, {"settings": 9}, {"nu": 0.2}])
def test_a_setting_without_effect_is_pointed_out(setting):
    with pytest.warns(UserWarning, match=f"does not use {next(iter(setting))}"):
        make_detector(**setting)


@pytest.mark.parametrize(
    "names", [["a", "b", "c"], [0, 1, 2], [400.5, 7, "x"], [("a", 1), ("a", 2), ("b", 1)]]
)
def test_columns_are_aligned_whatever_their_names(names):
    frame = NUMBERS.set_axis(names, axis="columns")
    detector, turned = exact().fit(frame), frame.iloc[:, ::-1]
    assert np.array_equal(detector.score_samples(turned), detector.score_samples(frame))
    assert detector.explain(turned).equals(detector.explain(frame))
    assert list(detector.explain(turned)) == names
    assert np.array_equal(aligned(turned, frame), frame)
    with pytest.raises(QanomError, match="lacks"):
        detector.predict(frame.set_axis(list("uvw"), axis="columns"))


def test_a_known_category_in_the_wrong_company_is_an_alarm():
    rng = np.random.RandomState(3)
    machine = rng.choice(10, 700)
    frame = pd.DataFrame(3 * rng.randn(10, 4)[machine] + rng.randn(700, 4)).add_prefix("x")
    detector = make_detector(categorical=["machine"], training="clean", keep="counts")
    detector.fit(frame.assign(machine=machine)[:600])
    swapped = frame.assign(machine=(machine + rng.randint(1, 10, 700)) % 10)[600:]
    assert (detector.predict(swapped) == -1).mean() > 0.8


def test_a_rare_category_of_clean_rows_is_not_blamed():
    frame = dozen(400, 2).assign(mode=["brine"] * 30 + ["water"] * 370)
    detector = make_detector(categorical="auto", training="clean", protocol="exact").fit(frame)
    assert detector.explain(frame[:30].assign(a=frame["a"] + 0.004))["mode"].mean() < 0.1
