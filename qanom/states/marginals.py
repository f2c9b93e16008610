"""States as expectation values: those of their marginals, and a few of all qubits together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qanom.core.identity import mix
from qanom.core.limits import check_memory
from qanom.shots import Measurements
from qanom.shots.observables import Expectations, Family, Observables
from qanom.shots.paulis import Parities, PauliStrings
from qanom.shots.two_copies import SquaredStrings, overlaps
from qanom.states.regions import Regions

# Of a reference state's observable, with the working copies of a fit.
_BYTES_PER_VALUE = 60
# The training states' parity is known if its square is this many times its variance.
_KNOWN = 8

# There are many states and regions, so their values are held in single precision.
STRINGS = partial(PauliStrings, dtype=np.float32)


class Marginals(Observables):
    """The observables on some regions. `whole` has those of all qubits, if they are tested.

    The squared distance between two states is Σ w (⟨P⟩ - ⟨P⟩')² over the observables P. A string on
    k qubits is seen by 3^-k of the shots, so w = 3^(1-k) min(1, n / m), where its family has m
    regions and the state n qubits.
    """

    def __init__(
        self,
        regions: Regions,
        family_on: Callable[[np.ndarray], Family],
        whole: WholeParities | WholePurity | None = None,
    ) -> None:
        super().__init__(list(map(family_on, regions.families)))
        self.regions, self.whole, self.n_observables = regions, whole, len(self.sizes)
        n_regions = np.repeat(list(map(len, regions.families)), self.lengths)
        self.weights = 3.0 ** (1 - self.sizes) * np.minimum(regions.n_qubits / n_regions, 1)

    @classmethod
    def shown_by(cls, states: Measurements, regions: Regions, two_copies: bool) -> Marginals:
        """The observables that suit such shots."""
        if two_copies:
            return cls(replace(regions, with_whole=True), SquaredStrings, WholePurity())
        whole = WholeParities(states) if regions.with_whole else None
        family_on = partial(Parities, like=states) if states.bases is None else STRINGS
        return cls(regions, family_on, whole)

    def observe(self, shots: Measurements) -> Expectations:
        check_memory(
            _BYTES_PER_VALUE * len(shots) * self.n_observables,
            f"Comparing {self.n_observables:,} observables of {len(shots):,} states",
            "Take a lower locality, or neighbours as the subsets.",
        )
        return super().observe(shots)

    def observe_with_whole(self, states: Measurements, trained: np.ndarray) -> Expectations:
        """Those of `whole` come last. `trained` says which of the states are training states."""
        seen = self.observe(states)
        if self.whole is None:
            return seen
        return Expectations.joined([seen, self.whole.observe(states, trained)])

    def coordinates(self, seen: Expectations, unseen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors x, and their squared lengths less what shot noise adds.

        `unseen` stands in for a value that no shot saw.
        """
        vectors = np.where(seen.shots > 0, seen.mean, unseen) * np.sqrt(self.weights)
        return vectors, np.einsum("ij,ij->i", vectors, vectors) - seen.noise @ self.weights


class WholePurity:
    """The purity of all qubits, from two copies. Its attributes are those of `WholeParities`."""

    rivals, plain = np.ones(1), slice(None)

    def observe(self, states: Measurements, trained: np.ndarray) -> Expectations:
        return overlaps(states)


class WholeParities:
    """The parity of all qubits, which every setting gives and no subset shows.

    There is one observable for each setting that has a shot a training state, on average. A last
    one is the mean over all shots, each weighted by the training states' parity under its setting.
    It serves where a state meets each setting only once, as in random bases. Readout is not
    corrected, which over many qubits would only amplify the noise.

    Attributes:
        rivals: For each observable, how many of its kind there are.
        plain: The observables that do not depend on the training states' values.
    """

    plain = slice(-1)

    def __init__(self, training: Measurements) -> None:
        keys, which = np.unique(_setting_keys(training), return_inverse=True)
        counts, sums = (np.bincount(which.ravel(), a.ravel()) for a in _parity_sums(training))
        kept = counts >= min(_KNOWN, len(training))
        self.keys, self.counts, self.sums = keys[kept], counts[kept], sums[kept]
        self.usual = self.counts >= len(training)
        self.rivals = np.append(np.full(self.usual.sum(), self.usual.sum()), 1)

    def observe(self, states: Measurements, trained: np.ndarray) -> Expectations:
        """A training state's own shots are left out of its weights."""
        found = np.zeros((2, len(states), len(self.rivals)), np.float32)
        keys = _setting_keys(states)
        known, place = np.isin(keys, self.keys), np.searchsorted(self.keys, keys)
        for item, tallies in enumerate(zip(*_parity_sums(states), strict=True)):
            where = known[item]
            counts, sums = (
                np.bincount(place[item, where], a[where], len(self.keys)) for a in tallies
            )
            others, total = self.counts - trained[item] * counts, self.sums - trained[item] * sums
            weights = total / np.maximum(others, 1) * (total**2 >= _KNOWN * others)
            # It counts as the number of equally weighted shots that would have its variance.
            unit = abs(weights) @ counts / max(weights**2 @ counts, 1e-300)
            found[0, item] = *counts[self.usual], unit * abs(weights) @ counts
            found[1, item] = *sums[self.usual], unit * weights @ sums
        return Expectations.of_sums(found[0], found[1], found[0])


def _setting_keys(shots: Measurements) -> np.ndarray:
    """(item, setting). Equal bases have equal keys."""
    if shots.bases is None:
        return np.broadcast_to(np.arange(shots.n_settings, dtype=np.uint64), shots.counts.shape)
    factors = mix(0, np.arange(shots.n_qubits))
    return np.broadcast_to([own @ factors for own in shots.bases], shots.counts.shape)


def _parity_sums(shots: Measurements) -> tuple[np.ndarray, np.ndarray]:
    """The shots of each (item, setting), and the sum of their parities."""
    return shots.counts, shots.counts - 2 * (shots.weights() % 2).sum(axis=2)
