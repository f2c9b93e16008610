"""Small groups of clean training rows that lie apart from the rest.

One threshold for all rows falls hardest on them: a one-class SVM gives up its rarest rows first,
and a few rows lie farther from each other than many do.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from qanom.detectors.blocks import row_blocks
from qanom.detectors.preprocessing.columns import bent, nonzero_spread, robust_moments, standardised
from qanom.detectors.preprocessing.isolation import CLUSTER_SHARE, squared_distances

_MOST_ROWS = 5000
# A mode is a group in which all these nearest neighbours of each row are in the group too.
_NEIGHBOURS = 8
_KNEE = 10.0


@dataclass(frozen=True)
class RareModes:
    center: np.ndarray
    spread: np.ndarray
    # The rows of all rare modes, each with its mode and its squared distance from the next row.
    points: np.ndarray
    modes: np.ndarray
    nearest: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, order: np.ndarray) -> RareModes | None:
        """None if there are none."""
        if CLUSTER_SHARE * len(X) <= _NEIGHBOURS:
            return None
        sample = X[order[np.random.RandomState(0).permutation(len(X))[:_MOST_ROWS]]]
        center, spread = robust_moments(sample)
        points, count = bent(sample, center, spread, _KNEE), _NEIGHBOURS + 1
        blocks = (squared_distances(block, points) for block in row_blocks(points, len(points)))
        near = np.vstack([np.argpartition(block, count)[:, :count].copy() for block in blocks])
        starts = np.arange(0, near.size + 1, count)
        links = csr_array((np.ones(near.size), near.ravel(), starts), shape=(len(near),) * 2)
        modes = connected_components(links, directed=False)[1]
        rare = np.flatnonzero(np.bincount(modes)[modes] < CLUSTER_SHARE * len(points))
        if not len(rare):
            return None
        # Its own rows widen the columns' spreads, under which a mode would look too tight.
        if len(rare) < len(sample):
            others = robust_moments(np.delete(sample, rare, axis=0))[1]
            spread = np.where(others > 0, others, spread)
        spread = nonzero_spread(center, spread)
        points = standardised(sample, center, spread)
        squares = [((points[rare] - points[column]) ** 2).sum(axis=1) for column in near[rare].T]
        # The least is a row's distance from itself, or from a copy.
        return cls(center, spread, points[rare], modes[rare], np.sort(squares, axis=0)[1])

    def p_values(self, rows: np.ndarray) -> np.ndarray:
        """The share of the nearest mode's rows that lie as far from it as each row. It may be 0."""
        return np.concatenate(list(map(self._p_values, row_blocks(rows, max(self.points.shape)))))

    def _p_values(self, rows: np.ndarray) -> np.ndarray:
        points = standardised(rows, self.center, self.spread)
        met = squared_distances(points, self.points).argmin(axis=1)
        squares = ((points - self.points[met]) ** 2).sum(axis=1)
        members = self.modes == self.modes[met, None]
        farther = (members & (self.nearest >= squares[:, None])).sum(axis=1)
        return np.where(farther, (1 + farther) / (1 + members.sum(axis=1)), 0)
