"""Split-conformal thresholds: normal rows that the model never saw set the false-alarm rate."""

import logging

import numpy as np

log = logging.getLogger("qanom")

_MOST_CALIBRATION_ROWS = 999


def calibration_size(n_rows: int) -> int:
    """A third of the rows, and one less than a multiple of 20, so that a rate of 0.05 is exact.

    It does not depend on the rate, which can therefore change without a new shot.
    """
    if n_rows >= 38:
        return min(max(20, (n_rows // 3 + 1) // 20 * 20) - 1, _MOST_CALIBRATION_ROWS)
    return n_rows // 2 if n_rows > 3 else n_rows - 2


def p_values(calibration: np.ndarray, normality: np.ndarray) -> np.ndarray:
    """(1 + calibration rows that look no more normal) / (1 + calibration rows). They are sorted."""
    return (1 + np.searchsorted(calibration, normality, side="right")) / (1 + len(calibration))


def threshold(calibration: np.ndarray, rate: float) -> float:
    """A row less normal than this has a p-value of at most `rate`."""
    rank = int(rate * (len(calibration) + 1) + 1e-9)
    if rank == 0:
        log.warning(
            "%d calibration rows are too few for a false-alarm rate of %g. Rows beyond all of them "
            "are flagged, which gives %.2g. More training rows would allow less.",
            len(calibration),
            rate,
            1 / (len(calibration) + 1),
        )
    return float(calibration[max(rank, 1) - 1])
