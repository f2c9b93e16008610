"""States as the expectation values of their marginals, and the distances between them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qanom.limits import check_memory
from qanom.shots import Measurements
from qanom.shots.paulis import Expectations, pauli_influences, pauli_values
from qanom.states.bell import SquaredStrings, WholePurity
from qanom.states.parities import Parities
from qanom.states.regions import Regions
from qanom.states.whole import WholeParities

# Of a reference state's observable, with the working copies of a fit.
_BYTES_PER_VALUE = 60


class PauliStrings:
    """The observables of shots in known bases. `Parities` has the same methods."""

    influences = staticmethod(pauli_influences)

    def count(self, size: int) -> int:
        return 3**size

    def observe(self, shots: Measurements, regions: np.ndarray) -> Expectations:
        return pauli_values(shots, regions, np.float32)


class Marginals:
    """The observables on some regions, in one row a state.

    The squared distance between two states is Σ w (⟨P⟩ - ⟨P⟩')² over the observables P. A string on
    k qubits is seen by 3^-k of the shots, so w = 3^(1-k) min(1, n / m), where its family has m
    regions and the state n qubits.
    """

    def __init__(
        self, regions: Regions, observables: PauliStrings | Parities | SquaredStrings
    ) -> None:
        self.regions, self.observables = regions, observables
        counts, sizes = np.transpose([family.shape for family in regions.families])
        each = np.array([observables.count(size) for size in sizes.tolist()])
        self.n_observables = int(counts @ each)
        # In observables.
        self.region_size = np.repeat(each, counts)
        # The qubits of each observable.
        self.sizes = np.repeat(sizes, counts * each)
        weights = 3.0 ** (1 - sizes) * np.minimum(regions.n_qubits / counts, 1)
        self.weights = np.repeat(weights, counts * each)

    def _check_memory(self, n_states: int) -> None:
        check_memory(
            _BYTES_PER_VALUE * n_states * self.n_observables,
            f"Comparing {self.n_observables:,} observables of {n_states:,} states",
            "Take a lower locality, or neighbours as the subsets.",
        )

    def observe(self, states: Measurements) -> Expectations:
        self._check_memory(len(states))
        families = (self.observables.observe(states, family) for family in self.regions.families)
        return Expectations.joined(families)

    def stderr(self, states: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        """Of each state's Σ slopes × `seen.mean`."""
        influences, start = np.zeros((len(states), 1)), 0
        for family in self.regions.families:
            stop = start + len(family) * self.observables.count(family.shape[1])
            shape = len(states), len(family), -1
            own, *parts = (array[:, start:stop].reshape(shape) for array in (slopes, *seen))
            added = self.observables.influences(states, family, own, Expectations(*parts))
            influences = influences + added
            start = stop
        return np.linalg.norm(influences, axis=1)

    def coordinates(self, seen: Expectations, unseen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors x, and their squared lengths less what shot noise adds.

        `unseen` stands in for a value that no shot saw.
        """
        vectors = np.where(seen.shots > 0, seen.mean, unseen) * np.sqrt(self.weights)
        return vectors, np.einsum("ij,ij->i", vectors, vectors) - seen.noise @ self.weights


def observables_of(
    states: Measurements, regions: Regions, two_copies: bool
) -> tuple[Marginals, WholeParities | WholePurity | None]:
    """What such shots show of the regions, and of all qubits together."""
    if two_copies:
        return Marginals(replace(regions, with_whole=True), SquaredStrings()), WholePurity()
    marginals = Marginals(regions, Parities(states) if states.bases is None else PauliStrings())
    return marginals, WholeParities(states) if regions.with_whole else None


def squared_distances(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Between two sets of coordinates. They are unbiased, so they may be negative."""
    return np.add.outer(first[1], second[1]) - 2 * first[0] @ second[0].T
