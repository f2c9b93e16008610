"""What every feature map must do."""

import json
import pickle

import cirq
import numpy as np
import pytest
from sklearn.base import clone

from qanom import CircuitFeatureMap, QuantumKernel
from qanom.core.plugins import registered
from qanom.feature_maps import FeatureMap
from qanom.records import symbol_names
from tests.simulation.reference import A, B, fidelity, rows

P, Q, R = cirq.GridQubit.rect(1, 3)
MAPS = {name: kind() for name, kind in registered(FeatureMap).items()} | {
    "circuit": CircuitFeatureMap(cirq.Circuit(cirq.ry(A * B)(R), cirq.CNOT(R, P), cirq.rx(A)(Q)))
}
X = rows(4, 2, spread=1.0)

pytestmark = pytest.mark.parametrize("feature_map", MAPS.values(), ids=MAPS)


@pytest.mark.parametrize("slot", "xy")
def test_the_circuit_has_line_qubits_and_the_symbols_of_its_slot(feature_map, slot):
    circuit = feature_map.circuit(2, slot)
    assert sorted(circuit.all_qubits()) == cirq.LineQubit.range(feature_map.n_qubits(2))
    assert cirq.parameter_names(circuit) == set(symbol_names(slot, feature_map.n_parameters(2)))


def test_the_exact_kernel_is_the_fidelity_of_its_circuit(feature_map):
    template = feature_map.preparation(2)
    states = [
        template.circuit.final_state_vector(
            param_resolver=dict(zip(template.symbols, values, strict=True))
        )
        for values in feature_map.parameters(feature_map.angles(X)).tolist()
    ]
    found = QuantumKernel(feature_map, "exact")(X)
    np.testing.assert_allclose(found, fidelity(np.array(states)), atol=1e-10)


def test_a_rows_parameters_do_not_depend_on_the_other_rows(feature_map):
    np.testing.assert_array_equal(feature_map.parameters(X)[2:3], feature_map.parameters(X[2:3]))


def test_the_identity_is_json_and_survives_copies_and_another_scale(feature_map):
    copies = pickle.loads(pickle.dumps(feature_map)), clone(feature_map).set_params(scale=0.3)
    for copy in copies:
        assert json.loads(json.dumps(copy.identity())) == feature_map.identity()
