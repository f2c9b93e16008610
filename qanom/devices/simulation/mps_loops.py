"""Shots and overlaps of matrix product states. The innermost loop runs over shots, or over rows."""

import numpy as np

from qanom.core.native import compiled
from qanom.devices.simulation.counters import fill_draws, start_streams

_U = np.uint64
_SHOTS_AT_ONCE = 128


@compiled
def add_product(total: np.ndarray, factor: complex, vector: np.ndarray) -> None:
    """total += factor vector, where both are (real or imaginary, entry)."""
    x, y = total.dtype.type(factor.real), total.dtype.type(factor.imag)
    for k in range(_U(total.shape[1])):
        a, b = vector[0, k], vector[1, k]
        total[0, k] += x * a - y * b
        total[1, k] += x * b + y * a


@compiled
def add_squares(total: np.ndarray, vectors: np.ndarray) -> None:
    for vector in vectors:
        for k in range(_U(len(total))):
            total[k] += vector[0, k] * vector[0, k] + vector[1, k] * vector[1, k]


@compiled
def choose_bits(halves: np.ndarray, draws: np.ndarray, kept: np.ndarray, bits: np.ndarray) -> None:
    """Measures the first axis of `halves` (bit, amplitude, real or imaginary, shot)."""
    weights = np.zeros((2, len(bits)), halves.dtype)
    add_squares(weights[0], halves[0, : len(kept)])
    add_squares(weights[1], halves[1, : len(kept)])
    for k in range(_U(len(bits))):
        zero, one = weights[0, k], weights[1, k]
        bits[k] = is_one = draws[k] * (zero + one) >= zero
        scale = 1 / np.sqrt(one if is_one else zero)
        weights[0, k], weights[1, k] = 0.0 if is_one else scale, scale if is_one else 0.0
    for amplitude in range(len(kept)):
        for part in range(2):
            zeros, ones, row = (
                halves[0, amplitude, part],
                halves[1, amplitude, part],
                kept[amplitude, part],
            )
            for k in range(_U(len(bits))):
                row[k] = weights[0, k] * zeros[k] + weights[1, k] * ones[k]


@compiled
def draw_bits(
    states: np.ndarray, bonds: np.ndarray, turns: np.ndarray, counters: np.ndarray, bits: np.ndarray
) -> None:
    """Fills `bits` (row, setting, shot, site), drawing each site given those before it."""
    n_shots, most = bits.shape[2], bonds.max()
    size = -(-n_shots // -(-n_shots // _SHOTS_AT_ONCE))
    left, halves = np.empty((most, 2, size)), np.empty((2, most, 2, size))
    streams, draws, chosen = np.empty(size, _U), np.empty(size), np.empty(size, np.uint8)
    for row in range(len(states)):
        for setting in range(len(turns)):
            for first in range(0, n_shots, size):
                start_streams(counters[row, setting], first, streams)
                left[0, 0], left[0, 1], offset = 1.0, 0.0, 0
                for site in range(len(bonds) - 1):
                    right, turn = bonds[site + 1], turns[setting, site]
                    for bit in range(2):
                        for k in range(right):
                            total = halves[bit, k]
                            total[:] = 0.0
                            for j in range(bonds[site]):
                                at = offset + 2 * j * right + k
                                entry = turn[bit, 0] * states[row, at]
                                entry += turn[bit, 1] * states[row, at + right]
                                add_product(total, entry, left[j])
                    offset += 2 * bonds[site] * right
                    fill_draws(streams, site, draws)
                    choose_bits(halves, draws, left[:right], chosen)
                    for k in range(min(size, n_shots - first)):
                        bits[row, setting, first + k, site] = chosen[k]


@compiled
def fill_fidelities(
    rows: np.ndarray, columns: np.ndarray, bonds: np.ndarray, found: np.ndarray
) -> None:
    """|⟨row|column⟩|². `rows` is (row, entry), and `columns` (entry, real or imaginary, column)."""
    most, size = bonds.max(), columns.shape[2]
    left, half = np.empty((most, most, 2, size)), np.empty((2, size))
    right = np.empty_like(left)
    for row in range(len(rows)):
        left[0, 0, 0], left[0, 0, 1], offset = 1.0, 0.0, 0
        for site in range(len(bonds) - 1):
            before, after = bonds[site], bonds[site + 1]
            right[:after, :after] = 0.0
            for a in range(after):
                for j in range(before):
                    for bit in range(2):
                        half[:] = 0.0
                        for i in range(before):
                            entry = rows[row, offset + (2 * i + bit) * after + a]
                            add_product(half, entry.conjugate(), left[i, j])
                        for b in range(after):
                            total, other = right[a, b], columns[offset + (2 * j + bit) * after + b]
                            for k in range(_U(size)):
                                x, y = half[0, k], half[1, k]
                                total[0, k] += x * other[0, k] - y * other[1, k]
                                total[1, k] += x * other[1, k] + y * other[0, k]
            left, right, offset = right, left, offset + 2 * before * after
        for k in range(size):
            found[row, k] = min(left[0, 0, 0, k] ** 2 + left[0, 0, 1, k] ** 2, 1.0)
