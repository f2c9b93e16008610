"""Explicit feature vectors whose inner products are the randomized kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice

import numpy as np
from scipy.special import stdtrit

from qanom.protocols.base import Request
from qanom.protocols.randomized.correlators import Correlators, inner_products
from qanom.protocols.randomized.cross import CrossCorrelation, Normaliser, resampling_weights
from qanom.protocols.randomized.designs import Frames
from qanom.records import Estimate

MAX_SHADOW_QUBITS = 8
_BOOTSTRAP_SAMPLES = 48

# From correlators and weights on the settings to each point's features and unbiased purity.
Embedding = Callable[[Correlators, np.ndarray], tuple[np.ndarray, np.ndarray]]
_Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


def shadow_embedding(axes: np.ndarray, frames: Frames) -> Embedding:
    """Classical shadows: each state's Pauli coefficients, summed over all settings.

    For a subset A, F_A = Σ_u ⟨Z_A⟩_u ⊗_{q∈A} n_uq, with n the measured axes, and
    K = Σ_A F_Aᵢ · F_Aⱼ / (D N_A). All points share their settings, so the usual normalisation
    N_A = r² / 9^|A| would be biased. Here a pair of settings counts 9^-|A| if they are
    independent, 3^-|A| if they agree on A, and nothing if they are orthogonal there.
    """
    count, width = frames.words.shape
    one_frame = frames.of_setting[-1] == 0
    tensors, groups = [], []
    for subset in range(1 << width):
        qubits = [qubit for qubit in range(width) if subset >> (width - 1 - qubit) & 1]
        labels = np.column_stack([frames.of_setting, frames.words[:, qubits]])
        groups.append(np.unique(labels, axis=0, return_inverse=True)[1].ravel())
        tensors.append(
            reduce(
                lambda left, qubit: (left[:, :, None] * axes[:, None, qubit]).reshape(count, -1),
                qubits,
                np.ones((count, 1)),
            )
        )

    def embed(correlators: Correlators, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Within one frame only settings that agree are paired, so a weight would enter twice.
        emphasis = np.sqrt(weights) if one_frame else weights
        # Pairs are counted with their weights, so that a resampled estimate is unbiased too.
        independent = emphasis.sum() ** 2 - (np.bincount(frames.of_setting, emphasis) ** 2).sum()
        weighted = []
        for tensor, group in zip(tensors, groups, strict=True):
            pairs = (np.bincount(group, emphasis) ** 2).sum() + independent / tensor.shape[1]
            weighted.append(tensor * (emphasis[:, None] / np.sqrt(pairs)))
        by_subset = np.ascontiguousarray(np.moveaxis(correlators.scaled, 2, 0))
        features = np.hstack(list(map(np.matmul, by_subset, weighted)))
        gains = np.column_stack([(tensor**2).sum(axis=1) for tensor in weighted])
        bias = np.einsum("pua,ua->p", correlators.variances(), gains)
        return features, np.einsum("pf,pf->p", features, features) - bias

    return embed


class Embedded:
    """Points as feature vectors, resampled over settings and shots for their error bars."""

    def __init__(
        self, request: Request, qubits: list[int], design: str | None, embed: Embedding
    ) -> None:
        self.request, self.qubits, self.design, self.embed = request, qubits, design, embed
        self.correlators = correlators = Correlators.read(request, request.plan, qubits)
        self.count = correlators.n_settings
        self.normaliser = Normaliser(request, correlators.purities, len(qubits))
        self.measured = embed(correlators, np.full(self.count, 1 / self.count))
        self.normaliser.check(self.measured[1])

    def _cross(self, request: Request) -> CrossCorrelation:
        """The cross estimator, whose error from the choice of settings stands in for ours."""
        return CrossCorrelation(request, self.qubits, self.design, self.correlators)

    def _replicates(self, statistic: _Statistic, rng: np.random.Generator) -> Iterator[np.ndarray]:
        ratio = self._cross(replace(self.request, columns=self.request.rows[:1])).variance_ratio
        while True:
            weights = resampling_weights(rng, self.count, ratio)
            yield statistic(*self.embed(self.correlators.perturbed(rng, 1 - ratio), weights))

    def _spread(self, statistic: _Statistic) -> np.ndarray:
        samples = self._replicates(statistic, np.random.default_rng(self.request.seed))
        spread = np.std(list(islice(samples, _BOOTSTRAP_SAMPLES)), axis=0, ddof=1)
        return spread if self.count > 1 else np.full_like(spread, np.inf)

    def _stderr(self, statistic: _Statistic, of_entries: bool) -> np.ndarray:
        cross = self._cross(self.request)
        if not cross.is_array:
            factor = cross.independent_error(of_entries)[1] if self.count > 1 else 1.0
            return self._spread(statistic) * factor
        rng, even = np.random.default_rng(self.request.seed), np.full(self.count, 1 / self.count)

        def moved(noise: np.ndarray) -> np.ndarray:
            copy = replace(self.correlators, scaled=self.correlators.scaled + noise)
            return statistic(*self.embed(copy, even))

        draws = (self.correlators.shot_noise(rng) for _ in range(_BOOTSTRAP_SAMPLES // 2))
        up, down = np.stack([(moved(noise), moved(-noise)) for noise in draws], axis=1)
        # The part that is linear in a draw has the shot variance plus that of the quadratic part.
        shots = (np.mean((up - down) ** 2, axis=0) - np.var(up + down, axis=0, ddof=1)) / 4
        shots = np.maximum(shots, 0) * (stdtrit(len(up), 0.975) / 1.96) ** 2
        return np.sqrt(cross.array_variances(of_entries)[0] + shots)

    def kernel(self) -> Estimate:
        request = self.request

        def value(features: np.ndarray, purity: np.ndarray) -> np.ndarray:
            raw = inner_products(features, request.rows, request.columns)
            return self.normaliser.kernel(raw, purity)

        def purity(features: np.ndarray, purity: np.ndarray) -> np.ndarray:
            return purity[request.rows]

        return Estimate(
            value(*self.measured),
            partial(self._stderr, value, True),
            partial(self._replicates, value),
            lambda: (purity(*self.measured), self._stderr(purity, False)),
            purity(*self.measured),
        )

    def features(self) -> Estimate:
        def value(features: np.ndarray, purity: np.ndarray) -> np.ndarray:
            if "purity" in self.request.mitigations:
                features /= np.sqrt(self.normaliser.divisors(purity))[:, None]
            return features

        return Estimate(
            value(*self.measured), partial(self._spread, value), partial(self._replicates, value)
        )
