from collections import Counter
from itertools import product

import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from qanom import QanomError
from qanom.backends import Backend
from qanom.backends.noisy import NoisyBackend
from qanom.backends.statevector import StatevectorBackend
from qanom.errors import BudgetError, MissingShotsError, PendingJobsError
from qanom.mitigation import Mitigation
from qanom.protocols.local_bases import axes_of_values
from qanom.records import Cost, Variant
from qanom.shots.paulis import PauliStrings
from qanom.states import StateDetector
from qanom.states.bases import PauliBases
from qanom.states.regions import Regions
from qanom.states.shapes import shape_of
from tests.states.physics import ground_state, random_state, string

A, B, C = QUBITS = cirq.LineQubit.range(3)
WORDS = list(map("".join, product("XYZ", repeat=3)))


def ghz(angle=0.0):
    return cirq.Circuit(cirq.H(A), cirq.CNOT(A, B), cirq.CNOT(B, C), cirq.ry(angle)(C))


def assorted():
    rng, grid = np.random.default_rng(0), cirq.GridQubit.rect(1, 3)
    matrix = cirq.MatrixGate(cirq.testing.random_unitary(2, random_state=1))
    vector = random_state(3, rng)
    return [
        ghz(0.4),
        vector,
        cirq.testing.random_circuit(grid, 8, 1, random_state=2),
        cirq.Circuit(matrix(A), cirq.FSimGate(0.4, 0.2)(A, C), cirq.H(B), cirq.TOFFOLI(A, B, C)),
        cirq.Circuit(cirq.CircuitOperation(ghz(1.0).freeze(), repetitions=2)).freeze(),
        ghz() + cirq.PauliStringPhasor(cirq.X(A) * cirq.Y(B), exponent_neg=0.3),
        cirq.Circuit(cirq.ry(1.0)(A), cirq.rx(7.5)(B).controlled_by(A), cirq.I(C)),
        cirq.Circuit(cirq.StatePreparationChannel(vector)(*QUBITS), cirq.S(A)),
        ghz(0.3) + cirq.amplitude_damp(0.5)(B),
        (np.outer(vector, vector.conj()) + np.eye(8) / 8) / 2,
        ghz(-0.9),
    ]


def density_matrix(state):
    if isinstance(state, np.ndarray):
        return state if state.ndim == 2 else np.outer(state, state.conj())
    return cirq.DensityMatrixSimulator().simulate(state).final_density_matrix


@pytest.mark.parametrize("backend", ["statevector", cirq.Simulator(seed=0)])
def test_states_of_any_shape_are_measured_as_cirq_simulates_them(backend):
    states = assorted()
    found = StateDetector(27 * 1000, backend).measure(states).expectations(WORDS)
    exact = [[np.trace(density_matrix(s) @ string(word)).real for word in WORDS] for s in states]
    assert abs(found - exact).max() < 4.5 / np.sqrt(1000)


@given(st.integers(0, 2**32 - 1))
def test_a_shape_with_its_angles_is_the_circuit(seed):
    circuit = cirq.Circuit(cirq.I.on_each(QUBITS))
    circuit += cirq.testing.random_circuit(QUBITS, 5, 0.8, random_state=seed)
    shape, angles = shape_of(circuit)
    values = {f"x{index}": angle for index, angle in enumerate(angles)}
    rebuilt = cirq.resolve_parameters(shape.circuit(0), values).unitary(QUBITS, QUBITS)
    assert cirq.allclose_up_to_global_phase(rebuilt, circuit.unitary(), atol=1e-8)


def test_a_sweep_is_one_template():
    assert len({shape_of(ghz(angle))[0].key for angle in (0, 0.3, np.pi)}) == 1


@pytest.mark.parametrize(
    ("width", "options", "settings"),
    [(1, (), 3), (2, (), 9), (8, (), 27), (10, (), 27), (32, (), 81), (6, (3, "all"), 81)],
)
def test_the_bases_show_every_string_equally_often(width, options, settings):
    regions = Regions.of(width, *options)
    bases = PauliBases.for_kernel("marginals", regions, 500)
    letters = axes_of_values(bases.setting_values(width, bases.n_settings, 0)).argmax(axis=2)
    assert len(letters) == settings
    for region in regions.listed:
        counts = Counter(map(tuple, letters[:, region]))
        assert len(counts) == 3 ** len(region) and len(set(counts.values())) == 1


