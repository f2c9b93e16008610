import subprocess
import sys
import time

import cirq
import cirq_google
import numpy as np
import pytest
import requests
from google.api_core import exceptions

from qanom.backends.google import virtual_noise
from qanom.backends.resolve import from_factory
from qanom.backends.sampler import SamplerBackend
from qanom.errors import BackendError, QanomError
from qanom.feature_maps import IQPFeatureMap
from qanom.protocols import InversionTest, ProjectedKernel
from tests.acquisition.lab import kernel, rows
from tests.compilation.jobs import assert_drawn_from, backend_named, job_of, template_probabilities

JOB = job_of(InversionTest(), 2, n_items=3, shots=20)


class Remote(cirq.Sampler):
    """Raises its `errors` in turn, then answers with results that `alter` has changed."""

    def __init__(self, alter=lambda results: results, errors=(), target="qpu", rate=0.1):
        self.alter, self.errors, self.target, self.rate = alter, list(errors), target, rate
        self.calls, self.api_key = 0, "hunter2"

    def run_sweep(self, program, params, repetitions=1):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return self.alter(cirq.Simulator(seed=0).run_sweep(program, params, repetitions))


def with_bits(change, key="m"):
    return lambda results: [
        cirq.ResultDict(params=result.params, measurements={key: change(result.measurements["m"])})
        for result in results
    ]


@pytest.fixture
def sleeps(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


def test_a_bare_sampler_runs_the_template():
    job = job_of(ProjectedKernel(), 3, shots=2000)
    result = SamplerBackend(cirq.Simulator(seed=0)).run(job)
    assert_drawn_from(result.shots, template_probabilities(job))


def test_lanes_share_a_sweep_and_come_back_in_the_jobs_order():
    device = cirq_google.engine.create_device_from_processor_id("willow_pink")
    sampler = cirq_google.ValidatingSampler(device=device, sampler=cirq.Simulator(seed=0))
    job = job_of(ProjectedKernel(), 3, IQPFeatureMap(layers=1), n_items=3, shots=2000)
    result = SamplerBackend(sampler, device=device, lanes=2).run(job)
    assert_drawn_from(result.shots, template_probabilities(job))
    assert np.shape(result.details["measured"]) == (2, 3)


def test_a_given_calibration_places_a_simulator_with_a_virtual_devices_noise():
    other = cirq_google.engine.load_median_device_calibration("weber")
    backend = SamplerBackend(cirq.Simulator(noise=virtual_noise("rainbow")), calibration=other)
    assert backend.calibration is other


def test_a_simulator_with_a_virtual_devices_noise_is_compiled_for_that_device():
    backend = SamplerBackend(cirq.DensityMatrixSimulator(noise=virtual_noise("rainbow"), seed=0))
    job = job_of(InversionTest(), 2, IQPFeatureMap(layers=1), n_items=1, shots=3000)
    assert backend.noisy and backend.calibrates and not backend.paid
    assert_drawn_from(backend.run(job).shots, backend_named("rainbow").probabilities(job))


def test_an_engines_sampler_brings_its_device():
    engine = cirq_google.engine.create_noiseless_virtual_engine_from_latest_templates()
    backend = SamplerBackend(engine.get_sampler("willow_pink"))
    assert backend.paid and backend.calibrates
    assert backend.run(JOB).shots.integers().shape == (3, 1, 20)
    assert backend.identity() != SamplerBackend(engine.get_sampler("weber")).identity()


@pytest.mark.parametrize(
    ("sampler", "paid", "noisy"),
    [
        (cirq.Simulator(), False, False),
        (cirq.ZerosSampler(), False, False),
        (cirq.DensityMatrixSimulator(noise=cirq.depolarize(0.1)), False, True),
        (Remote(), True, True),
    ],
)
def test_only_known_simulators_are_taken_to_be_free_or_ideal(sampler, paid, noisy):
    backend = SamplerBackend(sampler)
    assert (backend.paid, backend.noisy, backend.calibrates) == (paid, noisy, False)


def test_real_shot_counts_are_kept():
    lengths = iter([20, 7, 12])
    result = SamplerBackend(Remote(with_bits(lambda bits: bits[: next(lengths)]))).run(JOB)
    assert result.shots.counts.tolist() == [[20], [7], [12]]
    assert not result.ordered


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda results: results[:2], "2 results for 3 circuits"),
        (lambda results: None, "0 results for 3 circuits"),
        (lambda results: results[::-1], "another order"),
        (lambda results: [[result] for result in results], "no single measurement"),
        (with_bits(lambda bits: bits, key="other"), "no single measurement"),
        (with_bits(lambda bits: bits[:, :1]), r"shape \(20, 1\)"),
        (with_bits(lambda bits: bits[:0]), "no shots"),
        (with_bits(lambda bits: bits + 2), "other than 0 and 1"),
    ],
)
def test_results_of_the_wrong_shape_are_refused(alter, message):
    with pytest.raises(BackendError, match=message):
        SamplerBackend(Remote(alter)).run(JOB)


