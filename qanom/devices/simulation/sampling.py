"""Draws shots from exact probabilities."""

import math

import numpy as np

from qanom.core.identity import mix
from qanom.core.native import compiled, in_parallel
from qanom.devices.simulation.counters import STEP, counters_of, scramble, uniform
from qanom.devices.simulation.interpreter import hadamards
from qanom.devices.simulation.simulator import as_complex, states
from qanom.measurements.packed import Measurements, outcome_dtype
from qanom.records import Job

_U = np.uint64


@compiled
def _fill_alias_table(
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
def _pick(table: np.ndarray, mask: np.uint64, bits: np.uint64) -> np.uint64:
    """The low random bits choose a column of the table, and the high ones it or its alias."""
    entry = table[bits & mask]
    return (bits if (bits >> _U(32)) < (entry >> _U(32)) else entry) & mask


@compiled
def _draw(probabilities: np.ndarray, counters: np.ndarray, outcomes: np.ndarray) -> None:
    size = probabilities.shape[1]
    table, weight, queue = np.empty(size, _U), np.empty(size), np.empty(size, np.uint32)
    mask, drawn = _U(size - 1), np.empty(outcomes.shape[1], np.uint32)
    for circuit in range(len(probabilities)):
        _fill_alias_table(probabilities[circuit], table, weight, queue)
        counter = counters[circuit]
        for shot in range(len(drawn)):
            drawn[shot] = _pick(table, mask, scramble(counter + _U(shot) * STEP))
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


@compiled
def _draw_bell(
    amplitudes: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    counters: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    size = _U(amplitudes.shape[1])
    shifted, joint = np.empty((2, size * size), np.complex128)
    below = np.empty(size * size)
    table, weight, queue = np.empty(size, _U), np.empty(size), np.empty(size, np.uint32)
    place, target = np.empty(outcomes.shape[1], _U), np.empty(outcomes.shape[1])
    for pair in range(len(left)):
        # With t = s ⊕ b the sum changes only its sign, so the left state may be the shifted one.
        if pair == 0 or left[pair] != left[pair - 1]:
            for s in range(size):
                for b in range(size):
                    shifted[s * size + b] = amplitudes[left[pair], s ^ b]
        for s in range(size):
            factor = amplitudes[right[pair], s]
            for i in range(s * size, s * size + size):
                joint[i] = factor * shifted[i]
        hadamards(joint, np.int64(size * size - size))
        weight[:] = 0.0
        for a in range(size):
            for b in range(size):
                at = a * size + b
                below[at] = weight[b]
                weight[b] += joint[at].real ** 2 + joint[at].imag ** 2
        total = weight.copy()
        _fill_alias_table(total, table, weight, queue)
        for shot in range(len(place)):
            bits = scramble(counters[pair] + _U(shot) * STEP)
            place[shot] = _pick(table, size - _U(1), bits)
            target[shot] = uniform(bits) * total[place[shot]]
        # A binary search for every shot at once, so that no step waits for the one before.
        step = size * size >> _U(1)
        while step >= size:
            for shot in range(len(place)):
                place[shot] += step * _U(below[place[shot] + step] <= target[shot])
            step >>= _U(1)
        for shot in range(len(place)):
            outcomes[pair, shot] = place[shot]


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


def draw_bell(job: Job) -> np.ndarray:
    """The destructive swap test's outcomes (pair, shot), without the pair's joint register.

    The outcome (a, b), with a in the upper bits, has probability |Σₛ (-1)^(a·s) ψ(s) φ(s ⊕ b)|²
    over 2ⁿ, which for each b is one Hadamard transform. A shot draws b, and then a given b.
    """
    assert job.template.law is not None and job.right is not None
    vectors = as_complex(states(job.template.law.preparation, job.points))
    counters = counters_of(job.seeds.ravel(), job.first_shot)
    left, right = (np.ascontiguousarray(side, np.int64) for side in (job.left, job.right))
    outcomes = np.empty((len(left), job.shots), outcome_dtype(job.template.n_measured))
    in_parallel(
        lambda part: _draw_bell(vectors, left[part], right[part], counters[part], outcomes[part]),
        len(left),
        job.shots + 8 * vectors.shape[1] ** 2,
    )
    return outcomes


def shots_of(outcomes: np.ndarray, job: Job) -> Measurements:
    """A job's outcomes (circuit, shot) as its shots. The array is overwritten."""
    return Measurements.of_own_words(outcomes.reshape(*job.shape, -1), job.template.n_measured)