def test_bases_of_a_design_are_not_taken_for_random():
    plus = [np.ones(16) / 4] * 3
    shadows = StateDetector().measure(plus)
    seen, unseen = shadows[1:].expectations(["XXXX", "XXXY"]).T
    assert (seen == 1).all() and np.isnan(unseen).all()
    with pytest.raises(QanomError, match="needs random bases"):
        StateDetector(kernel="overlap").fit(shadows)


def test_a_phase_with_the_same_single_qubits():
    rng = np.random.default_rng(0)
    cluster, ordered = (
        [ground_state({"ZXZ": -1, "YY": -h}, 8) for h in rng.uniform(*span)]
        for span in ((0, 0.7, 100), (1.3, 3, 20))
    )
    detector = StateDetector().fit(cluster)
    assert (detector.usage.circuits, detector.usage.shots) == (2700, 50_000)
    assert (detector.p_values(ordered) == 1 / 101).all()


@pytest.mark.parametrize("kernel", ["marginals", "shadow"])
def test_copies_of_one_circuit_train(kernel):
    detector = StateDetector(100, kernel=kernel).fit([ghz()] * 19)
    assert len(set(detector.training_scores_)) == 19
    assert detector.predict([ghz(2.0), cirq.final_state_vector(ghz(2.0))]).tolist() == [-1, -1]


def test_a_store_serves_later_detectors(tmp_path):
    states = [ghz(0.01 * k) for k in range(20)] + assorted()
    first = StateDetector(store=tmp_path / "run")
    assert first.plan(states) == Cost(31 * 27, 31 * 500) and first.usage.shots == 0
    scores = first.fit(states[:20]).score_samples(states[20:])
    assert first.plan(states) == Cost()
    assert (scores == StateDetector().fit(states[:20]).score_samples(states[20:])).all()
    offline = StateDetector(backend=None, store=tmp_path / "run").fit(states[:20])
    assert (offline.score_samples(states[:19:-1]) == scores[::-1]).all()
    assert clone(offline).set_params(locality=2).fit(states).usage.new == Cost()
    with pytest.raises(MissingShotsError):
        offline.predict([ghz(3.0)])
    assert StateDetector(600, store=tmp_path / "run").plan(states).shots == 31 * 100


def test_the_budget_covers_all_shapes_and_clones():
    states = assorted()
    detector = StateDetector(max_shots=500 * len(states) - 1)
    with pytest.raises(BudgetError):
        detector.fit(states)
    assert detector.usage.shots == 0
    detector.fit(states[1:])
    with pytest.raises(BudgetError):
        clone(detector).fit(states)


class Queue(Backend):
    paid = True

    def __init__(self):
        self.jobs, self.open = [], False

    def identity(self):
        return {"name": "queue"}

    def submit(self, job):
        self.jobs.append(job)
        return len(self.jobs) - 1

    def fetch(self, handle):
        return StatevectorBackend().run(self.jobs[handle]) if self.open else None


def test_all_shapes_wait_in_one_round(tmp_path):
    queue, states = Queue(), [ghz(0.1), assorted()[2], ghz(0.2), assorted()[3]]
    options = {"backend": queue, "store": tmp_path, "max_shots": 2000, "wait": False}
    with pytest.raises(PendingJobsError):
        StateDetector(**options).fit(states)
    assert sum(job.seeds.size * job.shots for job in queue.jobs) == 2000
    sent, queue.open = len(queue.jobs), True
    assert StateDetector(**options).fit(states).usage.shots == 2000 and len(queue.jobs) == sent


def test_readout_is_corrected():
    backend = NoisyBackend(depolarizing=0, readout_error=(0.05, 0.2))
    detector, pair = StateDetector(9 * 4000, backend), cirq.Circuit(cirq.H(A), cirq.CNOT(A, B))
    corrected = detector.measure([pair]).expectations(["XX", "YY", "ZI"])[0]
    raw = detector.set_params(mitigation="none").measure([pair]).expectations(["XX", "ZI"])[0]
    # Four standard errors of 4,000 shots, enlarged by the correction and the calibration's own.
    assert abs(corrected - [1, -1, 0]).max() < 0.12
    assert abs(raw - [0.75**2 + 0.15**2, 0.15]).max() < 0.06


