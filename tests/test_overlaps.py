import numpy as np
import pytest

from qanom import QanomError, estimate_overlaps

OUTCOMES = np.random.default_rng(0).binomial(7, [[[0.2]], [[0.4]], [[0.7]]], (3, 6, 9))


def by_definition(outcomes, width):
    """Each setting's mean of D (-2)^-Hamming over pairs of different shots: (i, j, setting)."""
    first, second = outcomes[:, None, :, :, None], outcomes[None, :, :, None, :]
    terms = 2.0**width * (-0.5) ** np.bitwise_count(first ^ second)
    same_shot = np.eye(len(outcomes))[:, :, None, None, None] * np.eye(outcomes.shape[2])
    return terms.mean(axis=(3, 4), where=same_shot == 0)


def test_values_and_error_bars_follow_the_definition():
    found, terms = estimate_overlaps(OUTCOMES, 3), by_definition(OUTCOMES, 3)
    np.testing.assert_allclose(found.value, terms.mean(-1), atol=1e-12)
    np.testing.assert_allclose(found.stderr, terms.std(-1, ddof=1) / np.sqrt(6), atol=1e-12)


@pytest.mark.parametrize(("bit_order", "bits"), [("big", OUTCOMES >> 1), ("little", OUTCOMES & 3)])
def test_the_bit_order_decides_which_qubits_a_subset_takes(bit_order, bits):
    found = estimate_overlaps(OUTCOMES, 3, bit_order=bit_order, qubits=[0, 1])
    np.testing.assert_allclose(found.value, by_definition(bits, 2).mean(-1), atol=1e-12)


@pytest.mark.parametrize("bit_order", ["big", "little"])
def test_trapped_ion_shots_give_the_authors_30_purities_and_errors(shared_data, bit_order):
    with np.load(shared_data / "trapped_ions.npz") as ions:
        outcomes, purity, stderr = ions["outcomes"][:3], ions["purity"], ions["purity_stderr"]
    if bit_order == "little":
        outcomes = np.array([int(f"{value:010b}"[::-1], 2) for value in range(1024)])[outcomes]
    for k in range(10):
        found = estimate_overlaps(outcomes, 10, bit_order=bit_order, qubits=range(k + 1))
        for ours, theirs in (
            (np.diag(found.value), purity),
            (found.purity, purity),
            (np.diag(found.stderr), stderr),
            (found.purity_stderr, stderr),
        ):
            np.testing.assert_allclose(ours, theirs[:, k], rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        (OUTCOMES[0], {}, r"\(point, setting, shot\)"),
        (OUTCOMES / 1, {}, "whole numbers"),
        ([[[0, 1], [0]]], {}, "the same number of settings and shots"),
        (OUTCOMES + 8, {}, "does not fit 3 qubits"),
        (-OUTCOMES, {}, "does not fit 3 qubits"),
        (OUTCOMES[..., :1], {}, "at least 2 shots"),
        (OUTCOMES, {"bit_order": "middle"}, "big, little"),
        (OUTCOMES, {"qubits": [3]}, "from 0 to 2"),
        (OUTCOMES, {"mitigation": "depolarizing"}, "no mitigation"),
    ],
)
def test_bad_input_is_named(outcomes, options, message):
    with pytest.raises(QanomError, match=message):
        estimate_overlaps(outcomes, 3, **options)
