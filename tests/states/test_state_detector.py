import pickle
from functools import reduce

import numpy as np
import pytest
from scipy.stats import betabinom, unitary_group
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from qanom import QanomError
from qanom.states import RandomizedShots, Shadows, StateDetector
from tests.states.physics import copies, ground_state, product_shadows, shadows_of


def auc(detector, normal, anomalous):
    scores = np.append(detector.score_samples(normal), detector.score_samples(anomalous))
    return roc_auc_score([0] * len(normal) + [1] * len(anomalous), -scores)


@pytest.fixture(scope="module")
def clusters():
    """Two phases that differ in no marginal of fewer than three qubits, at their centres."""
    rng = np.random.default_rng(0)

    def phase(main, other, count):
        states = [ground_state({main: -1, other: -h}, 6) for h in rng.uniform(0, 0.1, count)]
        return shadows_of(states, 300, rng)

    return phase("ZXZ", "YY", 40), phase("ZXZ", "YY", 20), phase("XZX", "YY", 20)


def test_the_default_sees_what_no_single_qubit_or_pair_shows(clusters):
    train, normal, other = clusters
    assert auc(StateDetector().fit(train), normal, other) == 1
    # Four standard errors of an AUC between 20 and 20 alike.
    assert abs(auc(StateDetector(locality=1).fit(train), normal, other) - 0.5) < 0.37


@pytest.mark.parametrize("kernel", ["shadow", "overlap"])
def test_the_other_kernels_detect(kernel):
    rng, bell = np.random.default_rng(0), np.array([[1, 0, 0, 1], [1, 0, 0, -1]]) / np.sqrt(2)
    train, normal, other = (shadows_of([bell[k]] * 19, 200, rng) for k in (0, 0, 1))
    detector = StateDetector(kernel=kernel).fit(train)
    assert auc(detector, normal, other) == 1 and set(detector.reasons(other)) == {"q0+q1"}
    assert 0.5 < detector.stderr(other).mean() / detector.score_samples(other).std() < 2


@pytest.mark.parametrize("shots", [100, 300, 2000])
def test_false_alarms_come_at_the_rate_asked_for_whatever_the_shots(shots):
    rng, alarms, rounds = np.random.default_rng(0), 0, 25
    for _ in range(rounds):
        bloch = copies(4, 79, rng) * rng.uniform(0.85, 1, (79, 1, 1))
        detector = StateDetector(false_alarm_rate=0.1).fit(product_shadows(bloch[:39], 300, rng))
        alarms += (detector.predict(product_shadows(bloch[39:], shots, rng)) < 0).sum()
    excess = (alarms - 4 * rounds) / (betabinom(40, 4, 36).std() * np.sqrt(rounds))
    assert abs(excess) < 4 if shots == 300 else excess < 4


def test_error_bars_are_the_scatter_of_scores():
    rng = np.random.default_rng(0)
    bloch = copies(6, 200, rng)
    detector = StateDetector().fit(product_shadows(bloch[:50], 500, rng))
    # Noise makes up most of a normal state's score, and is then counted twice.
    for length, widest in ((1, 1.7), (0.3, 1.25)):
        bloch[:, 2] *= length
        found = detector.findings(product_shadows(bloch, 500, rng))
        assert 0.8 < found.stderr.mean() / found.score.std() < widest


@pytest.mark.parametrize(("normal", "anomalous"), [(1, 0.5), (0.5, 1)])
def test_among_scattered_states_another_purity_stands_out(normal, anomalous):
    rng = np.random.default_rng(0)
    bloch = np.concatenate([copies(4, 1, rng) for _ in range(140)])
    train, same = (product_shadows(normal * part, 500, rng) for part in (bloch[:80], bloch[80:]))
    other = product_shadows(anomalous * bloch[80:], 500, rng)
    assert auc(StateDetector().fit(train), same, other) > 0.99


