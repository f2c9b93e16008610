"""States that are compared directly, by one circuit for each pair: inversion and swap tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qanom.measurements.packed import Measurements
from qanom.shots.two_copies import shot_means, swaps
from qanom.states.findings import Findings
from qanom.states.nearest import NEIGHBOURS
from qanom.states.preparations import Preparations
from qanom.states.regions import Regions
from qanom.states.training import TrainingStates

PAIRED = ("inversion", "swap")
_PART_SCALE = 10


@dataclass(frozen=True)
class PairTest:
    """Some states, and the means to test them against others."""

    protocol: str
    states: Preparations
    # From states and the positions (pair, 2) among them, to the pairs' shots.
    measure: Callable[[Preparations, np.ndarray], Measurements]

    def keys(self) -> np.ndarray:
        return self.states.keys()

    def against(self, others: Preparations, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        """tr(ρ ρ') and its error (state, other), and each pair's parts. NaN unless wanted."""
        states, pairs, of_entry = pairs_of(self.states, others, wanted)
        seen = shot_means(self.measure(states, pairs), self._passes, 1 + states.n_qubits)
        misses = np.roll(_PART_SCALE * (1 - seen.mean) * np.sqrt(seen.shots), -1, axis=1)
        found = np.full((*wanted.shape, 3 + states.n_qubits), np.nan)
        found[wanted] = np.column_stack([seen.mean[:, 0], seen.stderr[:, 0], misses])[of_entry]
        return found[..., 0], found[..., 1], found[..., 2:]

    def _passes(self, eigenvalues: np.ndarray) -> np.ndarray:
        """The product over the qubits of the swap, or of |0⟩⟨0|, and then each factor."""
        factors = swaps(eigenvalues) if self.protocol == "swap" else (1 + eigenvalues) / 2
        return np.dstack([factors.prod(axis=2), factors])


class PairModel:
    """The mean of 2 - 2 tr(ρ ρ') over the five nearest training states.

    A qubit's part is how often its own factor of those tests failed. The last part is how often
    the whole test did. They are scaled to scatter as much as the parts of `SurpriseModel`.
    """

    def __init__(self, test: PairTest) -> None:
        self.training = TrainingStates(test.keys())
        self.regions = replace(Regions.of(test.states.n_qubits, 1), with_whole=True)
        self.references = test.states[self.training.references]
        self.left_out = self.score(test, True)

    def score(self, states: PairTest, error_bars: bool) -> Findings:
        wanted = ~self.training.hidden_from(states.keys())[0]
        found = states.against(self.references, wanted)
        nearest = np.arange(len(wanted))[:, None], np.argsort(-found[0], axis=1)[:, :NEIGHBOURS]
        value, stderr, misses = (each[nearest] for each in found)
        error = np.sqrt(np.nansum(stderr**2, axis=1)) / np.isfinite(value).sum(axis=1)
        return Findings(2 - 2 * np.nanmean(value, axis=1), 2 * error, np.nanmean(misses, axis=1))


def pairs_of(
    rows: Preparations, columns: Preparations, wanted: np.ndarray
) -> tuple[Preparations, np.ndarray, np.ndarray]:
    """The states of both, the distinct pairs (pair, 2) among them, and each wanted entry's pair.

    Two states always meet in the same order, so two shapes make one template.
    """
    both = rows + columns
    _, first, state = np.unique(both.keys(), return_index=True, return_inverse=True)
    order = np.argsort([shape.key if (shape := s.shape) else "" for s in both[first]], stable=True)
    place, (row, column) = np.argsort(order)[state], wanted.nonzero()
    entries = np.sort([place[row], place[len(rows) + column]], axis=0).T
    return both[first[order]], *np.unique(entries, axis=0, return_inverse=True)
