"""The packed container, against the same operations on plain bits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError
from qanom.shots import Measurements
from qanom.shots.joining import concatenate, natural_order

seeds, widths = st.integers(0, 2**32 - 1), st.sampled_from([1, 3, 8, 9, 17, 33, 64, 70, 1024])


def ragged(rng, width):
    """With ones in the padding, which nothing may count."""
    bits, counts = rng.integers(0, 2, (3, 2, 70, width)), rng.integers(1, 71, (3, 2))
    taken = np.arange(70) < counts[..., None]
    bits[~taken] = 1
    return replace(Measurements.of_bits(bits), counts=counts), bits, taken


@given(seeds, widths)
def test_subsets_parities_weights_and_histograms(seed, width):
    rng = np.random.default_rng(seed)
    shots, bits, taken = ragged(rng, width)
    qubits = rng.permutation(width)[:3]
    assert shots.packed.shape == (3, 2, 70, -(-width // 8))
    assert np.array_equal(shots.subset(qubits).bits, bits[..., qubits])
    assert np.array_equal(shots.weights(), bits.sum(axis=3) * taken)
    signs = (1 - 2 * bits[..., qubits]).prod(axis=3)
    assert np.allclose(shots.parities(qubits[None])[:, 0], signs.mean(axis=2, where=taken))
    outcomes = bits[..., qubits] @ 2 ** np.arange(len(qubits))[::-1]
    hits = (outcomes[..., None] == np.arange(2 ** len(qubits))) & taken[..., None]
    assert np.array_equal(shots.subset(qubits).histogram(), hits.sum(axis=2))


@given(seeds, st.integers(1, 64))
def test_an_integer_has_qubit_0_as_its_highest_bit(seed, width):
    shots, bits, _ = ragged(np.random.default_rng(seed), width)
    integers = shots.integers()
    assert int(integers[1, 1, 0]) == int("".join(map(str, bits[1, 1, 0])), 2)
    assert np.array_equal(Measurements.of_integers(integers, width).bits, bits)


@given(seeds)
def test_regrouping_keeps_each_shot_with_its_basis(seed):
    def listed(shots):
        single = shots.one_shot_a_setting()
        rows = np.dstack([single.bases_by_item, single.bits[:, :, 0]]).tolist()
        return [sorted(item[:count]) for item, count in zip(rows, shots.n_shots, strict=True)]

    rng = np.random.default_rng(seed)
    parts = [replace(ragged(rng, 2)[0], bases=rng.integers(0, 3, (n, 2, 2))) for n in (1, 3)]
    assert listed(concatenate(parts).by_basis()) == listed(parts[0]) + listed(parts[1])


def test_qubits_are_matched_by_name_or_else_by_order():
    shots = replace(ragged(np.random.default_rng(0), 3)[0], names=("a", "b", "c"))
    assert np.array_equal(concatenate([shots, shots.subset([2, 0, 1])]).bits[3:], shots.bits)
    assert np.array_equal(
        concatenate([shots, replace(shots, names=tuple("zyx"))]).bits[3:], shots.bits
    )
    with pytest.raises(QanomError, match="have d in place of a"):
        concatenate([shots, replace(shots, names=("b", "c", "d"))])
    assert natural_order(["q(10)", "q(-1)", "q(2)", "q(-3)"]) == [3, 1, 2, 0]


@pytest.mark.parametrize("qubits", [[0, 5], [-1], []])
def test_a_subset_of_qubits_that_were_not_measured_is_refused(qubits):
    with pytest.raises(QanomError, match="subset"):
        Measurements.of_bits(np.ones((1, 1, 2, 3), int)).subset(qubits)


def test_eigenvalues_are_not_taken_for_bits():
    with pytest.raises(QanomError, match="never negative"):
        Measurements.of_bits(np.array([[[[1, -1]]]]))