def test_the_plot_shows_every_state(clusters):
    train, _, other = clusters
    detector = StateDetector().fit(train)
    top = detector.plot([train, other], along=np.linspace(0, 1, 60), name="g").axes[0]
    drawn = {bars.get_label(): bars.lines[0].get_ydata().astype(float) for bars in top.containers}
    assert np.allclose(drawn.pop("flagged"), -detector.score_samples(other))
    assert np.allclose(drawn.pop("training"), -detector.training_scores_) and not drawn
    with pytest.raises(QanomError, match="along needs"):
        detector.plot(other, along=[1, 2])


@pytest.mark.parametrize("with_unitaries", [True, False])
def test_so_are_those_under_shared_settings(with_unitaries):
    rng, turns = np.random.default_rng(0), unitary_group.rvs(2, 36, 0).reshape(12, 3, 2, 2)

    def shots(angle, count):
        ghz = np.cos(angle) * np.eye(8)[0] + np.sin(angle) * np.eye(8)[7]
        shares = [abs(reduce(np.kron, turn) @ ghz) ** 2 for turn in turns]
        outcomes = np.stack([rng.choice(8, (count, 100), p=p) for p in shares], axis=1)
        return RandomizedShots(outcomes, 3, turns if with_unitaries else None)

    found = StateDetector().fit(shots(0.7, 40)).findings(shots(0.4, 200))
    assert 0.7 < found.stderr.mean() / found.score.std() < 1.4


def test_reasons_name_the_qubits_and_pairs():
    rng = np.random.default_rng(0)
    bloch = copies(12, 60, rng)
    bloch[:, [1, 7]] = 0
    shadows = product_shadows(bloch, 600, rng)
    detector, bits, bases = (
        StateDetector().fit(shadows[:40]),
        shadows.bits[40:].copy(),
        shadows.bases[40:],
    )
    bits[:10, :, 4] = 0
    # Far apart, and each as mixed as before.
    bits[10:, :, 7] = np.where(
        bases[10:, :, 1] == bases[10:, :, 7], bits[10:, :, 1], bits[10:, :, 7]
    )
    faulty = Shadows(bits, bases)
    assert (detector.predict(faulty) == -1).all()
    assert [text.split(";")[0] for text in detector.reasons(faulty)] == ["q4"] * 10 + ["q1+q7"] * 10
    shares = detector.explain(faulty)
    assert np.allclose(shares.sum(axis=1), 1) and (shares.idxmax(axis=1)[:10] == "q4").all()


def test_a_score_depends_on_its_state_alone(clusters):
    train, normal, other = clusters
    detector = StateDetector().fit(train)
    together = detector.score_samples([other, normal, train])
    assert np.allclose(together[20:23], [detector.score_samples(normal[k])[0] for k in range(3)])
    assert np.allclose(together[40:], detector.training_scores_)
    assert (clone(detector).fit_predict(train) < 0).sum() == 1  # the second of 40 is the threshold
    assert (pickle.loads(pickle.dumps(detector)).p_values(other) == 1 / 41).all()


def test_a_drifting_log_is_not_judged_by_its_neighbours_in_time():
    rng = np.random.default_rng(0)
    angles = np.cumsum(rng.normal(0, 0.05, (120, 3)), axis=0)
    shadows = product_shadows(np.stack([np.sin(angles), 0 * angles, np.cos(angles)], 2), 3000, rng)
    order = rng.permutation(120)
    plain, logged = (StateDetector().fit(shadows[order], times=times) for times in (None, order))
    assert logged.lag_ > 5 and plain.lag_ == 0 and logged.offset_ < 1.05 * plain.offset_
    assert np.allclose(logged.score_samples(shadows[order]), logged.training_scores_)


def test_certain_outcomes():
    outcomes = np.zeros((21, 2, 50), int)
    outcomes[20, :, :10] = 1
    shots = RandomizedShots(outcomes, 3)
    detector = StateDetector().fit(shots[:20])
    assert detector.predict(shots[19:]).tolist() == [1, -1] and detector.reasons(shots[20]) == [
        "q2"
    ]


