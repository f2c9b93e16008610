"""The sets of qubits whose marginals a kernel compares."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from qanom.core.limits import MAX_LOCALITY, check_choice, check_count
from qanom.errors import QanomError
from qanom.shots.arrays import checked_positions
from qanom.shots.shadows import checked_subsets

SUBSETS = ("auto", "neighbours", "all")
_MOST_REGIONS = 200_000
_WIDEST_WITH_ALL_PAIRS = 128

Region = tuple[int, ...]


@dataclass(frozen=True)
class Regions:
    """Subsets of the qubits, and all their subsets, in families of one size.

    Regions of distant qubits have families of their own, since they are many and few matter.
    """

    n_qubits: int
    # Each is (region, qubit). The first holds single qubits.
    families: tuple[np.ndarray, ...]
    # Whether all qubits together are tested too. `members` then ends with them.
    with_whole: bool = False

    @classmethod
    def of(cls, n_qubits: int, locality: int = 3, subsets: Any = "auto") -> Regions:
        check_count("locality", locality, 1, MAX_LOCALITY)
        size, qubits = min(locality, n_qubits), range(n_qubits)
        if not isinstance(subsets, str):
            return cls(n_qubits, _families(_parts(checked_subsets(subsets, n_qubits)), n_qubits))
        check_choice("subsets", subsets, SUBSETS)
        near = _parts([tuple((q + step) % n_qubits for step in range(size)) for q in qubits])
        paired = subsets == "auto" and n_qubits <= _WIDEST_WITH_ALL_PAIRS
        far_size = size if subsets == "all" else min(size, 2) if paired else 1
        if (count := math.comb(n_qubits, far_size)) > _MOST_REGIONS:
            raise QanomError(
                f"{n_qubits} qubits have {count:,} subsets of {far_size}, and at most "
                f"{_MOST_REGIONS:,} can be compared. Take a lower locality, or neighbours."
            )
        far = _parts(list(combinations(qubits, far_size))) - near
        # A lower locality asks for a local view.
        with_whole = subsets == "auto" and 3 <= locality < n_qubits
        return cls(n_qubits, _families(near, n_qubits) + _families(far, n_qubits), with_whole)

    @cached_property
    def listed(self) -> list[Region]:
        return [tuple(region) for family in self.families for region in family.tolist()]

    @cached_property
    def members(self) -> np.ndarray:
        """Whether each region holds each qubit: (region, qubit)."""
        listed = self.listed + [tuple(range(self.n_qubits))] * self.with_whole
        members = np.zeros((len(listed), self.n_qubits), bool)
        for row, region in zip(members, listed, strict=True):
            row[list(region)] = True
        return members


def lattice_subsets(positions: Any, locality: int = 3) -> list[Region]:
    """All sets of up to `locality` qubits that bonds between nearest neighbours connect.

    Args:
        positions: (qubit, coordinate). Qubits are neighbours if they are less than 1.2 times as
            far apart as either is from its nearest.
        locality: The most qubits in a set.

    Example:
        >>> lattice_subsets([(0, 0), (0, 1), (1, 0), (1, 1)], 2)
        [(0,), (0, 1), (0, 2), (1,), (1, 3), (2,), (2, 3), (3,)]
    """
    check_count("locality", locality, 1, MAX_LOCALITY)
    apart = squareform(pdist(checked_positions(positions)))
    np.fill_diagonal(apart, np.inf)
    near = apart < 1.2 * apart.min(axis=1)
    neighbours = [np.flatnonzero(row).tolist() for row in near | near.T]
    found: set[Region] = {(qubit,) for qubit in range(len(near))}
    for _ in range(locality - 1):
        found |= {tuple(sorted({*r, new})) for r in found for q in r for new in neighbours[q]}
        if len(found) > _MOST_REGIONS:
            raise QanomError(f"That is over {_MOST_REGIONS:,} subsets. Take a lower locality.")
    return sorted(found)


def _parts(subsets: list[Region]) -> set[Region]:
    return {
        part
        for subset in subsets
        for size in range(1, len(subset) + 1)
        for part in combinations(sorted(subset), size)
    }


def _families(regions: set[Region], n_qubits: int) -> tuple[np.ndarray, ...]:
    """By size. A region starts after its widest gap on the ring, so that its shifts line up."""

    def turned(region: Region) -> Region:
        first = max(range(len(region)), key=lambda k: (region[k] - region[k - 1]) % n_qubits)
        return region[first:] + region[:first]

    sizes = sorted(set(map(len, regions)))
    return tuple(np.array(sorted(turned(r) for r in regions if len(r) == size)) for size in sizes)
