"""The model for kernels of whole states: the distance from the nearest normal states."""

from __future__ import annotations

import numpy as np

from qanom.shots import Measurements
from qanom.states.kernels import whole_state_distances
from qanom.states.training import TrainingStates

NEIGHBOURS = 5
_STATES_AT_ONCE = 500


class NearestModel:
    """The mean squared distance from the five nearest training states. It may be negative."""

    def __init__(self, kernel: str, states: Measurements, training: TrainingStates) -> None:
        self.kernel, self.states, self.training = kernel, states[training.references], training
        self.left_out = self.score(states)

    def score(self, states: Measurements) -> np.ndarray:
        """The scores and their standard errors: (2, state)."""
        starts = range(0, len(states), _STATES_AT_ONCE)
        return np.hstack([self._scored(states[s : s + _STATES_AT_ONCE]) for s in starts])

    def _scored(self, states: Measurements) -> np.ndarray:
        squares = whole_state_distances(states, self.states, self.kernel)
        squares[:, self.training.hidden_from(states.keys())[0]] = np.nan
        scores = np.nanmean(np.sort(squares, axis=2)[..., :NEIGHBOURS], axis=2)
        return np.array([scores[0], scores[1:].std(axis=0)])
