from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from qanom import IQPFeatureMap, QuantumKernel
from qanom.backends.statevector import StatevectorBackend
from qanom.core import native
from qanom.devices.simulation.sampling import draw, draw_counts
from qanom.measurements import Counts
from qanom.protocols import InversionTest, RandomizedMeasurements, SwapTest
from tests.simulation.reference import assert_drawn_from, cirq_probabilities, job_of, rows

SEEDS = np.random.default_rng(0).integers(2**63, size=20_000, dtype=np.uint64)


@pytest.mark.parametrize("size", [2, 8, 512])
def test_shots_and_counts_follow_uneven_probabilities_with_zeros(size):
    probabilities = np.random.default_rng(0).dirichlet(np.full(size, 0.3), 4)
    probabilities[1, ::2], probabilities[2], probabilities[3] = 0, 1, np.arange(size) == 1
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    outcomes = draw(probabilities, SEEDS[:4], 200_000, 0)
    assert_drawn_from(np.array([np.bincount(o, minlength=size) for o in outcomes]), probabilities)
    counts = draw_counts(probabilities, SEEDS[:4], 10**8, 0)
    assert (counts.sum(axis=1) == 10**8).all()
    assert_drawn_from(counts, probabilities)


@pytest.mark.parametrize(("shots", "p"), [(5, 0.3), (1000, 0.004), (25, 0.5), (300, 0.93)])
def test_counts_have_the_whole_binomial_distribution(shots, p):
    hits = draw_counts(np.tile([p, 1 - p], (len(SEEDS), 1)), SEEDS, shots, 0)[:, 0]
    law = stats.binom.pmf(np.arange(shots + 1), shots, p)
    assert_drawn_from(np.bincount(hits, minlength=shots + 1), law)


def test_successive_shots_and_neighbouring_seeds_are_independent():
    first, second = draw(np.full((2, 4), 0.25), np.array([7, 8], np.uint64), 100_000, 0)
    for pairs in (4 * first[::2] + first[1::2], 4 * first + second):
        assert_drawn_from(np.bincount(pairs), np.full(16, 1 / 16))


def test_later_shots_continue_the_earlier_ones():
    probabilities = np.full((3, 8), 1 / 8)
    whole = draw(probabilities, SEEDS[:3], 100, 0)
    np.testing.assert_array_equal(draw(probabilities, SEEDS[:3], 60, 40), whole[:, 40:])


@pytest.mark.parametrize("protocol", [InversionTest(), SwapTest(), SwapTest(destructive=True)])
def test_tallies_drawn_from_the_fidelity_follow_the_whole_circuit(protocol):
    job = replace(job_of(protocol, IQPFeatureMap(), 3, shots=10**7), form="tally")
    probabilities = cirq_probabilities(job)
    shares = Counts(
        "histogram",
        probabilities[:, None],
        np.ones((len(probabilities), 1)),
        protocol.n_measured(3),
    )
    hit = protocol.tallied(shares, 3)[:, 0]
    hits = StatevectorBackend().run(job).shots.data[:, 0]
    assert_drawn_from(np.hstack([hits, 10**7 - hits]), np.hstack([hit, 1 - hit]))


def test_the_swap_test_runs_where_its_register_could_not_be_simulated():
    X = rows(2, 14, spread=0.15)
    found = QuantumKernel(IQPFeatureMap(1, entanglement="none"), SwapTest(10_000))(X)[0, 1]
    assert found == pytest.approx(np.prod(np.cos((X[0] - X[1]) / 2) ** 2), abs=4.5 / 100)


@pytest.mark.parametrize(("form", "shots"), [("outcomes", 3000), ("histogram", 10**6)])
def test_one_and_two_threads_give_the_same_shots(form, shots, monkeypatch):
    pools, start_pool = [], native.ThreadPoolExecutor
    monkeypatch.setattr(native, "ThreadPoolExecutor", lambda n: pools.append(n) or start_pool(n))
    monkeypatch.setattr(native, "_cores", lambda: 2)
    job = job_of(RandomizedMeasurements(), IQPFeatureMap(), 7, shots, n_items=15, n_settings=27)
    results = []
    for threads, n_pools in (("1", 0), ("2", 2)):  # one pool simulates, and one samples
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(StatevectorBackend().run(replace(job, form=form)).shots)
        assert len(pools) == n_pools and results[-1].form == form
    np.testing.assert_array_equal(results[0].histogram(), results[1].histogram())


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_bell_outcomes_from_two_states_are_those_of_the_whole_circuit(width):
    job = job_of(SwapTest(destructive=True), IQPFeatureMap(), width, 50_000)
    outcomes = StatevectorBackend().run(job).shots.integers()[:, 0]
    counts = np.array([np.bincount(row, minlength=4**width) for row in outcomes])
    assert_drawn_from(counts, cirq_probabilities(job))
