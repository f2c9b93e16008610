from functools import reduce
from itertools import product
from types import SimpleNamespace

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError
from qanom.shots.paulis import PauliStrings
from qanom.states import RandomizedShots, Shadows
from tests.states.physics import EIGEN, random_state, shadows_of, string


def snapshot(bits, bases):
    vectors = EIGEN[bases, bits]
    return reduce(np.kron, [3 * np.outer(v, v.conj()) - np.eye(2) for v in vectors])


@given(st.integers(0, 2**32 - 1), st.permutations(range(4)), st.integers(1, 3))
def test_in_bases_vouched_random_a_marginal_is_the_mean_of_its_snapshots(seed, order, size):
    rng, subset = np.random.default_rng(seed), list(order[:size])
    bits, bases = ([rng.integers(0, top, (shots, 4)) for shots in (7, 12)] for top in (2, 3))
    found = Shadows(bits, bases, random_bases=True).marginals([subset])[:, 0]
    for matrix, own_bits, own_bases in zip(found, bits, bases, strict=True):
        snapshots = list(map(snapshot, own_bits[:, subset], own_bases[:, subset]))
        assert np.allclose(matrix, np.mean(snapshots, axis=0))


def test_estimates_approach_cirqs_values():
    rng, shots = np.random.default_rng(0), 40_000
    vector = random_state(3, rng)
    shadows, words = shadows_of([vector], shots, rng), list(map("".join, product("IXYZ", repeat=3)))
    exact = [np.vdot(vector, string(word) @ vector).real for word in words]
    errors = np.sqrt([3 ** (3 - word.count("I")) / shots for word in words])
    assert (abs(shadows.expectations(words)[0] - exact) < 4 * errors).all()
    reduced = cirq.density_matrix_from_state_vector(vector, [2, 0])
    assert abs(shadows.marginals([(2, 0)])[0, 0] - reduced).max() < 4 * np.sqrt(9 / 4 / shots)


def test_wide_states_need_no_exponential_memory():
    shadows = Shadows(np.zeros((2, 5, 300)), np.full((5, 300), 2))
    expected = [[1, np.nan], [np.nan, 0]]  # Z shows no coherence
    np.testing.assert_allclose(shadows.marginals([(299,)])[1, 0], expected)
    with pytest.raises(QanomError, match="from 1 to 1,024, not 1025"):
        Shadows(*np.zeros((2, 5, 1025)))


def test_parts_join_and_split():
    rng = np.random.default_rng(0)
    first, second = (shadows_of([random_state(2, rng)] * 2, shots, rng) for shots in (5, 9))
    pennylane = SimpleNamespace(bits=second.bits[1], recipes=second.bases[1])
    whole = Shadows.concatenate([first, second, pennylane])
    assert whole.n_shots.tolist() == [5, 5, 9, 9, 9]
    keys = whole.measurements.keys()
    assert (keys[:2] == first.measurements.keys()).all() and keys[2] != keys[3] == keys[4]
    assert np.array_equal(whole[[0, 3]].marginals([[1]])[1], second.marginals([[1]])[1], True)


def test_eigenvalues_and_letters_are_bits_and_bases():
    shadows = shadows_of([random_state(3, np.random.default_rng(0))], 20, np.random.default_rng(0))
    signs, letters = 1 - 2 * shadows.bits.astype(int), np.array(list("XYZ"))[shadows.bases]
    signs[0, 15:] = 0
    written = Shadows(signs, letters, [15])
    assert np.array_equal(written.bits[0, :15], shadows.bits[0, :15])
    assert np.array_equal(written.bases[0, :15], shadows.bases[0, :15])


ZEROS = np.zeros((2, 3, 2), int)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ZEROS - 1, ZEROS), "bits are 0 for .* state 0, shot 0, qubit 0 has -1"),
        ((ZEROS + 256, ZEROS), "has 256"),
        ((ZEROS + 0.5, ZEROS), "has 0.5"),
        ((ZEROS * np.nan, ZEROS), "has nan"),
        ((ZEROS, ZEROS + 3), "bases are 0, 1 and 2 .* has 3"),
        ((ZEROS, ZEROS[:, :2]), "Every bit needs its basis"),
        (([ZEROS[0], np.zeros((3, 4))],) * 2, "State 1 has 4 qubits and state 0 has 2"),
        ((ZEROS[:0], ZEROS[:0]), "not empty"),
        ((ZEROS.astype(str), ZEROS), "must be numbers"),
        ((3, 3), "must be numbers"),
        ((ZEROS, ZEROS, [3, 4]), "numbers of shots"),
    ],
)
def test_bad_shadows_are_refused(arguments, message):
    with pytest.raises(QanomError, match=message):
        Shadows(*arguments)


@pytest.mark.parametrize("word", ["X", "XQ", "xz", 5])
def test_bad_strings_are_refused(word):
    with pytest.raises(QanomError, match="A Pauli string has"):
        Shadows(ZEROS, ZEROS).expectations([word])


def test_shared_settings_give_pauli_values():
    rng = np.random.default_rng(0)
    vector = random_state(2, rng)
    turns = np.array(
        [
            [cirq.testing.random_unitary(2, random_state=int(rng.integers(2**31))) for _ in "ab"]
            for _ in range(3000)
        ]
    )
    outcomes = [rng.choice(4, 4, p=abs(np.kron(*turn) @ vector) ** 2) for turn in turns]
    seen = PauliStrings(np.array([[1, 0]])).observe(RandomizedShots([outcomes], 2, turns))
    exact = [np.vdot(vector, string(b + a) @ vector).real for a, b in product("XYZ", repeat=2)]
    assert abs(seen.mean[0, 0] - exact).max() < 4 * np.sqrt(9 / 3000)
