from dataclasses import replace

import cirq
import cirq_google
import networkx as nx
import numpy as np
import pytest
import sympy

from qanom.devices.calibration.readout import readout_job
from qanom.devices.compilation import Target, compile_template
from qanom.errors import QanomError
from qanom.feature_maps import CircuitFeatureMap, IQPFeatureMap
from qanom.protocols import InversionTest, ProjectedKernel
from tests.compilation.jobs import (
    DEVICES,
    PROTOCOLS,
    GraphDevice,
    assert_same_outcomes,
    backend_named,
    job_of,
)

QUBITS = cirq.LineQubit.range(5)


def two_qubit_gates(program):
    return sum(len(op.qubits) == 2 for op in program.circuit[:-1].all_operations())


def compile_for(graph, job, gateset=None):
    device = GraphDevice(graph, gateset or cirq.CZTargetGateset())
    return compile_template(job.template, Target.of("other", device))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", DEVICES)
def test_every_protocol_is_valid_on_every_device_and_keeps_its_outcomes(name, protocol):
    job = job_of(PROTOCOLS[protocol], 2 if protocol == "swap" else 3)
    program = backend_named(name).program(job.template)
    cirq_google.engine.create_device_from_processor_id(name).validate_circuit(program.circuit)
    assert cirq.parameter_names(program.circuit) == set(program.swept_symbols)
    assert_same_outcomes(program, job)


@pytest.mark.parametrize(("n_qubits", "expected"), [(1, 0), (2, 2), (4, 15), (5, 26), (6, 40)])
def test_an_all_pairs_layer_takes_three_gates_a_pair_less_its_outer_swaps(n_qubits, expected):
    job = job_of(ProjectedKernel(), n_qubits, IQPFeatureMap(layers=1))
    program = backend_named("willow_pink").program(job.template)
    assert two_qubit_gates(program) == program.forecast()["two_qubit_gates"] == expected
    assert_same_outcomes(program, job)


@pytest.mark.parametrize(
    ("entanglement", "n_qubits", "most"),
    [("none", 3, 0), ("line", 5, 16), ("ring", 4, 16), ("ring", 5, 40)],
)
def test_sparse_layers_are_routed_no_more_than_needed(entanglement, n_qubits, most):
    job = job_of(ProjectedKernel(), n_qubits, IQPFeatureMap(entanglement=entanglement))
    program = backend_named("willow_pink").program(job.template)
    assert two_qubit_gates(program) <= most
    assert_same_outcomes(program, job)


def test_the_destructive_swap_test_lies_on_a_ladder():
    program = backend_named("willow_pink").program(job_of(PROTOCOLS["destructive"], 3).template)
    assert two_qubit_gates(program) == 2 * 2 * 7 + 3


def test_a_row_against_itself_is_not_optimised_away():
    job = job_of(InversionTest(), 3, IQPFeatureMap(layers=1))
    job = replace(job, right=job.left)
    backend = backend_named("willow_pink")
    assert two_qubit_gates(backend.program(job.template)) == 7
    assert (backend.probabilities(job)[:, 0, 0] < 0.99).all()


def test_a_fully_connected_device_needs_no_routing():
    job = job_of(ProjectedKernel(), 5, IQPFeatureMap(layers=1))
    program = compile_for(nx.complete_graph(cirq.LineQubit.range(12)), job)
    assert two_qubit_gates(program) == 2 * 10
    assert_same_outcomes(program, job)


class IonGates(cirq.TwoQubitCompilationTargetGateset):
    """Rotations about the axes and one sweepable two-qubit rotation: no PhasedXZ and no CZ."""

    def __init__(self, entangler):
        super().__init__(cirq.YPowGate, cirq.ZPowGate, entangler, cirq.MeasurementGate)

    postprocess_transformers = ()

    def _decompose_single_qubit_operation(self, op, moment_idx):
        first, middle, last = cirq.deconstruct_single_qubit_matrix_into_angles(cirq.unitary(op))
        return [gate(*op.qubits) for gate in (cirq.rz(first), cirq.ry(middle), cirq.rz(last))]

    def _decompose_two_qubit_operation(self, op, moment_idx):
        return NotImplemented


@pytest.mark.parametrize("entangler", [cirq.ZZPowGate, cirq.XXPowGate])
def test_a_gate_set_that_sweeps_its_entangler_takes_one_a_pair(entangler):
    job = job_of(ProjectedKernel(), 4, IQPFeatureMap(layers=1))
    program = compile_for(nx.complete_graph(QUBITS), job, IonGates(entangler))
    assert two_qubit_gates(program) == 6
    assert_same_outcomes(program, job)


def test_a_chip_without_a_long_line_is_routed_too():
    job = job_of(ProjectedKernel(), 4, IQPFeatureMap(layers=1))
    assert_same_outcomes(compile_for(nx.star_graph(QUBITS), job), job)


@pytest.mark.parametrize("protocol", ["inversion", "projected"])
def test_a_users_circuit_with_any_gates_is_compiled(protocol):
    a, b = sympy.symbols("a b")
    p, q, r = QUBITS[:3]
    circuit = cirq.Circuit(
        cirq.ry(a)(p),
        cirq.rx(a * b)(q),
        cirq.H(r) ** b,
        cirq.CZ(p, r) ** a,
        cirq.ISWAP(q, r) ** b,
        cirq.TOFFOLI(p, q, r),
        cirq.CNOT(r, p) ** sympy.sin(a),
        cirq.ZZ(p, q) ** 0.3,
        cirq.PhasedXZGate(x_exponent=a, z_exponent=0.2, axis_phase_exponent=b)(q),
        cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=1))(r, p),
    )
    job = job_of(PROTOCOLS[protocol], 2, CircuitFeatureMap(circuit))
    assert_same_outcomes(backend_named("willow_pink").program(job.template), job)


def test_sycamore_gates_can_be_asked_for():
    device = cirq_google.engine.create_device_from_processor_id("rainbow")
    job = job_of(ProjectedKernel(), 2, IQPFeatureMap(layers=1))
    target = Target.of("rainbow", device, cirq_google.SycamoreTargetGateset())
    program = compile_template(job.template, target)
    assert cirq_google.SYC in {op.gate for op in program.circuit.all_operations()}
    assert_same_outcomes(program, job)


def test_a_gate_set_that_the_device_refuses_is_named():
    device = cirq_google.engine.create_device_from_processor_id("willow_pink")
    target = Target.of("willow_pink", device, cirq.SqrtIswapTargetGateset())
    with pytest.raises(QanomError, match="refuses the circuit that SqrtIswapTargetGateset"):
        compile_template(job_of(ProjectedKernel(), 2).template, target)


def test_a_circuit_larger_than_the_chip_is_refused():
    with pytest.raises(QanomError, match=r"needs 6 connected qubits.* 5 usable"):
        compile_for(nx.path_graph(QUBITS), job_of(ProjectedKernel(), 6))


@pytest.mark.parametrize("protocol", ["swap", "projected"])
def test_readout_calibration_is_placed_on_the_measured_qubits_of_each_lane(protocol):
    backend = backend_named("willow_pink", lanes=3)
    template = job_of(PROTOCOLS[protocol], 2 if protocol == "swap" else 3).template
    readout = readout_job(template, 3, 10, np.zeros((3, 2), np.uint64)).template
    measurements = [backend.program(each).circuit[-1] for each in (template, readout)]
    assert measurements[0].operations[0].qubits == measurements[1].operations[0].qubits
    assert len(backend.program(readout).circuit.all_qubits()) == 3 * template.n_measured
