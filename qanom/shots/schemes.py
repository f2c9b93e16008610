"""Whether settings look as if they were drawn independently and uniformly."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy.special import gammainc, gammaincc

from qanom.shots.measurements import Measurements

# "even" is a design, such as an orthogonal array or full tomography. "uneven" favours some bases.
Scheme = Literal["random", "even", "uneven"]

# About the chance that a state's random settings are taken for another scheme.
_FALSE_ALARMS = 1e-9
_MOST_PAIRED_QUBITS = 48
# In random bases, a qubit gives one result under this many settings under 1 in 3,000 times.
_TELLING_SETTINGS = 8


def scheme_of(settings: Iterable[np.ndarray]) -> Scheme:
    """Of some states' Bloch axes (setting, qubit, 3).

    Uniform axes n give t = n nᵀ - 1/3 a mean of zero. The squared sums of t over the settings, for
    each qubit and as t ⊗ t for each pair, then follow a χ² law. Here they are scaled so that for
    Pauli bases on m qubits they add up to a gamma variable of shape m². Haar axes scatter less.
    """
    even, width = [], 0
    for axes in settings:
        count, width = axes.shape[:2]
        t = np.sqrt(1.5) * (axes[..., None] * axes[..., None, :] - np.eye(3) / 3)
        singles = (t.sum(axis=0) ** 2).sum(axis=(1, 2)) / count
        paired = min(width, _MOST_PAIRED_QUBITS)
        flat = t[:, :paired].reshape(count, -1)
        pairs = ((flat.T @ flat) ** 2).reshape(paired, 9, paired, 9).sum(axis=(1, 3)) / count
        terms = np.append(singles, pairs[~np.eye(paired, dtype=bool)])
        total, shape = terms.sum(), len(terms)
        # Few settings give the sum long tails, so it must also be off by a large factor.
        if terms.max() > np.log(shape / _FALSE_ALARMS) or (
            total > 1.5 * shape and gammaincc(shape, total) < _FALSE_ALARMS
        ):
            return "uneven"
        even.append(total < shape / 2 and gammainc(shape, total) < 1e3 * _FALSE_ALARMS)
    # On one or two qubits, chance too gives a state each basis equally often.
    return "even" if all(even) or (width > 2 and any(even)) else "random"


def idle_qubits(shots: Measurements) -> list[int]:
    """Those that never change, if there are settings enough to tell that they were not turned."""
    return shots.constant_qubits() if shots.n_settings >= _TELLING_SETTINGS else []
