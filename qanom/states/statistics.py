"""What the default model tests: observables, the purity that they give a region, and their sums."""

from __future__ import annotations

from collections import Counter

import numpy as np
from scipy import sparse

from qanom.states.marginals import Marginals
from qanom.states.regions import Region

_FEWEST_COPIES = 3


class Statistics:
    """The numbers by which a state is tested, in three groups.

    1. Each observable ⟨P⟩.
    2. Each region's Σ ⟨P⟩², its part in a purity. Where normal states differ widely, a mixed state
       lies in their middle, and only this shows it.
    3. The sum of each of those over its copies, shifted round the ring of qubits. These are order
       parameters: they show a small change that is the same everywhere.
    """

    def __init__(self, marginals: Marginals) -> None:
        regions, counts = marginals.regions, list(map(len, marginals.regions.families))
        # The number of observables on each region.
        each = np.repeat([family.count for family in marginals.families], counts)
        self.in_region = _ones(np.repeat(np.arange(len(each)), each))
        shapes = [tuple((q - r[0]) % regions.n_qubits for q in r) for r in regions.listed]
        kinds = [(s, k) for s, count in zip(shapes, each, strict=True) for k in range(count)]
        kinds += [(shape, -1) for shape in shapes]
        copies, sums = Counter(kinds), dict[tuple[Region, int], int]()
        columns = [
            sums.setdefault(k, len(sums)) if copies[k] >= _FEWEST_COPIES else -1 for k in kinds
        ]
        self.in_sum = _ones(np.array(columns))

        peers = np.repeat(counts, counts)
        sizes = np.concatenate([np.repeat(peers * each, each), peers, [len(sums)] * len(sums)])
        # The share of a family that a change is taken to affect.
        self.prior = np.minimum(sizes**-0.5, 0.5).astype(np.float32)

    def joined(self, observables: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """All three groups, from the differences, or the variances, of each ⟨P⟩ and each ⟨P⟩².

        Any further observables, which are of the whole state, follow as they are.
        """
        count = self.in_region.shape[0]
        own = np.hstack([observables[:, :count], squares[:, :count] @ self.in_region])
        return np.hstack([own, own @ self.in_sum, observables[:, count:]])

    def by_region(self, terms: np.ndarray) -> np.ndarray:
        """(state, region). A sum's term is divided equally among its copies."""
        observables, purities = self._unsummed(terms, self.in_sum.sum(axis=0))
        return observables @ self.in_region + purities

    def by_observable(self, slopes: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The chain rule, from derivatives by the statistics to those by each ⟨P⟩."""
        observables, purities = self._unsummed(slopes, 1)
        return observables + 2 * means * (purities @ self.in_region.T)

    def _unsummed(self, values: np.ndarray, divisor: np.ndarray | int) -> list[np.ndarray]:
        own, summed = np.split(values, [self.in_sum.shape[0]], axis=1)
        return np.split(own + (summed / divisor) @ self.in_sum.T, [self.in_region.shape[0]], axis=1)


def _ones(columns: np.ndarray) -> sparse.csr_array:
    """A 1 in that column of each row, or none for -1."""
    rows = np.flatnonzero(columns >= 0)
    entries = np.ones(len(rows), np.float32), (rows, columns[rows])
    return sparse.csr_array(entries, shape=(len(columns), columns.max() + 1))
