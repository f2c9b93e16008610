from dataclasses import replace

import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from qanom import CircuitFeatureMap, IQPFeatureMap, QanomError, QuantumKernel, open_run
from qanom.backends.distributed import on_cluster
from qanom.backends.mps import MPSBackend
from qanom.backends.statevector import StatevectorBackend
from qanom.devices.simulation.chains import chain_of
from qanom.devices.simulation.ideal import IdealSimulator
from qanom.devices.simulation.lowering import lower
from qanom.devices.simulation.mps import BondLimit, MatrixProductStates
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from tests.backends.test_statevector import assert_drawn_from, cirq_probabilities, job_of

LINE = IQPFeatureMap(entanglement="line")


def rows(count, width, spread=0.5):
    return spread * np.random.default_rng(width).normal(size=(count, width))


@given(st.integers(0, 10**6))
def test_any_circuit_gives_cirqs_states_with_the_bonds_that_were_foreseen(seed):
    rng, qubits, symbols = (
        np.random.default_rng(seed),
        cirq.LineQubit.range(6),
        sympy.symbols("a:c"),
    )
    gates = [cirq.H, cirq.X, cirq.Y, cirq.Z, cirq.ZZ, cirq.CZ, cirq.CNOT, cirq.ISWAP, cirq.CCX]
    circuit = cirq.Circuit(cirq.Y(qubit) ** symbols[qubit.x % 3] for qubit in qubits)
    for gate in rng.choice(gates, 25):
        on = rng.permutation(qubits[: rng.choice([3, 6])])[: gate.num_qubits()]
        circuit.append((gate ** [1, *symbols][rng.integers(4)]).on(*on))
    X, feature_map = rng.normal(size=(3, 3)), CircuitFeatureMap(circuit)
    states = np.array(
        [circuit.final_state_vector(param_resolver=dict(zip(symbols, x, strict=True))) for x in X]
    )
    found = QuantumKernel(feature_map, "exact", "mps")(X)
    assert np.allclose(found, abs(states.conj() @ states.T) ** 2, atol=1e-9)
    expected = [[cirq.bloch_vector_from_state_vector(s, q) for q in range(6)] for s in states]
    template, values = feature_map.preparation(3), feature_map.parameters(X)
    for simulator in (IdealSimulator(), IdealSimulator(always_mps=True)):
        assert np.allclose(simulator.bloch_vectors(template, values), expected, atol=1e-5)
    built = MatrixProductStates.of(lower(template), {"x": values}, 3, BondLimit())
    assert (np.array(built.bonds) <= chain_of(lower(template)).bonds).all()


@pytest.mark.parametrize("entanglement", ["all", "ring"])
@pytest.mark.parametrize(
    "protocol",
    [
        InversionTest(),
        SwapTest(),
        SwapTest(destructive=True),
        RandomizedMeasurements(),
        ProjectedKernel(),
    ],
    ids=repr,
)
def test_joint_shots_follow_cirqs_probabilities(protocol, entanglement):
    job = job_of(protocol, IQPFeatureMap(entanglement=entanglement), 4, 50_000)
    counts = MPSBackend().run(job).shots.histogram()
    assert_drawn_from(counts.reshape(job.seeds.size, -1), cirq_probabilities(job))


def test_a_shot_depends_on_its_seed_and_number_alone():
    job = job_of(ProjectedKernel(), LINE, 70, 300, n_items=5)
    whole = MPSBackend().run(job).shots.bits
    part = replace(job, left=job.left[3:], seeds=job.seeds[3:], first_shot=100, shots=77)
    assert (StatevectorBackend().run(part).shots.bits == whole[3:, :, 100:177]).all()


def test_at_width_it_agrees_with_aers_mps():
    qiskit, aer = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_aer")
    from qiskit.quantum_info import Pauli

    (x,), width = rows(1, 100), 100
    circuit = qiskit.QuantumCircuit(width)
    for _ in range(2):
        for qubit in range(width):
            circuit.h(qubit)
            circuit.rz(x[qubit], qubit)
        for qubit in range(width - 1):
            circuit.rzz(x[qubit] * x[qubit + 1], qubit, qubit + 1)
    for qubit in range(width):
        for letter in "XYZ":
            circuit.save_expectation_value(Pauli(letter), [qubit], f"{letter}{qubit}")
        circuit.save_expectation_value(Pauli("ZZ"), [qubit, (qubit + 1) % width], f"ZZ{qubit}")
    theirs = aer.AerSimulator(method="matrix_product_state").run(circuit).result().data()
    expected = [theirs[f"{letter}{qubit}"] for letter in "XYZ" for qubit in range(width)]
    assert np.allclose(QuantumKernel(LINE, ProjectedKernel(None)).coordinates([x])[0][0], expected)
    kernel = QuantumKernel(LINE, ProjectedKernel(20_000))
    value, variance = kernel.coordinates([x])
    assert (abs(value[0] - expected) < 5 * np.sqrt(variance[0])).all()
    job = replace(
        job_of(ProjectedKernel(), LINE, width, 20_000, 1, 3), points=LINE.parameters(x[None])
    )
    signs = 1.0 - 2 * MPSBackend().run(job).shots.bits[0, 2]
    pairs = (signs * np.roll(signs, -1, axis=1)).mean(axis=0)
    assert abs(pairs - [theirs[f"ZZ{qubit}"] for qubit in range(width)]).max() < 5 / np.sqrt(20_000)


