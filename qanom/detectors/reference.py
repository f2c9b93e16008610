"""Which training rows the default detector measures, and what is known of them without a shot."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qanom.core.identity import row_keys
from qanom.detectors.blocks import row_blocks
from qanom.detectors.lags import near_in_time, time_lag
from qanom.detectors.preprocessing.encoding import Arrays, BaseEncoding, array
from qanom.detectors.preprocessing.isolation import (
    CLUSTER_SHARE,
    most_isolated,
    outlying_rows,
    squared_distances,
)

_TRIMMED_SHARE = 0.07
_FOLDS = 5, 10
_FEWEST_TO_FOLD = 20
# Where not all rows can be measured, this share of the references goes where others are scarce.
_COVERING_SHARE = 0.25
# Those are picked from this many candidates for each reference row, in this many passes. Each pass
# picks among that share of the candidates, the farthest from any row picked so far.
_CANDIDATES, _COVERING_ROUNDS, _WORST_COVERED = 25, 8, 0.02


@dataclass(frozen=True)
class ReferenceRows(Arrays):
    """Distinct training rows, in order of time. The other arrays describe them."""

    position: np.ndarray = array("reference")
    # Whether a row was drawn at random, and so is like a new row. The others cover rare modes.
    drawn: np.ndarray = array("reference")
    # For unlabelled training rows: whether a row clearly stands out, and whether it may be an
    # anomaly, which the most isolated rows may be too.
    outlying: np.ndarray = array("reference")
    suspect: np.ndarray = array("reference")
    # An encoding fits its own rows better than new ones. This is how much a row's squared distance
    # from its neighbours grows when the encoding is fitted without it, relative to the mean squared
    # distance between rows.
    optimism: np.ndarray = array("reference")
    # This many rows before and after a row resemble it more than a new row would.
    lag: np.ndarray = array()
    # Positions of the rows that the encoding is fitted on.
    fitted_on: np.ndarray = array("fitted")

    def with_normal(self, known: np.ndarray, positions: np.ndarray) -> Self:
        """Clear the rows at the places `known` of suspicion, and append those at `positions`."""
        each = [name for name, (of, _) in self.variables().items() if of == ("reference",)]
        longer = {name: np.pad(getattr(self, name), (0, len(positions))) for name in each}
        longer["position"] = np.append(self.position, positions)
        longer["suspect"][known] = 0
        return replace(self, **longer)


def choose_reference(
    X: np.ndarray,
    order: np.ndarray,
    is_log: bool,
    most: int,
    fit_encoding: Callable[[np.ndarray], BaseEncoding],
    seed: int,
    window: int = 1,
) -> ReferenceRows:
    """`order` lists the positions in X: a log's by time, and other rows' by their content."""
    _, first, copies = np.unique(row_keys(X)[order], return_index=True, return_counts=True)
    by_time = np.argsort(first)
    distinct, common = order[first[by_time]], copies[by_time] >= max(CLUSTER_SHARE * len(X), 2)
    shuffled = np.argsort(np.random.RandomState(seed).rand(len(distinct)) - common)
    n_covering = int(_COVERING_SHARE * most) if len(distinct) > most else 0
    sample, others = np.split(shuffled, [min(most, len(distinct)) - n_covering])
    fitted_on = with_moving_columns(X, distinct[np.sort(sample)], order)
    encode = fit_encoding(X[fitted_on]).encode_all
    if n_covering:
        candidates = others[: _CANDIDATES * most]
        parts = row_blocks(distinct[candidates], X.shape[1])
        angles = np.vstack([encode(X[part]) for part in parts])
        others = candidates[_covering(angles, n_covering, len(sample))]
    chosen = np.union1d(sample, others)
    position, drawn, common = distinct[chosen], np.isin(chosen, sample), common[chosen]

    rows, angles = X[position], encode(X[position])
    # Covering rows are the rarest, so among unlabelled rows they may well be anomalies.
    outlying, suspect = ~drawn, ~drawn
    outlying[drawn] = outlying_rows(rows[drawn]) & ~common[drawn]
    isolated = most_isolated(angles[drawn], _TRIMMED_SHARE) & ~common[drawn]
    suspect[drawn] = isolated | outlying[drawn]
    lag = round(time_lag(angles[~outlying]) / drawn.mean()) if is_log else 0
    lag = max(lag, math.ceil((window - 1) * len(rows) / len(X)))  # windows that share a row

    def nearest(angles: np.ndarray, fold: np.ndarray) -> np.ndarray:
        squares = squared_distances(angles[fold], angles)
        squares[near_in_time(fold, np.arange(len(angles)), lag)] = squares[:, fold] = np.inf
        return np.partition(squares, 1, axis=1)[:, :2].mean(axis=1)

    optimism, n_folds = np.zeros(len(rows)), int(np.clip(2000 // len(rows), *_FOLDS))
    stretch = max(1, min(3 * lag, len(rows) // n_folds))
    for number in range(n_folds if len(rows) >= _FEWEST_TO_FOLD else 0):
        fold = np.flatnonzero(np.arange(len(rows)) // stretch % n_folds == number)
        unseen = fit_encoding(X[fitted_on[~np.isin(fitted_on, position[fold])]]).encode_all(rows)
        optimism[fold] = nearest(unseen, fold) - nearest(angles, fold)
    optimism /= max(2 * angles.var(axis=0).sum(), 1e-300)
    drawn, outlying, suspect = np.array([drawn, outlying, suspect], np.uint8)
    return ReferenceRows(position, drawn, outlying, suspect, optimism, np.array(lag), fitted_on)


def with_moving_columns(X: np.ndarray, sample: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Those positions, and one more for each column that moves only in other rows."""
    still = np.flatnonzero((X[sample] == X[sample[0]]).all(axis=0))
    moved = X[np.ix_(order, still)] != X[sample[0], still]
    return np.append(sample, order[np.unique(moved.argmax(axis=0)[moved.any(axis=0)])])


def _covering(candidates: np.ndarray, count: int, n_drawn: int) -> np.ndarray:
    """Positions of `count` candidates in regions that `n_drawn` random rows would cover badly.

    The candidates come shuffled, and the first stand in for the drawn rows. So the choice does not
    depend on the drawn rows, which stay exchangeable with new rows. It picks at random among the
    worst covered, since the very farthest are lone rows, and a mode needs many.
    """
    candidates = candidates.astype(np.float32)
    n_standing_in = max(1, min(n_drawn, len(candidates) // 2))
    squares, picked = np.full(len(candidates), np.inf), np.zeros(len(candidates), bool)
    latest = np.arange(n_standing_in)
    for part in np.array_split(np.arange(count), min(count, _COVERING_ROUNDS)):
        blocks = row_blocks(candidates, len(latest))
        nearest = [squared_distances(block, candidates[latest]).min(axis=1) for block in blocks]
        squares = np.where(picked, -1, np.minimum(squares, np.concatenate(nearest)))
        n_worst = max(len(part), int(_WORST_COVERED * len(squares)))
        latest = np.sort(np.argsort(-squares, kind="stable")[:n_worst])[: len(part)]
        picked[latest] = True
    return np.flatnonzero(picked)
