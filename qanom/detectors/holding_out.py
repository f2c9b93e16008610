"""Which training rows a model does not see, so that they can set its threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.core.identity import digest, row_keys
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


def originals(X: np.ndarray) -> np.ndarray | None:
    """The position of the row that each one is a copy of, or its own. None unless copies matter.

    Where columns have few values, equal rows are chance, and new rows will be equal to them too.
    Where two columns each tell the rows apart, equal rows are one reading that was written again.
    """
    _, first, of, copies = np.unique(
        row_keys(X), return_index=True, return_inverse=True, return_counts=True
    )
    # A row as common as a mode, such as that of an idle machine, will come again.
    common = copies >= CLUSTER_SHARE * len(X)
    if np.where(common, copies, 1).sum() > _MOST_DISTINCT * len(X):
        return None
    telling = max(_TELLING * len(first), _FEWEST_VALUES)
    if sum(len(np.unique(column)) > telling for column in X[first].T) < 2:
        return None
    return np.where(common[of], np.arange(len(X)), first[of])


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

    def with_copies(self, distinct: np.ndarray, original: np.ndarray) -> HoldOut:
        """From a split of the `distinct` rows. A row trains only if its `original` does."""
        training = np.flatnonzero(np.isin(original, distinct[self.training]))
        return replace(self, training=training, held_out=distinct[self.held_out])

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
