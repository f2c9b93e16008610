"""Draws the destructive swap test's shots from the two states, without their joint register.

The outcome (a, b) has probability |Σₛ (-1)^(a·s) ψ(s) φ(s ⊕ b)|² / 2ⁿ, which for each b is one
Hadamard transform. A shot draws b, and then a given b.
"""

import numpy as np

from qanom.backends.sampling import fill_alias_table
from qanom.measurements.packed import outcome_dtype
from qanom.native import compiled, in_parallel
from qanom.records import Job, Template
from qanom.simulation.counters import STEP, counters_of, scramble
from qanom.simulation.simulator import states

_U = np.uint64


@compiled
def _transform(values: np.ndarray, size: int) -> None:
    """Along the first axis of a flat (size, size) array, two stages a pass where it can."""
    h = _U(size)
    while h < len(values):
        if _U(2) * h < len(values):
            for start in range(_U(0), _U(len(values)), _U(4) * h):
                for i in range(start, start + h):
                    j, k, m = i + h, i + h + h, i + h + h + h
                    a, b = values[i] + values[j], values[i] - values[j]
                    c, d = values[k] + values[m], values[k] - values[m]
                    values[i], values[j], values[k], values[m] = a + c, b + d, a - c, b - d
            h *= _U(4)
        else:
            for i in range(h):
                values[i], values[i + h] = values[i] + values[i + h], values[i] - values[i + h]
            h *= _U(2)


@compiled
def _draw(
    vectors: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    counters: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    size = _U(vectors.shape[2])
    real, imag, below = np.empty(size * size), np.empty(size * size), np.empty(size * size)
    shifted = np.empty((2, size * size))
    table, weight, queue = np.empty(size, _U), np.empty(size), np.empty(size, np.uint32)
    place, target = np.empty(outcomes.shape[1], _U), np.empty(outcomes.shape[1])
    for pair in range(len(left)):
        # With t = s ⊕ b the sum changes only its sign, so the left state may be the shifted one.
        if pair == 0 or left[pair] != left[pair - 1]:
            for s in range(size):
                for b in range(size):
                    shifted[0, s * size + b] = vectors[left[pair], 0, s ^ b]
                    shifted[1, s * size + b] = vectors[left[pair], 1, s ^ b]
        for s in range(size):
            x, y = vectors[right[pair], 0, s], vectors[right[pair], 1, s]
            for i in range(s * size, s * size + size):
                real[i] = x * shifted[0, i] - y * shifted[1, i]
                imag[i] = x * shifted[1, i] + y * shifted[0, i]
        _transform(real, size)
        _transform(imag, size)
        weight[:] = 0.0
        for a in range(size):
            for b in range(size):
                at = a * size + b
                below[at] = weight[b]
                weight[b] += real[at] * real[at] + imag[at] * imag[at]
        total = weight.copy()
        fill_alias_table(total, table, weight, queue)
        for shot in range(len(place)):
            bits = scramble(counters[pair] + _U(shot) * STEP)
            entry = table[bits & (size - _U(1))]
            place[shot] = (bits if (bits >> _U(32)) < (entry >> _U(32)) else entry) & (size - _U(1))
            target[shot] = (float(np.int64(scramble(bits) >> _U(12))) + 0.5) * 2.0**-52
            target[shot] *= total[place[shot]]
        # A binary search for every shot at once, so that no step waits for the one before.
        step = size * size >> _U(1)
        while step >= size:
            for shot in range(len(place)):
                place[shot] += step * _U(below[place[shot] + step] <= target[shot])
            step >>= _U(1)
        for shot in range(len(place)):
            outcomes[pair, shot] = place[shot]


def draw_bell(preparation: Template, job: Job) -> np.ndarray:
    """Outcomes (pair, shot), with a in the upper half of the bits."""
    assert job.right is not None
    vectors, counters = (
        states(preparation, job.points),
        counters_of(job.seeds.ravel(), job.first_shot),
    )
    left, right = (np.ascontiguousarray(side, np.int64) for side in (job.left, job.right))
    outcomes = np.empty((len(left), job.shots), outcome_dtype(2 * preparation.n_qubits))
    in_parallel(
        lambda part: _draw(vectors, left[part], right[part], counters[part], outcomes[part]),
        len(left),
        job.shots + 8 * vectors.shape[2] ** 2,
    )
    return outcomes
