"""What all estimates of observables share: their means with errors, and sums of them."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qanom.core.estimates import Estimate
from qanom.core.native import slices
from qanom.measurements import Measurements

_VALUES_AT_ONCE = 1 << 21


class Expectations(NamedTuple):
    """Observables that take the values ±1. The arrays have one shape, and the state comes first."""

    mean: np.ndarray
    # The sample variance of one shot. Readout correction can raise it above 1.
    variance: np.ndarray
    # How many shots measured it. With none, its mean is 0 and its variance 1.
    shots: np.ndarray

    @classmethod
    def of_sums(cls, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Expectations:
        """From the number of shots, the sum of their values, and the sum of their squares."""
        mean = sums / np.maximum(counts, 1)
        return cls(mean, np.maximum(squares / np.maximum(counts, 1) - mean**2, counts == 0), counts)

    @classmethod
    def joined(cls, parts: Iterable[Expectations]) -> Expectations:
        """Their observables, in one row a state."""
        arrays = zip(*parts, strict=True)
        return cls(*(np.hstack([a.reshape(len(a), -1) for a in each]) for each in arrays))

    def of(self, states: Any) -> Expectations:
        return Expectations(*(part[states] for part in self))

    @property
    def usual(self) -> np.ndarray:
        """The mean over the shots of all states."""
        return (self.shots * self.mean).sum(axis=0) / np.maximum(self.shots.sum(axis=0), 1)

    @property
    def noise(self) -> np.ndarray:
        """The variance of the mean, without bias from two shots on."""
        several = self.variance / np.maximum(self.shots - 1, 1)
        return np.where(self.shots == 1, 1, several * (self.shots > 0))

    @property
    def square(self) -> np.ndarray:
        """⟨P⟩², without the bias of shot noise."""
        return self.mean**2 - self.noise

    @property
    def unseen_noise(self) -> np.ndarray:
        """A variance for shots that all agree, as if two more had given each eigenvalue."""
        return 8 * np.minimum(self.mean**2, 1) / (self.shots + 2) ** 2

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(self.noise + self.unseen_noise)


class Family(typing.Protocol):
    """The same kind of observables on each of some regions, which all have one size."""

    # (region, qubit)
    regions: np.ndarray
    # The number of observables on a region.
    count: int

    def observe(self, shots: Measurements) -> Expectations:
        """(state, region, observable)."""

    def influences(self, shots: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        """What each (state, shot) adds to the error of Σ slopes × `seen.mean`.

        The squares add up to the sum's variance, however the observables are correlated.
        """


class Observables:
    """Those of several families, in one row a state. `sizes` has the qubits of each."""

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = families
        self.lengths = [len(family.regions) * family.count for family in families]
        self.sizes = np.repeat([family.regions.shape[1] for family in families], self.lengths)

    def observe(self, shots: Measurements) -> Expectations:
        return Expectations.joined(family.observe(shots) for family in self.families)

    def variance(self, shots: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        """Of each state's Σ slopes × `seen.mean`."""
        arrays = np.broadcast_to(slopes, seen.mean.shape), *seen
        by_family = [np.split(array, np.cumsum(self.lengths[:-1]), axis=1) for array in arrays]
        influences = np.zeros((len(shots), 1))
        for family, *columns in zip(self.families, *by_family, strict=True):
            own_slopes, *own = (each.reshape(len(shots), -1, family.count) for each in columns)
            influences = influences + family.influences(shots, Expectations(*own), own_slopes)
        return (influences**2).sum(axis=1)


def with_mitigation(
    shots: Measurements, means: Callable[[Measurements], Expectations]
) -> Expectations:
    """Apply `means` to each variant of the circuits, such as folded ones, and combine them."""
    seen = means(shots)
    if shots.mitigated is None:
        return seen
    variants, dtype = [seen, *map(means, shots.mitigated.others)], seen.mean.dtype
    estimate = shots.mitigated.combine(
        [Estimate.normal(each.mean, each.variance / np.maximum(each.shots, 1)) for each in variants]
    )
    mean = estimate.value * (seen.shots > 0)
    variance = np.where(seen.shots > 0, estimate.stderr() ** 2 * seen.shots, 1)
    return Expectations(mean.astype(dtype), variance.astype(dtype), seen.shots)


def batches(count: int, values_each: int) -> list[slice]:
    """Slices of `range(count)` that keep the working arrays small."""
    return slices(count, _VALUES_AT_ONCE // values_each)
