"""Which lane a row runs on, and how a lane's results are made comparable with the others'."""

from __future__ import annotations

import numpy as np

from qanom.core.identity import mix
from qanom.devices.calibration.readout import share_of_ones
from qanom.devices.calibration.signal import is_lost
from qanom.records import Job, Shots

_MOST_SIMULATED_QUBITS = 22
# A qubit whose reference row shows less than this squared length says little of its loss.
_LEAST_SIGNAL = 0.25
# Dividing by less would only amplify shot noise.
_LEAST_SCALE = 0.2


def lanes_of(keys: np.ndarray, n_lanes: int) -> np.ndarray:
    """Each item's lane, from its content alone, so that other rows and jobs do not change it."""
    return (mix(keys, n_lanes) % np.uint64(n_lanes)).astype(int)


def ideal_expectations(job: Job) -> np.ndarray:
    """⟨Z⟩ (setting, measured qubit) of the job's first item, or NaN if it is too wide."""
    import cirq

    template, n_settings = job.template, job.shape[1]
    if template.n_qubits > _MOST_SIMULATED_QUBITS:
        return np.full((n_settings, template.n_measured), np.nan)
    *gates, measurement = template.circuit.all_operations()
    observables = [cirq.Z(qubit) for qubit in measurement.qubits]
    rows = job.parameter_table()[:n_settings].tolist()
    values = cirq.Simulator().simulate_expectation_values_sweep(
        cirq.Circuit(cirq.I.on_each(measurement.qubits), gates),
        observables,
        [dict(zip(template.symbols, row, strict=True)) for row in rows],
    )
    return np.real(values).round(5)


def responses(
    references: Shots,
    confusion: np.ndarray,
    ideal: np.ndarray,
    settings: np.ndarray,
    errors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each lane's ⟨Z⟩ on the known row as: measured = scale × ideal + offset.

    It gives the scale (lane, qubit), which is NaN where shot noise hides it, and the offset (lane,
    setting, qubit), which is 0 in settings where the known row was not measured. Random errors
    shorten a Bloch vector, and coherent ones move it. Offsets are shrunk by their share of shot
    noise, so they vanish without coherent errors. For a redraw of the calibration, `errors` moves
    each measured value by that many standard errors.
    """
    read_one = share_of_ones(references)
    if_zero, if_one = (confusion[:, None, :, 1, prepared] for prepared in (0, 1))
    contrast = np.maximum(if_one - if_zero, 0.1)
    measured = 1 - 2 * (read_one - if_zero) / contrast
    noise = 4 * read_one * (1 - read_one) / references.counts[..., None] / contrast**2
    ideal = np.where(np.isnan(ideal), measured[0], ideal)  # the best lane is then the standard
    length = (ideal**2).sum(axis=0)
    told, weights = length > _LEAST_SIGNAL, ideal / np.maximum(length, _LEAST_SIGNAL)
    fitted = (measured * ideal).sum(axis=1) / np.maximum(length, _LEAST_SIGNAL)
    scale = np.where(told, np.maximum(fitted, _LEAST_SCALE), 1)
    offset = measured - scale[:, None] * ideal
    shrinkage = 1 - noise.mean() / max((offset**2).mean(), noise.mean(), 1e-12)
    step = errors * np.sqrt(noise)
    scale_step = told * (step * weights).sum(axis=1)
    # What is shrunk away is an error too, so the variance shrinks only as the offset does.
    offset = shrinkage * offset + np.sqrt(shrinkage) * (step - scale_step[:, None] * ideal)
    lost = told & is_lost(fitted, (noise * weights**2).sum(axis=1)) & ~errors.any()
    known = settings < len(ideal)
    return np.where(lost, np.nan, scale + scale_step), offset[:, settings * known] * known[:, None]
