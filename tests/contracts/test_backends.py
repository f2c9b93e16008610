"""What every backend must do. Devices and their noise have their own tests."""

import inspect
import json
from dataclasses import replace

import cirq
import numpy as np
import pytest

from qanom import IQPFeatureMap, QanomError
from qanom.backends import Backend
from qanom.backends.qsim import qsim_is_installed
from qanom.backends.resolve import resolve_backend
from qanom.core.plugins import registered
from qanom.protocols import Protocol, SampledProtocol, SwapTest
from tests.simulation.reference import assert_drawn_from, cirq_probabilities, job_of

BACKENDS = registered(Backend)
IDEAL = [name for name, kind in BACKENDS.items() if not (kind.noisy or kind.paid)]
PROTOCOLS = {
    name: kind() for name, kind in registered(Protocol).items() if issubclass(kind, SampledProtocol)
} | {"destructive": SwapTest(destructive=True)}


def backend_of(name):
    if name == "qsim" and not qsim_is_installed():
        pytest.skip("needs qsimcirq")
    return resolve_backend(cirq.Simulator(seed=0) if name == "cirq" else name)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_backend_is_complete_and_refuses_an_unknown_option(name):
    assert not inspect.isabstract(BACKENDS[name])
    with pytest.raises(QanomError):
        resolve_backend(name, colour="red")


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
@pytest.mark.parametrize("name", [*IDEAL, "cirq"])
def test_shots_follow_cirqs_probabilities(name, protocol):
    backend, job = backend_of(name), job_of(protocol, IQPFeatureMap(), 3, shots=5000)
    backend.check(job.template, job.shots, job.form)
    shots = backend.run(job).shots
    assert shots.integers().shape == (*job.shape, 5000) and (shots.counts == 5000).all()
    counts = shots.histogram().reshape(shots.counts.size, -1)
    assert_drawn_from(counts, cirq_probabilities(job))


@pytest.mark.parametrize("name", IDEAL)
def test_a_circuits_shots_depend_on_its_seed_and_first_shot_alone(name):
    backend, job = backend_of(name), job_of(PROTOCOLS["randomized"], IQPFeatureMap(), 3)
    together = backend.run(job).shots.integers()
    alone = backend.run(replace(job, left=job.left[2:], seeds=job.seeds[2:])).shots.integers()
    np.testing.assert_array_equal(alone, together[2:])
    assert job.left[0] == job.left[1] and (together[0] != together[1]).any()
    assert (backend.run(replace(job, first_shot=job.shots)).shots.integers() != together).any()


@pytest.mark.parametrize("name", IDEAL)
def test_the_identity_is_json_with_the_name(name):
    assert json.loads(json.dumps(backend_of(name).identity()))["name"] == name


@pytest.mark.parametrize("name", IDEAL)
def test_a_circuit_too_wide_to_simulate_is_refused(name):
    template = PROTOCOLS["destructive"].template(IQPFeatureMap(3), 14)
    with pytest.raises(QanomError, match="28 qubits"):
        backend_of(name).check(template, 100, "outcomes")
