"""What the detector compares under shared settings that are not given as Pauli bases."""

from __future__ import annotations

import numpy as np

from qanom.shots import Measurements
from qanom.shots.paulis import Expectations, batches, parity_influences, string_shares

_MANY_SETTINGS = 16


class Parities:
    """Weighted means of a region's parity over the settings.

    Without unitaries, each setting's parity stands alone. With them, there is one mean for each
    Pauli string, weighted by how much of that string each setting holds. It mixes other strings
    in, but alike for every state, and it exists however few the settings are. A readout that sticks
    would hide among those, or among many settings, so each qubit then also has its plain mean.
    """

    def __init__(self, like: Measurements) -> None:
        self._n_settings, axes = like.n_settings, like.axes
        self._axes = None if axes is None else axes.round(6)

    def count(self, size: int) -> int:
        """On a region of that many qubits."""
        return (self._n_settings if self._axes is None else 3**size) + self._has_plain_mean(size)

    def observe(self, shots: Measurements, regions: np.ndarray) -> Expectations:
        counts = shots.counts[:, None]
        found = np.empty((3, len(shots), len(regions), self.count(regions.shape[1])), np.float32)
        for batch in batches(len(regions), shots.counts.size + shots.taken.size // 64):
            some, parity = regions[batch], shots.parities(regions[batch])
            weight = self._sums(np.broadcast_to(counts, parity.shape), some, 2)
            scatter = self._sums((1 - parity**2) * counts**2 / (counts - 1), some, 2)
            seen, divisor = weight >= 1, np.maximum(weight, 1)
            mean = self._sums(parity * counts, some, 1) / divisor
            found[:, :, batch] = mean * seen, np.where(seen, scatter / divisor, 1), weight * seen
        return Expectations(*found)

    def influences(
        self, shots: Measurements, regions: np.ndarray, slopes: np.ndarray, seen: Expectations
    ) -> np.ndarray:
        """As `pauli_influences`."""
        weights = slopes / np.maximum(seen.shots, 1)
        return parity_influences(
            shots, regions, lambda batch: self._by_setting(weights[:, batch], regions[batch])
        )

    def _has_plain_mean(self, size: int) -> bool:
        return size == 1 and (self._axes is not None or self._n_settings >= _MANY_SETTINGS)

    def _sums(self, values: np.ndarray, regions: np.ndarray, power: int) -> np.ndarray:
        """Over the last axis of (state, region, setting), weighted by a power of the shares."""
        sums = values
        if self._axes is not None:
            sums = (values.swapaxes(0, 1) @ string_shares(self._axes, regions) ** power).swapaxes(
                0, 1
            )
        if not self._has_plain_mean(regions.shape[1]):
            return sums
        return np.dstack([sums, values.sum(axis=2)])

    def _by_setting(self, values: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """The transpose of `_sums`."""
        own, plain = np.split(values, [values.shape[2] - self._has_plain_mean(regions.shape[1])], 2)
        if self._axes is not None:
            own = (own.swapaxes(0, 1) @ string_shares(self._axes, regions).mT).swapaxes(0, 1)
        return own + plain.sum(axis=2, keepdims=True)
