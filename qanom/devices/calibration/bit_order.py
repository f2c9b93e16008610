"""A check that a backend returns bits in the order in which qubits were measured."""

import numpy as np

from qanom.core.identity import mix
from qanom.devices.calibration.readout import flipping_template, share_of_ones
from qanom.errors import JobFailedError
from qanom.records import Job, Shots, Template

SHOTS = 100

# Five standard deviations for a qubit that tells nothing, so a broken one raises no alarm.
_CLEAR_CONTRAST = 0.36


def patterns(n_bits: int) -> np.ndarray:
    """(pattern, bit): the binary digits of each bit's position, and then their complements."""
    digits = np.arange(n_bits) >> np.arange((n_bits - 1).bit_length())[:, None] & 1
    return np.vstack([digits, 1 - digits])


def order_job(template: Template, lanes: int) -> Job:
    """Prepares each pattern across all lanes of the template's measured qubits."""
    points = patterns(lanes * template.n_measured).reshape(-1, template.n_measured).astype(float)
    items = np.arange(len(points))
    flips = flipping_template(template, "x")
    return Job(flips, points, items, None, np.empty((1, 0)), mix(1, items[:, None]), SHOTS)


def verify(shots: Shots, lanes: int, n_measured: int) -> None:
    n_bits = lanes * n_measured
    prepared, flipped = np.split(patterns(n_bits), 2)
    read, read_flipped = np.split(share_of_ones(shots).reshape(-1, n_bits), 2)
    contrast = read - read_flipped
    wrong = np.flatnonzero((contrast * (prepared - flipped) < -_CLEAR_CONTRAST).any(axis=0))
    if len(wrong):
        origins = (1 << np.arange(len(contrast))) @ (contrast > 0)
        is_reversed = (origins[wrong] == n_bits - 1 - wrong).mean() > 0.5
        found = f"bit {wrong[0]} of {n_bits} holds qubit {origins[wrong[0]]}"
        raise JobFailedError(
            f"The backend returns bits in {'reversed' if is_reversed else 'another'} order: "
            f"{found}. They must follow the order of the qubits in the circuit's measurement."
        )
