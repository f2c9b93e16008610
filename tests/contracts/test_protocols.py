"""What every protocol must do."""

import json
from itertools import islice

import cirq
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone

from qanom import CircuitFeatureMap, IQPFeatureMap, QanomError, QuantumKernel, make_detector
from qanom.app.workflows.forecast import spread_over_noise
from qanom.backends.statevector import StatevectorBackend
from qanom.core.plugins import registered
from qanom.devices.simulation import simulator
from qanom.devices.simulation.lowering import lower
from qanom.protocols import Protocol, RandomizedMeasurements, SampledProtocol, SwapTest
from qanom.protocols.local_bases import LocalBasisProtocol
from tests.simulation import reference
from tests.simulation.reference import A, B, cirq_probabilities, iqp_states, job_of, rows

PROTOCOLS = {name: kind() for name, kind in registered(Protocol).items()} | {
    "destructive": SwapTest(destructive=True),
    "shadow": RandomizedMeasurements(estimator="shadow"),
}
SAMPLED = {name: each for name, each in PROTOCOLS.items() if isinstance(each, SampledProtocol)}
every = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
every_sampled = pytest.mark.parametrize("protocol", SAMPLED.values(), ids=SAMPLED)

P, Q = cirq.GridQubit.rect(2, 1)
OWN = cirq.Circuit(cirq.ry(A)(Q), cirq.H(P), cirq.CNOT(Q, P) ** (A * B), cirq.rx(B + 1)(P))
X = rows(5, 3, spread=0.3)


def expected(protocol, table):
    states = iqp_states(table)
    if protocol.name == "projected":
        return reference.projected(states, protocol.gamma)
    return reference.fidelity(states)


@every_sampled
@pytest.mark.parametrize(
    ("feature_map", "width"),
    [(IQPFeatureMap(), 3), (IQPFeatureMap(), 1), (CircuitFeatureMap(OWN), 2)],
    ids=["iqp", "one qubit", "own circuit"],
)
def test_the_fast_path_gives_cirqs_outcome_probabilities(protocol, feature_map, width):
    job = job_of(protocol, feature_map, width)
    cirqs = cirq_probabilities(job)
    # The backend takes a short cut for some protocols, so the interpreter is asked as well.
    for parts in (
        StatevectorBackend().probabilities(job),
        simulator.probabilities(lower(job.template), job),
    ):
        np.testing.assert_allclose(np.vstack([p for _, p in parts]), cirqs, rtol=0, atol=1e-10)


@every
@pytest.mark.parametrize("keep", ["bitstrings", "counts"])
def test_the_estimate_is_the_kernel_within_its_error_bar(protocol, keep):
    found = QuantumKernel(protocol=protocol, keep=keep).estimate(X, X[:3])
    error = abs(found.value - expected(protocol, X)[:, :3])
    np.testing.assert_array_less(error, 4.5 * found.stderr + 1e-12)
    assert found.stderr.median() < 0.15


@every
def test_equal_rows_share_their_circuits_and_give_one(protocol):
    table = [[0.1, 0.2], [0.1, 0.2], [0.7, 0.3]]
    kernel, distinct = QuantumKernel(protocol=protocol), QuantumKernel(protocol=protocol)
    matrix = kernel(table)
    assert matrix[0, 1] == pytest.approx(1, abs=1e-12) and matrix[0, 2] < 0.99
    np.testing.assert_array_equal(matrix[1:, 1:], distinct(table[1:]))
    assert kernel.usage.circuits == distinct.usage.circuits


@every
def test_one_row_alone_gives_one(protocol):
    found = QuantumKernel(protocol=protocol).estimate([[0.1, 0.2]])
    np.testing.assert_allclose([found.value, found.stderr], [[[1]], [[0]]], atol=1e-12)


@every
@settings(max_examples=10)
@given(
    table=arrays(float, st.tuples(st.integers(2, 5), st.just(2)), elements=st.floats(-4, 4)),
    data=st.data(),
)
def test_the_kernel_is_symmetric_and_independent_of_order_and_batches(protocol, table, data):
    table = table.round(6)  # rows closer than the grid of point keys are one point
    whole = QuantumKernel(protocol=protocol)(table)
    np.testing.assert_allclose(whole, whole.T, atol=1e-12)
    order = data.draw(st.permutations(range(len(table))))
    cut, size = data.draw(st.integers(1, len(table))), data.draw(st.sampled_from([2, 50, 1000]))
    kernel = QuantumKernel(
        protocol=protocol, batch_size=size + getattr(protocol, "settings", 0) // 2
    )
    block = kernel(table[order[:cut]], table[order])
    np.testing.assert_allclose(block, whole[np.ix_(order[:cut], order)], atol=1e-12)


@every
def test_the_cost_foretells_what_is_used(protocol):
    kernel = QuantumKernel(protocol=protocol)
    kernel(X[:3]), kernel(X[3:], X[:2])
    cost = kernel.needs([(X[:3], None), (X[3:], X[:2])]).cost
    assert (kernel.usage.circuits, kernel.usage.shots) == (cost.circuits, cost.shots)


@every_sampled
def test_replicates_spread_as_the_error_bar_says(protocol):
    estimate, pairs = QuantumKernel(protocol=protocol).block(X), np.triu_indices(len(X), 1)
    samples = list(islice(estimate.replicates(np.random.default_rng(0)), 200))
    ratio = np.std(samples, axis=0)[pairs] / estimate.stderr()[pairs]
    # A spread from 48 to 200 samples is good to 10% or better.
    assert np.median(ratio) == pytest.approx(1, abs=0.3)


@every_sampled
def test_the_printed_circuit_is_the_one_that_runs(protocol):
    feature_map = IQPFeatureMap()
    job = job_of(protocol, feature_map, 2)
    last = job.shape[1] - 1
    circuit = protocol.circuit(feature_map, *rows(3, 2, 1.0)[: len(protocol.slots)], setting=last)
    values = dict(zip(job.template.symbols, job.parameter_table()[last].tolist(), strict=True))
    assert circuit == cirq.resolve_parameters(job.template.circuit, values)
    assert len(circuit.all_qubits()) == job.template.n_qubits
    with pytest.raises(QanomError, match="setting must be"):
        protocol.circuit(feature_map, *X[: len(protocol.slots)], setting=protocol.n_settings)


@every_sampled
def test_more_shots_keep_the_identity_and_none_are_refused(protocol):
    more = clone(protocol).set_params(shots=10**6)
    assert json.loads(json.dumps(more.identity())) == protocol.identity()
    with pytest.raises(QanomError, match="shots must be a whole number"):
        QuantumKernel(protocol=more.set_params(shots=0))(X)


def test_a_protocol_has_a_forecast_only_if_it_gives_one():
    class Silent(LocalBasisProtocol):
        def __init__(self, shots=10):
            self.name, self.shots = "own", shots  # on the class, the name would be registered

        def estimate(self, request):
            raise NotImplementedError

    class Telling(Silent):
        def forecast(self, pilot):
            return pilot.fidelities(), np.zeros_like(pilot.fidelities())

    def ratio(protocol):
        detector = make_detector(detector="ocsvm", protocol=protocol)
        return spread_over_noise(detector, rows(30, 3), 1)

    assert ratio(Silent()) is None and ratio(Telling()) > 0
