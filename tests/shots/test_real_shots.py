"""Real and reported files, imported as they are."""

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.optimize import curve_fit

from qanom import open_run


def test_256_atoms_across_their_transition(qanom, shared_data):
    path = shared_data / "rydberg256" / "checkerboard_16x16_60MHz_per_us.npz"
    assert qanom(f"import {path} -o run")["points"] == 24
    assert qanom("info run")["bytes"] < 24 * 500 * 256 / 6
    qanom("analyze run --train-rows 0:6 --no-report")
    scores = pd.read_csv("run/scores.csv")
    assert scores["anomaly"][scores["parameter"] > 1.12].all()
    assert "only noise" in qanom.refuses("export run --kernel overlap -o kernel.h5")
    assert "One setting" in qanom.refuses("export run --subset 0,1 -o kernel.h5")

    with np.load(path) as file:
        bits, density = file["bits"], file["density"]
    assert np.allclose(open_run("run").measurements.weights().mean(axis=(1, 2)) / 256, density)
    np.savez("z.npz", bits=bits, bases="Z")
    qanom("import z.npz -o z")
    found = open_run("z").shadows.expectations(["ZZ".ljust(256, "I"), "X".ljust(256, "I")])
    assert np.allclose(found[:, 0], (1 - 2.0 * (bits[..., 0] ^ bits[..., 1])).mean(axis=1))
    assert np.isnan(found[:, 1]).all()


def test_the_memory_error_of_56_ions(qanom, shared_data):
    path = shared_data / "quantinuum_h2" / "memory_rb_H2-1_2024_05_20.npz"
    assert qanom(f"import {path} -o run")["qubits"] == 56
    assert qanom("analyze run --train-rows 0:8 --no-report")["rows"] == 4
    with np.load(path) as file:
        expected, length = file["expected"], file["length"]
    z = open_run("run").measurements.parities(np.arange(56)[:, None])[..., 0]
    survival = (1 + (z * (1 - 2.0 * expected)).mean(axis=1)) / 2
    (_, rate), _ = curve_fit(lambda n, a, r: a * r**n + 0.5, length, survival, (0.5, 0.99))
    assert f"{(1 - rate) / 2:.1e}" == "5.0e-04"


def test_tomograms_give_the_fidelities_of_maximum_likelihood(qanom, shared_data):
    path = shared_data / "ion_tomograms" / "counts.npz"
    qanom(f"import {path} --bit-order big -o run")
    with np.load(path) as file:
        kets, published = np.tile(file["target_kets"], (2, 1)), file["fidelity_ml"].ravel()
    states = open_run("run").shadows.marginals([(0, 1, 2)])[:, 0]
    fidelities = np.einsum("si,sij,sj->s", kets.conj(), states, kets).real
    # Seven strings of at least 200 shots, each with a variance below 0.3, over 8.
    assert abs(fidelities - published).max() < 4 * np.sqrt(7 * 0.3 / 200) / 8


def test_wide_counts(qanom, shared_cases):
    for width in (50, 127):
        path = shared_cases / "wide-counts" / f"counts{width}.json"
        assert qanom(f"import {path} --bit-order little -o run{width}")["qubits"] == width
        qanom(f"export run{width} --subset 0,1 -o kernel{width}.h5")
        assert 0.25 < xarray.load_dataset(f"kernel{width}.h5")["purity"].item() < 1.3
        assert qanom(f"export run{width} -o marginals{width}.h5")["kernel"] == "marginals"


@pytest.mark.parametrize("name", ["ibm_result.json", "cirq_result.json"])
def test_the_ghz_purity_in_the_tools_own_json(qanom, shared_cases, name):
    qanom(f"import {shared_cases / 'result-json' / name} -o run")
    qanom("export run -o kernel.h5")
    assert xarray.load_dataset("kernel.h5")["purity"].item() == pytest.approx(0.949, abs=5e-4)


@pytest.mark.parametrize("name", ["measurement.txt", "signs.npz"])
def test_shadows_as_text_and_as_eigenvalues(qanom, shared_cases, name):
    qanom(f"import {shared_cases / 'shadow-files' / name} -o run")
    assert open_run("run").shadows.expectations(["ZII", "IZI", "IIZ"]).tolist() == [[-1, 1, 1]]


def test_a_ghz_state_in_biased_bases(qanom, shared_cases):
    qanom(f"import {shared_cases / 'biased-bases' / 'biased.npz'} -o run")
    assert open_run("run").shadows.expectations(["ZZI", "IZZ"]).tolist() == [[1, 1]]
