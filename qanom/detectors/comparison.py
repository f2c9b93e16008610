"""Scores rows against measured reference rows, and calibrates the scores by leaving rows out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qanom.detectors import conformal
from qanom.detectors.blocks import row_blocks
from qanom.detectors.distances import Distances, Reference
from qanom.detectors.lags import near_in_time
from qanom.detectors.reference import ReferenceRows
from qanom.detectors.scorers import Neighbours, NeighboursInCrowd, SupportVectors

Scorer = Neighbours | SupportVectors

# Outlying rows may be a normal tail, so this share of them sets the threshold too. More would
# let anomalies set it.
_OUTLYING_SHARE = 0.02
_FEWEST_FAIR_ROWS, _MOST_THINNESS = 10, 3.0
_MATCHED_RATES = np.array([0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])


@dataclass(frozen=True)
class TrainingRows:
    """The distinct training rows: their sorted keys, their places in time, and their copies.

    Reference row i has the place i, and a row between it and the next has i + 1/2.
    """

    keys: np.ndarray
    places: np.ndarray
    copies: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, reference_keys: np.ndarray) -> TrainingRows:
        """`keys` are those of all training rows, in order of time."""
        distinct, first, copies = np.unique(keys, return_index=True, return_counts=True)
        times = np.sort(first[np.searchsorted(distinct, reference_keys)])
        between = np.searchsorted(times, first) + np.searchsorted(times, first, side="right") - 1
        return cls(distinct, between / 2, copies)

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of `keys` are training rows, and where those stand here."""
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.keys[at] == keys, at


@dataclass(frozen=True)
class MappedScorer:
    """A scorer, and a rising, piecewise linear map from its scores to the reported ones."""

    scorer: Scorer
    source: np.ndarray = field(default_factory=lambda: np.zeros(1))
    target: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def matching(cls, scorer: Scorer, source: np.ndarray, target: np.ndarray) -> MappedScorer:
        """The map that takes each quantile of `source` to that of `target`. Both are descending."""

        def thresholds(scores: np.ndarray) -> np.ndarray:
            return scores[(_MATCHED_RATES * (len(scores) + 1) + 1e-9).astype(int).clip(1) - 1]

        knots, first = np.unique(np.append(0, thresholds(source)), return_index=True)
        return cls(scorer, knots, np.append(0, thresholds(target))[first])

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.source, self.target) + np.maximum(scores - self.source[-1], 0)


