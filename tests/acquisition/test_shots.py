"""Which stored shots answer a request, and in what form they are kept."""

import tracemalloc
from dataclasses import replace

import cirq
import numpy as np
import pytest

from qanom import IQPFeatureMap
from qanom.backends.noisy import NoisyBackend
from qanom.backends.statevector import StatevectorBackend
from qanom.errors import BackendError, QanomError
from qanom.lab.forms import thin
from qanom.measurements import Counts, Measurements
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from qanom.store import FolderStore
from tests.acquisition.lab import Service, files, kernel, rows

X = rows(5)


def segments(run):
    store = FolderStore(run)
    return [store.get(name) for name in store.names("segments")]


def test_the_shots_that_came_back_are_stored_used_and_reported(tmp_path):
    service = Service(returns=1024)
    short = kernel(tmp_path, service, InversionTest(9000))
    assert short.estimate(X).equals(kernel(None, Service(), InversionTest(1024)).estimate(X))
    assert short.usage.shots == short.usage.new.shots == 15 * 1024
    (segment,) = segments(tmp_path)
    assert (segment["shots"] == 1024).all() and segment.description["requested_shots"] == 9000
    kernel(tmp_path, service, InversionTest(9000))(X)
    assert service.calls == 1


def test_a_smaller_request_uses_all_it_can_of_a_short_return(tmp_path):
    kernel(tmp_path, Service(returns=1024), InversionTest(9000))(X)
    fewer = kernel(tmp_path, None, InversionTest(1000))
    fewer(X)
    assert fewer.usage.shots == 15 * 1000


@pytest.mark.parametrize(
    ("change", "data"),
    [
        ({}, rows(5, seed=1)),
        ({}, X + 1e-6),
        ({"feature_map": IQPFeatureMap(layers=1, scale=0.5)}, X),
        ({"feature_map": IQPFeatureMap(layers=2)}, X),
        ({"protocol": SwapTest(100)}, X),
        ({"backend": NoisyBackend(0.05)}, X),
        ({"backend": NoisyBackend(0.01, 0.03)}, X),
        ({"random_state": 1}, X),
    ],
    ids=["data", "nudge", "scale", "layers", "protocol", "noise", "readout", "seed"],
)
def test_an_earlier_result_never_stands_in_for_another(tmp_path, change, data):
    usual = {"backend": NoisyBackend(0.01)} if "backend" in change else {}
    earlier = kernel(tmp_path, **usual)(X)
    shared, alone = kernel(tmp_path, **change), kernel(None, **change)
    np.testing.assert_array_equal(shared(data), alone(data))
    assert shared.usage.new == alone.usage.new
    assert not np.array_equal(shared(data), earlier)


def test_a_simulator_with_other_noise_has_its_own_shots(tmp_path):
    for rate in (0.01, 0.02):
        simulator = cirq.DensityMatrixSimulator(noise=cirq.depolarize(rate), seed=0)
        noisy = kernel(tmp_path, simulator)
        noisy(rows(1))
        assert noisy.usage.new_circuits == 1
    with pytest.raises(QanomError, match="Name the backend"):
        kernel(tmp_path, None)(rows(1))


@pytest.mark.parametrize("wrap", [float, lambda p: (p, 0.1), lambda p: {0: p}, np.atleast_1d])
def test_a_paid_sampler_with_other_settings_is_neither_mistaken_nor_charged(tmp_path, wrap):
    first, second = Service(), Service()
    first.rates, second.rates = wrap(0.1), wrap(0.2)
    kernel(tmp_path, first)(X)
    with pytest.raises(QanomError, match="same label"):
        kernel(tmp_path, second)(X)
    assert second.calls == 0


@pytest.mark.parametrize("backend", ["statevector", "noisy"])
def test_a_top_up_measures_only_the_difference_and_equals_a_fresh_run(tmp_path, backend):
    kernel(tmp_path, backend, RandomizedMeasurements(3, 20))(X[:3])
    kernel(tmp_path, backend, RandomizedMeasurements(6, 30))(X[2:4])
    more, fresh = (kernel(s, backend, RandomizedMeasurements(9, 50)) for s in (tmp_path, None))
    np.testing.assert_allclose(more(X), fresh(X), rtol=0, atol=1e-12)
    assert more.usage.new.shots == 5 * 9 * 50 - 2 * 3 * 20 - 2 * 6 * 30
    assert (more.usage.circuits, more.usage.shots) == (fresh.usage.circuits, fresh.usage.shots)


