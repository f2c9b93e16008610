"""Fidelities between prepared states, as matrix products in bounded memory."""

from collections.abc import Callable
from functools import reduce
from operator import iadd

import numpy as np

from qanom.core.limits import memory_bytes
from qanom.core.native import compiled, slices, thread_count
from qanom.records import Template

# Enough to hold 500 states of 20 qubits, so that none is prepared twice.
_MOST_HELD_BYTES = 8.5e9
_STREAMED_BYTES = 1 << 29
_AMPLITUDES_AT_ONCE = 1 << 12


@compiled
def _square(total: np.ndarray, forward: np.ndarray, backward: np.ndarray) -> None:
    """total ← (total - forward - backwardᵀ)² + (forward - backwardᵀ)², in place."""
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            f, b = forward[i, j], backward[j, i]
            total[i, j] = min((total[i, j] - (f + b)) ** 2 + (f - b) ** 2, 1.0)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|⟨a|b⟩|² from three real matrix products. Where a is b, symmetry halves that work."""

    def of_sums(part: slice) -> np.ndarray:
        left = a[:, 0, part] + a[:, 1, part]
        return left @ (left if a is b else b[:, 0, part] + b[:, 1, part]).T

    total = reduce(iadd, map(of_sums, slices(a.shape[2], _AMPLITUDES_AT_ONCE)))
    forward = a[:, 0] @ b[:, 1].T
    _square(total, forward, forward if a is b else b[:, 0] @ a[:, 1].T)
    return total


def fidelities(
    preparation: Template,
    parameters: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    prepare: Callable[[Template, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Fidelities from state vectors. Those of the columns are held, as far as they fit."""
    state_bytes = 16 << preparation.n_qubits
    n_held = max(1, int(min(_MOST_HELD_BYTES, 0.4 * memory_bytes()) // state_bytes))
    n_streamed = max(thread_count(), _STREAMED_BYTES // state_bytes)
    symmetric = np.array_equal(rows, columns)
    result = np.empty((len(rows), len(columns)))
    for block in slices(len(columns), n_held):
        held = prepare(preparation, parameters[columns[block]])
        if symmetric:
            result[block, block] = _product(held, held)
        for first in range(block.stop if symmetric else 0, len(rows), n_streamed):
            part = slice(first, first + n_streamed)
            result[part, block] = _product(prepare(preparation, parameters[rows[part]]), held)
            if symmetric:
                result[block, part] = result[part, block].T
        del held
    return result


def pair_fidelities(
    block: Callable[[np.ndarray, np.ndarray], np.ndarray], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """The fidelity of each pair, read from the smallest block that holds them all."""
    if len(everything := np.arange(1 + max(left.max(), right.max()))) ** 2 <= 3 * len(left):
        return block(everything, everything)[left, right]
    # New rows against a few support vectors: the busier point of each pair is its column.
    uses = np.bincount(np.concatenate([left, right]))
    busier = uses[left] > uses[right]
    rows, row_of_pair = _distinct(np.where(busier, right, left))
    columns, column_of_pair = _distinct(np.where(busier, left, right))
    return block(rows, columns)[row_of_pair, column_of_pair]


def _distinct(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but without sorting."""
    used = np.bincount(positions) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[positions]
