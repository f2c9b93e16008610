"""What the detector compares when two copies of each state were measured together."""

from __future__ import annotations

from functools import partial

import numpy as np

from qanom.measurements.packed import Measurements
from qanom.shots.paulis import Expectations, batches
from qanom.shots.two_copies import SWAP, overlaps, pair_values, shot_eigenvalues, shot_means


class SquaredStrings:
    """A region's ⟨P⟩² for each string, and then its purity. `PauliStrings` has the same methods."""

    def count(self, size: int) -> int:
        return 3**size + 1

    def observe(self, shots: Measurements, regions: np.ndarray) -> Expectations:
        each = self.count(regions.shape[1])
        parts = (regions[batch] for batch in batches(len(regions), shots.taken[0].size * each))
        return Expectations.joined(
            shot_means(shots, partial(_values, some), len(some) * each) for some in parts
        )

    def influences(
        self, shots: Measurements, regions: np.ndarray, slopes: np.ndarray, seen: Expectations
    ) -> np.ndarray:
        """As `pauli_influences`."""
        found, counts = np.zeros((len(shots), shots.taken[0].size)), shots.n_shots[:, None]
        for batch in batches(len(regions), found.shape[1] * slopes.shape[2]):
            weights = slopes[:, batch].reshape(len(shots), -1, 1)
            for items, eigenvalues, _ in shot_eigenvalues(shots, weights.shape[1]):
                found[items] += (_values(regions[batch], eigenvalues) @ weights[items])[..., 0]
        taken = shots.taken.reshape(found.shape)
        found -= found.mean(axis=1, keepdims=True, where=taken)
        return found * taken / np.sqrt(np.maximum(counts * (counts - 1), 1))


class WholePurity:
    """That of all qubits. `WholeParities` has the same attributes."""

    rivals, plain = np.ones(1), slice(None)

    def observe(self, states: Measurements, trained: np.ndarray) -> Expectations:
        return overlaps(states)


def _values(regions: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """(item, shot, observable)."""
    pairs = pair_values(eigenvalues)[:, :, regions]
    strings = pairs[:, :, :, 0, :SWAP]
    for place in range(1, regions.shape[1]):
        strings = strings[..., None] * pairs[:, :, :, place, None, :SWAP]
        strings = strings.reshape(*pairs.shape[:3], -1)
    purity = pairs[..., SWAP].prod(axis=3, keepdims=True)
    return np.concatenate([strings, purity], axis=3).reshape(*pairs.shape[:2], -1)
