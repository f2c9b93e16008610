"""Cells that lie far from every training value of their column.

A kernel weighs all columns together, and a qubit turns only so far, so it can miss one such cell.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qanom.detectors.blocks import row_blocks
from qanom.detectors.preprocessing.columns import ROUNDING, column_blocks

# The values beside a gap say how far the next one may lie. Fewer count where a mode has few.
_MANY, _FEW = 20, 4
# No reach is less than this share of the interquartile range of a column's distinct values.
_LEAST_REACH = 0.1
# A cell is far at this many reaches, or at more where training rows were farther from the rest.
_FAR, _TAIL = 0.8, 3.0
# The shares of the false-alarm rate that may go to far cells, and to constant columns that move.
FAR_SHARE, _MOVED_SHARE = 0.1, 0.25
_FOLDS, _ENOUGH_ROWS = 5, 20_000


@dataclass(frozen=True)
class Gaps:
    """The intervals in which a column has no value, also those below and above all its values.

    The *reach* on a side of a gap is the width of the 20 distinct values there. Values are halved,
    so that their differences are finite.
    """

    # (low, high, reach below, reach above), and the column of each.
    ends: np.ndarray
    columns: np.ndarray
    # The columns that hold one value, and those values.
    constant: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> Gaps:
        low, high = X.min(axis=0) / 2, X.max(axis=0) / 2
        moving = high - low > ROUNDING * np.abs(low)
        ends, columns = [np.zeros((4, 0))], [np.zeros(0, int)]
        for block in column_blocks(X):
            if len(block := block[moving[block]]):
                found, of = _wide_gaps(X[:, block] / 2)
                ends.append(found)
                columns.append(block[of])
        return cls(np.hstack(ends), np.concatenate(columns), np.flatnonzero(~moving), low[~moving])

    def depths(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's deepest cell in a gap, in reaches, and its largest move of a constant.

        It gives their sizes and their columns, each as (kind, row).
        """
        found = [self._depths(block / 2) for block in row_blocks(rows, len(self.columns))]
        return np.hstack([sizes for sizes, _ in found]), np.hstack([at for _, at in found])

    def _depths(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (low, high, below, above), cells = self.ends, rows[:, self.columns]
        with np.errstate(over="ignore"):
            inside = np.minimum((cells - low) / below, (high - cells) / above)
        moves = np.abs(rows[:, self.constant] - self.values)
        moves[moves <= ROUNDING * np.abs(self.values)] = 0
        sizes, at = np.zeros((2, len(rows))), np.zeros((2, len(rows)), int)
        for kind, (depth, columns) in enumerate([(inside, self.columns), (moves, self.constant)]):
            if len(columns):
                sizes[kind], at[kind] = depth.max(axis=1), columns[depth.argmax(axis=1)]
        return sizes, at


def _wide_gaps(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Gaps.ends` and `Gaps.columns`, less the gaps too narrow for any cell in them to be far."""
    ranked = np.sort(X.T, axis=1)
    is_new = np.diff(ranked, axis=1, prepend=-np.inf) > 0
    values, counts = ranked[is_new], is_new.sum(axis=1)
    last = np.cumsum(counts) - 1
    first, quarter = last - counts + 1, (counts - 1) // 4
    least = np.maximum(_LEAST_REACH * (values[last - quarter] - values[first + quarter]), 1e-300)

    # A gap follows each value, and one precedes each column's first.
    column = np.repeat(np.arange(len(counts)), counts)
    wide = np.diff(values, append=np.inf) > 2 * _FAR * least[column]
    wide[last] = True
    under = np.append(np.flatnonzero(wide), first - 1)
    column = np.append(column[wide], np.arange(len(counts)))
    first, last, least = first[column], last[column], least[column]

    def value(at: np.ndarray) -> np.ndarray:
        return values[np.clip(at, first, last)]

    def reach(at: np.ndarray, direction: int) -> np.ndarray:
        many, few = (np.abs(value(at + direction * n) - value(at)) for n in (_MANY, _FEW))
        return np.maximum(np.minimum(many / (_MANY / _FEW), few) * (_MANY / _FEW), least)

    low = np.where(under < first, -np.inf, value(under))
    high = np.where(under >= last, np.inf, value(under + 1))
    below, above = reach(under, -1), reach(under + 1, 1)
    # Lone values, such as two codes, lie so far apart that they would reach across the whole gap.
    most = np.maximum(np.minimum(below, above), (high - low) / 4)
    below = np.where(under - first < _FEW, np.minimum(below, most), below)
    above = np.where(last - under <= _FEW, np.minimum(above, most), above)
    kept = high - low > _FAR * below + _FAR * above
    return np.array([low, high, below, above])[:, kept], column[kept]


@dataclass(frozen=True)
class FarCells:
    """The gaps of the training rows, and how deep in them a cell must lie to be an alarm."""

    gaps: Gaps
    limits: np.ndarray
    # The gaps that are left after an update has added normal rows.
    added: Gaps | None = None

    @classmethod
    def of(cls, X: np.ndarray, order: np.ndarray, rate: float) -> FarCells:
        """The limits come from cross-validation: each fifth of the rows against the others' gaps.

        So heavy tails, sparse columns and a log's drift raise the limits, and not false alarms.
        """
        folds = np.array_split(order, min(_FOLDS, len(X)))[::-1]
        folds = folds[: -(-_ENOUGH_ROWS // len(folds[0]))]
        sizes = np.hstack([Gaps.of(np.delete(X, f, axis=0)).depths(X[f])[0] for f in folds])
        ranked = np.sort(sizes, axis=1)[:, ::-1]
        far, tail, moved = (int(s * rate * len(ranked[0])) for s in (FAR_SHARE, 0.5, _MOVED_SHARE))
        # A tail thins out gradually. A few wild cells beyond it must not switch the rule off.
        limit = np.clip(ranked[0, far], _FAR, _TAIL * max(ranked[0, tail], _FAR))
        return cls(Gaps.of(X), np.array([limit, ranked[1, moved]]))

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The column of each row's far cell, or -1."""
        sizes, columns = self.gaps.depths(rows)
        if self.added is not None:
            left, columns = self.added.depths(rows)
            sizes = np.minimum(sizes.max(axis=0), left)
        return np.select(list(sizes > self.limits[:, None]), list(columns), -1)
