"""The default model: how far each marginal lies from that of the most similar normal states."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qanom.detectors.lags import time_lag
from qanom.errors import QanomError
from qanom.shots import Measurements
from qanom.shots.paulis import Expectations
from qanom.states.marginals import Marginals, squared_distances
from qanom.states.statistics import Statistics
from qanom.states.training import TrainingStates

_MOST_NEIGHBOURS = 64
_VALUES_AT_ONCE = 1_000_000
# The kernel's width: this many standard errors of a squared distance, and this share of the least.
_WIDTH_IN_ERRORS, _WIDTH_IN_DISTANCES = 2.0, 0.25


class Surprises(NamedTuple):
    score: np.ndarray
    # NaN unless it was asked for.
    stderr: np.ndarray
    # Each region's part of score² / 2: (state, region).
    parts: np.ndarray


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
    narrowed until it tells apart what the shots can. The sum is a log likelihood ratio for a
    change in a share p of the observables, so a few large z count as well as many small ones. In
    a family of m statistics, p = 1 / √m.
    """

    def __init__(self, marginals: Marginals, states: Measurements, is_log: bool) -> None:
        self.marginals, self.statistics = marginals, Statistics(marginals)
        seen = marginals.observe(states)
        self.centre = (seen.shots * seen.mean).sum(axis=0) / np.maximum(seen.shots.sum(axis=0), 1)
        self.noise, self.most_shots = seen.noise.mean(axis=0), states.n_shots.max()
        lag = time_lag(marginals.coordinates(seen, self.centre)[0]) if is_log else 0
        self.training = TrainingStates(states.keys(), lag)

        met = seen.of(self.training.references)
        self.shots, self.sums = met.shots, met.shots * met.mean
        self.second_moments = met.shots * (met.variance + met.mean**2)
        self.squares = met.shots * (met.mean**2 - met.noise)
        self.coordinates = marginals.coordinates(met, self.centre)

        keys = self.training.keys
        left_out = [self._residuals(seen.of(rows), keys[rows]) for rows in self._blocks(len(keys))]
        excess = sum((r.value**2 - r.variance).sum(axis=0) for r in left_out)
        by_chance = np.sqrt(2 * sum((r.variance**2).sum(axis=0) for r in left_out))
        self.excess = excess - 2 * by_chance
        self.left_out = _joined([self._surprises(residuals)[0] for residuals in left_out])

    def score(self, states: Measurements, error_bars: bool) -> Surprises:
        def of(block: Measurements) -> Surprises:
            seen = self.marginals.observe(block)
            # More shots would resolve differences between normal states that training never saw.
            credit = np.minimum(self.most_shots / block.n_shots, 1).astype(np.float32)[:, None]
            found, slopes = self._surprises(self._residuals(seen, block.keys(), credit))
            if not error_bars:
                return found
            slopes = self.statistics.by_observable(slopes, seen.mean)
            return found._replace(stderr=self.marginals.stderr(block, seen, slopes))

        return _joined([of(states[rows]) for rows in self._blocks(len(states))])

    def _blocks(self, count: int) -> list[slice]:
        size = max(_VALUES_AT_ONCE // max(self.shots.shape), 16)
        return [slice(start, start + size) for start in range(0, count, size)]

    def _neighbours(self, seen: Expectations, hidden: np.ndarray) -> csr_array:
        marginals = self.marginals
        squares = squared_distances(marginals.coordinates(seen, self.centre), self.coordinates)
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
        weights = self._neighbours(seen, hidden)
        pooled = weights @ self.shots
        known, pooled = (pooled > 1e-6) & (seen.shots > 0), np.maximum(pooled, 1e-6)
        if not known.any(axis=1).all():
            raise QanomError(
                "Some states were measured in other bases than the training states, on every "
                "qubit, so nothing can be compared. Measure them in the same bases."
            )
        expected = weights @ self.sums / pooled
        value = (seen.mean - expected) * known
        theirs = np.maximum(weights @ self.second_moments / pooled - expected**2, 0)
        # A sharp value has no variance, so a step away from it takes that of a shot half way.
        of_a_shot = np.maximum((seen.variance + theirs) / 2 + value**2 / 4, theirs) * known
        share = 1 / (credit * np.maximum(seen.shots, 1)) + weights.power(2) @ self.shots / pooled**2
        variance = of_a_shot * share
        square, usual = seen.mean**2 - seen.noise, weights @ self.squares / pooled
        of_square = 2 * variance * (np.maximum(square + usual, 0) + variance)
        several = known & (seen.shots > 1)
        return _Residuals(
            self.statistics.joined(value, (square - usual) * several),
            self.statistics.joined(variance, of_square * several),
            trained,
        )

    def _surprises(self, residuals: _Residuals) -> tuple[Surprises, np.ndarray]:
        """With the derivatives of each score by its state's statistics."""
        value, variance, trained = residuals
        # A training state would otherwise explain its own distance away.
        scatter = np.maximum(self.excess - trained * (value**2 - variance), 0)
        others = (len(self.training.keys) - trained).astype(np.float32)
        variance = variance + scatter / others + 1e-9
        half = value**2 / variance / 2
        prior = self.statistics.prior
        odds = prior + (1 - prior) * np.exp(-np.minimum(half, 60))
        parts = self.statistics.by_region(np.maximum(half + np.log(odds), 0))
        score = np.sqrt(2 * parts.sum(axis=1, dtype=float))
        slopes = prior / odds * value / variance / np.maximum(score, 1e-9)[:, None]
        return Surprises(score, np.full(len(score), np.nan), parts), slopes


def _joined(blocks: list[Surprises]) -> Surprises:
    return Surprises(*map(np.concatenate, zip(*blocks, strict=True)))
