"""States that are compared directly, by one circuit for each pair: inversion and swap tests."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qanom.measurements.packed import Measurements
from qanom.shots.two_copies import shot_means, swaps
from qanom.states.findings import Findings
from qanom.states.nearest import NEIGHBOURS
from qanom.states.preparations import Preparations
from qanom.states.training import TrainingStates

PAIRED = ("inversion", "swap")
_PART_SCALE = 10

# From states and the positions (pair, 2) among them, to the pairs' shots.
Measure = Callable[[Preparations, np.ndarray], Measurements]


class PairModel:
    """The mean of 2 - 2 tr(ρ ρ') over the five nearest training states.

    A qubit's part is how often it failed its share of those tests, and the last part is that of
    the whole. They are scaled to scatter as much as a region's part in the default score.
    """

    def __init__(self, protocol: str, states: Preparations, measure: Measure) -> None:
        self.protocol, self.training = protocol, TrainingStates(states.keys())
        self.references = states[self.training.references]
        self.left_out = self.score(states, measure)

    def score(self, states: Preparations, measure: Measure) -> Findings:
        wanted = ~self.training.hidden_from(states.keys())[0]
        found = compared(self.protocol, states, self.references, wanted, measure)
        nearest = np.arange(len(states))[:, None], np.argsort(-found[0], axis=1)[:, :NEIGHBOURS]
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


def compared(
    protocol: str, rows: Preparations, columns: Preparations, wanted: np.ndarray, measure: Measure
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """tr(ρ ρ') and its error (row, column), and the parts. NaN unless wanted."""
    states, pairs, of_entry = pairs_of(rows, columns, wanted)

    def passes(eigenvalues: np.ndarray) -> np.ndarray:
        """The product over the qubits of the swap, or of |0⟩⟨0|, and then each factor."""
        factors = swaps(eigenvalues) if protocol == "swap" else (1 + eigenvalues) / 2
        return np.dstack([factors.prod(axis=2), factors])

    seen = shot_means(measure(states, pairs), passes, 1 + rows.n_qubits)
    misses = np.roll(_PART_SCALE * (1 - seen.mean) * np.sqrt(seen.shots), -1, axis=1)
    found = np.full((*wanted.shape, 3 + rows.n_qubits), np.nan)
    found[wanted] = np.column_stack([seen.mean[:, 0], seen.stderr[:, 0], misses])[of_entry]
    return found[..., 0], found[..., 1], found[..., 2:]
