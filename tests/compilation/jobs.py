"""Small jobs, and what Cirq's own simulators say of them."""

from functools import cache

import cirq
import numpy as np

from qanom.backends.resolve import resolve_backend
from qanom.feature_maps import IQPFeatureMap
from qanom.protocols import InversionTest, ProjectedKernel, SwapTest
from qanom.records import Job

DEVICES = ("willow_pink", "rainbow", "weber")
# Randomized measurements have the projected kernel's circuit.
PROTOCOLS = {
    "inversion": InversionTest(),
    "swap": SwapTest(),
    "destructive": SwapTest(destructive=True),
    "projected": ProjectedKernel(),
}

# Shared between tests, so that each template is compiled once.
backend_named = cache(resolve_backend)


def job_of(protocol, n_features, feature_map=None, n_items=2, shots=100, spread=0.7):
    feature_map = feature_map or IQPFeatureMap()
    angles = np.random.default_rng(0).normal(0, spread, (n_items + 1, n_features))
    n_settings = getattr(protocol, "n_settings", 1)
    settings = protocol.setting_values(feature_map.n_qubits(n_features), n_settings, 0)
    left = np.arange(n_items)
    return Job(
        template=protocol.template(feature_map, n_features),
        points=feature_map.parameters(angles),
        left=left,
        right=left + 1 if protocol.slots == "xy" else None,
        settings=settings,
        seeds=np.arange(1, n_items * n_settings + 1, dtype=np.uint64).reshape(n_items, -1) << 20,
        shots=shots,
    )


def split(circuit, symbols, values):
    """The resolved gates, the qubits with the measured ones first, and how many those are."""
    resolved = cirq.resolve_parameters(circuit, dict(zip(symbols, values, strict=True)))
    (measurement,) = (op for op in resolved.all_operations() if cirq.is_measurement(op))
    gates = cirq.Circuit(op for op in resolved.all_operations() if op is not measurement)
    order = [*measurement.qubits, *sorted(circuit.all_qubits() - set(measurement.qubits))]
    return gates, order, len(measurement.qubits)


def ideal_probabilities(circuit, symbols, values):
    gates, order, n_measured = split(circuit, symbols, values)
    state = cirq.final_state_vector(gates, qubit_order=order, dtype=np.complex128)
    return (abs(state) ** 2).reshape(1 << n_measured, -1).sum(axis=1)


def template_probabilities(job):
    """(item, setting, outcome) of the uncompiled template, without noise."""
    circuit, symbols = job.template.circuit, job.template.symbols
    rows = [ideal_probabilities(circuit, symbols, row) for row in job.parameter_table()]
    return np.reshape(rows, (*job.shape, -1))


def assert_same_outcomes(program, job):
    compiled = ideal_probabilities(
        program.circuit, program.swept_symbols, program.sweep_table(job)[0]
    )
    template = job.template
    wanted = ideal_probabilities(template.circuit, template.symbols, job.parameter_table()[0])
    np.testing.assert_allclose(compiled, wanted, atol=1e-6)


def assert_drawn_from(shots, probabilities):
    """Every outcome's count is within five standard deviations, and one count, of its mean."""
    for index in np.ndindex(shots.counts.shape):
        n, p = shots.counts[index], probabilities[index]
        seen = np.bincount(shots.integers()[index][:n], minlength=len(p))
        assert (abs(seen - n * p) <= 5 * np.sqrt(n * p * abs(1 - p)) + 1).all()


class GraphDevice(cirq.Device):
    """A device of another vendor: given couplers, and the gates of a gate set."""

    def __init__(self, graph, gateset):
        self.graph, self.gateset = graph, gateset

    @property
    def metadata(self):
        return cirq.DeviceMetadata(self.graph.nodes, self.graph)

    def validate_operation(self, operation):
        coupled = len(operation.qubits) != 2 or self.graph.has_edge(*operation.qubits)
        if operation not in self.gateset or not (coupled or cirq.is_measurement(operation)):
            raise ValueError(f"{operation} is not native")
