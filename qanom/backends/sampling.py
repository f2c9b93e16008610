"""Draws shots from exact probabilities."""

import math

import numpy as np

from qanom.identity import mix
from qanom.measurements.packed import Measurements, outcome_dtype
from qanom.native import compiled, in_parallel
from qanom.records import Job
from qanom.simulation.counters import STEP, counters_of, scramble, uniform

_U = np.uint64


@compiled
def fill_alias_table(
    probabilities: np.ndarray, table: np.ndarray, weight: np.ndarray, queue: np.ndarray
) -> None:
    """Walker's table. An entry packs a column's 32-bit threshold above its alias."""
    size = len(probabilities)
    scale, n_light, first_heavy = size / probabilities.sum(), 0, size
    for k in range(size):
        weight[k] = probabilities[k] * scale
        table[k] = k
        light = weight[k] < 1.0
        queue[n_light if light else first_heavy - 1] = k
        n_light += light
        first_heavy -= not light
    # A heavy column that turns light is next in the queue already.
    position = 0
    while position < first_heavy < size:
        column, donor = queue[position], queue[first_heavy]
        table[column] = (_U(max(weight[column], 0.0) * 2.0**32) << _U(32)) | _U(donor)
        weight[donor] -= 1.0 - weight[column]
        first_heavy += weight[donor] < 1.0
        position += 1


@compiled
def _draw(probabilities: np.ndarray, counters: np.ndarray, outcomes: np.ndarray) -> None:
    size = probabilities.shape[1]
    table, weight, queue = np.empty(size, _U), np.empty(size), np.empty(size, np.uint32)
    mask, drawn = _U(size - 1), np.empty(outcomes.shape[1], np.uint32)
    for circuit in range(len(probabilities)):
        fill_alias_table(probabilities[circuit], table, weight, queue)
        counter = counters[circuit]
        for shot in range(len(drawn)):
            bits = scramble(counter + _U(shot) * STEP)
            entry = table[bits & mask]
            drawn[shot] = (bits if (bits >> _U(32)) < (entry >> _U(32)) else entry) & mask
        row = outcomes[circuit]
        for shot in range(len(drawn)):
            row[shot] = drawn[shot]


@compiled
def _binomial(n: int, p: float, counter: np.uint64) -> int:
    """By inversion for a small mean, else by Hörmann's transformed rejection (BTRS)."""
    flipped = p > 0.5
    p = max(1.0 - p if flipped else p, 0.0)
    odds, k = p / (1.0 - p), 0
    if n * p < 10.0:
        mass, left = math.exp(n * math.log1p(-p)), uniform(counter)
        while left > mass and mass > 0.0 and k < n:
            left -= mass
            k += 1
            mass *= odds * (n - k + 1) / k
        return n - k if flipped else k
    spread = math.sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * spread
    a, mode = -0.0873 + 0.0248 * b + 0.01 * p, math.floor((n + 1) * p)
    while True:
        u, v = uniform(counter) - 0.5, uniform(counter + STEP)
        counter += _U(2) * STEP
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + n * p + 0.5)
        if k < 0 or k > n:
            continue
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            break
        height = math.log(v * (2.83 + 5.1 / b) * spread / (a / margin**2 + b))
        at_mode = math.lgamma(mode + 1.0) + math.lgamma(n - mode + 1.0)
        at_k = math.lgamma(k + 1.0) + math.lgamma(n - k + 1.0)
        if height <= at_mode - at_k + (k - mode) * math.log(odds):
            break
    return n - k if flipped else k


@compiled
def _multinomial(
    probabilities: np.ndarray, seeds: np.ndarray, shots: int, counts: np.ndarray
) -> None:
    for circuit in range(len(probabilities)):
        row, left, mass = probabilities[circuit], shots, probabilities[circuit].sum()
        for k in range(len(row) - 1):
            share = row[k] / mass if mass > row[k] else 1.0
            counts[circuit, k] = _binomial(left, share, scramble(seeds[circuit] + _U(k)))
            left -= counts[circuit, k]
            mass -= row[k]
        counts[circuit, -1] = left


def draw(probabilities: np.ndarray, seeds: np.ndarray, shots: int, first_shot: int) -> np.ndarray:
    """Outcomes (circuit, shot) for probabilities (circuit, 2**bits)."""
    size = probabilities.shape[1]
    outcomes = np.empty((len(seeds), shots), outcome_dtype(size.bit_length() - 1))
    probabilities = np.ascontiguousarray(probabilities, float)
    counters = counters_of(seeds, first_shot)
    in_parallel(
        lambda part: _draw(probabilities[part], counters[part], outcomes[part]),
        len(seeds),
        shots + 4 * size,
    )
    return outcomes


def draw_counts(
    probabilities: np.ndarray, seeds: np.ndarray, shots: int, first_shot: int
) -> np.ndarray:
    """Multinomial counts (circuit, outcome), at a cost that does not grow with the shots."""
    counts, seeds = np.empty(probabilities.shape, np.uint32), mix(seeds, first_shot)
    in_parallel(
        lambda part: _multinomial(probabilities[part], seeds[part], shots, counts[part]),
        len(seeds),
        50 * probabilities.shape[1],
    )
    return counts


def shots_of(outcomes: np.ndarray, job: Job) -> Measurements:
    """From what `draw` gave for all of a job's circuits, which it overwrites."""
    return Measurements.of_own_words(outcomes.reshape(*job.shape, -1), job.template.n_measured)
