"""Readout calibration: its circuits, each qubit's confusion matrix, and their inverses."""

import numpy as np

from qanom.core.identity import digest
from qanom.errors import QanomError
from qanom.records import MEASUREMENT_KEY, Job, Shots, Template, symbol_names

CALIBRATION_SHOTS = 10_000

# Correcting a qubit multiplies its shot noise by 1 / (1 - p01 - p10).
_LEAST_CONTRAST = 0.1


def flipping_template(template: Template, slot: str) -> Template:
    """Flips each of the template's measured qubits, or not, by a symbol of that slot."""
    import cirq
    import sympy

    width = template.n_measured
    qubits = cirq.LineQubit.range(width)
    flips = map(sympy.Symbol, symbol_names(slot, width))
    circuit = cirq.Circuit(
        [cirq.X(qubit) ** flip for qubit, flip in zip(qubits, flips, strict=True)],
        cirq.measure(*qubits, key=MEASUREMENT_KEY),
    )
    key = digest(["readout", slot, template.key])
    return Template(key, circuit, width, width, {slot: width}, placed_as=template)


def readout_job(template: Template, lanes: int, shots: int, seeds: np.ndarray) -> Job:
    """Prepares all zeros (setting 0) and all ones on each lane's measured qubits."""
    prepared = np.repeat([[0.0], [1.0]], template.n_measured, axis=1)
    flips = flipping_template(template, "u")
    return Job(flips, np.empty((1, 0)), np.zeros(lanes, int), None, prepared, seeds, shots)


def share_of_ones(shots: Shots) -> np.ndarray:
    """The share of shots that gave 1: (item, setting, measured qubit)."""
    return shots.ones() / shots.counts[..., None]


def confusion_matrices(shots: Shots) -> np.ndarray:
    """P[lane, qubit, read, prepared], from the shots of a `readout_job`."""
    read_one = share_of_ones(shots).swapaxes(1, 2)
    return np.stack([1 - read_one, read_one], axis=2)


def invert_confusion(confusion: np.ndarray, qubits: list[int] | None = None) -> np.ndarray:
    """The correction C[qubit, true, read] of each qubit, or of those in `qubits`."""
    qubits = list(range(len(confusion))) if qubits is None else qubits
    contrast = np.abs(np.linalg.det(confusion))
    worst = qubits[np.argmin(contrast[qubits])]
    if contrast[worst] < _LEAST_CONTRAST:
        errors = confusion[worst, 1, 0], confusion[worst, 0, 1]
        raise QanomError(
            f"Readout of qubit {worst} cannot be corrected: with error rates {errors[0]:.2f} and "
            f"{errors[1]:.2f} it tells almost nothing. Exclude that qubit, or leave readout out "
            "of the mitigation."
        )
    return np.linalg.inv(confusion[qubits])
