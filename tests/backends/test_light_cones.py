from dataclasses import replace

import numpy as np
import pytest

from qanom import IQPFeatureMap, QanomError, QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.backends.resolve import resolve_backend
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from tests.backends.test_mps import LINE, rows
from tests.backends.test_statevector import assert_drawn_from, job_of

ROUGH = NoisyBackend(0.04, (0.02, 0.07), over_rotation=0.05, idle_dephasing=0.1, drift_tilt=0.2)


@pytest.mark.parametrize(
    ("backend", "protocol", "entanglement", "width"),
    [
        (ROUGH, RandomizedMeasurements(), "ring", 5),
        (ROUGH, InversionTest(), "all", 4),
        (ROUGH, SwapTest(), "line", 2),
        (ROUGH, SwapTest(destructive=True), "line", 3),
        ("willow_pink", ProjectedKernel(), "line", 6),
        ("rainbow", InversionTest(), "line", 4),
        ("ibm:fake_fez", ProjectedKernel(), "line", 10),
    ],
)
def test_joint_shots_follow_the_density_matrix(backend, protocol, entanglement, width):
    if "ibm" in str(backend):
        pytest.importorskip("qiskit_ibm_runtime")
    backend = resolve_backend(backend)
    job = job_of(protocol, IQPFeatureMap(entanglement=entanglement), width, 60_000, n_items=2)
    counts = backend.trajectory_shots(job).histogram().reshape(job.seeds.size, -1)
    assert_drawn_from(counts, backend.probabilities(job).reshape(counts.shape))


def test_a_shot_depends_on_its_seed_and_number_alone():
    job = job_of(ProjectedKernel(), LINE, 20, 300, n_items=3)
    part = replace(job, left=job.left[2:], seeds=job.seeds[2:], first_shot=100, shots=77)
    assert (ROUGH.run(part).shots.bits == ROUGH.run(job).shots.bits[2:, :, 100:177]).all()


def test_on_70_qubits_corrected_readout_gives_the_noiseless_values():
    X = rows(2, 70)
    exact, _ = QuantumKernel(LINE, ProjectedKernel(None)).coordinates(X)
    value, variance = QuantumKernel(LINE, ProjectedKernel(2500), NoisyBackend(0, 0.1)).coordinates(
        X
    )
    # The calibration's 10,000 shots add at most a quarter to the variance.
    assert (abs(value - exact) < 5 * np.sqrt(1.25 * variance)).all()


def test_too_wide_a_light_cone_is_refused():
    with pytest.raises(QanomError, match="must be held at once"):
        QuantumKernel(IQPFeatureMap(14, entanglement="line"), "projected", "noisy")(rows(2, 27))
