"""Which training rows a model does not see, so that they can set its threshold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.core.identity import digest, row_keys
from qanom.detectors.conformal import calibration_size
from qanom.detectors.lags import time_lag
from qanom.detectors.preprocessing.columns import bent, robust_moments
from qanom.detectors.preprocessing.encoding import Arrays, array
from qanom.detectors.preprocessing.isolation import CLUSTER_SHARE
from qanom.store import Document, Store

_MOST_ROWS_FOR_LAG, _KNEE = 2000, 3.0
# A held-out stretch is this many lags long, so that its middle is far from any training row.
_STRETCH = 4
# Copies matter where at most this share of the rows is distinct.
_MOST_DISTINCT = 0.9
# A column tells the distinct rows apart if it has this many values for each, and that many.
_TELLING, _FEWEST_VALUES = 0.75, 12


def in_order(X: np.ndarray, times: Any) -> np.ndarray:
    """Positions by time and then by content, so that no shuffling or sorting changes the rows."""
    by_content = np.argsort(row_keys(X), kind="stable")
    if times is None:
        return by_content
    return by_content[np.argsort(np.asarray(times)[by_content], kind="stable")]


@dataclass(frozen=True)
class HoldOut(Arrays):
    """Positions in the training table."""

    training: np.ndarray = array("training_row")
    held_out: np.ndarray = array("held_out_row")
    # How many rows, on each side, a row of a log resembles.
    lag: np.ndarray = array(default_factory=lambda: np.array(0))
    # How many of those neighbours a held-out row has among the held-out rows.
    held_out_lag: np.ndarray = array(default_factory=lambda: np.array(0.0))

    @classmethod
    def at_random(cls, shuffled: np.ndarray, count: int) -> HoldOut:
        return cls(np.sort(shuffled[count:]), shuffled[:count])

    @classmethod
    def of_copies(cls, X: np.ndarray, shuffled: np.ndarray) -> HoldOut | None:
        """Hold out distinct rows, whose copies do not train. None unless the table has copies.

        Where columns have few values, equal rows are chance, and new rows will be equal to them
        too. Where two columns each tell the rows apart, they are one reading, written again.
        """
        _, first, of, copies = np.unique(
            row_keys(X)[shuffled], return_index=True, return_inverse=True, return_counts=True
        )
        # A row as common as a mode, such as that of an idle machine, will come again.
        original = np.where(copies[of] >= CLUSTER_SHARE * len(X), np.arange(len(X)), first[of])
        if len(distinct := np.unique(original)) > _MOST_DISTINCT * len(X):
            return None
        telling = max(_TELLING * len(first), _FEWEST_VALUES)
        if sum(len(np.unique(column)) > telling for column in X[shuffled[first]].T) < 2:
            return None
        held_out = distinct[: calibration_size(len(distinct))]
        return cls(np.sort(shuffled[~np.isin(original, held_out)]), shuffled[held_out])

    def of_log(self, X: np.ndarray, order: np.ndarray, store: Store) -> HoldOut:
        """Hold out as many rows, from whole stretches of time if neighbouring rows are alike.

        A row whose neighbours trained the model would look more normal than a later one can.
        """

        def document() -> Document:
            return Document({"choice": "stretches"}, self._stretches(X[order]).variables())

        key = digest("stretches", row_keys(X)[order], self.held_out)
        in_time = HoldOut.of(store.remember("choice", key, document).variables)
        return HoldOut(
            order[in_time.training], order[in_time.held_out], in_time.lag, in_time.held_out_lag
        )

    def _stretches(self, rows: np.ndarray) -> HoldOut:
        count, step = len(self.held_out), -(-len(rows) // _MOST_ROWS_FOR_LAG)
        some = rows[::step]
        lag = step * time_lag(bent(some, *robust_moments(some), _KNEE))
        if not (lag and count):
            return self
        # A long log can spare more time, so that its held-out rows are less alike.
        spared = max(count, min(len(rows) // 3, count * lag))
        lengths = list(map(len, np.array_split(range(spared), max(1, spared // (_STRETCH * lag)))))
        ends = np.linspace(0, len(rows), len(lengths) + 1)[1:].astype(int)
        unseen = np.concatenate([np.arange(e - n, e) for e, n in zip(ends, lengths, strict=True)])
        held_out = unseen[np.linspace(0, spared - 1, count).round().astype(int)]
        training = np.delete(np.arange(len(rows)), unseen)
        return HoldOut(training, held_out, np.array(lag), np.array(lag * count / spared))
