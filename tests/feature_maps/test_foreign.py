import cirq
import numpy as np
import pytest
import sympy

from qanom import QanomError, QuantumKernel, ZZFeatureMap, make_detector
from qanom.backends.noisy import NoisyBackend
from qanom.feature_maps.foreign import to_cirq
from qanom.protocols import InversionTest, ProjectedKernel
from tests.cli.conftest import qanom  # noqa: F401

qiskit = pytest.importorskip("qiskit")
library = pytest.importorskip("qiskit.circuit.library")
info = pytest.importorskip("qiskit.quantum_info")

X = np.random.default_rng(0).normal(size=(3, 12))


def assert_states_are_qiskits(feature_map, circuit, order=None):
    rows, width = X[:, : circuit.num_parameters], circuit.num_qubits
    order = order or circuit.parameters
    states = [
        info.Statevector(circuit.assign_parameters(dict(zip(order, x, strict=True)))) for x in rows
    ]
    overlaps = [[info.state_fidelity(a, b) for a in states] for b in states]
    assert np.allclose(QuantumKernel(feature_map, "exact")(rows), overlaps)
    each = [
        [state.expectation_value(info.Pauli(p), [q]).real for p in "XYZ" for q in range(width)]
        for state in states
    ]
    assert np.allclose(QuantumKernel(feature_map, ProjectedKernel(None)).coordinates(rows)[0], each)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("all", "full"), ("line", "linear"), ("ring", "circular")]
)
def test_the_zz_map_is_qiskits(ours, theirs):
    circuit = library.zz_feature_map(4, 3, theirs)
    assert_states_are_qiskits(ZZFeatureMap(3, entanglement=ours), circuit)
    assert_states_are_qiskits(circuit, circuit)


def lopsided():
    """No reversal leaves it alone, qubit 1 is idle, and x[10] sorts before x[2] as text."""
    x, circuit = qiskit.circuit.ParameterVector("x", 12), qiskit.QuantumCircuit(5)
    for number, angle in enumerate(x):
        circuit.ry(angle * (1 + number / 7), [0, 2, 3, 4][number % 4])
        circuit.crx(angle * x[0], *[(0, 3), (4, 2), (2, 0)][number % 3])
    circuit.u(x[1], 0.3, x[11], 0)
    circuit.ccx(4, 0, 2)
    circuit.barrier()
    circuit.sx(3)
    return circuit


def test_a_qiskit_circuit_keeps_the_order_of_its_qubits_and_parameters():
    measured = lopsided().measure_all(inplace=False)
    assert_states_are_qiskits(measured, lopsided())


def test_a_qasm_files_inputs_are_the_columns_in_their_order(tmp_path):
    text = """OPENQASM 3.0; include "stdgates.inc";
    // input float[64] unused;
    input float[64] theta; input angle alpha;
    qubit[2] q; ry(2 * theta) q[0]; rx(alpha) q[1]; cx q[0], q[1]; rz(alpha * theta) q[1];"""
    (tmp_path / "map.qasm").write_text(text)
    circuit = qiskit.qasm3.loads(text)
    assert_states_are_qiskits(tmp_path / "map.qasm", circuit, list(circuit.parameters)[::-1])


def test_the_command_and_python_take_them(qanom, tmp_path):  # noqa: F811
    circuit = library.zz_feature_map(3)
    (tmp_path / "map.qasm").write_text(qiskit.qasm3.dumps(circuit))
    line = "run plant.csv --label bad --no-report"
    first = qanom(f"{line} --feature-map map.qasm --scale auto -o qasm")
    (tmp_path / "map.qasm").rename("gone.qasm")
    assert qanom("analyze qasm --no-report")["threshold"] == first["threshold"]
    assert min(first["roc_auc"], qanom(f"{line} --feature-map zz -o zz")["roc_auc"]) > 0.9
    assert "map.qasm: No such file" in qanom.refuses(f"{line} --feature-map map.qasm -o none")
    (tmp_path / "map.qasm").write_text("OPENQASM 3; qubit q; rx(( q;")
    assert "cannot be read as OpenQASM" in qanom.refuses(f"{line} --feature-map map.qasm -o none")
    rows = np.random.default_rng(0).normal(size=(60, 3)) / 10
    assert make_detector(feature_map=circuit).fit(rows).predict(
        [[0, 0, 0], [0, 1, 0]]
    ).tolist() == [1, -1]


def test_a_measurement_midway_is_refused():
    circuit = qiskit.QuantumCircuit(1, 1)
    circuit.measure(0, 0)
    circuit.rx(qiskit.circuit.Parameter("a"), 0)
    with pytest.raises(QanomError, match="must be unitary"):
        QuantumKernel(circuit, "exact")([[0.0]])


def test_a_rotation_between_cnots_becomes_one_that_commutes():
    gates = [op.gate for op in to_cirq(library.zz_feature_map(5, 1, "linear")).all_operations()]
    assert [type(gate) for gate in gates if gate.num_qubits() == 2] == [cirq.ZZPowGate] * 4


def test_a_symbol_inside_a_controlled_subcircuit():
    (a, b), (control, one, other) = sympy.symbols("a b"), cirq.LineQubit.range(3)
    inner = cirq.FrozenCircuit(cirq.ry(a)(one), cirq.rz(a * b)(other), cirq.CZ(one, other) ** b)
    circuit = cirq.Circuit(
        cirq.H.on_each(control, other), cirq.CircuitOperation(inner).controlled_by(control)
    )
    rows = X[:, :2]
    states = np.array([circuit.final_state_vector(param_resolver={a: x, b: y}) for x, y in rows])
    expected = abs(states.conj() @ states.T) ** 2
    assert np.allclose(QuantumKernel(circuit, "exact")(rows), expected)
    compiled = QuantumKernel(circuit, InversionTest(10**5), NoisyBackend(0, 0))(rows)
    assert abs(compiled - expected).max() < 5 * 0.5 / np.sqrt(10**5)
