"""Shots as correlators ⟨Z_A⟩ of every subset A of the qubits, for narrow registers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qanom.protocols.base import Request
from qanom.protocols.randomized.kronecker import apply_to_each_qubit
from qanom.records import Plan

_WALSH = np.array([[1.0, 1.0], [1.0, -1.0]])


@dataclass
class Correlators:
    """Each circuit's ⟨Z_A⟩, for all D = 2^d subsets A. In this basis W is diagonal.

    Attributes:
        scaled: ⟨Z_A⟩ √(3^|A| / D) as (point, setting, A). Its inner products are pᵢᵀ W pⱼ.
        squares: The mean square of one shot's `scaled`. Without readout correction it is 3^|A| / D
            for every circuit.
        counts: The shots of each (point, setting).
    """

    scaled: np.ndarray
    squares: np.ndarray
    counts: np.ndarray

    @classmethod
    def read(cls, request: Request, plan: Plan, qubits: list[int]) -> Correlators:
        width, shape = len(qubits), (len(plan.left), len(plan.settings))
        sums, counts = np.zeros((*shape, 1 << width)), np.zeros(shape)
        squares = None
        stored = request.measurements.read(plan)
        blocks = [replace(block, shots=block.shots.subset(qubits)) for block in stored]
        # All are counted before the first product, after which BLAS keeps the other cores busy.
        histograms = [block.shots.histogram() for block in blocks]
        for block, histogram in zip(blocks, histograms, strict=True):
            whole = len(block.settings) == shape[1] and (np.diff(block.settings) == 1).all()
            where = block.items if whole else np.ix_(block.items, block.settings)
            signs = _WALSH
            if (correction := request.readout_correction(block, qubits)) is not None:
                signs = _WALSH @ correction
                squares = np.zeros_like(sums) if squares is None else squares
                excess = apply_to_each_qubit(signs**2, histogram) - block.shots.counts[..., None]
                squares[where] += excess
            transformed = apply_to_each_qubit(signs, histogram)
            sums[where] = sums[where] + transformed if counts[where].any() else transformed
            counts[where] += block.shots.counts
        weights = _subset_weights(width)
        sums *= np.sqrt(weights)
        sums /= counts[..., None]
        if squares is not None:
            return cls(sums, (1 + squares / counts[..., None]) * weights, counts)
        return cls(sums, weights[None, None, :], counts)

    @property
    def n_settings(self) -> int:
        return self.scaled.shape[1]

    @cached_property
    def norms(self) -> np.ndarray:
        return np.einsum("pua,pua->pu", self.scaled, self.scaled)

    @cached_property
    def purities(self) -> np.ndarray:
        """(s pᵀ W p - D) / (s - 1) for s shots, which leaves out a shot paired with itself."""
        return (self.counts * self.norms - self.squares.sum(-1)) / np.maximum(self.counts - 1, 1)

    def variances(self) -> np.ndarray:
        """The shot variance of each entry of `scaled`."""
        return (self.squares - self.scaled**2) / np.maximum(self.counts - 1, 1)[..., None]

    def overlaps(self, rows: np.ndarray, columns: np.ndarray, setting: int | None) -> np.ndarray:
        """pᵢᵀ W pⱼ for one setting, or summed over all of them."""
        features = self.scaled if setting is None else self.scaled[:, setting]
        return inner_products(features.reshape(len(features), -1), rows, columns)

    def features(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors whose inner products are a weighted mean over settings, and the purities."""
        features = self.scaled * np.sqrt(weights)[:, None]
        # einsum sums each point alone, so its last bits do not depend on the others.
        return features.reshape(len(features), -1), np.einsum("pu,u->p", self.purities, weights)

    def shot_noise(self, rng: np.random.Generator) -> np.ndarray:
        """A Gaussian draw with the multinomial covariance of `scaled`."""
        size = self.scaled.shape[-1]
        roots = np.sqrt(_subset_weights(size.bit_length() - 1))
        shares = np.maximum(apply_to_each_qubit(_WALSH, self.scaled / (roots * size)), 0)
        noise = np.sqrt(shares) * rng.standard_normal(shares.shape, np.float32)
        noise -= shares * noise.sum(-1, keepdims=True)
        # Correcting readout widens each correlator's spread.
        widening = np.sqrt(self.squares / self.counts[..., None])
        return apply_to_each_qubit(_WALSH, noise) * widening

    def perturbed(self, rng: np.random.Generator, share: float) -> Correlators:
        """With that share of the shot variance added again, and the purities still unbiased."""
        if share <= 0:
            return self
        scaled = self.scaled + np.sqrt(share) * self.shot_noise(rng)
        return Correlators(scaled, self.squares, self.counts / (1 + share))


def _subset_weights(width: int) -> np.ndarray:
    """3^|A| / D: the eigenvalues of W, up to the norm of the Walsh functions."""
    return 3.0 ** np.bitwise_count(np.arange(1 << width)) / (1 << width)


def inner_products(features: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if 2 * len(rows) * len(columns) >= len(features) ** 2:
        # The symmetric product does half the work, and copies no features.
        return (features @ features.T)[np.ix_(rows, columns)]
    return features[rows] @ features[columns].T
