"""Tables that blind or mislead a careless detector."""

import logging

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.signal import lfilter
from sklearn.exceptions import NotFittedError

from qanom import CircuitFeatureMap, JoinedViews, QanomError, QuantumKernel, make_detector
from qanom.core.plugins import registered
from qanom.detectors import Detector
from qanom.protocols import RandomizedMeasurements

SEEDS = range(4)
either_training = pytest.mark.parametrize("training", ["auto", "clean"])
unlabelled = pytest.mark.parametrize("training", ["auto", "unlabelled"])


def fitted(rows, seed=0, **options):
    return make_detector(keep="counts", seed=seed, **options).fit(rows)


def flagged(train, rows, seed=0, **options):
    return fitted(train, seed, **options).predict(rows) == -1


def test_the_sentinel_case(shared_cases):
    train, test = (pd.read_csv(shared_cases / "sentinel" / f"{n}.csv") for n in ("train", "test"))
    assert flagged(train, test)[:10].all()


@either_training
@pytest.mark.parametrize("n_columns", [3, 30])
@pytest.mark.parametrize("codes", [[-9999], [-9999] * 40, [-9999, 999, 1e12]])
def test_wild_training_cells_blind_no_column(codes, n_columns, training):
    rows = np.random.default_rng(0).normal(50, 5, (420, n_columns))
    rows[: len(codes), 0], rows[400:, 0] = codes, 150
    assert flagged(rows[:400], rows[400:], training=training).all()


def test_they_blind_no_other_detector():
    rows = np.random.default_rng(0).normal(50, 5, (420, 3))
    rows[:6, 0], rows[400:, 0] = -9999, 150
    assert flagged(rows[:400], rows[400:], detector="bagging").all()


def test_one_wild_cell_among_a_thousand_columns_is_seen():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 1000))
    rows[np.arange(480, 500), rng.integers(1000, size=20)] = 1000
    assert flagged(rows[:500], rows[:500])[480:].all()
    found = flagged(rows[:480], rows[480:])
    assert found[:20].all() and found[20:].mean() < 0.1


@unlabelled
@pytest.mark.parametrize("count", [1, 5, 8])
def test_far_rows_among_unlabelled_ones_never_set_the_threshold(count, training):
    for seed in SEEDS:
        rows = np.random.default_rng(seed).normal(size=(100, 5))
        rows[:count, seed] = 30
        assert flagged(rows, rows, seed, training=training)[:count].all()


@unlabelled
@pytest.mark.parametrize("scorer", ["neighbours", "svm"])
@pytest.mark.parametrize("direction", [np.eye(8)[0], np.full(8, 8**-0.5)])
def test_a_tight_cluster_does_not_vouch_for_itself(direction, scorer, training):
    rows = np.random.default_rng(1).normal(size=(605, 8))
    rows[570:] = 11 * direction + 0.1 * rows[570:]
    detector = fitted(rows[:600], training=training, scorer=scorer)
    assert np.argsort(detector.score_samples(rows[:600]))[:30].min() == 570
    # Where nothing is said, new rows meet the training rows as clean ones.
    assert (detector.predict(rows[570 : 605 if training == "unlabelled" else 600]) == -1).all()


def test_a_rare_cluster_of_clean_rows_is_normal():
    rows = np.random.default_rng(1).normal(size=(640, 8))
    rows[570:] = 11 * np.eye(8)[0] + 0.3 * rows[570:]
    assert flagged(rows[:600], rows[600:], training="clean").mean() < 0.2


def test_an_attack_among_unlabelled_connections_is_found(shared_data):
    table = pd.read_csv(shared_data / "nsl_kdd_neptune.csv")
    rows, attack = table.select_dtypes("number"), (table["attack"] != "normal").to_numpy()
    hits = [attack[np.argsort(fitted(rows, s).score_samples(rows))[:40]].sum() for s in SEEDS]
    assert min(hits) >= 23


@pytest.mark.parametrize(
    ("rho", "least", "most"), [(0, 0.035, 0.065), (0.9, 0.02, 0.07), (0.99, 0, 0.12)]
)
def test_a_healthy_log_keeps_the_false_alarm_rate(rho, least, most):
    rates = []
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(size=(2600, 5))
        rows = lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[1000:]
        faulty = rows[600:610] + 15 * np.eye(5)[0]
        found = flagged(rows[:600], np.vstack([faulty, rows[600:]]), seed)
        assert found[:10].all()
        rates.append(found[10:].mean())
    # Without correlation one rate is off by 0.011, so that band is four standard errors.
    assert least <= np.mean(rates) <= most


def test_a_table_sorted_by_kind_is_not_taken_for_a_log():
    rates = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        centres = np.repeat(4 * rng.normal(size=(5, 6)), [200, 100, 100, 60, 40], axis=0)
        train, test = centres + rng.normal(size=(2, *centres.shape))
        rates.append(flagged(train, test, seed, training="clean").mean())
    assert 0.02 < np.mean(rates) < 0.08


@either_training
def test_repeated_rows_keep_the_false_alarm_rate(training):
    rates = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(330, 4))
        train = rng.permutation(np.repeat(rows[:30], 20, axis=0))
        rates.append(flagged(train, rows[30:], seed, training=training).mean())
    # The worst of 30 rows gives 1 / 31, and one fit's rate is off by as much.
    assert 0.005 < np.mean(rates) < 1 / 31 + 3 / 31 / np.sqrt(12)


