"""The default model: how far each marginal lies from that of the most similar normal states."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qanom.detectors.lags import time_lag
from qanom.errors import QanomError
from qanom.shots import Measurements
from qanom.shots.observables import Expectations
from qanom.states.findings import Findings
from qanom.states.marginals import Marginals
from qanom.states.statistics import Statistics
from qanom.states.training import TrainingStates

_MOST_NEIGHBOURS = 64
_VALUES_AT_ONCE = 1_000_000
# The kernel's width: this many standard errors of a squared distance, and this share of the least.
_WIDTH_IN_ERRORS, _WIDTH_IN_DISTANCES = 2.0, 0.25

# One of m observables of the whole state counts only if its z² / 2 passes log m by this much.
_LEAST_EVIDENCE = 2.0


class _Residuals(NamedTuple):
    """Each statistic less its mean over the neighbours: (state, statistic)."""

    value: np.ndarray
    # What shot noise gives a normal state.
    variance: np.ndarray
    # Whether each state is a training state: (state, 1).
    trained: np.ndarray


class SurpriseModel:
    """s² = 2 Σ log(1 - p + p exp(z² / 2)), over the `Statistics`.

    z is a statistic's distance from its mean over the neighbours, in units of what shot noise
    and the training states' own scatter explain. Neighbours are weighted by the marginals' kernel,
    which is made as narrow as shot noise allows. The sum is a log likelihood ratio for a change in
    a share p of the observables, so a few large z count as well as many small ones. In a family of
    m statistics, p = 1 / √m.

    The few observables of the whole state would drown in that sum's own scatter, σ. So each of m
    adds σ max(z² / 2 - log m - 2, 0) to s² / 2, which is nothing for most normal states.
    """

    def __init__(self, marginals: Marginals, states: Measurements, is_log: bool) -> None:
        self.marginals, self.statistics = marginals, Statistics(marginals)
        self.regions, self.local = marginals.regions, np.s_[:, : marginals.n_observables]
        seen = marginals.observe_with_whole(states, np.ones(len(states), bool))
        local = seen.of(self.local)
        self.centre, self.noise = local.usual, local.noise.mean(axis=0)
        self.most_shots = states.n_shots.max()
        lag = time_lag(marginals.coordinates(local, self.centre)[0]) if is_log else 0
        self.training = TrainingStates(states.keys(), lag)

        references = seen.of(self.training.references)
        self.shots, self.sums = references.shots, references.shots * references.mean
        self.second_moments = references.shots * (references.variance + references.mean**2)
        self.squares = references.shots * references.square
        self.coordinates = marginals.coordinates(references.of(self.local), self.centre)

        keys = self.training.keys
        left_out = [self._residuals(seen.of(rows), keys[rows]) for rows in self._blocks(len(keys))]
        # How much more the training states scatter than their shot noise explains.
        excess = sum((r.value**2 - r.variance).sum(axis=0) for r in left_out)
        by_chance = np.sqrt(2 * sum((r.variance**2).sum(axis=0) for r in left_out))
        self.excess, self.spread = excess - 2 * by_chance, 1.0
        _, stderr, parts = Findings.joined([self._surprises(each)[0] for each in left_out])
        if marginals.whole is not None:
            # σ is taken from the upper tail, which is long where normal states differ widely.
            self.spread = max(np.ptp(np.quantile(parts[:, :-1].sum(1), [0.5, 0.95])) / 1.64, 1.0)
            parts[:, -1] *= self.spread
        self.left_out = Findings(_score_of(parts), stderr, parts)

    def score(self, states: Measurements, error_bars: bool) -> Findings:
        """Its parts are those of score² / 2. Without `error_bars`, its `stderr` is NaN."""

        def of(block: Measurements) -> Findings:
            keys, split = block.keys(), self.marginals.n_observables
            _, trained = self.training.hidden_from(keys)
            seen = self.marginals.observe_with_whole(block, trained[:, 0])
            # More shots would resolve differences between normal states that training never saw.
            credit = np.minimum(self.most_shots / block.n_shots, 1).astype(np.float32)[:, None]
            found, slopes, of_whole = self._surprises(self._residuals(seen, keys, credit))
            if not error_bars:
                return found
            local, whole = seen.of(self.local), seen.of(np.s_[:, split:])
            slopes = self.statistics.by_observable(slopes, local.mean)
            variance = self.marginals.variance(block, local, slopes)
            return found._replace(stderr=np.sqrt(variance + (of_whole**2 * whole.noise).sum(1)))

        return Findings.joined([of(states[rows]) for rows in self._blocks(len(states))])

    def _blocks(self, count: int) -> list[slice]:
        size = max(_VALUES_AT_ONCE // max(self.shots.shape), 16)
        return [slice(start, start + size) for start in range(0, count, size)]

    def _neighbours(self, seen: Expectations, hidden: np.ndarray) -> csr_array:
        """The kernel's weights (state, reference), largest for the most similar reference."""
        marginals, (theirs, their_lengths) = self.marginals, self.coordinates
        vectors, lengths = marginals.coordinates(seen, self.centre)
        # The squared distances are unbiased, so they may be negative.
        squares = np.add.outer(lengths, their_lengths) - 2 * vectors @ theirs.T
        squares[hidden] = np.inf
        # Rounding hides the last bits of a matrix product, which depend on its shape.
        squares = squares.round(9)
        nearest = np.argsort(squares, axis=1, kind="stable")[:, :_MOST_NEIGHBOURS]
        squares = np.take_along_axis(squares, nearest, axis=1)
        error = np.sqrt(2 * (seen.noise + self.noise) ** 2 @ marginals.weights**2)[:, None]
        width = _WIDTH_IN_ERRORS * error + _WIDTH_IN_DISTANCES * np.maximum(squares[:, :1], 0)
        weights = np.exp((squares[:, :1] - squares) / (width + 1e-9)).astype(np.float32)
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        return csr_array((weights.ravel(), nearest.ravel(), starts), shape=hidden.shape)

    def _residuals(self, seen: Expectations, keys: np.ndarray, credit: Any = 1) -> _Residuals:
        hidden, trained = self.training.hidden_from(keys)
        weights = self._neighbours(seen.of(self.local), hidden)
        pooled = weights @ self.shots
        known, pooled = (pooled > 1e-6) & (seen.shots > 0), np.maximum(pooled, 1e-6)
        if not known[self.local].any(axis=1).all():
            raise QanomError(
                "Some states were measured in other bases than the training states, on every "
                "qubit, so nothing can be compared. Measure them in the same bases."
            )
        expected = weights @ self.sums / pooled
        value = (seen.mean - expected) * known
        theirs = np.maximum(weights @ self.second_moments / pooled - expected**2, 0)
        # A value of ±1 has no variance, so the variance is taken half way between the two values.
        of_a_shot = np.maximum((seen.variance + theirs) / 2 + value**2 / 4, theirs) * known
        share = 1 / (credit * np.maximum(seen.shots, 1)) + weights.power(2) @ self.shots / pooled**2
        variance = of_a_shot * share
        square, usual = seen.square, weights @ self.squares / pooled
        of_square = 2 * variance * (np.maximum(square + usual, 0) + variance)
        several = known & (seen.shots > 1)
        return _Residuals(
            self.statistics.joined(value, (square - usual) * several),
            self.statistics.joined(variance, of_square * several),
            trained,
        )

    def _surprises(self, residuals: _Residuals) -> tuple[Findings, np.ndarray, np.ndarray]:
        """The scores, and their derivatives by the regions' statistics and by the whole state's."""
        value, variance, trained = residuals
        # A training state would otherwise explain its own distance away.
        scatter = np.maximum(self.excess - trained * (value**2 - variance), 0)
        others = (len(self.training.keys) - trained).astype(np.float32)
        variance = variance + scatter / others + 1e-9
        prior = self.statistics.prior
        half, of_whole = np.split(value**2 / variance / 2, [len(prior)], axis=1)
        odds = prior + (1 - prior) * np.exp(-np.minimum(half, 60))
        parts = self.statistics.by_region(np.maximum(half + np.log(odds), 0))
        if (whole := self.marginals.whole) is not None:
            of_whole = np.maximum(of_whole - np.log(whole.rivals) - _LEAST_EVIDENCE, 0)
            parts = np.column_stack([parts, self.spread * of_whole.sum(axis=1)])
        score = _score_of(parts)
        slopes = value / variance / np.maximum(score, 1e-9)[:, None]
        slopes, rest = np.split(slopes, [len(prior)], axis=1)
        found = Findings(score, np.full(len(score), np.nan), parts)
        return found, prior / odds * slopes, self.spread * (of_whole > 0) * rest


def _score_of(parts: np.ndarray) -> np.ndarray:
    return np.sqrt(2 * parts.sum(axis=1, dtype=float))
