"""What is usual for each column at each point of a cycle, such as the time of day."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

# Down to five minutes of a day, and of a week.
_SLOTS = 1, 4, 7, 12, 24, 48, 96, 168, 288, 336, 672, 2016
_MOST_FOLDS = 5


@dataclass(frozen=True)
class Cycle:
    """Each column's medians in even slots of the period, joined by straight lines.

    The training rows' cycles are split into folds, and a training row gets the profile of the other
    folds. Otherwise it would look more usual than a later row can. Later rows get the last
    profile, which is that of all folds.
    """

    period: np.ndarray
    span: np.ndarray
    # (fold, slot, column)
    profiles: np.ndarray

    @classmethod
    def fit(cls, readings: np.ndarray, times: np.ndarray, period: float) -> Cycle:
        """Each column gets the number of slots that best predicts the folds that were left out."""
        span, phases = np.array([times.min(), times.max()]), times / period % 1
        n_folds = int(np.clip(np.ptp(span) / period + 0.5, 2, _MOST_FOLDS))
        folds = (times - span[0]) // period % n_folds
        most = len(np.unique(phases.round(6)))
        counts = [count for count in _SLOTS if count <= most]
        grid = np.arange(size := max(counts[-1], min(4 * most, _SLOTS[-1]))) / size
        parts = [(folds != fold) | (folds == fold).all() for fold in range(n_folds + 1)]
        best = np.zeros((n_folds + 1, len(grid), readings.shape[1]))
        least = np.full(readings.shape[1], np.inf)
        for count in counts:
            profiles = np.array([_profile(readings[p], phases[p], count, grid) for p in parts])
            errors = np.abs(cls(np.array(period), span, profiles).residuals(readings, times))
            better = errors.mean(axis=0) < least
            best[..., better], least[better] = profiles[..., better], errors.mean(axis=0)[better]
        return cls(np.array(period), span, best)

    def residuals(self, readings: np.ndarray, times: np.ndarray) -> np.ndarray:
        n_folds, n_slots = len(self.profiles) - 1, self.profiles.shape[1]
        trained = (times >= self.span[0]) & (times <= self.span[1])
        folds = np.where(trained, (times - self.span[0]) // self.period % n_folds, -1).astype(int)
        slots, part = np.divmod(times / self.period % 1 * n_slots, 1)
        before, after = (self.profiles[folds, (slots.astype(int) + n) % n_slots] for n in (0, 1))
        return readings - (before + part[:, None] * (after - before))


def _profile(readings: np.ndarray, phases: np.ndarray, count: int, grid: np.ndarray) -> np.ndarray:
    """(point of the grid, column). A slot's median stands at the mean phase of its rows."""
    slots = np.floor(phases * count + 1e-6)
    medians, places = pd.DataFrame(readings).groupby(slots).median(), pd.Series(phases)
    places = places.groupby(slots).mean()
    return np.column_stack([np.interp(grid, places, medians[c], period=1) for c in medians])
