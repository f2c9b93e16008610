"""Two copies of a state, and pairs of states, against Cirq's simulators."""

import pickle

import cirq
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import two_copies
from qanom import QanomError, Shadows, StateDetector, open_run
from qanom.backends.noisy import NoisyBackend
from qanom.records import Cost
from qanom.states import BellShots, find_boundaries, state_kernel
from tests.states.physics import string
from tests.states.test_measuring import assorted, density_matrix, ghz


def holds(found, exact):
    return np.nanmax(abs(found["value"] - exact) / found["stderr"]) < 4.5


def test_two_copies_give_purities_and_squared_strings():
    states, words = assorted(), ["XYZ", "ZIY", "IXI", "YYI"]
    shots, exact = StateDetector(4000, protocol="bell").measure(states), map(density_matrix, states)
    for state, matrix in enumerate(exact):
        own, first = (
            shots[state],
            cirq.partial_trace(matrix.reshape((2,) * 6), [0, 1]).reshape(4, 4),
        )
        assert holds(own.purity(), np.vdot(matrix, matrix).real)
        assert holds(own.entropy([0, 1]), -np.log2(np.vdot(first, first).real))
        assert holds(own.squares(words), [[np.vdot(matrix, string(w)).real ** 2 for w in words]])


@pytest.mark.parametrize("protocol", ["inversion", "swap"])
def test_pairs_of_any_shapes_give_their_overlaps(protocol):
    states = assorted()[:5] + assorted()[8:] if protocol == "swap" else [ghz(), *assorted()[2:7]]
    matrices = np.array(list(map(density_matrix, states))).reshape(len(states), -1)
    found = StateDetector(2000, protocol=protocol).overlaps(states)
    assert holds(found, (matrices @ matrices.conj().T).real)
    assert (np.isnan(found["value"]) == np.eye(len(states))).all()


@pytest.mark.parametrize("protocol", ["inversion", "swap", "bell"])
def test_each_detects_in_one_round_and_reads_its_store(protocol, tmp_path):
    train = [ghz(angle) for angle in np.linspace(0, 0.3, 10)] + [ghz()] * 9
    new = [ghz(0.11), ghz(0.1) + cirq.ry(1.2)(cirq.LineQubit(0))]
    detector = StateDetector(200, store=tmp_path, protocol=protocol)
    count = 21 if protocol == "bell" else 19 * 9 + 2 * 19
    assert detector.plan(train, new) == Cost(count, 200 * count)
    assert detector.fit(train, new=new).usage.new.circuits == count
    assert detector.predict(new).tolist() == [1, -1] and detector.usage.new.circuits == count
    assert np.allclose(detector.score_samples(train), detector.training_scores_)
    offline = StateDetector(200, None, tmp_path, protocol=protocol).fit(train)
    assert np.allclose(pickle.loads(pickle.dumps(offline)).stderr(new), detector.stderr(new))


@pytest.mark.parametrize("protocol", ["inversion", "swap", "bell"])
def test_readout_is_corrected(protocol):
    backend = NoisyBackend(depolarizing=0, readout_error=(0.03, 0.12))

    def overlap(mitigation):
        detector = StateDetector(8000, backend, protocol=protocol, mitigation=mitigation)
        if protocol == "bell":
            return detector.measure([ghz(0.4)]).purity()["value"].item()
        return detector.overlaps([ghz(0.4)] * 2)["value"].values[0, 1]

    # Four standard errors, with those of the calibration.
    assert abs(overlap("auto") - 1) < 0.06 and overlap("none") < 0.93


def test_copies_stand_side_by_side_on_a_chip_whatever_their_shape(tmp_path):
    a, b = cirq.LineQubit.range(2)
    product = cirq.Circuit(cirq.ry(0.4)(a), cirq.rx(1.0)(b))
    detector = StateDetector(2000, "willow_pink", tmp_path, protocol="bell", lanes=2)
    shots = detector.measure([product, product + cirq.CNOT(b, a)])
    exact = [
        1,
        1
        - 2
        * np.linalg.det((product + cirq.CNOT(b, a)).final_state_vector().reshape(2, 2)).__abs__()
        ** 2,
    ]
    assert abs(shots.purity([0])["value"] - exact).max() < 0.08
    store = open_run(tmp_path).store
    placed = [store.get(name, ()).description["details"] for name in store.names("segments")]
    assert len({str(each["measured"]) for each in placed}) == 1
    assert np.shape(placed[0]["measured"]) == (2, 4)


