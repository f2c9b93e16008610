"""95% intervals for metrics and their differences, over test rows as well as seeds.

A replicate gives each distinct test row one random weight, whichever detector or seed scored it, so
differences are paired. The weights are exponential (Rubin's Bayesian bootstrap): no replicate loses
a whole class, however few its rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

SIGNAL_EFFICIENCY = 0.8

RANKING_METRICS = ("average_precision", "roc_auc", "rejection")
METRICS = (*RANKING_METRICS, "precision", "recall", "f1", "false_alarms")

# Replicates fall from 1,000 towards 30 on large tables, whose intervals are narrow anyway.
_MOST_NUMBERS = 3e7
_ROUNDING = 1e-9
_WIDEST_RATIO = 1000


@dataclass(frozen=True)
class Scored:
    """One detector's scores on one seed's test rows. Equal `keys` mark one row across seeds."""

    keys: np.ndarray
    labels: np.ndarray
    score: np.ndarray
    flagged: np.ndarray | None = None


@dataclass(frozen=True)
class Interval:
    """It is symmetric, or for a ratio symmetric on a logarithmic scale."""

    value: float
    low: float
    high: float
    is_ratio: bool = False

    @property
    def shows_a_difference(self) -> bool:
        return self.low > self.is_ratio + _ROUNDING or self.high < self.is_ratio - _ROUNDING

    def text(self, sign: str = "", latex: bool = False) -> str:
        """With two digits of its width, so that no interval reads ± 0.000."""
        if math.isnan(self.value):
            return "--" if latex else "–"
        # Rows that all agree, as under perfect separation, say nothing of the spread.
        half = self.value - self.low
        place = math.floor(math.log10(half)) - 1 if half > _ROUNDING else None
        # With two or three anomalies, or two seeds, it may reach far past all possible values.
        if self.is_ratio and self.high > _WIDEST_RATIO * self.value:
            words = _rounded(self.value, -2) + (r"\ (?)" if latex else " (too uncertain)")
        elif not self.is_ratio and half > 1:
            words = f"{self.value:{sign}z.3f}" + (r" \pm {>}1" if latex else " ± over 1")
        elif not self.is_ratio:
            digits = max(-(place or 0), 3)
            plus_minus = r" \pm " if latex else " ± "
            words = f"{self.value:{sign}z.{digits}f}"
            words += "" if place is None else f"{plus_minus}{half:.{digits}f}"
        elif place is None:
            words = _rounded(self.value, -2)
        elif latex:
            value, above, below = (
                _rounded(x, place) for x in (self.value, self.high - self.value, half)
            )
            words = f"{value}^{{+{above}}}_{{-{below}}}"
        else:
            value, low, high = (_rounded(x, place) for x in (self.value, self.low, self.high))
            words = f"{value} ({low} to {high})"
        return f"${words}$" if latex else words


def _rounded(number: float, place: int) -> str:
    """To that power of ten or to whole numbers, with from one to four digits."""
    first = math.floor(math.log10(max(number, 1e-9)))
    return f"{number:.{max(-max(min(place, first), first - 3), 0)}f}"


@dataclass(frozen=True)
class Replicates:
    """`values` is (seed, metric, replicate), with the measured value as replicate 0.

    Rejection is held as its logarithm, so its mean is geometric and its difference a ratio.
    """

    seeds: np.ndarray
    values: np.ndarray
    # Rows of the rarer class: the fewest that a seed scored, and the distinct ones of all seeds.
    n_rare: tuple[int, int]

    def __sub__(self, other: Replicates) -> Replicates:
        seeds, ours, theirs = np.intersect1d(self.seeds, other.seeds, return_indices=True)
        difference = self.values[ours] - other.values[theirs]
        return Replicates(seeds, difference, min(self.n_rare, other.n_rare))

    def intervals(self) -> dict[str, Interval]:
        """The mean over seeds ± t √(S + R).

        S is the squared standard error over seeds. R is what that cannot see: the variance from
        test rows that seeds share. It is the bootstrap variance of the mean, less the part that
        already shows as spread between seeds. With one seed, the training rows are held fixed.
        """
        count, missing = len(self.seeds), np.full(len(METRICS), np.nan)
        mean = half = missing
        if count:
            measured = self.values[..., 0]
            shifts = self.values[..., 1:] - measured[..., None]
            mean, shared, squared = measured.mean(axis=0), shifts.mean(axis=0).var(axis=1), 0.0
            if count > 1:
                shared -= (shifts - shifts.mean(axis=0)).var(axis=2).sum(0) / (count * (count - 1))
                squared = measured.var(axis=0, ddof=1) / count
            # A mean of n rows follows their weights by (n - 1) / (n + 1), which is undone here.
            each, distinct = (max(n, 2) for n in self.n_rare)
            shared *= ((each + 1) / (each - 1)) ** 2 * (distinct - 1) / (distinct + 1)
            parts = np.array(np.broadcast_arrays(squared, np.maximum(shared, 0)))
            half = _half_width(parts, np.array([max(count - 1, 1), distinct - 1]))
        ends = np.array([mean, mean - half, mean + half])
        found = {name: Interval(*row) for name, row in zip(METRICS, ends.T.tolist(), strict=True)}
        value, low, high = np.exp(ends[:, METRICS.index("rejection")]).tolist()
        return found | {"rejection": Interval(value, low, high, is_ratio=True)}


def _half_width(variances: np.ndarray, freedoms: np.ndarray) -> np.ndarray:
    """For a sum of estimated variances (part, metric), each with its degrees of freedom.

    With few seeds Welch's quantile covers too seldom, and Cochran's mean of the parts' own
    quantiles too often, so this takes the mean of the two.
    """
    total = variances.sum(axis=0)
    shares = (variances + 1e-300) / (total + 2e-300)
    welch = stats.t.ppf(0.975, 1 / (1 / freedoms @ shares**2))
    return (welch + stats.t.ppf(0.975, freedoms) @ shares) / 2 * np.sqrt(total)


class RowBootstrap:
    """Weights for the test rows that `keys` name, shared by all that is compared on them."""

    def __init__(
        self,
        keys: np.ndarray,
        signal_efficiency: float = SIGNAL_EFFICIENCY,
        n_scored: int = 1,
        seed: int = 0,
    ) -> None:
        self.keys, self.signal_efficiency = np.unique(keys), signal_efficiency
        largest = max(len(self.keys), len(METRICS) * n_scored)
        count = int(np.clip(_MOST_NUMBERS // largest, 30, 1000))
        shape = (len(self.keys), 1 + count)
        self.weights = np.random.default_rng(seed).standard_exponential(shape, np.float32)
        self.weights[:, 0] = 1

    def replicates(self, scored: Sequence[Scored], seeds: Sequence[int] = (0,)) -> Replicates:
        """Of one detector, from its scores for each seed."""
        classes = [[one.keys[one.labels == label] for one in scored] for label in (0, 1)]
        counts = [(min(map(len, keys)), len(np.unique(np.concatenate(keys)))) for keys in classes]
        n_rare = min(count for count in counts if count[1])
        return Replicates(np.array(seeds), np.array(list(map(self._of, scored))), n_rare)

    def _totals(self, keys: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
        """The weight of each group of rows: (group, replicate)."""
        entries = np.ones(len(keys), np.float32), (group, np.searchsorted(self.keys, keys))
        return (sparse.csr_array(entries, (count, len(self.keys))) @ self.weights).astype(float)

    def _of(self, one: Scored) -> np.ndarray:
        values = np.full((len(METRICS), self.weights.shape[1]), np.nan)
        anomalous = one.labels.astype(bool)
        if 0 < anomalous.sum() < len(anomalous):
            values[: len(RANKING_METRICS)] = self._ranking(one.keys, anomalous, one.score)
        if one.flagged is not None:
            passed, alarms, missed, hits = self._totals(one.keys, 2 * anomalous + one.flagged, 4)
            with np.errstate(invalid="ignore"):
                values[len(RANKING_METRICS) :] = (
                    np.nan_to_num(hits / (hits + alarms)),
                    hits / (hits + missed),
                    2 * hits / (2 * hits + alarms + missed) if anomalous.any() else np.nan * hits,
                    alarms / (alarms + passed),
                )
        return values

    def _ranking(self, keys: np.ndarray, anomalous: np.ndarray, score: np.ndarray) -> np.ndarray:
        """All three need only the weight of the normal rows above each anomaly's score."""
        levels, level = np.unique(-score[anomalous], return_inverse=True)
        found = self._totals(keys[anomalous], level, len(levels))
        normal, others = keys[~anomalous], -score[~anomalous]
        # Group 2k lies above level k, and group 2k + 1 ties with it.
        group = np.searchsorted(levels, others) + np.searchsorted(levels, others, "right")
        above = self._totals(normal, group, 2 * len(levels) + 1).cumsum(axis=0)
        hits, alarms, n_normal = found.cumsum(axis=0), above[1::2], above[-1]
        found /= hits[-1]
        precision = (found * hits / np.maximum(hits + alarms, 1e-300)).sum(axis=0)
        area = 1 - (found * (above[:-1:2] + alarms)).sum(axis=0) / (2 * n_normal)
        cut = (hits < self.signal_efficiency * hits[-1] - 1e-9).sum(axis=0)
        # No test can show a rejection beyond its number of normal rows, so one always passes.
        least = self.weights[np.searchsorted(self.keys, normal[others.argmin()])]
        passed = np.maximum(alarms[cut, np.arange(len(cut))], np.maximum(least, 1e-9))
        return np.array([precision, area, np.log(n_normal / passed)])