def test_transient_errors_are_retried(sleeps):
    errors = [
        ConnectionResetError(),
        TimeoutError(),
        requests.ConnectionError(),
        exceptions.ServiceUnavailable("down"),
        cirq_google.engine.EngineException("slow down", 429),
    ]
    sampler = Remote(errors=errors)
    measuring = kernel(None, sampler, InversionTest(20), max_shots=6 * 60)
    measuring(rows(2))
    assert measuring.usage.shots == 60 and measuring.lab.session.ledger.spent().shots == 6 * 60
    assert (sampler.calls, len(sleeps)) == (6, 5)


def test_retries_end_at_their_time_limit_without_quoting_the_service(sleeps):
    sampler = Remote(errors=[ConnectionError("token=hunter2")] * 3)
    with pytest.raises(BackendError, match=r"kept failing \(ConnectionError\)") as caught:
        kernel(None, SamplerBackend(sampler, retry_seconds=0), max_shots=1000)(rows(2))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("error", [RuntimeError("broken"), exceptions.Forbidden("no")])
def test_other_errors_are_not_retried(error):
    sampler = Remote(errors=[error])
    with pytest.raises(type(error)):
        kernel(None, sampler, max_shots=1000)(rows(2))
    assert sampler.calls == 1


def test_identity_follows_noise_and_target_but_not_counters_or_credentials():
    def nested(rate):
        return cirq_google.ValidatingSampler(sampler=cirq.Simulator(noise=cirq.depolarize(rate)))

    samplers = [Remote(), Remote(target="other"), Remote(rate=0.2), nested(0.1), nested(0.2)]
    assert len({str(SamplerBackend(sampler).identity()) for sampler in samplers}) == 5
    used = Remote()
    SamplerBackend(used).run(JOB)
    used.api_key = "renewed"
    assert SamplerBackend(used).identity() == SamplerBackend(Remote()).identity()
    assert SamplerBackend(used, label="lab").identity() == {"name": "lab"}


def test_identity_is_the_same_in_a_new_process():
    code = (
        "import cirq; from qanom.backends import google, sampler; "
        "noisy = cirq.Simulator(noise=google.virtual_noise('rainbow')); "
        "print(sampler.SamplerBackend(noisy).identity())"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    here = SamplerBackend(cirq.Simulator(noise=virtual_noise("rainbow")))
    assert printed.strip() == str(here.identity())


FACTORIES = """
import cirq, cirq_google
from qanom.backends.noisy import NoisyBackend
bare, finished, nothing = cirq.Simulator, NoisyBackend, dict
def placed():
    device = cirq_google.engine.create_device_from_processor_id("rainbow")
    return cirq.Simulator(), device, cirq.SqrtIswapTargetGateset()
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "my_lab.py").write_text(FACTORIES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_lab", None)


def test_a_factory_in_the_working_directory_gives_a_backend(lab):
    assert from_factory("my_lab:bare").run(JOB).details == {}
    assert from_factory("my_lab:finished").identity()["name"] == "noisy"
    placed = from_factory("my_lab:placed", pin_qubits=("5_1", "5_2"))
    assert set(placed.run(JOB).details["measured"][0]) == {"5_1", "5_2"}


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        ("no_lab:bare", {}, "needs the module 'no_lab'"),
        ("my_lab:absent", {}, "has no 'absent'"),
        ("./my_lab.py:bare", {}, "named like"),
        ("my_lab:nothing", {}, "must return"),
        ("my_lab:bare", {"lanes": 2}, "comes with its device"),
        ("my_lab:bare", {"depolarizing": 0.1}, "does not take depolarizing"),
        ("my_lab:finished", {"lanes": 2}, "does not take lanes"),
    ],
)
def test_a_wrong_factory_is_explained(lab, reference, options, message):
    with pytest.raises(QanomError, match=message):
        from_factory(reference, **options)
