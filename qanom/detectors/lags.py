"""How long the rows of a log resemble each other. It applies only to rows with a clock."""

from __future__ import annotations

import numpy as np

# Rows are unrelated once their mean squared distance is this share of its overall value.
_UNRELATED = 0.9
# A log may interleave this many machines.
_LONGEST_CYCLE = 16


def near_in_time(places: np.ndarray, others: np.ndarray, lag: int) -> np.ndarray:
    return (others >= places[:, None] - lag) & (others <= places[:, None] + lag)


def time_lag(rows: np.ndarray) -> int:
    """The largest step in time over which rows still resemble each other: 0 for shuffled rows."""

    def squares(step: int) -> np.ndarray:
        return ((rows[step:] - rows[:-step]) ** 2).sum(axis=1)

    lag, overall = 0, 2 * rows.var(axis=0).sum()
    # Chance alone moves the mean of n squared distances by about 1.4 / √n at most.
    related = min(_UNRELATED, 1 - 3 / np.sqrt(len(rows))) * overall
    for step in range(1, len(rows) // 4 + 1):
        if step > lag + _LONGEST_CYCLE:
            break
        if squares(step).mean() < related:
            lag = step
    # Where a machine switches modes, a few jumps raise the mean while close pairs stay close. That
    # is no drift, and leaving out a row's whole mode would make it look anomalous.
    steadiness = (np.diff(rows, axis=0) ** 2).sum(axis=0) / np.maximum(rows.var(axis=0), 1e-300)
    steadiness[steadiness == 0] = np.inf
    rows = rows[:, np.argsort(steadiness)[: -(-rows.shape[1] // 4)]]
    clear_rise = 0.3
    while lag >= 4:
        near, far = squares(1), squares(lag // 4 + 1)
        mean = far.mean() / max(near.mean(), 1e-300) - 1
        quartile = np.quantile(far, 0.25) / max(np.quantile(near, 0.25), 1e-300) - 1
        if mean < clear_rise or quartile > mean / 2:
            break
        lag, clear_rise = lag // 4, 0.1
    return lag
