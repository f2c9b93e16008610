import cirq
import numpy as np
import pytest

from qanom import IQPFeatureMap, QanomError, QuantumKernel
from qanom.devices.simulation.simulator import states
from tests.simulation.reference import fidelity, iqp_states, rows

X, Y = [0.3, -0.7, 1.1], [-0.2, 0.4, 0.9]


@pytest.mark.parametrize(
    ("layers", "known"), [(1, 0.476779620604), (2, 0.598505464131), (6, 0.177363207804)]
)
def test_known_fidelities(layers, known):
    assert QuantumKernel(IQPFeatureMap(layers), "exact")(X, Y) == pytest.approx(known, abs=1e-12)


def test_known_outcome_probabilities():
    feature_map = IQPFeatureMap(layers=2)
    [state] = states(feature_map.preparation(3), feature_map.parameters(np.array([X])))
    known = [0.537742, 0.202299, 0.095880, 0.106046, 0.013478, 0.014994, 0.006936, 0.022626]
    np.testing.assert_allclose((state**2).sum(axis=0), known, atol=5e-7)


@pytest.mark.parametrize(
    ("entanglement", "width", "pairs"),
    [
        ("all", 4, [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]),
        ("line", 4, [(0, 1), (1, 2), (2, 3)]),
        ("ring", 4, [(0, 1), (1, 2), (2, 3), (3, 0)]),
        ("none", 4, []),
        ("ring", 2, [(0, 1)]),
        ("ring", 1, []),
    ],
)
def test_each_entanglement_follows_the_definition(entanglement, width, pairs):
    table = rows(5, width, spread=8.0)  # angles of several periods
    found = QuantumKernel(IQPFeatureMap(3, 0.5, entanglement), "exact")(table)
    np.testing.assert_allclose(found, fidelity(iqp_states(0.5 * table, 3, pairs)), atol=1e-12)


def test_large_angles_survive_single_precision():
    feature_map, table = IQPFeatureMap(), rows(3, 3, spread=3000.0)
    rounded = feature_map.parameters(table).astype(np.float32).astype(float)
    found = states(feature_map.preparation(3), rounded)
    found = fidelity(found[:, 0] + 1j * found[:, 1])
    np.testing.assert_allclose(found, fidelity(iqp_states(table)), atol=1e-5)


def test_every_exponent_is_a_plain_symbol():
    gates = [op.gate for op in IQPFeatureMap().circuit(3).all_operations()]
    assert [gate.exponent.is_Symbol for gate in gates if cirq.is_parameterized(gate)] == [True] * 12


@pytest.mark.parametrize("layers", [1, 2, 3, 6])
def test_sensitivity_gives_the_fall_of_the_fidelity_near_zero(layers):
    loss = 1 - fidelity(iqp_states(np.array([[0, 0], [6e-4, -8e-4]]), layers))[0, 1]
    assert loss == pytest.approx((IQPFeatureMap(layers).sensitivity() * 1e-3 / 2) ** 2, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 0}, "layers must be a whole number"),
        ({"layers": 1.5}, "layers must be a whole number"),
        ({"entanglement": "star"}, "all, line, ring, device, none"),
        ({"scale": -1}, "scale must be a positive number"),
        ({"scale": np.nan}, "scale must be a positive number"),
        ({"scale": "auto"}, "chosen from training rows"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(QanomError, match=message):
        QuantumKernel(IQPFeatureMap(**options), "exact")([X])
