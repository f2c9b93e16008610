"""Estimates are right for any scheme of bases, and what the shots cannot show is no number."""

from functools import reduce
from itertools import product

import cirq
import numpy as np
import pytest
import xarray
from scipy.stats import unitary_group

from qanom import QanomError, Shadows, StateDetector
from qanom.protocols.randomized.designs import draw_axes
from qanom.shots.schemes import scheme_of
from qanom.states import RandomizedShots, state_kernel
from qanom.states.overlaps import overlaps_of
from tests.states.physics import EIGEN, random_state, sample, shadows_of, string

KETS = [random_state(3, np.random.default_rng(seed)) for seed in (1, 2)]
WORDS = list(map("".join, product("IXYZ", repeat=3)))
EXACT = np.array([[np.vdot(ket, string(word) @ ket).real for word in WORDS] for ket in KETS])
OVERLAP = abs(np.vdot(*KETS)) ** 2
EVERY_BASIS = np.array(list(product(range(3), repeat=3)))
SHOTS = 27 * 200
SCHEMES = {
    "uniform": lambda rng: rng.integers(0, 3, (SHOTS, 3)),
    "biased": lambda rng: rng.choice(3, (SHOTS, 3), p=[0.2, 0.2, 0.6]),
    "derandomized": lambda rng: np.resize([[0, 0, 0], [2, 2, 2], [0, 1, 2], [2, 2, 2]], (SHOTS, 3)),
    "array": lambda rng: EVERY_BASIS[EVERY_BASIS.sum(axis=1) % 3 == 0].repeat(600, axis=0),
    "tomography": lambda rng: EVERY_BASIS.repeat(200, axis=0),
    "X and Z": lambda rng: np.repeat([[0, 0, 0], [2, 2, 2]], SHOTS // 2, axis=0),
    "X, Y and Z": lambda rng: np.tile(np.arange(3).repeat(600), (3, 3)).T,
    "one basis": lambda rng: np.full((SHOTS, 3), 2),
}


def measured(scheme):
    rng = np.random.default_rng(0)
    bases = SCHEMES[scheme](rng)
    return Shadows([sample(ket, bases, rng) for ket in KETS], bases)


def fitting(shadows):
    """The shots that fit each of `WORDS`."""
    letters = np.array([["XYZI".index(letter) for letter in word] for word in WORDS])[:, None]
    return ((letters == shadows.bases[0]) | (letters == 3)).all(axis=2).sum(axis=1)


def under(turns, shots, rng):
    """Outcomes (state, setting, shot)."""
    shares = [[abs(reduce(np.kron, turn) @ ket) ** 2 for turn in turns] for ket in KETS]
    return np.array([[rng.choice(8, shots, p=p) for p in state] for state in shares])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_string_has_its_value_or_none(scheme):
    shadows = measured(scheme)
    found, counts = shadows.expectations(WORDS), fitting(shadows)
    assert (np.isnan(found) == (counts == 0)).all()
    assert np.nanmax(abs(found - EXACT) * np.sqrt(counts)) < 4


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_kernel_of_marginals_sums_over_what_is_shown(scheme):
    shadows, weights = measured(scheme), 3.0 ** np.array([word.count("I") - 2 for word in WORDS])
    exact = np.exp(-(weights * (fitting(shadows) > 1)) @ np.diff(EXACT, axis=0)[0] ** 2 / 3)
    kernel = state_kernel(shadows)
    assert abs(kernel["value"][0, 1] - exact) < 4 * kernel["stderr"][0, 1] < 0.1


@pytest.mark.parametrize("scheme", ["uniform", "biased", "tomography"])
def test_whole_states_from_bases_that_show_every_string(scheme):
    estimate = overlaps_of(measured(scheme).measurements)
    error = abs(estimate.value - [[1, OVERLAP], [OVERLAP, 1]])
    assert (error < 4 * estimate.stderr()).all() and estimate.stderr().max() < 0.07

    # The shadow kernel's mean over uniform bases, from the exact chances of all snapshots.
    vectors = EIGEN.reshape(6, 2)
    snapshots = 3 * np.einsum("ai,aj->aij", vectors, vectors.conj()) - np.eye(2)
    factor = np.exp(np.einsum("aij,bji->ab", snapshots, snapshots).real / 3)
    chances = abs(np.array(KETS) @ reduce(np.kron, [vectors.conj()] * 3).T) ** 2 / 27
    means = chances @ reduce(np.kron, [factor] * 3) @ chances.T
    kernel = state_kernel(measured(scheme), kernel="shadow")
    error = abs(kernel["value"][0, 1] - np.exp(means[0, 1] - means.trace() / 2))
    assert error < 4 * kernel["stderr"][0, 1] < 0.1


@pytest.mark.parametrize("scheme", ["derandomized", "array", "X and Z", "X, Y and Z", "one basis"])
@pytest.mark.parametrize("kernel", ["overlap", "shadow"])
def test_other_bases_show_no_whole_state(scheme, kernel):
    with pytest.raises(QanomError, match="needs random bases, or two shots in each of the 3"):
        state_kernel(measured(scheme), kernel=kernel)


def test_an_array_shows_the_subsets_that_it_covers():
    reduced = [cirq.density_matrix_from_state_vector(ket, [0, 2]) for ket in KETS]
    estimate = overlaps_of(measured("array").measurements, qubits=[0, 2])
    exact = np.einsum("aij,bji->ab", reduced, reduced).real
    assert (abs(estimate.value - exact) < 4 * estimate.stderr()).all()


def test_tomography_has_no_bias_and_its_error_bars_are_the_scatter():
    rng, bases, runs = np.random.default_rng(0), EVERY_BASIS.repeat(40, axis=0), 60
    shadows = Shadows([sample(ket, bases, rng) for ket in KETS for _ in range(runs)], bases)
    estimate = overlaps_of(shadows.measurements)
    for offset, exact in ((0, 1), (runs, OVERLAP)):
        value, stderr = (np.diag(block, offset) for block in (estimate.value, estimate.stderr()))
        assert abs(value.mean() - exact) < 4 * value.std() / np.sqrt(len(value))
        assert 0.7 < stderr.mean() / value.std() < 1.5


@pytest.mark.parametrize("estimator", ["cross", "shadow"])
@pytest.mark.parametrize("frame", ["Pauli", "flipped", "tilted"])
def test_the_command_finds_a_pure_state_in_all_bases(qanom, estimator, frame):
    tilt = unitary_group.rvs(2, random_state=0) if frame == "tilted" else np.eye(2)
    turns = EIGEN[EVERY_BASIS].conj()[..., :: -1 if frame == "flipped" else 1, :] @ tilt
    np.savez("lab.npz", outcomes=under(turns, 1000, np.random.default_rng(0)), unitaries=turns)
    qanom("import lab.npz --bit-order big -o run")
    qanom(f"export run --estimator {estimator} -o kernel.h5")
    kernel = xarray.load_dataset("kernel.h5")
    assert (abs(kernel["value"] - [[1, OVERLAP], [OVERLAP, 1]]) < 4 * kernel["stderr"]).all()
    assert kernel["stderr"].max() < 0.03


def test_under_unitaries_a_string_has_its_value_or_none():
    rng, turns = np.random.default_rng(0), unitary_group.rvs(2, 60, 0).reshape(20, 3, 2, 2)
    turns[:, 2] = turns[0, 2]  # qubit 2 is measured along one tilted axis
    found = Shadows.of(RandomizedShots(under(turns, 20_000, rng), 3, turns)).expectations(WORDS)
    assert (np.isnan(found) == [word[2] != "I" for word in WORDS]).all()
    # Least squares on 20 settings amplify one setting's error of 0.007 by a factor near 1.
    assert np.nanmax(abs(found - EXACT)) < 0.04


def test_saved_shadows_are_what_they_were():
    ghz = np.zeros((2, 64))
    ghz[:, 0], ghz[:, -1] = 1, [1, -1]
    before = StateDetector().measure(ghz / np.sqrt(2))
    words = ["XXXXXX", "ZZIIII", "XXXXXY"]
    for shadows in (before, Shadows(before.bits, before.bases)):
        np.testing.assert_array_equal(
            shadows.expectations(words), [[1, 1, np.nan], [-1, 1, np.nan]]
        )
        with pytest.raises(QanomError, match="needs random bases"):
            state_kernel(shadows, kernel="overlap")


def test_states_without_a_common_basis_are_not_compared():
    bits = np.random.default_rng(0).integers(0, 2, (5, 30, 2))
    in_z, in_x = (Shadows(bits, np.full((30, 2), basis)) for basis in (2, 0))
    assert state_kernel(in_z, in_x)["value"].isnull().all()
    with pytest.raises(QanomError, match="other bases than the training states"):
        StateDetector().fit(in_z).p_values(in_x)


def test_strings_that_only_one_side_shows_do_not_count():
    uniform = shadows_of(KETS[:1], SHOTS, np.random.default_rng(1))
    kernel = state_kernel(uniform, measured("one basis")[0])
    assert abs(kernel["value"].item() - 1) < 4 * kernel["stderr"].item() < 0.02


@pytest.mark.parametrize("design", ["pauli", "haar"])
@pytest.mark.parametrize(("width", "count"), [(1, 30), (2, 8), (3, 10), (10, 300), (60, 8)])
def test_random_settings_are_taken_for_random(design, width, count):
    assert scheme_of(draw_axes(design, width, count, seed) for seed in range(200)) == "random"


def test_one_biased_qubit_and_repeated_settings_are_noticed():
    axes = draw_axes("pauli", 60, 500, 0)
    assert scheme_of([np.tile(axes[:250], (2, 1, 1))]) == "uneven"
    axes[:200, 55] = [0, 0, 1]
    assert scheme_of([axes]) == "uneven"
    assert scheme_of([draw_axes("orthogonal", 6, 81, 0)]) == "even"


@pytest.mark.parametrize(("width", "count"), [(1, 24), (4, 10)])
def test_random_bases_that_leave_out_y_show_no_purity(width, count):
    rng = np.random.default_rng(0)
    bases = rng.permuted(np.resize([0, 2, 2, 0, 0], (width, count)), axis=1).T.repeat(50, axis=0)
    along_y = Shadows(rng.integers(0, 2, bases.shape), bases)
    assert along_y.purity()["value"].isnull().all()
    ket = reduce(np.kron, [np.array([1, 1j]) / 2**0.5] * width)
    assert along_y.fidelity(ket)["value"].isnull().all()


def test_one_tilted_setting_shows_no_overlap():
    turns = unitary_group.rvs(2, 3, random_state=0)[None]
    shots = RandomizedShots(under(turns, 100, np.random.default_rng(0)), 3, turns)
    with pytest.raises(QanomError, match="One setting shows no overlap"):
        state_kernel(shots, kernel="overlap")
