import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from qanom import IQPFeatureMap, QanomError, QuantumKernel, TrainableFeatureMap
from qanom.backends.noisy import NoisyBackend
from qanom.protocols import InversionTest, ProjectedKernel
from qanom.training import Training
from qanom.training.objectives import alignment, contrast

X = np.random.default_rng(0).normal(0, 0.7, (9, 2))
LABELS = np.arange(9) < 3
a, b, u, v, w = sympy.symbols("a b u v w")
p, q, r = cirq.LineQubit.range(3)
# Each kind of step, a weight in several gates, and weights inside expressions.
CIRCUIT = cirq.Circuit(
    cirq.H.on_each(p, q, r),
    cirq.ry(u * a)(p),
    cirq.rz(b + v)(q),
    cirq.CZ(r, p) ** (w * a * b),
    cirq.CNOT(q, r),
    cirq.XX(r, p) ** sympy.sin(u * b),
    cirq.T(q),
    cirq.ControlledGate(cirq.rx(v * v))(r, q),
    cirq.CCZ(q, p, r) ** w,
    cirq.PhasedXPowGate(phase_exponent=u, exponent=a)(q),
)
OWN = TrainableFeatureMap(CIRCUIT, {u: 0.9, v: -0.4, w: 0.6})


def training(feature_map, protocol, labels, backend="statevector"):
    kernel = QuantumKernel(feature_map, protocol, backend, keep="counts", twirls=0)
    return Training(kernel, X, labels, lambda rows: [rows, 0.5 * rows[:, ::-1]])


@pytest.mark.parametrize("labels", [LABELS, None], ids=["alignment", "one-class"])
@pytest.mark.parametrize("protocol", ["exact", ProjectedKernel(gamma=1, bases="YZ")], ids=str)
@pytest.mark.parametrize("feature_map", [OWN, TrainableFeatureMap()], ids=["own", "iqp"])
def test_gradients_agree_with_finite_differences(feature_map, protocol, labels):
    job = training(feature_map, protocol, labels)
    gradient, steps = job.evaluate(job.start)[1], 1e-5 * np.eye(len(job.start))
    slopes = [
        (job.evaluate(job.start + e)[0] - job.evaluate(job.start - e)[0]) / 2e-5 for e in steps
    ]
    assert np.abs(gradient).max() > 1e-3
    np.testing.assert_allclose(gradient, slopes, atol=1e-8)


def test_the_objective_and_the_trained_kernel_are_those_of_cirqs_states():
    trained = clone(OWN).fit(X, LABELS)
    weights = dict(zip("uvw", trained.weights_, strict=True))
    states = np.array(
        [
            CIRCUIT.final_state_vector(param_resolver=weights | {"a": x, "b": y}, dtype=complex)
            for x, y in X
        ]
    )
    kernel, signs = abs(states @ states.conj().T) ** 2, np.where(LABELS, 1 / 3, -1 / 6)
    np.testing.assert_allclose(QuantumKernel(clone(trained), "exact")(X), kernel, atol=1e-10)
    expected = signs @ kernel @ signs / (np.linalg.norm(kernel) * signs @ signs)
    assert trained.history_.max() == pytest.approx(expected)
    assert expected > 1.1 * trained.history_[0]


def test_before_training_the_usual_circuit_is_the_iqp_map():
    rows = np.random.default_rng(1).normal(size=(5, 3))
    ours, plain = (kind(layers=3) for kind in (TrainableFeatureMap, IQPFeatureMap))
    np.testing.assert_allclose(
        *(QuantumKernel(m, "exact")(rows) for m in (ours, plain)), atol=1e-12
    )


@pytest.mark.parametrize("protocol", [InversionTest(10**6), ProjectedKernel(10**6, 1)], ids=repr)
def test_gradients_from_shots_are_near_the_exact_ones(protocol):
    exact, measured = (
        job.evaluate(job.start)
        for backend in ("statevector", NoisyBackend(0, 0))
        for job in [training(TrainableFeatureMap(layers=1), protocol, LABELS, backend)]
    )
    assert measured[0] == pytest.approx(exact[0], abs=2e-3)
    # Finite steps make a slope a few percent low.
    assert np.linalg.norm(measured[1] - exact[1]) < 0.1 * np.linalg.norm(exact[1])


@given(st.floats(0, 1))
def test_a_constant_kernel_gains_nothing(level):
    constant = np.full((9, 9), level) + (1 - level) * np.eye(9)
    assert contrast(np.vstack([constant, np.full((9, 9), level)]))[0] == pytest.approx(0, abs=1e-12)
    assert alignment(np.full((9, 9), level + 0.1), LABELS)[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("start", [0.05, 1.0, 3.0])
def test_one_class_training_ends_at_a_kernel_that_tells_rows_apart(start):
    rows = np.random.default_rng(2).normal(0, 0.5, (60, 3))
    trained = TrainableFeatureMap(weights=np.full(6, start), layers=1).fit(rows)
    entries = QuantumKernel(trained, "exact")(rows)[np.triu_indices(60, 1)]
    assert trained.history_.max() > 0.01 and entries.std() > 0.1


@pytest.mark.parametrize(
    ("feature_map", "labels", "message"),
    [
        (TrainableFeatureMap(CIRCUIT), None, "must name some"),
        (TrainableFeatureMap(CIRCUIT, ["u", "typo"]), None, "must name some"),
        (TrainableFeatureMap(CIRCUIT, ["u"]), None, "takes 4 features"),
        (TrainableFeatureMap(CIRCUIT, {u: np.nan, v: 1, w: 1}), None, "finite"),
        (TrainableFeatureMap(weights=[1, 2]), None, "6 finite numbers"),
        (TrainableFeatureMap(entanglement="device"), None, "must be one of all, line, ring, none"),
        (TrainableFeatureMap(objective="alignment"), None, "needs labelled rows"),
        (TrainableFeatureMap(), np.arange(9), "one of two labels"),
        (TrainableFeatureMap(), LABELS[:5], "one of two labels"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_map_untrained(feature_map, labels, message):
    with pytest.raises(QanomError, match=message):
        feature_map.fit(X, labels)
    assert feature_map.needs_training
