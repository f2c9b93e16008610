"""The cross-correlation estimator, with purity mitigation and error bars."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from qanom.calibration.signal import lost_signal
from qanom.protocols.base import Request
from qanom.protocols.randomized.correlators import Correlators
from qanom.protocols.randomized.error_bars import ArrayModel, widening
from qanom.protocols.randomized.wide import OutcomeLists
from qanom.records import Estimate

log = logging.getLogger("qanom")

MAX_DENSE_QUBITS = 12
_DENSE_BYTES = 1 << 29
_TERMS_AT_ONCE = 1 << 23
# Draws of one setting's shot noise, which give its variance to about a tenth.
_NOISE_DRAWS = 160
# Factors on an array's variances, fitted to simulations. A purity's error is skewed, from settings
# and from shots. Mitigation cancels the long tail of an entry's terms.
_PURITY, _MITIGATED = (1.5, 1.1), 0.8

# A quantity for each entry of the block, and the same for each point with itself.
_Pair = tuple[np.ndarray, np.ndarray]


def purity_floor(per_setting: np.ndarray, width: int) -> np.ndarray:
    """The least purity to divide by: that of a fully mixed state, or the estimate's own error."""
    return np.maximum(per_setting.std(axis=1) / np.sqrt(per_setting.shape[1]), 0.5**width)


def check_purities(
    request: Request, purity: np.ndarray, per_setting: np.ndarray, width: int
) -> None:
    """A feature map's state is pure, so on a device one that looks fully mixed has been lost."""
    if "purity" not in request.mitigations or request.is_redrawn:
        return
    # Whatever the settings, only shot noise makes the error of their mean as large as the signal.
    lost = purity - 0.5**width <= per_setting.std(axis=1) / np.sqrt(per_setting.shape[1])
    if request.noisy and request.points.angles.size and width == request.n_qubits and lost.any():
        raise lost_signal(
            f"The purity of {lost.sum():,} of {len(lost):,} rows, as low as {purity.min():.2g}, "
            f"cannot be told from the {0.5**width:.2g} of a fully mixed state",
            "purity",
            "Take fewer qubits or layers, better qubits or more shots",
        )
    if small := np.count_nonzero(purity < purity_floor(per_setting, width)):
        log.warning(
            "The measured purity of %d of %d rows is too small to divide by (as low as %.2g), so "
            "purity mitigation leaves their kernel values unreliable. Take more shots and "
            "settings, fewer qubits, or leave purity out of the mitigation.",
            small,
            len(purity),
            purity.min(),
        )


