"""Twirls, folds and echoes, in the circuit that a device receives."""

from dataclasses import replace
from functools import reduce

import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from qanom import QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.backends.sampler import SamplerBackend
from qanom.devices.compilation import Target, compile_template
from qanom.devices.compilation.schedule import is_virtual, physical_moments, schedule
from qanom.errors import MissingShotsError, QanomError
from qanom.feature_maps import IQPFeatureMap
from qanom.mitigation.techniques import Decoupling, Extrapolation, decouple, extrapolate, fold
from qanom.mitigation.twirl_plan import Twirls
from qanom.mitigation.twirling import twirl
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from qanom.records import Template
from tests.compilation.jobs import (
    backend_named,
    ideal_probabilities,
    job_of,
    template_probabilities,
)

QUBITS = cirq.LineQubit.range(3)
ROWS = np.random.default_rng(0).normal(0, 0.5, (5, 3))
EXACT = QuantumKernel(protocol="exact")(ROWS)
FOLDED, ECHOED = Extrapolation([1, 3]).variants()[1], Decoupling().variants()[0]
TWIRLED = Twirls(8).variant


def varied(job, *variants):
    return replace(job, template=reduce(Template.varied, variants, job.template))


def physical(circuit, width):
    gates = (op for op in circuit.all_operations() if not cirq.is_measurement(op))
    return sum(len(op.qubits) == width and not is_virtual(op) for op in gates)


def error(kernel):
    return np.sqrt(np.mean((kernel(ROWS) - EXACT)[np.triu_indices(len(ROWS), 1)] ** 2))


def under_twirl(circuit, number):
    names = cirq.parameter_names(circuit)
    values = {name: (number & int(name[1:])).bit_count() % 2 for name in names}
    return cirq.resolve_parameters(circuit, values)


turns = st.sampled_from([0, 0.5, -0.5, 1, 0.25, 0.37, -0.81])
pulses = st.builds(
    lambda x, z, a, q: cirq.PhasedXZGate(x_exponent=x or 0.5, z_exponent=z, axis_phase_exponent=a)(
        q
    ),
    *(turns, turns, turns, st.sampled_from(QUBITS)),
)
phases = st.builds(lambda turn, qubit: cirq.Z(qubit) ** turn, turns, st.sampled_from(QUBITS))
entanglers = st.builds(
    lambda gate, qubits: gate.on(*qubits[:2]),
    st.sampled_from([cirq.CZ, cirq.CZ, cirq.SQRT_ISWAP, cirq.ZZ**0.3, cirq.XX**0.5]),
    st.permutations(QUBITS),
)
circuits = st.lists(pulses | pulses | phases | entanglers, min_size=1, max_size=25).map(schedule)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(circuits, st.integers(0, 15), st.sampled_from([1.5, 2, 3]))
def test_no_technique_changes_what_a_circuit_does(circuit, number, factor):
    def unitary(of):
        return of.unitary(QUBITS)

    for other in (fold(circuit, factor), decouple(circuit)):
        assert cirq.allclose_up_to_global_phase(unitary(other), unitary(circuit), atol=1e-7)
    # All that a twirl leaves is half turns about Z before readout.
    left = unitary(under_twirl(twirl(circuit, 16), number)) @ unitary(circuit).conj().T
    np.testing.assert_allclose(abs(left), np.eye(8), atol=1e-7)


@pytest.mark.parametrize("paulis", ["ZI", "IZ", "ZZ", "XX", "YY", "XI", "ZX"])
def test_sixteen_twirls_make_any_coherent_error_of_a_gate_stochastic(paulis):
    a, b = QUBITS[:2]
    turned = [cirq.rz(0.4)(a), cirq.H(a), cirq.rz(1.1)(b), cirq.H(b)]
    plain = schedule([cirq.H(a), cirq.H(b), *turned, cirq.CZ(a, b), *turned])
    pauli = cirq.DensePauliString(paulis)

    def outcomes(circuit, channel):
        noisy = cirq.Circuit(
            [op, channel] if op.gate == cirq.CZ else op for op in circuit.all_operations()
        )
        return cirq.final_density_matrix(noisy, dtype=np.complex128).diagonal().real

    coherent = cirq.MatrixGate(np.cos(0.2) * np.eye(4) + 1j * np.sin(0.2) * cirq.unitary(pauli))
    stochastic = outcomes(plain, pauli.with_probability(np.sin(0.2) ** 2).on(a, b))
    twirled = twirl(plain, 16)
    mean = np.mean([outcomes(under_twirl(twirled, t), coherent.on(a, b)) for t in range(16)], 0)
    np.testing.assert_allclose(mean, stochastic, atol=1e-9)
    assert abs(outcomes(plain, coherent.on(a, b)) - stochastic).max() > 1e-3