@dataclass(eq=False)
class Comparison:
    """Scores rows by their distance from the reference rows.

    If the training rows are clean, all reference rows count. If they are unlabelled, suspect ones
    are left out, and so are a training row itself and its neighbours in time. Those scores are then
    mapped onto the clean ones, so that one threshold serves both. The threshold comes from the
    `usual` rows: those that were drawn at random, and lie in no rare mode.
    """

    reference: Reference
    rows: ReferenceRows
    own_rows: TrainingRows
    # It makes the scorer that uses the marked reference rows.
    scorer: Callable[[np.ndarray], Scorer]
    usual: np.ndarray

    def __post_init__(self) -> None:
        rows = self.rows
        self.lag, self.suspect = int(rows.lag), rows.suspect > 0
        self.drawn, self.outlying = rows.drawn > 0, rows.outlying > 0
        # For each reference row: the squared score of a row nearest to it is divided by this.
        self.thinness: np.ndarray | None = None
        self.clean = MappedScorer(self.scorer(self._trusted()))
        # Each reference row's squared score when it is left out.
        self.left_out = self._left_out(self.clean.scorer)
        # The scores that set the threshold, from the largest down.
        self.calibration = self._clean_calibration(self.left_out)

    def are_fair(self, added: np.ndarray) -> bool:
        """Whether added rows score like a random sample of normal rows. False alarms do not.

        Rows that were picked for their scores would raise the threshold with every update.
        """
        if len(added) < _FEWEST_FAIR_ROWS:
            return False
        usual = self._as_if_new(self.left_out)[self.usual]
        return bool(np.quantile(self.left_out[added], 0.8) <= np.quantile(usual, 0.9))

    def allow_for(self, added: np.ndarray) -> None:
        """Added rows whose neighbours were all added too are a new, thinly sampled mode.

        Scores near that mode are scaled down, until its own rows score like the usual ones.
        """
        if len(added) < _FEWEST_FAIR_ROWS:
            return
        nearest = [
            np.argpartition(squares, 3)[:, :4].copy() for squares in self._without_self(added)
        ]
        apart = added[np.isin(np.vstack(nearest), added).all(axis=1)]
        if len(apart) >= _FEWEST_FAIR_ROWS:
            usual = self._as_if_new(self.left_out)[self.usual]
            ratio = np.quantile(self.left_out[apart], 0.75) / np.quantile(usual, 0.75)
            self.thinness = np.ones(len(self.suspect))
            self.thinness[apart] = np.clip(ratio, 1, _MOST_THINNESS)

    def _trusted(self) -> np.ndarray:
        return np.ones(len(self.suspect), bool)

    def _wary(self) -> Scorer:
        if isinstance(self.clean.scorer, Neighbours):
            return NeighboursInCrowd(self.reference, ~self.suspect)
        return self.scorer(~self.suspect)

    def _clean_calibration(self, left_out: np.ndarray) -> np.ndarray:
        return self._widened(np.sort(np.sqrt(self._as_if_new(left_out)[self.usual]))[::-1])

    def _for_new_rows(self, left_out: np.ndarray, outlying: np.ndarray) -> np.ndarray:
        return self._widened(self._counted(self._as_if_new(left_out), outlying))

    def _widened(self, distances: np.ndarray) -> np.ndarray:
        return -conformal.widened(-distances, self.lag * self.drawn.mean())

    def _as_if_new(self, left_out: np.ndarray) -> np.ndarray:
        """The squared scores that rows would have if the encoding had not been fitted on them."""
        return np.maximum(left_out + self.rows.optimism * self.reference.spread, left_out / 4)

    def _counted(self, squares: np.ndarray, outlying: np.ndarray) -> np.ndarray:
        """The drawn rows' distances, from the largest down, with few of those that are outlying."""
        squares, outlying = squares[self.drawn], outlying[self.drawn]
        some = np.sort(squares[outlying])[: round(_OUTLYING_SHARE * len(squares))]
        return np.sort(np.sqrt(np.concatenate([squares[~outlying], some])))[::-1]

    @cached_property
    def _unlabelled(self) -> tuple[MappedScorer, MappedScorer]:
        """For the training rows themselves, and for new rows."""
        wary = self._wary()
        left_out = self._left_out(wary)
        sources = (
            self._counted(left_out, self.outlying),
            self._for_new_rows(left_out, self.outlying),
        )
        own, new = (MappedScorer.matching(wary, source, self.calibration) for source in sources)
        return own, new

    def _left_out(self, scorer: Scorer) -> np.ndarray:
        blocks = self._without_self(np.arange(len(self.suspect)))
        return np.concatenate([scorer.score(squares)[0] for squares in blocks])

    def _without_self(self, places: np.ndarray) -> Iterator[np.ndarray]:
        """Blocks of those reference rows' squared distances to all that are not near in time."""
        every = np.arange(len(self.suspect))
        for rows in row_blocks(places, len(every)):
            squares = self.reference.among(rows)
            squares[near_in_time(rows, every, self.lag)] = np.inf
            yield squares

    def scorers_for(self, training: str) -> tuple[MappedScorer | None, MappedScorer]:
        """That of the training rows, or None if they need none of their own, and of new rows."""
        return self._unlabelled if training == "unlabelled" else (None, self.clean)

    def scores(
        self,
        distances: Distances,
        keys: np.ndarray,
        training: str,
        n_replicates: int,
        rng: np.random.Generator,
        called_normal: np.ndarray,
    ) -> np.ndarray:
        """Each row's distance from the normal rows, then replicates of it: (1 + n, row).

        Rows that an update has `called_normal` are scored as if all training rows were clean.
        """
        if training == "unlabelled" and called_normal.any():
            twin = replace(distances, squares=distances.squares.copy())
            rest = n_replicates, rng, called_normal[:0]
            as_clean = self.scores(twin, keys, "clean", *rest)
            return np.where(called_normal, as_clean, self.scores(distances, keys, training, *rest))

        def scored(
            by: MappedScorer, squares: np.ndarray, copies: np.ndarray | int = 1
        ) -> np.ndarray:
            if self.thinness is not None:
                copies = copies * self.thinness[squares.argmin(axis=1)]
            value, derivatives = by.scorer.score(squares)
            draws = value[None]
            if n_replicates:
                noise = np.sqrt(distances.variance(derivatives()))
                draws = np.vstack([value, rng.normal(value, noise, (n_replicates, len(value)))])
            return by.apply(np.sqrt(np.maximum(draws, 0) / copies))

        own, new = self.scorers_for(training)
        if own is None or not (located := self.own_rows.find(keys))[0].any():
            return scored(new, distances.squares)
        found, at = located
        as_new = 0.0 if found.all() else scored(new, distances.squares.copy())
        places = np.where(found, self.own_rows.places[at], -2 - self.lag)
        distances.squares[near_in_time(places, np.arange(len(self.suspect)), self.lag)] = np.inf
        # A reference row that is not suspect is the more normal the more copies it has.
        trusted = (places % 1 == 0) & ~self.suspect[places.astype(int).clip(0)]
        as_own = scored(own, distances.squares, np.where(trusted, self.own_rows.copies[at], 1))
        return np.where(found, as_own, as_new)
