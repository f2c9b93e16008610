"""What a `StateDetector` finds in some states, and the interface of the models that find it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from qanom.states.regions import Regions
from qanom.states.training import TrainingStates


class Findings(NamedTuple):
    """Of some states. A higher score is more anomalous."""

    score: np.ndarray
    stderr: np.ndarray
    # What each of `Regions.members` adds: (state, region).
    parts: np.ndarray

    @classmethod
    def joined(cls, blocks: Iterable[Findings]) -> Findings:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class StateModel(Protocol):
    """What is learnt from the training states."""

    training: TrainingStates
    regions: Regions
    # Of the training states, each scored without itself.
    left_out: Findings

    def score(self, states: Any, error_bars: bool) -> Findings:
        """Of states of the kind that it was trained on. Without `error_bars`, they may be NaN."""
