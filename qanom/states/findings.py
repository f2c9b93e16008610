"""What a `StateDetector` finds in some states."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Findings(NamedTuple):
    """Of some states. A higher score is more anomalous."""

    score: np.ndarray
    stderr: np.ndarray
    # What each of `Regions.members` adds: (state, region).
    parts: np.ndarray

    @classmethod
    def joined(cls, blocks: Iterable[Findings]) -> Findings:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))
