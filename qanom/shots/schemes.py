"""Whether settings look as if they were drawn independently and uniformly."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtrc, gammainc, gammaincc

from qanom.measurements.packed import AXIS_TOLERANCE, Measurements

# "even" is a design, such as an orthogonal array or full tomography. "uneven" favours some bases.
Scheme = Literal["random", "even", "uneven"]

# About the chance that random settings are taken for another scheme.
_FALSE_ALARMS = 1e-6
# The same where a qubit keeps to a plane. It may be larger, since those shots lack a string anyway.
_FLAT_BY_CHANCE = 1e-3
_MOST_PAIRED_QUBITS = 48
# Fewer settings cannot show that they are random. Under this many, a qubit in random bases gives
# one result throughout under 1 in 3,000 times.
_TELLING_SETTINGS = 8


def scheme_of(settings: Iterable[np.ndarray]) -> Scheme:
    """The scheme of some states' settings, each given as Bloch axes (setting, qubit, 3).

    Uniform axes n give t = n nᵀ - 1/3 a mean of zero. The squared sums of t over the settings, for
    each qubit and as t ⊗ t for each pair, then follow a χ² law. Here they are scaled so that for
    Pauli bases on m qubits they add up to a gamma variable of shape m². Haar axes scatter less.
    """
    balanced, designed = [], []
    for number, axes in enumerate(settings, 1):
        (count, width), level = axes.shape[:2], _FALSE_ALARMS / number**2
        if count < _TELLING_SETTINGS and (axes == axes.round()).all():
            return "uneven"
        if _avoid_a_direction(axes, _FLAT_BY_CHANCE / number**2):
            return "uneven"
        t = np.sqrt(1.5) * (axes[..., None] * axes[..., None, :] - np.eye(3) / 3)
        singles = (t.sum(axis=0) ** 2).sum(axis=(1, 2)) / count
        paired = min(width, _MOST_PAIRED_QUBITS)
        flat = t[:, :paired].reshape(count, -1)
        pairs = ((flat.T @ flat) ** 2).reshape(paired, 9, paired, 9).sum(axis=(1, 3)) / count
        terms = np.append(singles, pairs[~np.eye(paired, dtype=bool)])
        # Few settings give the sum long tails, so it must also be off by a large factor.
        often = terms.mean() > 1.5 and gammaincc(len(terms), terms.sum()) < level
        if often or terms.max() > np.log(len(terms) / level) + 3:
            return "uneven"
        balanced.append(_too_small(singles) or _too_small(terms))
        designed.append(width > 2 and _too_small(terms, level))
    # Among many states of few qubits, some get each basis equally often by chance.
    return "even" if all(balanced) or any(designed) else "random"


def _avoid_a_direction(axes: np.ndarray, level: float) -> bool:
    """Whether more qubits keep to a plane, such as that of X and Z, than random bases explain."""
    count, width = axes.shape[:2]
    spreads = np.linalg.eigvalsh(axes.transpose(1, 2, 0) @ axes.swapaxes(0, 1) / count)
    flat = np.count_nonzero(spreads[:, 0] < AXIS_TOLERANCE**2)
    return bdtrc(flat - 1, width, min(3 * (2 / 3) ** count, 1)) < level


def _too_small(terms: np.ndarray, level: float = _FALSE_ALARMS) -> bool:
    return terms.mean() < 0.5 and gammainc(len(terms), terms.sum()) < level


def idle_qubits(shots: Measurements) -> list[int]:
    """Qubits that always gave one result, if there are enough settings to rule out chance."""
    return shots.constant_qubits() if shots.n_settings >= _TELLING_SETTINGS else []


class Streaks(NamedTuple):
    """Shots in Pauli bases, in order. A streak is those in a row that share one setting."""

    shots: Measurements
    # The first shot of each (state, streak), and then the number of shots.
    edges: np.ndarray

    @classmethod
    def of(cls, shots: Measurements) -> Streaks:
        """Single shots form streaks if all states change bases only every so many shots."""
        totals = shots.n_shots
        if shots.packed.shape[2] > 1:
            edges = np.pad(shots.counts.cumsum(axis=1), ((0, 0), (1, 0)))
            return cls(shots.one_shot_a_setting(), edges)
        changes = (shots.bases_by_item[:, 1:] != shots.bases_by_item[:, :-1]).any(axis=(0, 2))
        streak = math.gcd(*(np.flatnonzero(changes) + 1).tolist(), *totals.tolist())
        return cls(shots, np.minimum(np.arange(0, totals.max() + 1, streak), totals[:, None]))

    @property
    def are_random(self) -> bool:
        starts = [np.unique(edges)[:-1] for edges in self.edges]
        bases = (own[first] for own, first in zip(self.shots.bases_by_item, starts, strict=True))
        distinct = {own.tobytes(): own for own in bases}.values()
        return scheme_of(np.eye(3)[own] for own in distinct) == "random"


def are_random(shots: Measurements) -> bool:
    """Whether each setting is uniformly random, as in an orthogonal array in a random frame.

    Settings that are not known count as random, unless they are few or a qubit never changes.
    """
    if shots.bases is not None:
        return Streaks.of(shots).are_random
    if shots.axes is None:
        return shots.n_settings >= _TELLING_SETTINGS and not idle_qubits(shots)
    return shots.n_settings > 1 and scheme_of([shots.axes]) != "uneven"