@pytest.mark.parametrize(
    "protocol", [InversionTest(2000), SwapTest(2000), SwapTest(2000, True)], ids=repr
)
def test_wide_pair_protocols_estimate_the_closed_form(protocol):
    X, product = rows(3, 70, 0.12), IQPFeatureMap(1, entanglement="none")
    expected = np.prod(np.cos((X[:, None] - X) / 2) ** 2, axis=2)
    assert np.allclose(QuantumKernel(product, "exact")(X), expected)
    assert abs(QuantumKernel(product, protocol)(X) - expected).max() < 4.5 / np.sqrt(2000)


def test_a_line_of_l_layers_has_the_bond_2_to_the_l():
    def bond(protocol, layers):
        template = protocol.template(IQPFeatureMap(layers, entanglement="line"), 30)
        return chain_of(lower(template)).largest_bond

    assert [bond(ProjectedKernel(), layers) for layers in (1, 2, 5)] == [2, 4, 32]
    assert bond(InversionTest(), 2) == 8 and bond(SwapTest(destructive=True), 2) <= 32


def test_too_large_a_bond_is_refused_before_any_work(tmp_path):
    kernel = QuantumKernel(
        IQPFeatureMap(4, entanglement="line"), "projected", MPSBackend(8), tmp_path / "run"
    )
    with pytest.raises(QanomError, match=r"bond of 16 .* fits 3 layers"):
        kernel(rows(2, 30))
    assert not list(tmp_path.glob("run/segments/*"))
    with pytest.raises(QanomError, match="--entanglement line"):
        QuantumKernel(protocol="exact")(rows(2, 40))


def test_truncation_is_bounded_and_recorded(tmp_path):
    deep, X = IQPFeatureMap(5, entanglement="line"), rows(3, 30, 0.4)
    exact, _ = QuantumKernel(deep, ProjectedKernel(None)).coordinates(X)
    cut = QuantumKernel(deep, ProjectedKernel(None), MPSBackend(4, 0.1))
    error, lost = abs(cut.coordinates(X)[0] - exact).max(), cut.usage.discarded_weight
    assert 0 < error < 4 * np.sqrt(lost) and lost < 0.1
    QuantumKernel(deep, "projected", MPSBackend(4, 0.1), tmp_path)(X)
    store = open_run(tmp_path).store
    (segment,) = map(store.get, store.names("segments"))
    assert segment.description["details"]["discarded_weight"] == pytest.approx(lost)
    with pytest.raises(QanomError, match="loses a weight"):
        QuantumKernel(deep, "exact", MPSBackend(4, lost / 2))(X)


def test_wide_shots_are_stored_and_read_again(tmp_path):
    X = rows(4, 156)
    first = QuantumKernel(LINE, ProjectedKernel(gamma=0.01), store=tmp_path)(X)
    assert (first == QuantumKernel(LINE, ProjectedKernel(gamma=0.01), None, tmp_path)(X)).all()
    bits = open_run(tmp_path).shots["bits"]
    assert bits.shape == (4, 3, 250, 156) and (bits[1, 2, :5, 7] == bits.values[1, 2, :5, 7]).all()


def test_a_run_without_shots_keeps_its_bond_for_later_analysis(tmp_path):
    deep, X = IQPFeatureMap(5, entanglement="line"), rows(3, 30, 0.2)
    first = QuantumKernel(deep, "exact", MPSBackend(2, 0.5), tmp_path)(X)
    assert (first == QuantumKernel(deep, "exact", None, tmp_path)(X)).all()
    assert open_run(tmp_path).store.records("bond")[0].description["discarded_weight"] > 0


def test_randomized_shots_of_a_wide_register_give_a_subsets_kernel():
    X, product = rows(3, 80, 1), IQPFeatureMap(1, entanglement="none")
    found = QuantumKernel(product, RandomizedMeasurements(qubits=[3, 40, 77])).estimate(X)
    expected = np.prod(np.cos((X[:, None] - X)[..., [3, 40, 77]] / 2) ** 2, axis=2)
    assert (abs(found.value - expected) < 5 * found.stderr).all() and found.stderr.max() < 0.1
    with pytest.raises(QanomError, match="only noise"):
        QuantumKernel(product, "randomized")(X)


def test_on_a_cluster_it_keeps_its_bond_and_its_shots():
    pytest.importorskip("distributed")
    X, backend = rows(3, 6), MPSBackend(max_bond=2, max_discarded=0.9)
    with on_cluster(backend, 1, None) as spread:
        for protocol in ("exact", "inversion"):
            alone = QuantumKernel(LINE, protocol, backend)(X)
            np.testing.assert_array_equal(QuantumKernel(LINE, protocol, spread)(X), alone)