def test_dephasing_inside_different_scrambled_states():
    rng = np.random.default_rng(0)
    states = [two_copies.scrambler(8, rng, 5) for _ in range(55)]
    faulty = [each + cirq.phase_flip(0.25)(cirq.LineQubit(3)) for each in states[45:]]
    detector = StateDetector(200, protocol="bell").fit(states[:25])
    scores = detector.score_samples(states[25:45] + faulty)
    assert roc_auc_score([1] * 20 + [0] * 10, scores) >= 0.98


def test_the_error_bars_of_two_copies_are_the_scatter_of_scores():
    detector = StateDetector(300, protocol="bell").fit([ghz(0.3)] * 30)
    found = detector.findings([ghz(1.0)] * 100)
    assert 0.7 < found.stderr.mean() / found.score.std() < 1.4


def test_the_benchmarks_noisy_states_are_cirqs():
    circuit, chip = two_copies.scrambler(3, np.random.default_rng(0)), two_copies.Chip(0.02, 0.1)
    noisy = cirq.Circuit(
        [op, cirq.depolarize(chip[len(op.qubits) - 1], len(op.qubits)).on(*op.qubits)]
        for op in circuit.all_operations()
    )
    values, matrix = two_copies.pauli_values(circuit, chip), density_matrix(noisy)
    purity = two_copies.swap_mean(values, 3, two_copies.Chip())
    assert purity == pytest.approx(np.vdot(matrix, matrix).real, abs=1e-5)
    shares = two_copies.in_random_bases(values, np.eye(3)[[2, 2, 2]], two_copies.Chip())
    assert np.allclose(shares, matrix.diagonal().real, atol=1e-5)


def test_refusals():
    shadows, bell = Shadows(*np.zeros((2, 4, 5, 2))), BellShots(np.zeros((4, 5, 2)))
    for options, states, message in [
        ({"protocol": "randomized"}, shadows, "pauli, bell, inversion, swap"),
        ({"protocol": "swap"}, shadows, "measured already"),
        ({"protocol": "bell"}, shadows, "no bases"),
        ({}, bell, 'protocol="bell"'),
        ({"protocol": "bell", "kernel": "shadow"}, [ghz()] * 3, "needs the protocol pauli"),
        ({"protocol": "inversion"}, assorted(), "inversion test cannot undo it"),
        ({"protocol": "bell", "mitigation": "purity"}, [ghz()] * 3, "no mitigation 'purity'"),
    ]:
        with pytest.raises(QanomError, match=message):
            StateDetector(**options).fit(states)
    with pytest.raises(QanomError, match="no state by itself"):
        StateDetector(protocol="swap").measure([ghz()])
    with pytest.raises(QanomError, match="no kernel"):
        state_kernel(bell)


def test_a_list_of_bell_shots_is_read_as_two_copies():
    ones = np.where(np.arange(12) < 6, 0.1, 0.4)[:, None, None]
    bell = BellShots(np.random.default_rng(0).random((12, 200, 4)) < ones)
    halves = [bell[:6], bell[6:]]
    assert find_boundaries(halves).boundaries == find_boundaries(bell).boundaries != []
    for call, message in [
        (state_kernel, "no kernel"),
        (StateDetector().fit, 'protocol="bell"'),
        (Shadows.concatenate, "Only shadows"),
    ]:
        with pytest.raises(QanomError, match=message):
            call(halves)


@pytest.mark.parametrize("bits", [np.zeros((0, 3, 2)), np.zeros((2, 0, 2)), [[[0, 0]], []]])
def test_bell_shots_that_are_empty_or_ragged_are_refused(bits):
    with pytest.raises(QanomError, match="in an array"):
        BellShots(bits)
