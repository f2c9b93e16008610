"""The model for kernels of whole states: the distance from the nearest normal states."""

from __future__ import annotations

import numpy as np

from qanom.shots import Measurements
from qanom.states.findings import Findings, StateModel
from qanom.states.kernels import whole_state_distances

NEIGHBOURS = 5
_STATES_AT_ONCE = 500


class NearestModel:
    """The mean squared distance from the five nearest training states. It may be negative.

    Such a kernel names no qubits, so the regions' parts are those of another model.
    """

    def __init__(self, kernel: str, states: Measurements, of_parts: StateModel) -> None:
        self.kernel, self.of_parts = kernel, of_parts
        self.training, self.regions = of_parts.training, of_parts.regions
        self.references = states[self.training.references]
        self.left_out = self._findings(states, of_parts.left_out.parts)

    def score(self, states: Measurements, error_bars: bool) -> Findings:
        return self._findings(states, self.of_parts.score(states, False).parts)

    def _findings(self, states: Measurements, parts: np.ndarray) -> Findings:
        starts = range(0, len(states), _STATES_AT_ONCE)
        scores = np.hstack([self._scores(states[s : s + _STATES_AT_ONCE]) for s in starts])
        return Findings(scores[0], scores[1:].std(axis=0), parts)

    def _scores(self, states: Measurements) -> np.ndarray:
        """(1 + replicates, state)."""
        squares = whole_state_distances(states, self.references, self.kernel)
        squares[:, self.training.hidden_from(states.keys())[0]] = np.nan
        return np.nanmean(np.sort(squares, axis=2)[..., :NEIGHBOURS], axis=2)
