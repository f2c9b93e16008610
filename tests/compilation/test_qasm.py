import cirq
import numpy as np
import pytest
import sympy

from qanom import CircuitFeatureMap, IQPFeatureMap
from qanom.devices.compilation.qasm import as_qasm
from qanom.protocols import InversionTest, RandomizedMeasurements, SwapTest

a, b = cirq.LineQubit.range(2)
s, t = sympy.symbols("s t")
OWN = cirq.Circuit(
    cirq.rx(s)(a),
    cirq.XX(a, b) ** t,
    cirq.CZ(a, b) ** s,
    cirq.PhasedXZGate(x_exponent=0.3, z_exponent=0.2, axis_phase_exponent=0.7)(b),
    cirq.ISWAP(a, b) ** 0.5,
    cirq.CNOT(b, a) ** t,
    cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=0))(a, b),
)


@pytest.mark.parametrize("feature_map", [IQPFeatureMap(), CircuitFeatureMap(OWN)])
@pytest.mark.parametrize(
    "protocol", [InversionTest(), SwapTest(), SwapTest(destructive=True), RandomizedMeasurements()]
)
def test_qiskit_reads_the_same_unitary(protocol, feature_map):
    qasm2, info = pytest.importorskip("qiskit.qasm2"), pytest.importorskip("qiskit.quantum_info")
    template = protocol.template(feature_map, 2)
    values = np.random.default_rng(0).uniform(-1, 1, (1, len(template.symbols)))
    values[0, 0] = 1e-9
    (text,) = as_qasm(template.circuit, template.symbols, values)
    read = qasm2.loads(text, strict=True).remove_final_measurements(inplace=False)
    resolved = cirq.resolve_parameters(
        template.circuit, dict(zip(template.symbols, values[0], strict=True))
    )
    cirq.testing.assert_allclose_up_to_global_phase(
        info.Operator(read.reverse_bits()).data, resolved.unitary(), atol=1e-7
    )