CZ_GATES = cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate])
TARGETS = {
    "willow_pink": lambda: backend_named("willow_pink").target,
    "rainbow": lambda: backend_named("rainbow").target,
    "frames": lambda: Target(CZ_GATES, turns_frames=True),
    "swept zz": lambda: Target(
        cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate, cirq.ZZPowGate])
    ),
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_device_accepts_all_three_at_once_and_computes_the_same(name):
    job = job_of(InversionTest(), 3, IQPFeatureMap(layers=1), n_items=1)
    expected = template_probabilities(job)[0, 0]
    job = varied(replace(job, twirls=np.array([5])), FOLDED, ECHOED, TWIRLED)
    program = compile_template(job.template, TARGETS[name]())
    found = ideal_probabilities(program.circuit, program.swept_symbols, program.sweep_table(job)[0])
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_what_each_adds_to_the_gates_that_willow_receives():
    backend, job = backend_named("willow_pink"), job_of(InversionTest(), 3)
    plain, folded, echoed, twirled = (
        backend.program(varied(job, *variants).template)
        for variants in ((), [FOLDED], [ECHOED], [TWIRLED])
    )
    assert plain.lanes == folded.lanes == echoed.lanes == twirled.lanes
    for width in (1, 2):
        assert physical(folded.circuit, width) == 3 * physical(plain.circuit, width)
        assert physical(twirled.circuit, width) == physical(plain.circuit, width)
    assert physical(echoed.circuit, 1) > physical(plain.circuit, 1)
    assert len(physical_moments(echoed.gates)) == len(physical_moments(plain.gates))


class Recorder(cirq.Simulator):
    def __init__(self):
        super().__init__(seed=0)
        self.calls = []

    def run_sweep(self, program, params, repetitions=1):
        self.calls.append((program, len(params), repetitions))
        return super().run_sweep(program, params, repetitions)


def recorded(rows=ROWS[:3, :2], **options):
    sampler = Recorder()
    kernel = QuantumKernel(IQPFeatureMap(layers=1), InversionTest(400), sampler, **options)
    planned = kernel.needs([(rows, None)]).cost
    kernel(rows)
    assert planned.circuits == sum(circuits for _, circuits, _ in sampler.calls)
    assert planned.shots == sum(circuits * shots for _, circuits, shots in sampler.calls)
    return sampler.calls