def test_a_paid_top_up_buys_only_the_difference(tmp_path):
    service = Service()
    kernel(tmp_path, service)(X[:3])
    more = kernel(tmp_path, service, InversionTest(250), max_shots=15 * 250)
    more(X)
    assert service.shots == more.usage.shots == 15 * 250 and more.usage.circuits == 15


@pytest.mark.parametrize("keep", ["bitstrings", "counts"])
def test_fewer_shots_are_a_fair_sample_even_if_the_sampler_sorts(tmp_path, keep):
    class Sorting(Service):
        def bits(self, values, repetitions, width):
            return np.repeat([[0] * width, [1] * width], repetitions // 2, axis=0)

    kernel(tmp_path, Sorting(), InversionTest(4000), keep=keep)(X)
    fewer, again = (kernel(tmp_path, None, InversionTest(400), mitigation="none") for _ in "12")
    assert abs(fewer(X) - 0.5).max() < 5 * np.sqrt(0.25 / 400)
    assert fewer.usage.shots == 15 * 400
    np.testing.assert_array_equal(fewer(X), again(X))


@pytest.mark.parametrize("form", ["outcomes", "histogram", "tally"])
def test_thinning_draws_without_replacement_and_never_takes_padding(form):
    circuit = {"outcomes": [1] * 30 + [2] * 70 + [0] * 20, "histogram": [0, 30, 70], "tally": [30]}
    data, counts = np.tile(circuit[form], (2000, 1, 1)), np.full((2000, 1), 100)
    raw = form == "outcomes"
    shots = Measurements.of_integers(data, 2, counts) if raw else Counts(form, data, counts, 2)
    fewer = thin(shots, 0.5, np.random.default_rng(0))
    data = (fewer.histogram() if raw else fewer.data)[:, 0]
    assert form == "tally" or (data[:, 1:].sum(axis=1) == 50).all()
    ones, variance = data[:, int(form != "tally")], 50 * 0.3 * 0.7 * 50 / 99
    assert abs(ones.mean() - 15) < 5 * np.sqrt(variance / 2000)
    assert abs(ones.var() / variance - 1) < 5 * np.sqrt(2 / 2000)


@pytest.mark.parametrize(
    ("protocol", "form"),
    [
        (InversionTest(2000), "tally"),
        (RandomizedMeasurements(3, 2000), "histogram"),
        (ProjectedKernel(2000), "tally"),
    ],
)
def test_counts_give_the_kernel_of_the_bitstrings_in_less_room(tmp_path, protocol, form):
    runs = {keep: tmp_path / keep for keep in ("bitstrings", "counts")}
    for keep, run in runs.items():
        kernel(run, Service(), protocol, keep=keep)(X)
    whole, counted = (kernel(run, None, protocol).estimate(X) for run in runs.values())
    assert whole.equals(counted)
    (every,), (few,) = map(segments, runs.values())
    assert "packed" not in few and few[form].nbytes < every["packed"].nbytes / 100


@pytest.mark.parametrize(
    "spoil",
    [
        lambda shots: shots.take(slice(1), slice(None)),
        lambda shots: replace(shots, counts=shots.counts * 0),
        lambda shots: replace(shots, counts=shots.counts + 1),
        lambda shots: replace(shots, n_qubits=3),
    ],
    ids=["too few circuits", "no shots", "overstated shots", "too many bits"],
)
def test_a_backends_malformed_answer_is_not_stored(tmp_path, monkeypatch, spoil):
    backend = StatevectorBackend()
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda job: replace(run(job), shots=spoil(run(job).shots)))
    with pytest.raises(BackendError, match="not stored"):
        kernel(tmp_path, backend)(X)
    assert files(tmp_path) == []


def test_memory_does_not_grow_with_the_shots(tmp_path, monkeypatch):
    for module in ("backends.base", "lab.schedule"):
        monkeypatch.setattr(f"qanom.{module}.SEGMENT_BYTES", 400_000)

    def peak(backend, shots):
        # The less of two, since Python's table of interned names may grow during one.
        return min(traced(tmp_path / f"{shots}-{n}", backend, shots) for n in range(2))

    def traced(folder, backend, shots):
        measuring = kernel(folder, backend, RandomizedMeasurements(3, shots))
        tracemalloc.start()
        measuring(rows(4))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak("statevector", 10)
    for backend in ("statevector", None):
        # Holding the 7.2 MB of further shots would show four times over.
        assert peak(backend, 700_000) - peak(backend, 100_000) < 1_800_000
