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


def threshold(calibration: np.ndarray, rate: float, typical: float = -np.inf) -> float:
    """A row less normal than this has a p-value of at most `rate`.

    Too few rows give no p-value that small. The threshold is then moved past the worst of them, by
    b ln(1 / (rate (n + 1))), as for an exponential tail, whose worst of n is b Σ 1/k from
    `typical`.
    """
    count = len(calibration)
    if rank := int(rate * (count + 1) + 1e-9):
        return float(calibration[rank - 1])
    log.warning(
        "%d calibration rows are too few to guarantee a false-alarm rate of %g, so the threshold "
        "is extrapolated. More distinct training rows would fix that.",
        count,
        rate,
    )
    tail = _tail(max(calibration[-1], typical) - calibration[0], count)
    return float(calibration[0] + tail * np.log(rate * (count + 1)))


def widened(calibration: np.ndarray, lag: float | np.ndarray) -> np.ndarray:
    """Sorted scores of a log whose rows resemble `lag` others, with room for its next stretch.

    A p-value's "1 +" stands for the new row. In a log, a new stretch of about lag / 2 rows counts
    as one, and may be worse than all earlier ones. Its scores follow the tail of `threshold`.
    """
    if (count := int(lag / 2)) < 1:
        return calibration
    tail = _tail(np.median(calibration) - calibration[0], len(calibration) / count)
    return np.append(calibration[0] + tail * np.log(np.arange(1, count + 1) / count), calibration)


def _tail(reach: float, count: float) -> float:
    """The mean of an exponential distribution whose largest of `count` draws is `reach`."""
    return reach / (1 / np.arange(1, max(round(count), 1) + 1)).sum()
