"""What no subset shows: the parity of all qubits, which every setting gives at no cost."""

from __future__ import annotations

import numpy as np

from qanom.identity import mix
from qanom.measurements.packed import Measurements
from qanom.shots.paulis import Expectations

# The squared standard errors by which the training states' parity must differ from 0 to be known.
_KNOWN = 8


class WholeParities:
    """The parity under each setting that is usual, and last their agreement with the known ones.

    That is a mean over all shots, each weighted by the training states' parity under its setting.
    It serves where a state meets each telling setting only once, as in random bases. Readout is
    not corrected, which over many qubits would only amplify the noise.

    Attributes:
        rivals: For each of those observables, how many of its kind there are.
    """

    # All but the agreement.
    plain = slice(-1)

    def __init__(self, training: Measurements) -> None:
        keys, which = np.unique(_setting_keys(training), return_inverse=True)
        counts, sums = (np.bincount(which.ravel(), a.ravel()) for a in _tallies(training))
        kept = counts >= min(_KNOWN, len(training))
        self.keys, self.counts, self.sums = keys[kept], counts[kept], sums[kept]
        self.usual = self.counts >= len(training)
        self.rivals = np.append(np.full(self.usual.sum(), self.usual.sum()), 1)

    def observe(self, states: Measurements, trained: np.ndarray) -> Expectations:
        """Those that `trained` do not weigh their own shots."""
        found = np.zeros((2, len(states), len(self.rivals)), np.float32)
        keys = _setting_keys(states)
        known, place = np.isin(keys, self.keys), np.searchsorted(self.keys, keys)
        for item, tallies in enumerate(zip(*_tallies(states), strict=True)):
            where = known[item]
            counts, sums = (
                np.bincount(place[item, where], a[where], len(self.keys)) for a in tallies
            )
            others, total = self.counts - trained[item] * counts, self.sums - trained[item] * sums
            weights = total / np.maximum(others, 1) * (total**2 >= _KNOWN * others)
            # As so many shots of equal weight.
            unit = abs(weights) @ counts / max(weights**2 @ counts, 1e-300)
            found[0, item] = *counts[self.usual], unit * abs(weights) @ counts
            found[1, item] = *sums[self.usual], unit * weights @ sums
        return Expectations.of_powers(found[0], found[1], found[0])


def _setting_keys(shots: Measurements) -> np.ndarray:
    """(item, setting). Equal bases have equal keys."""
    if shots.bases is None:
        return np.broadcast_to(np.arange(shots.n_settings, dtype=np.uint64), shots.counts.shape)
    factors = mix(0, np.arange(shots.n_qubits))
    return np.broadcast_to([own @ factors for own in shots.bases], shots.counts.shape)


def _tallies(shots: Measurements) -> tuple[np.ndarray, np.ndarray]:
    """The shots of each (item, setting), and the sum of their parities."""
    return shots.counts, shots.counts - 2 * (shots.weights() % 2).sum(axis=2)
