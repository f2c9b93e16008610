"""Filling empty cells with values that count neither for an anomaly nor against one."""

import numpy as np

from qanom.core.identity import mix, row_keys

_MOST_DONORS, _LEAST_READINGS = 1000, 40
_NEIGHBOURS = 12
_MOST_DRAWS = 5
_SWEEPS = 4
_STRETCHES, _TRIED_ROWS = np.arange(1, 1.7, 0.0625), 300
# Each row with gaps solves a system as wide as its gaps.
_MOST_REGRESSED_COLUMNS = 256
_RIDGE = 1e-4
_BLOCK_CELLS = 2_000_000
# Coordinates are whole numbers, so that their sums are exact, in any batch and on any machine.
_STEPS_A_SPREAD, _MOST_SPREADS = 1024, 16


class Filler:
    """Draws a row's gaps as they might have been, from the training rows and its own content.

    Take a training row d that is like the row x in its known cells k, and a neighbour e of d. With
    r(d) the offset of d from the mean m(d) of its neighbours, z = m(d) + s (r(d) + √3 r(e)) / 2 is
    like a training row and a copy of none. The factor s makes such points as isolated as training
    rows are. The gaps g get z_g + B (x_k - z_k), where B regresses g on k among neighbours.
    """

    def __init__(self, training: np.ndarray) -> None:
        """`training` has NaN in its gaps, and a number somewhere in each column."""
        rows = training[_donors(training)]
        gaps = np.isnan(rows)
        self._seen = [np.unique_counts(column[~np.isnan(column)]) for column in rows.T]
        self._center, self._unit = _scale(rows)
        points, keys = self._coordinates(rows), _keys(rows)
        for column, (own, empty) in enumerate(zip(points.T, gaps.T, strict=True)):
            own[empty] = own[~empty][_draw(keys[empty], column, int((~empty).sum()))]
        self._learn(points)
        # The donors' own gaps start as any reading of their column, and improve in turns.
        partial = gaps.any(axis=1)
        for _ in range(_SWEEPS * bool(partial.any())):
            points[partial] = self._completed(rows[partial])
            self._learn(points)

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """A copy with a number for each NaN."""
        rows, gaps = rows.copy(), np.isnan(rows)
        partial = np.flatnonzero(gaps.any(axis=1))
        drawn = self._completed(rows[partial])
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            empty = gaps[partial, column]
            rows[partial[empty], column] = self._values(drawn[empty, column], column)
        return rows

    def _coordinates(self, rows: np.ndarray) -> np.ndarray:
        most = _MOST_SPREADS * _STEPS_A_SPREAD
        with np.errstate(over="ignore"):
            return np.rint(np.clip((rows - self._center) / self._unit, -most, most))

    def _values(self, coordinates: np.ndarray, column: int) -> np.ndarray:
        """A value that recurs, such as a count or a zero, is given exactly."""
        seen, counts = self._seen[column]
        values = self._center[column] + coordinates * self._unit[column]
        nearest = np.searchsorted(seen[:-1] / 2 + seen[1:] / 2, values)
        return np.where(counts[nearest] > 1, seen[nearest], values)

    def _learn(self, points: np.ndarray) -> None:
        """Isolated rows may be anomalies, which must not be copied."""
        isolation = np.linalg.norm(points - np.median(points[_neighbours(points)], axis=1), axis=1)
        low, high = np.quantile(isolation, [0.25, 0.75])
        self._points = points = points[
            isolation <= max(high + 3 * (high - low), _STEPS_A_SPREAD / 2)
        ]
        self._neighbours = _neighbours(points)
        self._means = points[self._neighbours].mean(axis=1)
        # Differences between neighbours, since a line between two modes says nothing within one.
        self._precision = _precision(points - points[self._neighbours[:, -1]])
        self._stretch = self._typical_stretch()

    def _typical_stretch(self) -> float:
        rows = self._points[:_TRIED_ROWS]
        keys, usual = _keys(rows), np.median(self._isolation(rows, skipped=1))
        tried = (self._near(np.arange(len(rows)), keys, stretch) for stretch in _STRETCHES)
        misses = [abs(np.median(self._isolation(points)) - usual) for points in tried]
        return _STRETCHES[np.argmin(misses)]

    def _isolation(self, points: np.ndarray, skipped: int = 0) -> np.ndarray:
        """The summed squared distances to the three nearest donors."""
        squares = _squares(points, self._points) + (points**2).sum(axis=1, keepdims=True)
        return np.sort(squares, axis=1)[:, skipped : skipped + 3].sum(axis=1)

    def _near(self, donors: np.ndarray, keys: np.ndarray, stretch: float) -> np.ndarray:
        others = self._neighbours[donors, _draw(keys, 1, self._neighbours.shape[1])]
        own, other = (self._points[rows] - self._means[rows] for rows in (donors, others))
        return np.rint(self._means[donors] + stretch * (own + np.sqrt(3) * other) / 2)

    def _completed(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of rows that have gaps."""
        completed, counts = self._coordinates(rows), np.isnan(rows).sum(axis=1)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            cells = rows.shape[1] * (_MOST_DRAWS + count * (self._precision is not None))
            size = max(1, _BLOCK_CELLS // max(len(self._points), cells))
            for block in np.split(alike, np.arange(size, len(alike), size)):
                completed[block] = self._drawn(completed[block], _keys(rows[block]), count)
        return completed

    def _drawn(self, given: np.ndarray, keys: np.ndarray, n_gaps: int) -> np.ndarray:
        # A fault in a known cell must not be matched by one in a filled cell.
        known = np.clip(given, self._points.min(axis=0), self._points.max(axis=0))
        alike, each = _nearest(known, self._points, keys), np.arange(len(given))
        # The more of a row is drawn, the more a rare draw counts: take the middle one of several.
        n_draws = 1 + 2 * int(_MOST_DRAWS // 2 * (n_gaps - 1) / given.shape[1] + 0.5)
        draws = []
        for own in (mix(keys, number) for number in range(n_draws)):
            donors = alike[each, _draw(own, 0, alike.shape[1])]
            draws.append(self._fitted(self._near(donors, own, self._stretch), known, n_gaps))
        if n_draws == 1:
            return np.where(np.isnan(given), draws[0], given)
        middle = np.argsort(list(map(self._isolation, draws)), axis=0, kind="stable")[n_draws // 2]
        return np.where(np.isnan(given), np.array(draws)[middle, each], given)

    def _fitted(self, points: np.ndarray, known: np.ndarray, n_gaps: int) -> np.ndarray:
        """The points, moved onto the known cells along the regression."""
        empty = np.isnan(known)
        if self._precision is not None:
            gaps = np.nonzero(empty)[1].reshape(-1, n_gaps)
            pull = np.einsum("rgc,rc->rg", self._precision[gaps], np.nan_to_num(known - points))
            among = self._precision[gaps[:, :, None], gaps[:, None, :]]
            points[empty] -= np.linalg.solve(among, pull[..., None]).ravel()
        return np.where(empty, np.rint(points), known)


def _keys(rows: np.ndarray) -> np.ndarray:
    return row_keys(np.where(np.isnan(rows), np.inf, rows))


def _draw(keys: np.ndarray, number: np.ndarray | int, count: int) -> np.ndarray:
    """A position below `count` for each key."""
    return (mix(keys, number) % np.uint64(count)).astype(int)


def _donors(training: np.ndarray) -> np.ndarray:
    """Complete rows, and the fullest of the others if a column has too few readings in those."""
    gaps = np.isnan(training)
    order = np.lexsort([_keys(training), gaps.sum(axis=1)])
    chosen = ~gaps.any(axis=1)[order] & (np.arange(len(order)) < _MOST_DONORS)
    wanted = min(max(_LEAST_READINGS, 5 * training.shape[1]), _MOST_DONORS)
    for empty in gaps.T:
        has = ~empty[order]
        room = wanted if chosen.sum() < 2 * _MOST_DONORS else 1
        lacking = max(0, room - np.count_nonzero(has & chosen))
        chosen[np.flatnonzero(has & ~chosen)[:lacking]] = True
    return order[chosen]


def _scale(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and one step of its coordinates."""
    ends = np.nanquantile(rows, [0, 0.05, 0.5, 0.95, 1], axis=0, method="nearest")
    inner, whole = ends[3] / 4 - ends[1] / 4, ends[4] / 4 - ends[0] / 4
    spread = np.where(inner > 0, inner, np.where(whole > 0, whole, 1))
    return ends[2], np.maximum(spread / _STEPS_A_SPREAD, np.finfo(float).tiny)


def _squares(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Squared distances in each row's known cells, less the row's own square."""
    return ~np.isnan(rows) @ (points**2).T - 2 * np.nan_to_num(rows) @ points.T


def _nearest(rows: np.ndarray, points: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The nearest points in each row's known cells, nearest first. Its key breaks the ties."""
    squares, n = _squares(rows, points), len(points)
    ranks = squares.astype(np.int64) * n + (np.arange(n) + _draw(keys, _MOST_DRAWS, n)[:, None]) % n
    nearest = np.argpartition(ranks, min(_NEIGHBOURS, n) - 1, axis=1)[:, :_NEIGHBOURS]
    return np.take_along_axis(nearest, np.take_along_axis(ranks, nearest, 1).argsort(axis=1), 1)


def _neighbours(points: np.ndarray) -> np.ndarray:
    return _nearest(points, points, _keys(points))[:, int(len(points) > 1) :]


def _precision(points: np.ndarray) -> np.ndarray | None:
    """The inverse covariance. None if the rows are too few for so many columns."""
    n, width = points.shape
    if width > min(_MOST_REGRESSED_COLUMNS, n / 3):
        return None
    covariance = np.atleast_2d(np.cov(points.T))
    return np.linalg.inv(covariance + np.diag(_RIDGE * covariance.diagonal() + 1))
