"""Work in blocks of rows, so that a large table streams."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from qanom.errors import MissingShotsError
from qanom.records import Estimate

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_ROWS = 16_384
_ENTRIES_AT_ONCE = 4_000_000


def row_blocks(rows: np.ndarray, entries_each: int) -> list[np.ndarray]:
    size = int(np.clip(_ENTRIES_AT_ONCE // max(entries_each, 1), 64, _MOST_ROWS))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def each(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Like `map`, but missing shots are counted over all the items before they are reported."""
    circuits = shots = 0
    for item in items:
        try:
            value = function(item)
        except MissingShotsError as error:
            circuits, shots = circuits + error.circuits, shots + error.shots
            continue
        if not circuits:
            yield value
    if circuits:
        raise MissingShotsError(circuits, shots)


def weighted_sums(
    estimate: Estimate, weights: np.ndarray, n_replicates: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's Σⱼ value[row, j] weights[..., j], then that of each replicate: (1 + n, row)."""
    replicates = islice(estimate.replicates(rng), n_replicates) if n_replicates else ()
    # einsum sums each row alone. BLAS's last bits would depend on the other rows.
    blocks = chain([estimate.value], replicates)
    return np.array([np.einsum("...j,...j->...", np.ascontiguousarray(b), weights) for b in blocks])
