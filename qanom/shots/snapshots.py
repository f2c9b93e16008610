"""One state's purity and fidelity from random bases, where too few of its strings were seen.

A few rare shots carry most of these means. A sample that lacks them has a low value and a small
spread, so the spread alone is no error bar. Each error therefore also rests on the variance that
a product state would have, which is about the largest.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qanom.core.limits import MAX_OVERLAP_QUBITS
from qanom.measurements.packed import Measurements, padded
from qanom.protocols import RandomizedMeasurements
from qanom.protocols.local_bases import unitaries_of_values, values_of_axes
from qanom.protocols.randomized.kronecker import W, apply_to_each_qubit
from qanom.shots.given import estimate_from
from qanom.shots.kets import probabilities
from qanom.shots.products import OVERLAP, check_pairs, own_products
from qanom.shots.schemes import Streaks

# From this many shots a setting, pairs within a setting tell more than those across settings.
_MANY_SHOTS = 10


def purity(shots: Measurements) -> tuple[float, float]:
    grouped, width, total = _by_setting(shots), shots.n_qubits, float(shots.n_shots[0])
    count, of_settings = grouped.n_settings, _of_settings(grouped)
    if width > MAX_OVERLAP_QUBITS:
        return np.nan, np.inf
    if shots.bases is not None and grouped.counts.min() < _MANY_SHOTS:
        check_pairs(total**2, width)
        value = own_products(Streaks.of(shots), OVERLAP)[0, 0]
        of_pairs = 2 * 7.5**width / total**2 + 2 * 2.5**width / count**2
        return value, np.sqrt(_largest(value, lambda p: 4 * p * 1.5**width / count + of_pairs))
    found = estimate_from(grouped, RandomizedMeasurements(count, design="haar")).purity
    assert found is not None
    (value,), (spread,) = found()
    of_pairs = 2 * 3.0**width * count / (total * (total - count))
    largest = _largest(value, lambda p: p**2 * of_settings + 4 * p * 1.5**width / total + of_pairs)
    return value, _covering(spread, largest, grouped)


def fidelity(shots: Measurements, ket: np.ndarray) -> tuple[float, float]:
    grouped, width = _by_setting(shots), shots.n_qubits
    assert grouped.axes is not None
    turns, outcomes = unitaries_of_values(values_of_axes(grouped.axes)), grouped.integers()[0]
    terms = np.empty(grouped.n_settings)
    for part, shares in probabilities(ket[None], turns):
        of_outcome = apply_to_each_qubit(W, shares)
        values = np.take_along_axis(of_outcome, outcomes[part].astype(int), axis=1)
        terms[part] = values.mean(axis=1, where=grouped.taken[0, part])
    value, spread = terms.mean(), terms.std(ddof=1) / np.sqrt(len(terms))
    of_settings, of_shots = _of_settings(grouped), 1.5**width / shots.n_shots[0]
    largest = _largest(value, lambda f: max(f**2 * of_settings, f * of_shots))
    return value, _covering(spread, largest, grouped)


def _by_setting(shots: Measurements) -> Measurements:
    """One state's shots, with each streak as a setting."""
    if shots.bases is None:
        return shots
    single, edges = Streaks.of(shots)
    counts, starts = np.diff(own := np.unique(edges))[None], own[:-1]
    rows = single.packed[0, : own[-1], 0]
    return Measurements(
        padded(rows, counts), shots.n_qubits, counts, single.bases_by_item[:, starts]
    )


def _of_settings(shots: Measurements) -> float:
    """The variance that the choice of settings gives a pure product state."""
    return ((1.2 if shots.bases is None else 1.5) ** shots.n_qubits - 1) / shots.n_settings


def _largest(value: float, variance_at: Callable[[float], float]) -> float:
    """The variance at the highest true value, up to 1, that is within two errors of `value`."""
    highest = 1.0
    for _ in range(8):
        highest = min(max(value, 0) + 2 * np.sqrt(variance_at(highest)), 1)
    return variance_at(highest)


def _covering(spread: float, largest: float, shots: Measurements) -> float:
    """The error bar: the observed `spread`, raised to the `largest` variance.

    With many settings less will do: the sample then lacks at most one term of the full size 2^k.
    """
    with_one_more = spread**2 + (2.0**shots.n_qubits / shots.n_settings) ** 2
    return np.sqrt(min(with_one_more, max(spread**2, largest)))
