import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError
from qanom.measurements import Counts, Measurements, packed


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "numpy"])
@given(st.sampled_from([1, 2, 7, 8, 9, 16, 17, 64, 65, 156]), st.integers(0, 3), st.integers(0, 99))
def test_every_route_sums_the_shots_and_not_their_padding(compiled, width, weight, seed):
    rng = np.random.default_rng(seed)
    bits, counts = rng.random((3, 2, 300, width)) < 1.5 / (1 + width), rng.integers(1, 301, (3, 2))
    shots = Measurements(np.packbits(bits, axis=3), width, counts)
    taken, factors = np.arange(300) < counts[..., None], rng.uniform(0.5, 1.1, (width, 2))
    products = np.where(bits, factors[:, 1], factors[:, 0]).prod(axis=3) * taken
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed, "_FEW_SHOTS", 0 if compiled else 10**9)
        patch.setattr(packed, "is_warm", lambda: compiled)
        counted = [Counts("histogram", shots.histogram(), counts, width)] if width < 10 else []
        for each in (shots, *counted):
            assert (each.ones() == (bits & taken[..., None]).sum(axis=2)).all()
            assert (each.n_within(weight) == ((bits.sum(axis=3) <= weight) & taken).sum(2)).all()
            first = each.sums(lambda bits: bits[0][..., None])[..., 0]
            assert (first == (bits[..., 0] & taken).sum(axis=2)).all()
    assert np.allclose(shots.product_moments(factors), (products[..., None] ** [1, 2]).sum(axis=2))


@pytest.mark.parametrize("outcomes", [[4], [-1], [0.5]])
def test_integers_that_do_not_fit_are_refused(outcomes):
    with pytest.raises(QanomError, match="not integers of 2 bits"):
        Measurements.of_integers(np.array([[outcomes]]), 2)
