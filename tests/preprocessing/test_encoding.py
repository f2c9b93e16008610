import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from qanom import IQPFeatureMap, QuantumKernel, make_detector
from qanom.detectors.preprocessing import fit_encoding

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(300, 8)) @ RNG.normal(size=(8, 8)) + 10


def angles(rows, train=ROWS, method="auto", width=4, scale="auto", n_rotations=0):
    encoding = fit_encoding(train, method, width, scale, 1.0, n_rotations, seed=0)
    return encoding.angles(encoding.condition(rows))


def test_the_papers_preprocessing_is_scaling_then_pca():
    components = PCA(4).fit_transform(StandardScaler().fit_transform(ROWS))
    components *= np.sign(components[abs(components).argmax(axis=0), range(4)])
    assert np.allclose(angles(ROWS, method="paper", scale=0.1), 0.1 * components)
    whitened = StandardScaler().fit_transform(components) / 2
    assert np.allclose(angles(ROWS, method="paper-whitened", scale=1.0), whitened)


@given(st.lists(st.floats(-1e308, 1e308), min_size=8, max_size=8), st.sampled_from([0, 2]))
def test_angles_are_bounded(row, n_rotations):
    assert abs(angles(np.array([row]), n_rotations=n_rotations)).max() < np.pi / 2


@given(st.integers(0, 299), st.sampled_from([0, 2]))
def test_a_row_has_the_same_bits_alone_as_in_a_batch(row, n_rotations):
    together = angles(ROWS, n_rotations=n_rotations)
    assert np.array_equal(angles(ROWS[[row]], n_rotations=n_rotations)[0], together[row])


def test_the_units_of_columns_do_not_matter():
    converted = ROWS * 10.0 ** np.arange(-4, 4) - 3
    assert np.allclose(angles(converted, converted), angles(ROWS), atol=1e-8)


def test_what_pca_discards_moves_the_residual():
    flat = RNG.normal(size=(300, 2)) @ RNG.normal(size=(2, 8)) + 0.01 * RNG.normal(size=(300, 8))
    off_plane = flat.mean(axis=0) + np.linalg.svd(flat - flat.mean(axis=0))[2][-1]
    assert angles(off_plane[None], flat, width=3)[0, -1] > angles(flat, flat, width=3)[:, -1].max()


@pytest.mark.parametrize(("qubits", "layers"), [(2, 2), (6, 2), (8, 1), (6, 6)])
def test_the_automatic_scale_keeps_typical_rows_close_but_apart(qubits, layers):
    pilot = make_detector(detector="bagging", qubits=qubits, layers=layers).pilot_angles(ROWS, 60)
    assert 0.75 < np.median(QuantumKernel(IQPFeatureMap(layers), "exact")(pilot)) < 0.95


def test_the_automatic_scale_needs_no_simulation():
    pilot = make_detector(detector="bagging", qubits=32).pilot_angles(
        RNG.normal(size=(200, 50)), 100
    )
    assert np.sqrt((pilot**2).sum(axis=1).mean()) == pytest.approx(0.6, rel=0.3)
