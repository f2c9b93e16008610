"""The cross-correlation estimator, with purity mitigation and error bars."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from qanom.devices.calibration.signal import lost_signal
from qanom.protocols.base import Request
from qanom.protocols.randomized.correlators import Correlators, inner_products
from qanom.protocols.randomized.error_bars import ArrayModel, widening
from qanom.protocols.randomized.wide import OutcomeLists
from qanom.records import Estimate

log = logging.getLogger("qanom")

MAX_DENSE_QUBITS = 12
_DENSE_BYTES = 1 << 29
_TERMS_AT_ONCE = 1 << 23
# Draws of one setting's shot noise, which give its variance to about a tenth.
_NOISE_DRAWS = 160
# Factors on an orthogonal array's variances, fitted to simulations. A purity's error is skewed,
# both from settings and from shots. Mitigation cancels the long tail of an entry's terms.
_PURITY_SETTINGS, _PURITY_SHOTS, _MITIGATED = 1.5, 1.1, 0.8

# A quantity for each entry of the block, and the same for each point with itself.
_Pair = tuple[np.ndarray, np.ndarray]


class Normaliser:
    """Purity mitigation. `per_setting` has the purities that each (point, setting) gave."""

    def __init__(self, request: Request, per_setting: np.ndarray, width: int) -> None:
        self.request, self.is_on = request, "purity" in request.mitigations
        self.width, self.mixed = width, 0.5**width
        self.error = per_setting.std(axis=1) / np.sqrt(per_setting.shape[1])

    def divisors(self, purity: np.ndarray) -> np.ndarray:
        """The purities, but no less than that of a fully mixed state, or than their own error."""
        return np.maximum(purity, np.maximum(self.error, self.mixed))

    def kernel(self, raw: np.ndarray, purity: np.ndarray) -> np.ndarray:
        """Kᵢⱼ / √(Pᵢ Pⱼ) if it is on. A point with itself gives 1, or else its purity."""
        rows, columns, same = self.request.rows, self.request.columns, self.request.same
        if not self.is_on:
            raw[same] = purity[rows[same[0]]]
            return raw
        roots = np.sqrt(self.divisors(purity))
        value = np.clip(raw / np.outer(roots[rows], roots[columns]), -1, 1)
        value[same] = 1.0
        return value

    def check(self, purity: np.ndarray) -> None:
        """A feature map's state is pure, so one that looks fully mixed was lost to noise."""
        request = self.request
        if not self.is_on or request.is_redrawn:
            return
        was_pure = request.points.angles.size and self.width == request.n_qubits
        # Whatever the settings, only shot noise makes the error as large as the signal.
        lost = purity - self.mixed <= self.error
        if request.noisy and was_pure and lost.any():
            raise lost_signal(
                f"The purity of {lost.sum():,} of {len(lost):,} rows, as low as "
                f"{purity.min():.2g}, cannot be told from the {self.mixed:.2g} of a fully mixed "
                "state",
                "purity",
                "Take fewer qubits or layers, better qubits or more shots",
            )
        if small := np.count_nonzero(purity < self.divisors(purity)):
            log.warning(
                "The measured purity of %d of %d rows is too small to divide by (as low as %.2g), "
                "so purity mitigation leaves their kernel values unreliable. Take more shots and "
                "settings, fewer qubits, or leave purity out of the mitigation.",
                small,
                len(purity),
                purity.min(),
            )


def resampling_weights(rng: np.random.Generator, count: int, ratio: float) -> np.ndarray:
    """Weights that pick a random half of the settings, if their variance `ratio` is 1 or more.

    Below that they are more even, so that resampled means vary as little as the design's do.
    """
    weights = 1 + np.sqrt(min(ratio, 1.0)) * rng.permutation(np.resize([1.0, -1.0], count))
    return weights / weights.sum()


