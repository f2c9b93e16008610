"""Whether a kernel's entries will differ by more than their shot noise, from a few rows."""

from __future__ import annotations

import numpy as np

from qanom.detectors import Detector
from qanom.errors import QanomError
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements
from qanom.protocols.inversion import TOLERATED_SHARE
from qanom.protocols.pairwise import PairProtocol
from qanom.records import Template
from qanom.simulation.chains import chain_of
from qanom.simulation.engines import Engine
from qanom.simulation.lowering import lower

_FITTED_ROWS, _PILOT_ROWS = 500, 40
# What is simulated within about a second.
_LARGEST_BOND, _MOST_QUBITS = 16, 18


def spread_over_noise(detector: Detector, rows: np.ndarray, fidelity: float) -> float | None:
    """For the entries of one view, on a device that runs a circuit with that fidelity.

    None if the circuit is too large to simulate quickly, or its protocol is not one of qanom's.
    """
    kernel = detector.build_kernel()
    protocol = kernel.resolved_protocol()
    if not (shots := getattr(protocol, "shots", None)) or detector.classical:
        return None
    try:
        angles = detector.pilot_angles(rows[:: -(-len(rows) // _FITTED_ROWS)], _PILOT_ROWS)
        feature_map = kernel.feature_map_for(angles.shape[1])
        preparation, values = (
            feature_map.preparation(angles.shape[1]),
            feature_map.parameters(angles),
        )
    except QanomError:  # only code that the run names could tell
        return None
    if (engine := _quick_engine(preparation)) is None:
        return None
    n_qubits, pairs = preparation.n_qubits, np.triu_indices(len(values), 1)
    if isinstance(protocol, ProjectedKernel):
        # An error spoils a few qubits' values, and leaves the others.
        vectors = engine.bloch_vectors(preparation, values)[..., protocol.setting_numbers()]
        vectors = fidelity ** (1 / n_qubits) * vectors.reshape(len(values), -1)
        steps = np.subtract(*(vectors[side] for side in pairs))
        noise = np.add(*((1 - vectors[side] ** 2) / shots for side in pairs))
        entries, variances = (
            (steps**2).sum(axis=1),
            (4 * steps**2 * noise + 2 * noise**2).sum(axis=1),
        )
    elif isinstance(protocol, PairProtocol):
        if isinstance(protocol, InversionTest) and protocol.reads_outcomes(n_qubits, noisy=True):
            fidelity = max(fidelity, TOLERATED_SHARE)
        overlaps = fidelity * _overlaps(engine, preparation, values)[pairs]
        entries = protocol.miss_rate + (1 - protocol.miss_rate) * overlaps
        variances = entries * (1 - entries) / shots
    elif (
        isinstance(protocol, RandomizedMeasurements)
        and protocol.estimator == "cross"
        and protocol.qubits is None
    ):
        entries = fidelity**2 * _overlaps(engine, preparation, values)[pairs]
        of_one_side = (1 + 1.5**n_qubits * entries) / shots
        variances = (2.5**n_qubits / shots**2 + 2 * of_one_side) / protocol.n_settings
    else:
        return None
    # A few close pairs must not speak for a kernel whose other entries are all alike.
    spread = np.subtract(*np.quantile(entries, [0.84, 0.16])) / 2
    return float(spread / np.sqrt(np.median(variances) + 1 / shots**2))


def _overlaps(engine: Engine, preparation: Template, values: np.ndarray) -> np.ndarray:
    every = np.arange(len(values))
    return engine.fidelities(preparation, values, every, every)


def _quick_engine(preparation: Template) -> Engine | None:
    lowered = lower(preparation)
    if lowered is not None and chain_of(lowered).largest_bond <= _LARGEST_BOND:
        return Engine(always_mps=True)
    return Engine() if preparation.n_qubits <= _MOST_QUBITS else None
