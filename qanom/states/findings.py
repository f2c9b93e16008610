"""What a `StateDetector` finds in some states."""

from typing import NamedTuple

import numpy as np


class Findings(NamedTuple):
    """Of some states. A higher score is more anomalous."""

    score: np.ndarray
    stderr: np.ndarray
    # What each region adds beyond its usual part: (state, region).
    parts: np.ndarray
