from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError, StateDetector
from qanom.states import RandomizedShots, find_boundaries, lattice_subsets
from tests.states.physics import ground_state, product_shadows

SWEEP = np.linspace(0, 1, 40)


def turned(angles, rng, width=4):
    angles = angles[:, None] + 0.3 * np.arange(width)
    return product_shadows(np.stack([np.sin(angles), 0 * angles, np.cos(angles)], 2), 500, rng)


@pytest.mark.parametrize(
    ("terms", "width"),
    [(lambda g: {"ZZ": -g, "X": -1}, 8), (lambda g: {"ZXZ": -1, "YY": g}, 9)],
    ids=["rounded", "crossing"],
)
@pytest.mark.parametrize("protocol", ["pauli", "bell"])
def test_the_interval_holds_the_least_fidelity_between_neighbours(terms, width, protocol):
    couplings = np.arange(0.02, 2, 0.08)
    states = [ground_state(terms(g), width) for g in couplings]
    step = np.argmin(abs(np.sum(np.multiply(states[1:], states[:-1]), axis=1)))
    shots = StateDetector(1000, protocol=protocol).measure(states)
    found = find_boundaries(shots, couplings).boundaries[0]
    assert found.low <= couplings[step : step + 2].mean() <= found.high < found.low + 0.6


def test_several_in_any_order_and_the_strongest_first():
    rng = np.random.default_rng(0)
    along = rng.permutation(np.repeat(SWEEP, 2))
    shadows = turned(0.4 * (along > 0.3) + 0.5 * np.tanh((along - 0.72) / 0.04), rng)
    scan = find_boundaries(shadows, along)
    strong, weak = scan.boundaries
    assert strong.low < 0.72 < strong.high and weak.low < 0.3 < weak.high < weak.low + 0.06
    assert len(scan.plot().axes[0].patches) == 2


@pytest.mark.parametrize("kind", ["still", "steady", "scattered"])
def test_none_where_nothing_changes_abruptly(kind):
    rng, found = np.random.default_rng(0), 0
    for _ in range(10):
        angles = {"still": 0 * SWEEP, "steady": SWEEP, "scattered": rng.normal(0, 0.2, 40)}[kind]
        found += bool(find_boundaries(turned(angles, rng, 6), SWEEP).boundaries)
    assert found <= 2  # at a rate of 0.05, more have a chance of 1%


def test_certain_outcomes_and_a_change_of_correlations_alone():
    bits = np.zeros((12, 1, 200, 5), bool)
    assert not find_boundaries(RandomizedShots(bits, 5)).boundaries
    bits[:] = np.random.default_rng(0).random(bits.shape) < 0.5
    bits[7:, ..., 3] = bits[7:, ..., 1]
    assert [each[1:3] for each in find_boundaries(RandomizedShots(bits, 5)).boundaries] == [(6, 7)]


def test_a_change_of_sign_that_only_all_qubits_show():
    ends = np.eye(64)[[5, -6]] / np.sqrt(2)
    shadows = StateDetector().measure([ends[0] + sign * ends[1] for sign in [1] * 9 + [-1] * 11])
    assert [each[1:3] for each in find_boundaries(shadows).boundaries] == [(8, 9)]


@given(st.floats(1e-6, 1e6), st.floats(-10, 10))
def test_the_parameters_unit_does_not_matter(unit, shift):
    shadows = turned(1.0 * (SWEEP[::4] > 0.5), np.random.default_rng(0), 1)
    ((value, *_),) = find_boundaries(shadows, unit * (np.arange(10) + shift)).boundaries
    assert value / unit - shift == pytest.approx(4.5, abs=1e-3)


def test_a_lattices_subsets_are_its_connected_sets():
    square = [(x, y) for x in range(3) for y in range(3)]
    # 12 bonds, and 6 straight and 16 bent chains of three.
    assert np.bincount(list(map(len, lattice_subsets(square)))).tolist() == [0, 9, 12, 22]
    with pytest.raises(QanomError, match="position of its own"):
        lattice_subsets([0, 0, 1])


@pytest.mark.parametrize("rate", [21, 60, 120])
def test_256_atoms(qanom, shared_data, rate):
    qanom(f"import {shared_data}/rydberg256/checkerboard_16x16_{rate}MHz_per_us.npz -o run")
    for subsets in ("auto", "lattice"):
        summary = qanom(f"analyze run --boundaries --subsets {subsets} --no-report")
        assert abs(summary["boundaries"][0]["value"] - 1.12) < 0.24


def test_the_command(qanom):
    shadows = turned(1.0 * (SWEEP > 0.5), np.random.default_rng(0))
    arrays = {"bits": shadows.bits, "bases": shadows.bases}
    np.savez("sweep.npz", **arrays, parameter=SWEEP)
    qanom("import sweep.npz -o run")
    (found,) = qanom("analyze run --boundaries")["boundaries"]
    assert (
        list(found) == ["value", "low", "high", "strength"] and found["low"] < 0.5 < found["high"]
    )
    assert pd.read_csv("run/scores.csv")["phase"].tolist() == [0] * 20 + [1] * 20
    assert Path("run/report.html").read_text().count("<img") == 1
    both = qanom("analyze run --boundaries --train-rows 0:19 --no-report")
    assert both["boundaries"] == [found] and both["flagged"] >= 20
    assert "boundaries" not in qanom("analyze run --no-report")
    assert "needs an array positions" in qanom.refuses("analyze run --boundaries --subsets lattice")
    np.savez("few.npz", **arrays, parameter=SWEEP.round())
    qanom("import few.npz -o few")
    assert "5 or more values" in qanom.refuses("analyze few --boundaries")
