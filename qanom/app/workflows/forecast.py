"""Whether a kernel's entries will differ by more than their shot noise, from a few rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from qanom.detectors import Detector
from qanom.devices.simulation.chains import chain_of
from qanom.devices.simulation.ideal import IdealSimulator
from qanom.devices.simulation.lowering import lower
from qanom.errors import QanomError
from qanom.protocols import SampledProtocol
from qanom.protocols.base import Pilot
from qanom.records import Template

_FITTED_ROWS, _PILOT_ROWS = 500, 40
# What is simulated within about a second.
_LARGEST_BOND, _MOST_QUBITS = 16, 18


def spread_over_noise(detector: Detector, rows: np.ndarray, fidelity: float) -> float | None:
    """For the entries of one view, on a device that runs a circuit with that fidelity.

    None if the circuit is too large to simulate quickly, or its protocol has no `forecast`.
    """
    kernel = detector.build_kernel()
    protocol = kernel.resolved_protocol()
    if not (isinstance(protocol, SampledProtocol) and protocol.takes_shots) or detector.classical:
        return None
    try:
        angles = detector.pilot_angles(rows[:: -(-len(rows) // _FITTED_ROWS)], _PILOT_ROWS)
        feature_map = kernel.feature_map_for(angles.shape[1])
        preparation = feature_map.preparation(angles.shape[1])
        values = feature_map.parameters(angles)
    except QanomError:  # only code that the run names could tell
        return None
    if (simulator := _quick_simulator(preparation)) is None:
        return None
    every = np.arange(len(values))
    fidelities = partial(simulator.fidelities, preparation, values, every, every)
    bloch_vectors = partial(simulator.bloch_vectors, preparation, values)
    forecast = protocol.forecast(Pilot(preparation.n_qubits, fidelity, fidelities, bloch_vectors))
    if forecast is None:
        return None
    entries, variances = (matrix[np.triu_indices(len(values), 1)] for matrix in forecast)
    # A few close pairs must not speak for a kernel whose other entries are all alike.
    spread = np.subtract(*np.quantile(entries, [0.84, 0.16])) / 2
    return float(spread / np.sqrt(np.median(variances) + 1 / protocol.shots**2))


def _quick_simulator(preparation: Template) -> IdealSimulator | None:
    lowered = lower(preparation)
    if lowered is not None and chain_of(lowered).largest_bond <= _LARGEST_BOND:
        return IdealSimulator(always_mps=True)
    return IdealSimulator() if preparation.n_qubits <= _MOST_QUBITS else None
