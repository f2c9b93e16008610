"""Which columns set a row apart from the normal rows that are most like it. It takes no shot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from qanom.detectors.blocks import row_blocks
from qanom.detectors.preprocessing.columns import bent, robust_moments
from qanom.detectors.preprocessing.isolation import (
    LEAST_SPREAD,
    most_isolated,
    outlying_rows,
    squared_distances,
)
from qanom.detectors.reference import with_moving_columns
from qanom.detectors.rules import Verdicts
from qanom.tables import ASPECTS, Schema

_MOST_ROWS, _MOST_CELLS, _RESIDUAL_ROWS = 2000, 2_000_000, 500
_NEIGHBOURS = 5
_TRIMMED_SHARE = 0.05
# Standard deviations are compressed beyond this, so that one wild cell does not hide a second.
_KNEE = 4.0
# Added to the residuals' variances, as a share of their mean.
_RIDGE = 0.25
_MOST_NAMED, _LEAST_SHARE = 3, 0.1
# Of each of a window's `ASPECTS`, below and above what is expected.
_CHANGES = ("level low", "level high"), ("spread low", "spread high"), ("falling", "rising")


@dataclass(frozen=True)
class NormalRows:
    """A sample of the training rows. All else is computed when a reason is first asked for.

    With r a row's difference from the mean of its five nearest normal rows, in standard
    deviations, and C the covariance of r among normal rows, column j has the share
    rⱼ (C⁻¹ r)ⱼ of the squared distance rᵀ C⁻¹ r. What lies beyond the range of the normal rows
    counts twice in r, and negative terms count as 0.
    """

    sample: np.ndarray
    clean: bool
    # For a log's windows, the weight of each feature. Its share is multiplied by the square.
    weights: np.ndarray | None = None

    @classmethod
    def of(
        cls, X: np.ndarray, order: np.ndarray, clean: bool, weights: np.ndarray | None = None
    ) -> NormalRows:
        """`order` lists the positions in X by time."""
        most = int(np.clip(_MOST_CELLS // X.shape[1], 100, _MOST_ROWS))
        drawn = order[np.sort(np.random.RandomState(0).permutation(len(X))[:most])]
        return cls(X[with_moving_columns(X, drawn, order)], clean, weights)

    @cached_property
    def trusted(self) -> np.ndarray:
        """The sample, less the rows that may be anomalies themselves."""
        if self.clean:
            return self.sample
        rest = self.sample[~outlying_rows(self.sample)]
        return rest[~most_isolated(bent(rest, *self._scale(rest), _KNEE), _TRIMMED_SHARE)]

    def shares(self, X: np.ndarray) -> np.ndarray:
        """(row, column), each row summing to 1."""
        axes, damping = self._covariance
        terms = []
        for block in row_blocks(X, max(self.trusted.shape)):
            z = bent(block, *self._units, _KNEE)
            r = self._residuals(z) + (z - self._clipped(z))
            terms.append(np.maximum(r * (r - (r @ axes.T * damping) @ axes), 0) + 1e-300)
        shares = np.vstack(terms) * (1 if self.weights is None else self.weights**2)
        return shares / shares.sum(axis=1, keepdims=True)

    def expected(self, X: np.ndarray) -> np.ndarray:
        """Each cell's median among the normal rows that are most like its row."""
        blocks = (bent(b, *self._units, _KNEE) for b in row_blocks(X, max(self.trusted.shape)))
        return np.vstack([np.median(self.trusted[self._nearest(z)], axis=1) for z in blocks])

    def _scale(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        center, spread = robust_moments(rows)
        whole = robust_moments(self.sample)[1]
        return center, np.maximum(spread, LEAST_SPREAD * whole)

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scale(self.trusted)

    @cached_property
    def _points(self) -> np.ndarray:
        return bent(self.trusted, *self._units, _KNEE)

    def _clipped(self, z: np.ndarray) -> np.ndarray:
        return np.clip(z, self._points.min(axis=0), self._points.max(axis=0))

    def _nearest(self, z: np.ndarray) -> np.ndarray:
        points = self._points
        # A wild cell must not decide which rows are alike.
        squares = squared_distances(self._clipped(z), points)
        rows, first = np.arange(len(z)), squares.argmin(axis=1)
        itself = (points[first] == z).all(axis=1)
        squares[rows[itself], first[itself]] = np.inf
        count = max(1, min(_NEIGHBOURS, len(points) - 1))
        return np.argpartition(squares, count - 1, axis=1)[:, :count]

    def _residuals(self, z: np.ndarray) -> np.ndarray:
        return z - self._points[self._nearest(z)].mean(axis=1)

    @cached_property
    def _covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """Axes V and factors d such that C⁻¹ is 1 - Vᵀ d V, up to scale."""
        r = self._residuals(self._points[:: -(-len(self._points) // _RESIDUAL_ROWS)])
        _, singular, axes = np.linalg.svd(r, full_matrices=False)
        variances = singular**2 / len(r)
        # Few rows in many columns show correlations that are not there.
        ridge = (_RIDGE + r.shape[1] / len(r)) * variances.mean() + 1e-6
        return axes, variances / (variances + ridge)


def sources_of(schema: Schema, n_features: int) -> np.ndarray:
    """The position of each feature's column. A window gives several features for each number."""
    return np.repeat(schema.sources, n_features // len(schema.sources))


def by_column(shares: np.ndarray, schema: Schema, filled: np.ndarray | None = None) -> pd.DataFrame:
    """Under the table's own names. A column of categories gets the shares of all its codes."""
    starts = np.flatnonzero(np.diff(sources_of(schema, shares.shape[1]), prepend=-1))
    shares = np.add.reduceat(shares, starts, axis=1)
    if filled is not None:  # a filled cell is never a reason
        shares = np.where(filled, 0, shares)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return pd.DataFrame(shares, columns=list(schema.columns))


def leading(shares: np.ndarray) -> Sequence[int]:
    """The columns that one row's reason names, most responsible first."""
    order = np.argsort(-shares, kind="stable")[:_MOST_NAMED]
    return order[: max(int(shares.any()), np.count_nonzero(shares[order] >= _LEAST_SHARE))].tolist()


def leading_feature(shares: np.ndarray, sources: np.ndarray, column: int) -> int:
    """The one of a column's features that has the largest of a row's shares."""
    return int(np.where(sources == column, shares, -1).argmax())


def in_words(
    verdicts: Verdicts, X: np.ndarray, normal: NormalRows, schema: Schema, filled: np.ndarray | None
) -> np.ndarray:
    """For each flagged row its leading columns, and last any rule that decided a row's verdict.

    Of a window it also tells what about the column has changed.
    """
    reasons, sources = verdicts.rule.copy(), sources_of(schema, X.shape[1])
    for rows in row_blocks(np.flatnonzero(verdicts.flagged), X.shape[1]):
        shares = normal.shares(X[rows])
        columns = by_column(shares, schema, None if filled is None else filled[rows]).to_numpy()
        above = None if normal.weights is None else X[rows] > normal.expected(X[rows])
        for i, row in enumerate(rows):
            far, names = verdicts.far_feature[row], []
            for column in leading(columns[i]) if far < 0 else [sources[far]]:
                names.append(schema.columns[column])
                if above is not None and column < schema.n_numbers:
                    feature = leading_feature(shares[i], sources, column)
                    names[-1] += f": {_CHANGES[feature % len(ASPECTS)][int(above[i, feature])]}"
            reasons[row] = ";".join(filter(None, [*names, reasons[row]]))
    return reasons
