"""Folding and extrapolation against Mitiq, where it is installed."""

import cirq
import numpy as np
import pytest

from qanom.mitigation.techniques import DEGREES, extrapolate, fold

zne = pytest.importorskip("mitiq.zne")


def chain(n_gates=24):
    """One gate a moment, so that the circuit's end is the same for both."""
    rng, qubits = np.random.default_rng(0), cirq.LineQubit.range(3)
    gates = []
    for step in range(n_gates // 2):
        x, z, axis = rng.uniform(-1, 1, 3)
        pulse = cirq.PhasedXZGate(x_exponent=x, z_exponent=z, axis_phase_exponent=axis)
        gates += [pulse(qubits[step % 3]), cirq.CZ(qubits[step % 3], qubits[(step + 1) % 3])]
    return cirq.Circuit.from_moments(*gates)


def noisy_state(circuit):
    noisy = cirq.Circuit()
    for op in circuit.all_operations():
        noisy.append(op)
        if not isinstance(op.gate, cirq.ZPowGate):
            noisy.append([cirq.amplitude_damp(0.01)(qubit) for qubit in op.qubits])
    return cirq.final_density_matrix(noisy, dtype=np.complex128)


@pytest.mark.parametrize("factor", [1, 1.5, 2, 3, 4.5, 5])
def test_a_folded_circuit_gives_the_noisy_state_of_mitiqs(factor):
    theirs = zne.scaling.fold_global(chain(), factor)
    np.testing.assert_allclose(noisy_state(fold(chain(), factor)), noisy_state(theirs), atol=1e-9)


@pytest.mark.parametrize("factors", [[1, 3, 5], [1, 1.5, 2, 3]])
def test_each_fit_gives_mitiqs_value(factors):
    values = [noisy_state(fold(chain(), factor))[0, 0].real for factor in factors]
    theirs = {
        "richardson": zne.RichardsonFactory.extrapolate(factors, values),
        "quadratic": zne.PolyFactory.extrapolate(factors, values, order=2),
        "linear": zne.LinearFactory.extrapolate(factors, values),
    }
    for fit, degree in DEGREES.items():
        assert extrapolate(factors, values, degree) == pytest.approx(theirs[fit], abs=1e-10)
