"""When a signal is too weak for a mitigation to divide by it."""

import numpy as np

from qanom.errors import LostSignalError

_STANDARD_ERRORS = 2


def is_lost(signal: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return signal <= _STANDARD_ERRORS * np.sqrt(variance)


def lost_signal(evidence: str, mitigation: str, remedy: str) -> LostSignalError:
    return LostSignalError(
        f"The signal is lost in noise. {evidence}, so the {mitigation} mitigation would divide by "
        f"shot noise. {remedy}. The shots are kept, and --mitigation none reads them as they are."
    )