@pytest.mark.parametrize("detector", ["views", "bagging"])
@pytest.mark.parametrize(("value", "step"), [(1e7, 1), (0, 1e-3), (-3.5, -1e6), (1.7e9, 1)])
def test_a_constant_column_that_moves_is_flagged(value, step, detector):
    rows = np.random.default_rng(0).normal(size=(340, 30 if detector == "views" else 4))
    rows[:, 1] = value
    rows[300:, 1] += step
    assert flagged(rows[:300], rows[300:], detector=detector).all()


def field_circuit():
    h, qubits = sympy.Symbol("h"), cirq.LineQubit.range(2)
    return CircuitFeatureMap(cirq.Circuit(cirq.ry(h).on_each(qubits), cirq.CZ(*qubits)))


@pytest.mark.parametrize("kind", registered(Detector).values())
def test_a_users_own_circuit_gets_their_parameters_unless_they_choose_otherwise(kind):
    fields = np.random.default_rng(0).uniform(1.6, 2, (60, 1))
    detector = kind(QuantumKernel(field_circuit(), keep="counts")).fit(fields)
    np.testing.assert_array_equal(detector.angles(fields), fields)
    assert (detector.predict([[0.2], [0.6]]) == -1).all()
    assert abs(detector.set_params(preprocessing="auto").fit(fields).angles(fields).mean()) < 0.1


def test_a_table_wider_than_a_users_circuit_needs_that_choice():
    with pytest.raises(QanomError, match='preprocessing="auto"'):
        JoinedViews(QuantumKernel(field_circuit())).fit(np.ones((50, 3)))


@pytest.mark.parametrize("detector", registered(Detector))
def test_a_row_one_period_away_is_flagged_or_named(detector, caplog):
    rows = np.random.default_rng(0).normal(0, 0.3, (80, 2))
    options = {"detector": detector, "preprocessing": "none", "scale": 1, "entanglement": "none"}
    away = np.array([[0, 0], [2 * np.pi, 0], [0, -4 * np.pi]])
    model = fitted(rows, **options)
    assert (model.predict(away)[1:] == -1).all() and (model.p_values(away)[1:] <= 0.05).all()
    fitted(rows, false_alarm_rate="none", **options).predict(away)
    assert "may wrap round and look normal: number 1, 2 of" in caplog.text


@pytest.mark.parametrize("detector", registered(Detector))
def test_a_fit_that_fails_leaves_the_earlier_model(detector):
    rows = np.random.default_rng(0).normal(size=(110, 3))
    model = make_detector(detector=detector, keep="counts")
    with pytest.raises(QanomError):
        model.fit(rows[:2])
    with pytest.raises(NotFittedError):
        model.predict(rows)
    before = model.fit(rows[:60]).decision_function(rows[60:])
    with pytest.raises(QanomError):
        model.set_params(kernel__max_shots=1, n_qubits=2 + 9 * model.classical).fit(
            rows[:, :2] + 99
        )
    np.testing.assert_array_equal(model.decision_function(rows[60:]), before)


@pytest.mark.parametrize("detector", registered(Detector))
@pytest.mark.parametrize(("nu", "cause"), [(1e-6, "is below 1 /"), (1, "every training row")])
def test_the_ends_of_nu_are_named(detector, nu, cause, caplog):
    scorer = {"scorer": "svm"} if detector == "views" else {}
    fitted(np.random.default_rng(0).normal(size=(60, 2)), detector=detector, nu=nu, **scorer)
    assert cause in caplog.text


def test_a_purity_too_small_to_divide_by_is_named(caplog):
    rows = np.random.default_rng(0).normal(size=(20, 6))
    with caplog.at_level(logging.WARNING):
        QuantumKernel(protocol=RandomizedMeasurements(27, 300))(0.2 * rows)
        assert not caplog.text
        QuantumKernel(protocol=RandomizedMeasurements(3, 2))(rows)
    assert "too small to divide by" in caplog.text


@pytest.mark.parametrize("detector", registered(Detector))
def test_a_seeded_fit_leaves_numpys_global_generator_alone(detector):
    rows = np.random.default_rng(0).normal(size=(60, 2))
    before = np.random.get_state()  # noqa: NPY002
    fitted(rows, detector=detector, **{"scorer": "svm"} if detector == "views" else {}).predict(
        rows
    )
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize("detector", registered(Detector))
def test_a_stored_run_keeps_its_scores_when_numpys_streams_change(detector, tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    options = {"detector": detector, "store": tmp_path, "keep": "counts"}
    before = make_detector(**options).fit(rows[:180]).decision_function(rows[180:])
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: np.random.Generator(np.random.Philox(seed))
    )
    again = make_detector(**options, backend=None).fit(rows[:180])
    np.testing.assert_array_equal(again.decision_function(rows[180:]), before)


def test_a_rare_category_among_clean_rows_keeps_the_false_alarm_rate():
    rates = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(1500, 6)), columns=list("abcdef"))
        frame["kind"] = np.where(rng.random(1500) < 0.07, "rare", "usual")
        detector = make_detector(categorical="kind", training="clean", keep="counts")
        rates.append((detector.fit(frame[:500]).predict(frame[500:]) == -1).mean())
    # A fit on 500 rows is off by √(0.05 / 500) = 0.01, and 1,000 new rows by 0.007.
    assert np.mean(rates) == pytest.approx(0.05, abs=3 * 0.0122 / 2)