def normalise(
    request: Request, raw: np.ndarray, purity: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """Kᵢⱼ / √(Pᵢ Pⱼ) if purity is mitigated. A point with itself gives 1, or else its purity."""
    if "purity" not in request.mitigations:
        raw[request.same] = purity[request.rows[request.same[0]]]
        return raw
    roots = np.sqrt(np.maximum(purity, floor))
    value = np.clip(raw / np.outer(roots[request.rows], roots[request.columns]), -1, 1)
    value[request.same] = 1.0
    return value


def resampling_weights(rng: np.random.Generator, count: int, ratio: float) -> np.ndarray:
    """Weights that pick a random half of the settings, shrunk to the design's variance."""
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
        self._step = (
            max(1, _DENSE_BYTES // (8 * len(plan.left) << len(qubits))) if self.dense else 1
        )
        self._only_chunk: Correlators | OutcomeLists | None = correlators
        self._step = self._step if correlators is None else self.count

        raw, purities = np.zeros((len(request.rows), len(request.columns))), []
        for chunk in self._chunks():
            raw += chunk.overlaps(request.rows, request.columns, None)
            purities.append(chunk.purities)
        self.purities = np.hstack(purities)
        self.floor = purity_floor(self.purities, len(qubits))
        self.value = normalise(request, raw / self.count, self.purities.mean(axis=1), self.floor)

    def _chunks(self) -> Iterator[Correlators | OutcomeLists]:
        for start in range(0, self.count, self._step):
            plan = replace(self.plan, settings=self.plan.settings[start : start + self._step])
            read = Correlators.read if self.dense else OutcomeLists.read
            chunk = self._only_chunk or read(self.request, plan, self.qubits)
            self._only_chunk = chunk if self._step >= self.count else None
            yield chunk

    def estimate(self) -> Estimate:
        check_purities(self.request, self.purities.mean(axis=1), self.purities, len(self.qubits))
        purity = self.purities.mean(axis=1)[self.request.rows]
        return Estimate(
            self.value,
            lambda: self._stderr(True),
            self._replicates,
            lambda: (purity, self._stderr(False)),
            purity,
        )

    def _stderr(self, of_entries: bool) -> np.ndarray:
        """Of the entries, or of the rows' purities. An array shrinks no error from shots."""
        if self.count < 2:
            return np.full(self.value.shape[: 1 + of_entries], np.inf)
        if self.is_array:
            return np.sqrt(np.add(*self.array_variances(of_entries)))
        return np.multiply(*self.independent_error(of_entries))

    def _term(self, part: slice | None, pairs: np.ndarray, own: np.ndarray) -> np.ndarray:
        """One setting's share of a part of the entries by the delta method, or of the purities."""
        if part is None:
            return own[self.request.rows]
        rows, columns = self.request.rows[part], self.request.columns
        pairs = np.where(rows[:, None] == columns, own[rows, None], pairs)
        if "purity" not in self.request.mitigations:
            return pairs
        relative, roots = own / (2 * self._divisors), np.sqrt(self._divisors)
        shift = self.value[part] * np.add.outer(relative[rows], relative[columns])
        return pairs / np.outer(roots[rows], roots[columns]) - shift

    @cached_property
    def _divisors(self) -> np.ndarray:
        return np.maximum(self.purities.mean(axis=1), self.floor)

    def _sides(self, part: slice | None) -> _Pair:
        rows, columns = self.request.rows, self.request.columns
        return (rows[:0], columns[:0]) if part is None else (rows[part], columns)

    def _terms(self, part: slice | None, chunk: Correlators | OutcomeLists) -> Iterator[np.ndarray]:
        for u in range(chunk.n_settings):
            yield self._term(part, chunk.overlaps(*self._sides(part), u), chunk.purities[:, u])

    def independent_error(self, of_entries: bool) -> _Pair:
        """The standard error from the spread over settings, and the factor that makes it cover."""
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
        """The variance from the choice of settings, and that from shots."""
        model = ArrayModel.of(self.request.n_qubits, self.count, tuple(self.qubits))
        step = max(1, _TERMS_AT_ONCE // (model.n_fitted * len(self.request.columns)))
        parts = [slice(start, start + step) for start in range(0, len(self.value), step)]
        found = [self._array_variances(model, part) for part in (parts if of_entries else [None])]
        return np.concatenate([f[0] for f in found]), np.concatenate([f[1] for f in found])

    def _array_variances(self, model: ArrayModel, part: slice | None) -> _Pair:
        """Shot noise is measured by draws δ of it.

        Of the change that a draw makes, the part linear in δ has the shot variance plus that of
        the quadratic part.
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
        others = _MITIGATED if "purity" in self.request.mitigations else 1.0
        settings = model.variance(np.stack(terms, axis=-1), of_one)
        return settings * np.where(own, _PURITY[0], others), of_one / self.count * np.where(
            own, _PURITY[1], 1
        )

    @cached_property
    def variance_ratio(self) -> float:
        """How far the design shrinks the variance from choosing settings, for the usual purity."""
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
            yield normalise(self.request, raw, purity, self.floor)

    def _resampled(self, rng: np.random.Generator, weights: np.ndarray, ratio: float) -> _Pair:
        raw, purity = np.zeros_like(self.value), np.zeros(len(self.purities))
        for start, chunk in zip(range(0, self.count, self._step), self._chunks(), strict=True):
            assert isinstance(chunk, Correlators)
            # Reweighting already repeats the share `ratio` of the shot noise.
            copy, share = chunk.perturbed(rng, 1 - ratio), weights[start : start + self._step]
            weighted = replace(copy, scaled=copy.scaled * np.sqrt(share)[:, None])
            raw += weighted.overlaps(self.request.rows, self.request.columns, None)
            purity += copy.purities @ share
        return raw, purity


def _noise_terms(
    chunk: Correlators, noise: np.ndarray, u: int, rows: np.ndarray, columns: np.ndarray
) -> tuple[_Pair, _Pair]:
    """What `noise` does to one setting's overlaps and purities, to first and second order."""
    signal, bias = chunk.scaled[:, u], chunk.norms[:, u] - chunk.purities[:, u]
    linear = noise[rows] @ signal[columns].T + signal[rows] @ noise[columns].T
    quadratic = noise[rows] @ noise[columns].T
    return (linear, 2 * (noise * signal).sum(1)), (quadratic, (noise**2).sum(1) - bias)
