from functools import reduce
from itertools import product

import numpy as np
import pytest

from qanom import QanomError
from qanom.shots.products import OVERLAP, mean_products
from qanom.states import Shadows, state_kernel
from tests.states.physics import EIGEN, product_shadows, random_state, sample, shadows_of, string


def pairs_of(first, second, count, shots, rng, **options):
    """Independent estimates of one entry, and their error bars."""
    sides = (shadows_of([vector] * count, shots, rng) for vector in (first, second))
    kernel = state_kernel(*sides, **options)
    return np.diag(kernel["value"]), np.diag(kernel["stderr"])


def test_the_distance_of_marginals_has_no_bias():
    rng = np.random.default_rng(0)
    first, second = random_state(2, rng), random_state(2, rng)
    exact = sum(
        3.0 ** (word.count("I") - 1)
        * (np.vdot(first, string(word) @ first) - np.vdot(second, string(word) @ second)).real ** 2
        for word in product("IXYZ", repeat=2)
    )
    value, stderr = pairs_of(first, second, 300, 90, rng)
    squares = -2 * np.log(value)
    # Shot noise would add 2 (6 × 3 + 9 × 9 / 3) / 90 = 1, less for sharp values.
    assert abs(squares.mean() - exact) < 4 * squares.std() / np.sqrt(300) < 0.3
    assert 0.7 < np.sqrt(np.mean(stderr**2)) / value.std() < 1.4


@pytest.mark.parametrize("width", [3, 70])
def test_the_shadow_kernel_is_its_formula(width):
    rng = np.random.default_rng(0)
    bits, bases = rng.integers(0, 2, (2, 9, width)), rng.integers(0, 3, (2, 9, width))
    vectors = EIGEN[bases, bits]
    snapshots = 3 * np.einsum("stqi,stqj->stqij", vectors, vectors.conj()) - np.eye(2)
    terms = np.exp(0.7 * np.einsum("atqij,buqji->abtu", snapshots, snapshots).real / width)
    means = terms[:, :, ~np.eye(9, dtype=bool)].mean(axis=2)
    found = state_kernel(Shadows(bits, bases), kernel="shadow", gamma=0.7)["value"].values
    assert np.allclose(found[0, 1], np.exp(means[0, 1] - means.trace() / 2)) and found[0, 0] == 1


@pytest.mark.parametrize("run", [1, 5])
def test_overlaps_have_no_bias_where_bases_are_shared_or_repeated(run):
    rng, found = np.random.default_rng(0), []
    vectors = random_state(2, rng), random_state(2, rng)
    for _ in range(300):
        bases = rng.integers(0, 3, (20, 2)).repeat(run, axis=0)
        shadows = Shadows([sample(vector, bases, rng) for vector in vectors], bases)
        found.append(mean_products(*[shadows.measurements] * 2, OVERLAP).between[0, 0])
    error = np.mean(found, axis=0) - [1, abs(np.vdot(*vectors)) ** 2]
    assert (abs(error) < 4 * np.std(found, axis=0) / np.sqrt(300)).all()


@pytest.mark.parametrize("kernel", ["shadow", "overlap"])
def test_error_bars_are_the_scatter(kernel):
    rng = np.random.default_rng(1)
    value, stderr = pairs_of(*(random_state(2, rng) for _ in "ab"), 50, 200, rng, kernel=kernel)
    assert 0.65 < np.sqrt(np.mean(stderr**2)) / value.std() < 1.5


@pytest.mark.parametrize("kernel", ["marginals", "shadow", "overlap"])
def test_a_purer_state_is_not_more_similar(kernel):
    bloch = np.array([0.4, 0.4, 1.0])[:, None, None] * np.array([[0, 0, 1.0]] * 2)
    value = state_kernel(product_shadows(bloch, 2000, np.random.default_rng(0)), kernel=kernel)
    like, purer = value["value"].values[0, 1:]
    assert abs(like - 1) < 0.03 and purer < 0.95


def test_the_overlap_of_mixed_states_is_normalised():
    bloch = np.array([[[0.6, 0, 0], [0, 0, 0.8]], [[0, 0.5, 0], [0, 0, 0.5]]])
    kernel = state_kernel(product_shadows(bloch, 4000, np.random.default_rng(0)), kernel="overlap")
    traces = reduce(np.multiply, (1 + np.einsum("aqi,bqi->qab", bloch, bloch)) / 2)
    exact = traces[0, 1] / np.sqrt(traces[0, 0] * traces[1, 1])
    assert abs(kernel["value"][0, 1] - exact) < 4 * kernel["stderr"][0, 1] < 0.15


def test_what_cannot_be_computed_is_refused():
    fixed = Shadows(np.zeros((2, 8, 2)), np.zeros((8, 2)))
    with pytest.raises(QanomError, match="needs random bases"):
        state_kernel(fixed, kernel="shadow")
    with pytest.raises(QanomError, match="pairs of shots"):
        state_kernel(
            Shadows(*np.random.default_rng(0).integers(0, [[[[2]]], [[[3]]]], (2, 2, 600_000, 1))),
            kernel="shadow",
        )
    with pytest.raises(QanomError, match="3 qubits in place of 2"):
        state_kernel(fixed, Shadows(*np.zeros((2, 8, 3))))
    with pytest.raises(QanomError, match="takes measured states"):
        state_kernel(np.eye(2))