class CrossCorrelation:
    """Kᵢⱼ = mean over settings of pᵢᵀ W pⱼ, with W[s, s'] = D (-2)^(-Hamming(s, s')).

    Settings are read a chunk at a time, so memory is bounded whatever their number.
    """

    def __init__(
        self,
        request: Request,
        qubits: list[int],
        design: str | None,
        correlators: Correlators | None = None,
    ) -> None:
        """Without a `design`, settings are independent and errors are plain standard errors."""
        self.request, self.qubits, self.design = request, qubits, design
        self.plan = plan = request.plan
        self.dense = len(qubits) <= MAX_DENSE_QUBITS
        self.count = len(plan.settings)
        # On a wide register the few settings of an array are as good as independent.
        self.is_array = design == "orthogonal" and self.dense and self.count > 3
        # The settings in a chunk. A chunk that has them all is read only once.
        fitting = _DENSE_BYTES // (8 * len(plan.left) << len(qubits)) if self.dense else 1
        self._step = max(fitting, 1) if correlators is None else self.count
        self._only_chunk: Correlators | OutcomeLists | None = correlators

        raw, purities = np.zeros((len(request.rows), len(request.columns))), []
        for chunk in self._chunks():
            raw += chunk.overlaps(request.rows, request.columns, None)
            purities.append(chunk.purities)
        self.purities = np.hstack(purities)
        self.purity = self.purities.mean(axis=1)
        self.normaliser = Normaliser(request, self.purities, len(qubits))
        self.value = self.normaliser.kernel(raw / self.count, self.purity)

    def _chunks(self) -> Iterator[Correlators | OutcomeLists]:
        for start in range(0, self.count, self._step):
            plan = replace(self.plan, settings=self.plan.settings[start : start + self._step])
            read = Correlators.read if self.dense else OutcomeLists.read
            chunk = self._only_chunk or read(self.request, plan, self.qubits)
            self._only_chunk = chunk if self._step >= self.count else None
            yield chunk

    def estimate(self) -> Estimate:
        self.normaliser.check(self.purity)
        purity = self.purity[self.request.rows]
        return Estimate(
            self.value,
            lambda: self._stderr(True),
            self._replicates,
            lambda: (purity, self._stderr(False)),
            purity,
        )

    def _stderr(self, of_entries: bool) -> np.ndarray:
        """The error bars of the entries, or else of the rows' purities."""
        if self.count < 2:
            return np.full(self.value.shape[: 1 + of_entries], np.inf)
        if self.is_array:
            return np.sqrt(np.add(*self.array_variances(of_entries)))
        return np.multiply(*self.independent_error(of_entries))

    def _term(self, part: slice | None, pairs: np.ndarray, own: np.ndarray) -> np.ndarray:
        """One setting's term in the mean, to first order, from its overlaps and its purities.

        Here and below, `part` takes the entries of some rows, and None takes the rows' purities.
        """
        if part is None:
            return own[self.request.rows]
        rows, columns = self.request.rows[part], self.request.columns
        pairs = np.where(rows[:, None] == columns, own[rows, None], pairs)
        if not self.normaliser.is_on:
            return pairs
        divisors = self.normaliser.divisors(self.purity)
        relative, roots = own / (2 * divisors), np.sqrt(divisors)
        shift = self.value[part] * np.add.outer(relative[rows], relative[columns])
        return pairs / np.outer(roots[rows], roots[columns]) - shift

    def _sides(self, part: slice | None) -> _Pair:
        rows, columns = self.request.rows, self.request.columns
        return (rows[:0], columns[:0]) if part is None else (rows[part], columns)

    def _terms(self, part: slice | None, chunk: Correlators | OutcomeLists) -> Iterator[np.ndarray]:
        for u in range(chunk.n_settings):
            yield self._term(part, chunk.overlaps(*self._sides(part), u), chunk.purities[:, u])

    def independent_error(self, of_entries: bool) -> _Pair:
        """The standard error from the spread over settings, and the factor that widens it."""
        first = second = third = np.zeros(1)
        for chunk in self._chunks():
            for term in self._terms(slice(None) if of_entries else None, chunk):
                square = term * term
                first, second, third = first + term, second + square, third + square * term
        mean, count = first / self.count, self.count
        variance = np.maximum(second - first * mean, 0) / (count - 1)
        if self.design is None:
            return np.sqrt(variance / count), np.ones(1)
        skewness = (third - 3 * mean * second + 2 * count * mean**3) / count
        skewness /= np.maximum(variance, 1e-30) ** 1.5
        return np.sqrt(variance / count), widening(skewness, count, self.design, len(self.qubits))

    def array_variances(self, of_entries: bool) -> _Pair:
        """For an orthogonal array: the variance from choosing settings, and that from shots."""
        model = ArrayModel.of(self.request.n_qubits, self.count, tuple(self.qubits))
        step = max(1, _TERMS_AT_ONCE // (model.n_fitted * len(self.request.columns)))
        parts = [slice(start, start + step) for start in range(0, len(self.value), step)]
        found = [self._array_variances(model, part) for part in (parts if of_entries else [None])]
        return np.concatenate([f[0] for f in found]), np.concatenate([f[1] for f in found])

    def _array_variances(self, model: ArrayModel, part: slice | None) -> _Pair:
        """The shot variance is found by adding draws δ of shot noise to the correlators.

        These hold shot noise already, so the change that is linear in δ has too much variance, by
        that of the quadratic change.
        """
        rng, n_draws = np.random.default_rng(self.request.seed), -(-_NOISE_DRAWS // self.count)
        terms: list[np.ndarray] = []
        squares = np.zeros(1)
        for chunk in self._chunks():
            assert isinstance(chunk, Correlators)
            terms += islice(self._terms(part, chunk), model.n_fitted - len(terms))
            for noise in (chunk.shot_noise(rng) for _ in range(n_draws)):
                for u in range(chunk.n_settings):
                    linear, quadratic = _noise_terms(chunk, noise[:, u], u, *self._sides(part))
                    squares = squares + self._term(part, *linear) ** 2
                    squares -= self._term(part, *quadratic) ** 2
        of_one = np.maximum(squares, 0) / (n_draws * self.count)
        rows, columns = self._sides(part)
        own = True if part is None else rows[:, None] == columns
        settings = model.variance(np.stack(terms, axis=-1), of_one)
        settings *= np.where(own, _PURITY_SETTINGS, _MITIGATED if self.normaliser.is_on else 1)
        return settings, of_one / self.count * np.where(own, _PURITY_SHOTS, 1)

    @cached_property
    def variance_ratio(self) -> float:
        """The median purity's variance from the settings, over that of independent settings."""
        if not self.is_array:
            return 1.0
        settings, shots = self.array_variances(False)
        plain = self.purities[self.request.rows].var(axis=1, ddof=1) / self.count
        return float(np.median(settings / np.maximum(plain - shots, settings + 1e-300)))

    def _replicates(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        ratio, rows, columns = self.variance_ratio, self.request.rows, self.request.columns
        # Without histograms, comparing shots is slow: do it once, and reweight the settings.
        overlaps = None if self.dense else [c.overlaps(rows, columns, 0) for c in self._chunks()]
        while True:
            weights = resampling_weights(rng, self.count, ratio)
            if overlaps is not None:
                raw, purity = np.tensordot(weights, overlaps, 1), self.purities @ weights
            else:
                raw, purity = self._resampled(rng, weights, ratio)
            yield self.normaliser.kernel(raw, purity)

    def _resampled(self, rng: np.random.Generator, weights: np.ndarray, ratio: float) -> _Pair:
        raw, purity = np.zeros_like(self.value), np.zeros(len(self.purities))
        for start, chunk in zip(range(0, self.count, self._step), self._chunks(), strict=True):
            assert isinstance(chunk, Correlators)
            # Reweighting already repeats the share `ratio` of the shot noise.
            noisier = chunk.perturbed(rng, 1 - ratio)
            features, own = noisier.features(weights[start : start + self._step])
            raw += inner_products(features, self.request.rows, self.request.columns)
            purity += own
        return raw, purity


def _noise_terms(
    chunk: Correlators, noise: np.ndarray, u: int, rows: np.ndarray, columns: np.ndarray
) -> tuple[_Pair, _Pair]:
    """What `noise` does to one setting's overlaps and purities, to first and second order."""
    signal, bias = chunk.scaled[:, u], chunk.norms[:, u] - chunk.purities[:, u]
    linear = noise[rows] @ signal[columns].T + signal[rows] @ noise[columns].T
    quadratic = noise[rows] @ noise[columns].T
    return (linear, 2 * (noise * signal).sum(1)), (quadratic, (noise**2).sum(1) - bias)