@pytest.mark.parametrize("state", [0, 5])
@pytest.mark.parametrize("with_unitaries", [True, False])
def test_a_stuck_ion_is_named(shared_data, state, with_unitaries):
    data = np.load(shared_data / "trapped_ions.npz")
    outcomes = data["outcomes"][state].reshape(500, 5, 30).transpose(2, 0, 1).copy()
    for ion in range(10):
        outcomes[20 + ion] |= 1 << (9 - ion)
    shots = RandomizedShots(outcomes, 10, data["unitaries"] if with_unitaries else None)
    detector = StateDetector().fit(shots[:20])
    assert (detector.predict(shots[20:]) == -1).all()
    assert [text.split(";")[0] for text in detector.reasons(shots[20:])] == [
        f"q{k}" for k in range(10)
    ]


def test_overlaps_score_a_stuck_qubit_though_its_purity_is_impossible():
    outcomes = np.random.default_rng(0).integers(0, 2, (22, 30, 100))
    outcomes[20:] = 0
    shots = RandomizedShots(outcomes, 1)
    assert (StateDetector(kernel="overlap").fit(shots[:20]).predict(shots[20:]) == -1).all()


def test_normalised_overlaps_tell_two_processors_apart(shared_data):
    data = np.load(shared_data / "ibm_jobs.npz")
    counts = np.vstack([data["belem"][:150], data["quito"][:50]])
    shots = RandomizedShots([[np.repeat(range(4), n) for n in job] for job in counts], 2)
    assert auc(StateDetector(kernel="overlap").fit(shots[:100]), shots[100:150], shots[150:]) > 0.99


def test_refusals(clusters):
    train = clusters[0]
    with pytest.raises(NotFittedError):
        StateDetector().predict(train)
    for options in ({"kernel": "rbf"}, {"locality": 7}, {"false_alarm_rate": None}, {"shots": 0}):
        with pytest.raises(QanomError, match=next(iter(options))):
            StateDetector(**options).fit(train)
    detector = StateDetector().fit(train)
    with pytest.raises(QanomError, match="too few"):
        detector.fit(train[:2])
    with pytest.raises(QanomError, match="2 qubits in place of 6"):
        detector.predict(Shadows(*np.zeros((2, 5, 2))))
    with pytest.raises(QanomError, match="shared settings in place of shadows"):
        detector.predict(RandomizedShots(np.zeros((1, 2, 2), int), 6))
    assert len(detector.training_scores_) == 40


@pytest.mark.parametrize("kernel", ["marginals", "shadow"])
def test_a_sample_of_many_training_states_keeps_the_rate_and_both_kinds(monkeypatch, kernel):
    monkeypatch.setattr("qanom.states.training.MOST_REFERENCES", 40)
    rng = np.random.default_rng(0)
    bases = rng.integers(0, 3, (801, 60, 3))
    # |000⟩ and |111⟩ by turns, and at last |010⟩.
    values = np.vstack([np.tile([[0, 0, 0], [1, 1, 1]], (400, 1)), [0, 1, 0]])
    shadows = Shadows(np.where(bases == 2, values[:, None], rng.integers(0, 2, bases.shape)), bases)
    detector = StateDetector(kernel=kernel).fit(shadows[:400])
    of_marginals = getattr(detector._model, "of_parts", detector._model)
    assert len(of_marginals.coordinates[0]) == 40
    assert np.allclose(detector.score_samples(shadows[:400]), detector.training_scores_, atol=1e-5)
    *normal, odd = detector.p_values(shadows[400:])
    assert odd == pytest.approx(1 / 401)
    spread = np.sqrt(2 * 0.05 * 0.95 / 400)
    assert np.mean(np.less_equal(normal, 0.05)) == pytest.approx(0.05, abs=3 * spread)