class Mirror(Mitigation):
    """Also measures with every bit flipped, and takes half the difference."""

    def variants(self):
        def flipped(circuit):
            return circuit[:-1] + cirq.X.on_each(*circuit.all_qubits()) + circuit[-1:]

        return Variant(), Variant({"flipped": True}, flipped)

    def combine(self, values):
        return (values[0] - values[1]) / 2


def test_a_technique_combines_its_variants():
    backend = NoisyBackend(depolarizing=0, readout_error=(0, 0.3))
    detector = StateDetector(3 * 4000, backend, mitigation=[Mirror()])
    shots = detector.measure([cirq.Circuit(cirq.H(A))]).measurements
    seen = PauliStrings(np.array([[0]])).observe(shots)
    assert (abs(seen.mean - [0.7, 0, 0]) < 4 * np.sqrt(seen.noise)).all()
    assert np.allclose(seen.noise[0, 0, 1], (1 - 0.3**2) / 2 / 4000, rtol=0.05)
    detector.set_params(shots=300).fit([cirq.Circuit(cirq.H(A))] * 19)
    assert detector.predict([cirq.Circuit(cirq.X(A))]) == -1


def test_extrapolation_with_twirls_undoes_gate_noise():
    bell, options = cirq.Circuit(cirq.H(A), cirq.CNOT(A, B)), {"twirls": 4, "decoupling": True}
    detector = StateDetector(9 * 8000, NoisyBackend(depolarizing=0.08, readout_error=0), **options)
    raw, mitigated = (
        PauliStrings(np.array([[0, 1]])).observe(shadows.measurements)
        for shadows in (
            detector.set_params(noise_factors=f).measure([bell]) for f in (None, (1, 3, 5))
        )
    )
    assert (raw.shots == 8000).all() and (abs(raw.mean[0, 0, ::4]) < 0.93).all()
    assert (abs(mitigated.mean[0, 0, ::4] - [1, -1, 1]) < 0.06).all()  # four errors, and a cubic


def test_vectors_take_the_options_of_circuits():
    detector = StateDetector(9 * 40, twirls=4, noise_factors=(1, 3))
    states = [cirq.Circuit(cirq.X(A), cirq.I(B)), np.eye(4)[2]]
    assert np.allclose(detector.measure(states).expectations(["ZI", "IZ"]), [-1, 1])
    with pytest.raises(QanomError, match="twirls must be a whole number from 0 to 40"):
        detector.set_params(twirls=41).measure(states)


def test_a_limit_on_cost_holds():
    queue = Queue()
    with pytest.raises(BudgetError):
        StateDetector(backend=queue, max_cost=14, price_per_shot=0.01).fit([ghz()] * 3)
    assert not queue.jobs


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (cirq.Circuit(cirq.H(A)), "State 3 has 1 qubits and state 0 has 3"),
        (np.ones(4) / 2, "State 3 has 2 qubits"),
        (np.ones(8), "State 3 is not normalised: its norm is 2.82843"),
        (np.full(8, np.nan), "State 3 has entries that are NaN"),
        (np.ones(6), r"State 3 has the shape \(6,\)"),
        (np.diag([2, -1, 0, 0, 0, 0, 0, 0]), "State 3 is no density matrix"),
        (ghz() + cirq.measure(A), "State 3 has a measurement"),
        (cirq.Circuit(cirq.CircuitOperation((ghz() + cirq.measure(A)).freeze())), "measurement"),
        (ghz(sympy.Symbol("t")), "State 3 has free symbols: t"),
        (cirq.Circuit(cirq.IdentityGate(qid_shape=(3,))(cirq.LineQid(0, 3))), "qudits"),
        ({}, "State 3 is a dict"),
        (np.eye(8)[0], "State 3 is given by its amplitudes, so it needs a noiseless simulator"),
        (ghz() + cirq.depolarize(0.1)(A), "State 3 has a channel"),
    ],
)
def test_bad_states_are_refused_before_anything_runs(bad, message, tmp_path):
    queue = Queue()
    with pytest.raises(QanomError, match=message):
        StateDetector(backend=queue, store=tmp_path / "run", max_shots=10**6).fit(
            [ghz()] * 3 + [bad]
        )
    assert not queue.jobs and not (tmp_path / "run").exists()


def test_planning_makes_no_folder(tmp_path):
    circuit = cirq.Circuit(cirq.X(cirq.LineQubit(0)) ** 0.3)
    assert StateDetector(store=tmp_path / "run").plan([circuit] * 3).shots == 1500
    assert not (tmp_path / "run").exists()
