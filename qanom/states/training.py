"""Which training states a scored state is compared with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qanom.core.identity import mix
from qanom.detectors.lags import near_in_time

MOST_REFERENCES = 4000


@dataclass(frozen=True)
class TrainingStates:
    """A training state is compared with neither itself nor its `lag` neighbours in time."""

    # In order of time.
    keys: np.ndarray
    lag: int = 0

    @cached_property
    def references(self) -> np.ndarray:
        """The positions of the training states to compare with: all, or a fixed random sample."""
        return np.sort(np.argsort(mix(0, np.arange(len(self.keys))))[:MOST_REFERENCES])

    @cached_property
    def _positions(self) -> dict[int, int]:
        distinct, first = np.unique(self.keys, return_index=True)
        return dict(zip(distinct.tolist(), first.tolist(), strict=True))

    def hidden_from(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (state, reference) pairs to leave out, and which of the states are training states.

        A new state is compared with every reference.
        """
        position = np.array([[self._positions.get(key, -1)] for key in keys.tolist()])
        near = near_in_time(position[:, 0], self.references, self.lag) & (position >= 0)
        hidden = near | (keys[:, None] == self.keys[self.references])
        # States whose outcomes are certain may all have the same shots.
        trained = (position >= 0) & ~hidden.all(axis=1, keepdims=True)
        return hidden & trained, trained
