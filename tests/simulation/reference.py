"""What Cirq's own simulator and plain linear algebra say, for tests to compare with."""

from functools import reduce

import cirq
import numpy as np
import sympy
from scipy import stats

from qanom.records import Job

PAULIS = np.array([cirq.unitary(gate) for gate in (cirq.X, cirq.Y, cirq.Z)])
A, B = sympy.symbols("a b")


class OpaqueRotation(cirq.Gate):
    """A user's gate with a matrix but no decomposition, which the fast path lacks."""

    def __init__(self, angle, factor=1.0):
        self.angle, self.factor = angle, factor

    def _num_qubits_(self):
        return 1

    def _is_parameterized_(self):
        return cirq.is_parameterized(self.angle)

    def _parameter_names_(self):
        return cirq.parameter_names(self.angle)

    def _resolve_parameters_(self, resolver, recursive):
        return type(self)(resolver.value_of(self.angle, recursive), self.factor)

    def _unitary_(self):
        if self._is_parameterized_():
            return NotImplemented
        return cirq.unitary(cirq.ry(self.factor * self.angle))

    def __pow__(self, exponent):
        return type(self)(self.angle, self.factor * exponent)


def rows(n_rows, n_features, spread=0.5, seed=0):
    return np.random.default_rng(seed).normal(0, spread, (n_rows, n_features))


def iqp_states(X, layers=2, pairs=None):
    """The definition, written out with dense matrices."""
    width = X.shape[1]
    pairs = [(j, k) for k in range(width) for j in range(k)] if pairs is None else pairs
    spins = 1 - 2 * (np.arange(1 << width)[:, None] >> np.arange(width)[::-1] & 1)
    phases = X @ spins.T + sum(
        np.outer(X[:, j] * X[:, k], spins[:, j] * spins[:, k]) for j, k in pairs
    )
    hadamards = reduce(np.kron, [cirq.unitary(cirq.H)] * width)
    states = np.eye(1, 1 << width)
    for _ in range(layers):
        states = states @ hadamards * np.exp(-0.5j * phases)
    return states


def circuit_states(circuit, X):
    """Columns go to the symbols in the order of their names."""
    names = sorted(cirq.parameter_names(circuit))
    resolvers = (dict(zip(names, row.tolist(), strict=True)) for row in X)
    return np.array([circuit.final_state_vector(param_resolver=each) for each in resolvers])


def fidelity(states):
    return abs(states.conj() @ states.T) ** 2


def reduced(states, qubits):
    shape = (2,) * (states.shape[1].bit_length() - 1)
    return np.array(
        [cirq.density_matrix_from_state_vector(state, qubits, shape) for state in states]
    )


def overlaps(states, qubits):
    matrices = reduced(states, qubits)
    return np.einsum("iab,jba->ij", matrices, matrices).real


def projected(states, gamma, qubits=None):
    qubits = range(states.shape[1].bit_length() - 1) if qubits is None else qubits
    bloch = np.hstack([np.einsum("iab,pba->ip", reduced(states, [q]), PAULIS).real for q in qubits])
    return np.exp(-gamma * ((bloch[:, None] - bloch) ** 2).sum(-1))


def job_of(protocol, feature_map, n_features, shots=100, n_items=3, n_settings=2):
    points = feature_map.parameters(rows(n_items, n_features, spread=1.0))
    settings = protocol.setting_values(
        feature_map.n_qubits(n_features), min(protocol.n_settings, n_settings), 0
    )
    left = np.maximum(np.arange(n_items) - 1, 0)  # the first two share a prefix
    right = (np.arange(n_items) + 1) % n_items if protocol.slots == "xy" else None
    seeds = np.random.default_rng(1).integers(2**63, size=(n_items, len(settings)), dtype=np.uint64)
    return Job(
        protocol.template(feature_map, n_features), points, left, right, settings, seeds, shots
    )


def cirq_probabilities(job):
    """(circuit, outcome), from Cirq's simulator in double precision."""
    template, result = job.template, []
    [measurement] = filter(cirq.is_measurement, template.circuit.all_operations())
    order = [*measurement.qubits, *template.circuit.all_qubits() - set(measurement.qubits)]
    unitary = cirq.drop_terminal_measurements(template.circuit)
    for values in job.parameter_table().tolist():
        resolver = dict(zip(template.symbols, values, strict=True))
        state = cirq.Simulator(dtype=np.complex128).simulate(unitary, resolver, order)
        result.append((abs(state.final_state_vector) ** 2).reshape(1 << template.n_measured, -1))
    return np.sum(result, axis=-1)


def assert_drawn_from(counts, probabilities):
    """An exact binomial test of each count. Right counts fail it once in a million."""
    shots, probabilities = counts.sum(-1, keepdims=True), np.clip(probabilities, 0, 1)
    law, counts = stats.binom(shots, probabilities), counts.astype(int)
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 0.5e-6 / counts.size


def assert_mean_is(samples, expected):
    """Within 4.5 standard errors of the mean over the first axis."""
    error = 4.5 * stats.sem(samples, axis=0) + 1e-9
    np.testing.assert_array_less(abs(np.mean(samples, axis=0) - expected), error)
