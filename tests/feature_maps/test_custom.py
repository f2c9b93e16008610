import cirq
import numpy as np
import pytest
import sympy

from qanom import CircuitFeatureMap, QanomError, QuantumKernel
from qanom.devices.simulation.lowering import lower
from qanom.protocols import InversionTest
from tests.simulation.reference import A, B, OpaqueRotation, circuit_states, fidelity, rows

P, Q, R, S = cirq.GridQubit.rect(2, 2, top=3, left=4)
START = cirq.Circuit(cirq.H.on_each(P, Q), cirq.T(P), cirq.ry(B)(Q))
X = rows(4, 2, spread=5.0)

FAST = {
    "expressions": [cirq.rx(sympy.sin(A) * B + 1)(P), cirq.CZ(P, Q) ** (A**2), cirq.ry(A)(P)],
    "two periods": [cirq.X(P) ** A, cirq.CNOT(P, Q), cirq.ry(A)(Q)],
    "controlled": [cirq.rz(A)(Q).controlled_by(P), cirq.rx(A * B)(P).controlled_by(Q)],
    "controlled on zero": [cirq.H(R), cirq.ry(A)(P).controlled_by(R, Q, control_values=[0, 1])],
    "two symbols in a gate": [cirq.FSimGate(A, B)(P, Q)],
    "symbol outside the exponent": [cirq.PhasedISwapPowGate(phase_exponent=A, exponent=0.3)(P, Q)],
    "three and four qubits": [cirq.H(R), cirq.CCX(R, P, Q) ** A, cirq.qft(S, P, R, Q)],
    "subcircuit": [cirq.CircuitOperation(cirq.FrozenCircuit(cirq.rx(A)(P), cirq.CZ(P, Q))) ** 2],
    "global phase and tag": [cirq.global_phase_operation(1j), cirq.rz(A)(P).with_tags("tag")],
    "symbol with assumptions": [cirq.rz(2 * sympy.Symbol("a[0]", real=True))(P)],
}
OPAQUE = START + cirq.Circuit(OpaqueRotation(2 * A)(P), cirq.CNOT(P, Q))


@pytest.mark.parametrize("name", FAST)
def test_a_users_circuit_runs_on_the_fast_path_and_gives_cirqs_fidelities(name):
    circuit = START + cirq.Circuit(FAST[name])
    assert lower(CircuitFeatureMap(circuit).preparation(2)) is not None
    found = QuantumKernel(circuit, "exact")(X)
    np.testing.assert_allclose(found, fidelity(circuit_states(circuit, X)), atol=1e-10)


def test_a_gate_that_the_fast_path_lacks_still_gives_the_kernel():
    assert lower(CircuitFeatureMap(OPAQUE).preparation(2)) is None
    expected, shots = fidelity(circuit_states(OPAQUE, X)), 10_000
    np.testing.assert_allclose(QuantumKernel(OPAQUE, "exact")(X), expected, atol=1e-10)
    sampled = QuantumKernel(OPAQUE, InversionTest(shots))(X)
    np.testing.assert_allclose(sampled, expected, atol=4.5 * np.sqrt(0.25 / shots))


def test_own_gates_that_print_alike_never_share_stored_shots(tmp_path):
    for factor in (1.0, 2.0):
        circuit = cirq.Circuit(OpaqueRotation(A, factor)(P))
        found = QuantumKernel(circuit, InversionTest(10_000), store=tmp_path)([0.0], [1.0])
        assert found == pytest.approx(np.cos(factor / 2) ** 2, abs=4.5 * np.sqrt(0.25 / 10_000))


def test_an_own_gate_built_again_keeps_its_identity():
    first, second = (CircuitFeatureMap(cirq.Circuit(OpaqueRotation(A)(P))) for _ in range(2))
    assert first.identity() == second.identity()


@pytest.mark.parametrize(("symbols", "turned"), [(None, 1), (["x10", "x2"], 0)])
def test_columns_go_to_symbols_in_natural_or_given_order(symbols, turned):
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol("x10"))(P), cirq.rz(sympy.Symbol("x2"))(Q))
    found = QuantumKernel(CircuitFeatureMap(circuit, symbols, scale=0.5), "exact")(X)
    expected = np.cos(np.subtract.outer(X[:, turned], X[:, turned]) / 4) ** 2
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_sensitivity_is_the_rate_of_rotation():
    assert CircuitFeatureMap(cirq.Circuit(cirq.ry(3 * A)(P))).sensitivity() == 3


class OneWayRotation(OpaqueRotation):
    def __pow__(self, exponent):
        return NotImplemented


@pytest.mark.parametrize(
    ("gates", "symbols", "message"),
    [
        ([cirq.H(P)], None, "at least one"),
        ([START, cirq.rx(A)(P)], ["a"], "a column for each of its symbols"),
        ([START], ["b", "b"], "a symbol of its own"),
        ([START], None, "takes 1 features, not 2"),
        ([START, cirq.rx(A)(P), cirq.measure(P)], None, "must be unitary"),
        ([START, cirq.rx(sympy.log(A))(P)], None, "no finite value"),
        ([START, cirq.XPowGate(dimension=3, exponent=A)(cirq.LineQid(0, 3))], None, "qudits"),
        ([START, OneWayRotation(A)(P)], None, "cannot invert"),
    ],
)
def test_unfit_circuits_are_refused(gates, symbols, message):
    feature_map = CircuitFeatureMap(cirq.Circuit(gates), symbols)
    with pytest.raises(QanomError, match=message):
        QuantumKernel(feature_map, "inversion")([[-1.0, 2.0], [0.5, 0.1]])