def test_twirls_add_circuits_to_the_one_sweep_and_no_shot():
    ((_, circuits, shots),) = recorded(twirls=40)
    assert (circuits, shots) == (3 * 40, 10)
    assert [call[1:] for call in recorded(twirls=7)] == [(3 * 7, 400 // 7)]


def test_a_plain_sampler_gets_every_fold():
    calls = recorded(noise_factors=(1, 3, 5), twirls=2)
    assert [physical(circuit, 2) for circuit, _, _ in calls] == [2, 6, 10]


def test_the_default_halves_the_error_on_willow_and_counts_its_circuits():
    kernel = QuantumKernel(protocol=InversionTest(16_000), backend=backend_named("willow_pink"))
    assert kernel.needs([(ROWS, None)]).cost.circuits == 15 * 16
    assert error(kernel) < 0.016 < error(kernel.set_params(twirls=0)) / 2


@pytest.mark.parametrize(
    ("backend", "protocol", "twirls", "circuits"),
    [
        ("willow_pink", InversionTest(1000), 8, 8),
        ("willow_pink", SwapTest(100), 20, 20),
        ("willow_pink", InversionTest(101), 4, 4),
        ("willow_pink", InversionTest(11), 1, 1),
        ("willow_pink", RandomizedMeasurements(27), 8, 27),
        ("willow_pink", ProjectedKernel(), 1, 3),
        ("noisy", InversionTest(), 1, 1),
        ("statevector", InversionTest(), 1, 1),
    ],
)
def test_where_twirls_are_the_default(backend, protocol, twirls, circuits):
    (experiment,) = QuantumKernel(protocol=protocol, backend=backend).experiments(2)
    assert (experiment.template.n_twirls, experiment.protocol.n_settings) == (twirls, circuits)


@pytest.mark.parametrize("folder", [True, False])
@pytest.mark.parametrize("first", [0, "auto"])
def test_the_default_goes_on_with_what_the_store_has(first, folder, tmp_path):
    backend, store = NoisyBackend(over_rotation=0.02), tmp_path / "run" if folder else None
    kernel = QuantumKernel(None, InversionTest(1000), backend, store, twirls=first)
    before, paid = kernel(ROWS[:, :2]), kernel.usage.new.shots
    np.testing.assert_array_equal(kernel.set_params(twirls="auto")(ROWS[:, :2]), before)
    kernel.set_params(protocol__shots=2000)(ROWS[:, :2])
    assert kernel.usage.new.shots == paid + 15 * 1000


@pytest.mark.parametrize("folder", [True, False])
@pytest.mark.parametrize(
    "protocol", [InversionTest(96), ProjectedKernel(96), RandomizedMeasurements(9, shots=96)]
)
def test_the_default_goes_on_with_a_number_that_it_would_not_choose(protocol, folder, tmp_path):
    store = tmp_path / "run" if folder else None
    kernel = QuantumKernel(None, protocol, NoisyBackend(over_rotation=0.02), store, twirls=3)
    before, paid = kernel(ROWS[:, :2]), kernel.usage.new
    np.testing.assert_array_equal(kernel.set_params(twirls="auto")(ROWS[:, :2]), before)
    assert kernel.usage.new == paid
    if folder:
        np.testing.assert_array_equal(
            QuantumKernel(None, protocol, None, store)(ROWS[:, :2]), before
        )


def test_stored_shots_are_read_again_without_each_step(tmp_path):
    backend, rows = NoisyBackend(over_rotation=0.1), ROWS[:, :2]
    kernel = QuantumKernel(None, InversionTest(40_000), backend, tmp_path, twirls=4)
    twirled = kernel(rows)
    assert abs(kernel.set_params(noise_factors=[1, 3])(rows) - twirled).max() > 0
    reader = QuantumKernel(None, InversionTest(40_000), None, tmp_path)
    np.testing.assert_array_equal(reader(rows), twirled)
    first = reader.set_params(twirls=0).block(rows)
    plain = QuantumKernel(None, InversionTest(10_000), backend, twirls=0).block(rows)
    assert (abs(first.value - plain.value) <= 5 * np.hypot(first.stderr(), plain.stderr())).all()
    assert abs(first.value - twirled).max() > 0.05
    with pytest.raises(MissingShotsError):
        reader.set_params(decoupling=True)(rows)


def test_echoes_remove_much_of_what_waiting_does():
    kernel = QuantumKernel(None, InversionTest(10**5), NoisyBackend(0, 0, idle_dephasing=0.02))
    kernel.set_params(twirls=0, mitigation="none", keep="counts")
    assert error(kernel) > 1.5 * error(kernel.set_params(decoupling=True))


@pytest.mark.parametrize("fit", ["richardson", "linear"])
def test_extrapolation_lowers_the_error_and_its_error_bars_cover_what_is_left(fit):
    kernel = QuantumKernel(None, InversionTest(50_000), NoisyBackend(0.005), mitigation="readout")
    before, plain = error(kernel), kernel.block(ROWS).stderr()
    estimate = kernel.set_params(noise_factors="1,3,5", extrapolation=fit).block(ROWS)
    assert error(kernel) < 0.5 * before
    assert (estimate.stderr() > plain).all()
    assert (abs(estimate.value - EXACT) < 3 * estimate.stderr()).all()


def test_extrapolated_error_bars_follow_the_weights_on_an_ideal_device():
    kernel = QuantumKernel(protocol=InversionTest(10**5), noise_factors=[1, 3])
    expected = np.sqrt((1.5**2 + 0.5**2) * EXACT * (1 - EXACT) / 10**5)
    np.testing.assert_allclose(kernel.block(ROWS).stderr(), expected, rtol=0.05, atol=1e-6)


@pytest.mark.parametrize("protocol", [ProjectedKernel(4000, 1), RandomizedMeasurements(27, 4000)])
def test_protocols_with_settings_pool_each_settings_twirls(protocol):
    kernel = QuantumKernel(IQPFeatureMap(layers=1), protocol, NoisyBackend(0, 0))
    plain = kernel.block(ROWS)
    other = kernel.set_params(twirls=4, noise_factors=[1, 3], decoupling=True).block(ROWS)
    assert (
        abs(other.value - plain.value) <= 4 * np.hypot(other.stderr(), plain.stderr()) + 1e-9
    ).all()


def test_a_polynomial_is_extrapolated_exactly():
    factors = np.array([1, 2, 3.5, 5])
    values = [np.array([0.9 - 0.1 * x + 0.01 * x**2, 2 - x]) for x in factors]
    np.testing.assert_allclose(extrapolate(factors, values, 2), [0.9, 2])
    np.testing.assert_allclose(extrapolate(factors, values, 1)[1], 2)


def test_a_swept_gate_is_folded_with_its_symbol():
    folded = fold(schedule([cirq.ZZ(*QUBITS[:2]) ** (t := sympy.Symbol("t"))]), 3)
    assert [op.gate.exponent for op in folded.all_operations()] == [t, -t, t]


@pytest.mark.parametrize(
    "options",
    [
        {"twirls": -1},
        {"twirls": 2.5},
        {"twirls": "many"},
        {"twirls": 101},
        {"decoupling": "no"},
        {"noise_factors": [3, 5]},
        {"noise_factors": [1, 1]},
        {"noise_factors": [0.5, 1]},
        {"noise_factors": [1, np.nan]},
        {"noise_factors": [1, 10**6]},
        {"noise_factors": "1;3"},
        {"noise_factors": [[1, 3]]},
        {"extrapolation": "cubic"},
        {"drift": True},
    ],
)
def test_senseless_settings_are_refused_before_any_shot(options):
    sampler = Recorder()
    with pytest.raises(QanomError, match=next(iter(options))):
        QuantumKernel(None, InversionTest(100), SamplerBackend(sampler), **options)(ROWS)
    assert not sampler.calls
