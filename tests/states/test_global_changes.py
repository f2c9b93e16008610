"""What no subset shows."""

import cirq
import numpy as np
import pytest
from scipy.stats import betabinom

from qanom import Shadows, StateDetector
from qanom.states import RandomizedShots
from tests.states.physics import shadows_of


def ghz(width, angle, phase=0.0):
    qubits = cirq.LineQubit.range(width)
    circuit = cirq.Circuit(cirq.ry(angle)(qubits[0]), map(cirq.CNOT, qubits, qubits[1:]))
    return circuit + cirq.X(qubits[0]) + cirq.Z(qubits[2]) ** phase


@pytest.mark.parametrize("width", [7, 45])
def test_the_sign_of_a_ghz_state(width):
    angles = np.random.default_rng(0).uniform(1.2, 1.9, 119)
    detector = StateDetector().fit([ghz(width, angle) for angle in angles[:39]])
    wrong = detector.measure([ghz(width, angle, 1) for angle in angles[39:59]])
    assert (detector.predict(wrong) == -1).all() and detector.reasons(wrong).count("all") >= 18
    alarms = (detector.predict([ghz(width, angle) for angle in angles[59:]]) == -1).sum()
    assert alarms <= betabinom(60, 2, 38).ppf(0.999)
    local = StateDetector(subsets="neighbours").fit([ghz(width, angle) for angle in angles[:39]])
    assert (local.predict(wrong) == -1).mean() < 0.5


def test_in_random_bases_which_meet_each_telling_setting_once():
    rng, ends = np.random.default_rng(0), np.eye(128)[[5, -6]] / np.sqrt(2)
    train, same, wrong = (shadows_of([ends[0] + s * ends[1]] * 39, 500, rng) for s in (1, 1, -1))
    detector = StateDetector().fit(train)
    assert (detector.predict(wrong) == -1).mean() > 0.9
    assert (detector.predict(same) == -1).sum() <= betabinom(39, 2, 38).ppf(0.999)
    assert np.allclose(detector.score_samples(train), detector.training_scores_)


def test_a_coherence_that_normal_states_lack():
    detector = StateDetector().fit([ghz(6, np.pi / 2, 0.5)] * 39)
    assert (detector.predict([ghz(6, np.pi / 2)] * 10) == -1).all()


def test_a_devices_jobs_in_settings_that_are_not_known():
    bits = np.random.default_rng(0).integers(0, 2, (130, 2, 100, 9))
    odd = np.random.default_rng(1).random((130, 100)) < np.repeat([0.1, 0.6], [30, 100])[:, None]
    bits[:, 1, :, 0] = (bits[:, 1, :, 1:].sum(axis=2) + odd) % 2
    shots = RandomizedShots(bits, 9)
    found = (detector := StateDetector().fit(shots[:30])).findings(shots[30:])
    assert (found.score > -detector.offset_).all()
    assert 0.6 < found.stderr.mean() / found.score.std() < 1.6


def test_a_stuck_qubit_is_named_though_it_spoils_the_parity():
    detector = StateDetector().fit([ghz(6, np.pi / 2)] * 19)
    shadows = detector.measure([ghz(6, 1.57)])
    stuck = Shadows(shadows.bits * (np.arange(6) != 4), shadows.bases)
    assert detector.reasons(stuck)[0].split(";")[0] == "q4"
