import cirq
import numpy as np
import pytest

from qanom import CircuitFeatureMap, IQPFeatureMap, QanomError, QuantumKernel
from qanom.backends import qsim
from qanom.backends.statevector import StatevectorBackend
from qanom.protocols import InversionTest, ProjectedKernel
from tests.simulation import reference
from tests.simulation.reference import A, B, OpaqueRotation, job_of, rows

P, Q = cirq.LineQubit.range(2)
OPAQUE = CircuitFeatureMap(cirq.Circuit(OpaqueRotation(A)(P), cirq.CNOT(P, Q), cirq.rx(B)(Q)))

needs_qsim = pytest.mark.skipif(not qsim.qsim_is_installed(), reason="needs qsimcirq")


@needs_qsim
def test_a_gate_that_the_fast_path_lacks_runs_on_qsim():
    job = job_of(ProjectedKernel(), OPAQUE, 2)
    result = StatevectorBackend().run(job)
    np.testing.assert_array_equal(
        result.shots.integers(), qsim.QsimBackend().run(job).shots.integers()
    )


@needs_qsim
def test_huge_angles_are_right_though_qsim_has_single_precision():
    X, shots = rows(3, 2, spread=30_000.0), 10_000
    found = QuantumKernel(IQPFeatureMap(), InversionTest(shots), "qsim")(X)
    expected = reference.fidelity(reference.iqp_states(X))
    np.testing.assert_allclose(found, expected, atol=4.5 * np.sqrt(0.25 / shots))


def test_without_qsim_the_backend_is_refused_and_cirq_stands_in_for_the_fallback(monkeypatch):
    monkeypatch.setattr(qsim, "qsim_is_installed", lambda: False)
    with pytest.raises(QanomError, match="needs qsimcirq"):
        QuantumKernel(protocol="inversion", backend="qsim")(rows(2, 2))
    job = job_of(ProjectedKernel(), OPAQUE, 2, shots=3000)
    counts = StatevectorBackend().run(job).shots.histogram().reshape(-1, 4)
    reference.assert_drawn_from(counts, reference.cirq_probabilities(job))
