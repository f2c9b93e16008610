"""Compiled loops over shots. Each takes them as (circuit, shot, ...), with their counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qanom.core.native import compiled, in_parallel

# A histogram over more bits than this is never built for a circuit.
MAX_HISTOGRAM_BITS = 16

_U = np.uint64


def histogram_is_smaller(n_bits: int, n_shots: int) -> bool:
    return n_bits <= MAX_HISTOGRAM_BITS and (1 << n_bits) <= n_shots


def bits_of_all_outcomes(n_qubits: int) -> np.ndarray:
    """(qubit, outcome), where qubit 0 is an outcome's most significant bit."""
    return (np.arange(1 << n_qubits) >> np.arange(n_qubits)[::-1, None] & 1).astype(np.uint8)


def over_circuits(
    loop: Callable[..., None], shots: np.ndarray, counts: np.ndarray, given: Any, empty: np.ndarray
) -> np.ndarray:
    """Fill `empty` (item, setting, value) by one of the loops below, on threads."""
    flat = np.ascontiguousarray(shots).reshape(counts.size, *shots.shape[2:])
    sizes, results = counts.astype(np.int64).ravel(), empty.reshape(counts.size, -1)
    in_parallel(
        lambda part: loop(flat[part], sizes[part], given, results[part]), len(flat), flat[0].size
    )
    return empty


@compiled
def count(words: np.ndarray, counts: np.ndarray, shift: int, histograms: np.ndarray) -> None:
    # Four tables, since a run of equal outcomes would otherwise wait on one counter.
    partial = np.empty((4, histograms.shape[1]), np.uint32)
    mask = _U(histograms.shape[1] - 1)
    for circuit in range(len(words)):
        partial[:] = 0
        row = words[circuit, : counts[circuit]]
        for shot in range(len(row)):
            partial[shot & 3, _U(row[shot]) >> _U(shift) & mask] += 1
        for k in range(histograms.shape[1]):
            histograms[circuit, k] = partial[0, k] + partial[1, k] + partial[2, k] + partial[3, k]


@compiled
def add_up(outcomes: np.ndarray, counts: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    mask = _U(table.shape[1] - 1)
    for circuit in range(len(outcomes)):
        for column in range(len(table)):
            total = 0.0
            for outcome in outcomes[circuit, : counts[circuit]]:
                total += table[column, _U(outcome) & mask]
            sums[circuit, column] = total


@compiled
def count_zeros(words: np.ndarray, counts: np.ndarray, _: int, zeros: np.ndarray) -> None:
    for circuit in range(len(words)):
        row, total = words[circuit], np.uint32(0)
        for shot in range(_U(counts[circuit])):
            total = np.uint32(total + (row[shot] == 0))
        zeros[circuit, 0] = total


@compiled
def count_ones(packed: np.ndarray, counts: np.ndarray, _: int, ones: np.ndarray) -> None:
    """Each qubit's ones, from a histogram of each half of a byte."""
    halves = np.empty((2 * packed.shape[2], 16), np.int64)
    for circuit in range(len(packed)):
        halves[:] = 0
        for shot in range(counts[circuit]):
            for byte in range(packed.shape[2]):
                halves[2 * byte, packed[circuit, shot, byte] >> 4] += 1
                halves[2 * byte + 1, packed[circuit, shot, byte] & 15] += 1
        for qubit in range(ones.shape[1]):
            total = 0
            for value in range(16):
                total += halves[qubit >> 2, value] * (value >> (3 - (qubit & 3)) & 1)
            ones[circuit, qubit] = total


@compiled
def count_weights(
    packed: np.ndarray, counts: np.ndarray, of: np.ndarray, found: np.ndarray
) -> None:
    """`of` has each byte's number of ones. A weight past the last is counted as the last."""
    for circuit in range(len(packed)):
        found[circuit] = 0
        for shot in range(counts[circuit]):
            weight = 0
            for byte in range(packed.shape[2]):
                weight += of[packed[circuit, shot, byte]]
            found[circuit, min(weight, found.shape[1] - 1)] += 1


@compiled
def add_products(packed: np.ndarray, counts: np.ndarray, of: np.ndarray, sums: np.ndarray) -> None:
    """`of` (byte, value) has the factors. The sums are of the products and of their squares."""
    for circuit in range(len(packed)):
        first = second = 0.0
        for shot in range(counts[circuit]):
            product = 1.0
            for byte in range(packed.shape[2]):
                product *= of[byte, packed[circuit, shot, byte]]
            first, second = first + product, second + product * product
        sums[circuit, 0], sums[circuit, 1] = first, second
