"""Error bars on a device, where the calibration's own shots count too."""

import numpy as np
import pytest

from benchmarks import error_bars
from benchmarks.error_bars import LANES, PROTOCOLS
from qanom import IQPFeatureMap, QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.protocols import InversionTest, ProjectedKernel
from tests.simulation.reference import rows


def assert_covers(shares):
    """92 to 98%, give or take two standard errors over the runs."""
    assert abs(np.mean(shares) - 0.95) <= 0.03 + 2 * np.std(shares) / np.sqrt(len(shares))


@pytest.mark.parametrize("name", [name for name in PROTOCOLS if "shadow" not in name])
def test_error_bars_cover_entries_and_purities_on_lanes(name):
    runs = [error_bars.entries_and_purities(PROTOCOLS[name], LANES, seed) for seed in range(24)]
    for key in runs[0].keys() - {"shots alone"}:
        assert_covers([run[key] for run in runs])
    if "Randomized" not in name:  # it has no known row, and so little error from its calibration
        assert np.mean([run["shots alone"] for run in runs]) < 0.85


@pytest.mark.parametrize("name", ["Inversion test", "Projected"])
def test_error_bars_cover_scores_on_lanes(name):
    assert_covers([error_bars.scores(PROTOCOLS[name], LANES, seed)["scores"] for seed in range(24)])


def test_the_error_of_a_readout_calibration_follows_the_binomial_formula():
    """K = (P(0) - p₁) / (1 - p₀ - p₁), where each rate p of misreading is from 10,000 shots."""
    p0, p1, X = 0.05, 0.15, rows(5, 1, spread=1.0)
    kernel = QuantumKernel(
        IQPFeatureMap(1), InversionTest(10**4), NoisyBackend(0, (p0, p1)), mitigation="readout"
    )
    found, K = kernel.block(X), np.cos(np.subtract.outer(*[X[:, 0]] * 2) / 2) ** 2
    variance = (K**2 * p0 * (1 - p0) + (1 - K) ** 2 * p1 * (1 - p1)) / 10**4 / (1 - p0 - p1) ** 2
    # The measured rates, which stand in for these, are off by up to a tenth.
    np.testing.assert_allclose(found.stderr() ** 2 - found.shot_noise() ** 2, variance, rtol=0.15)


def test_rows_share_the_calibrations_error_and_their_distances_leave_it_out():
    backend = NoisyBackend(0, 0.1)
    kernel, X = QuantumKernel(None, ProjectedKernel(10**6), backend, keep="counts"), rows(2, 2)
    value, variance = kernel.coordinates(X)
    assert variance.max() <= 1e-6 / 0.78**2
    shifts = np.array(list(kernel.calibration_shifts(X)))
    expected = ((1 + value) ** 2 + (1 - value) ** 2) * 0.09 / 10**4 / 0.8**2
    np.testing.assert_allclose((shifts**2).sum(axis=0), expected, rtol=0.15)
    squared = ((value[0] - value[1]) ** 2).sum() - variance.sum()
    assert kernel(X)[0, 1] == pytest.approx(np.exp(-kernel.protocol.gamma * squared), rel=1e-12)


def test_a_rows_entries_share_the_error_of_its_diagonal():
    X = rows(41, 2, spread=0.05)

    def mean_entry(seed):
        backend = error_bars.device(1, True)
        kernel = QuantumKernel(None, InversionTest(), backend, twirls=0, random_state=seed)
        return kernel.block(X[:1], X[1:])

    measured = np.std([mean_entry(seed).value.mean() for seed in range(50)], ddof=1)
    replicates = mean_entry(0).replicates(np.random.default_rng(0))
    # Independent entries would give a third of it. The two spreads have errors of 10% and 5%.
    assert np.std([next(replicates).mean() for _ in range(200)]) == pytest.approx(measured, 0.35)
