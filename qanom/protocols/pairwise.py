"""Protocols with one circuit a pair of points, whose estimate is a mean over shots."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from qanom.devices.calibration.signal import is_lost, lost_signal
from qanom.feature_maps import FeatureMap
from qanom.protocols.base import Pilot, Request, SampledProtocol
from qanom.records import Block, Estimate, FidelityLaw, Shots


class PairProtocol(SampledProtocol):
    """Each shot is a hit or not, and an ideal device hits with `miss_rate + (1 - miss_rate) K`."""

    slots = "xy"
    mitigations = ("readout", "depolarizing")
    # The hit rate of orthogonal states.
    miss_rate: ClassVar[float]

    @abstractmethod
    def _shot_value(self, bits: np.ndarray, correction: np.ndarray) -> np.ndarray:
        """One shot's unbiased estimate of K.

        `bits` is (measured qubit, ...), and `correction[q, true, read]` undoes readout error.
        """

    @abstractmethod
    def _mixed_value(self, n_qubits: int) -> float:
        """The estimate that a fully depolarised circuit gives."""

    @property
    def _miss_value(self) -> float:
        """What a miss counts for, so that the mean over shots is K when a hit counts for 1."""
        return -self.miss_rate / (1 - self.miss_rate)

    def tally_width(self, n_qubits: int) -> int:
        return 1

    def tallied(self, shots: Shots, n_qubits: int) -> np.ndarray:
        ideal = np.broadcast_to(np.eye(2), (shots.n_qubits, 2, 2))
        return shots.sums(lambda bits: self._shot_value(bits, ideal)[..., None] > 0)

    def _fidelity_law(self, feature_map: FeatureMap, n_features: int) -> FidelityLaw:
        return FidelityLaw(feature_map.preparation(n_features), self.miss_rate, 1 - self.miss_rate)

    def forecast(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray]:
        """The rate of hits, with its binomial variance."""
        rate = self.miss_rate + (1 - self.miss_rate) * pilot.circuit_fidelity * pilot.fidelities()
        return rate, rate * (1 - rate) / self.shots

    def estimate(self, request: Request) -> Estimate:
        mean, variance = self._measure(request)
        if request.noisy and "depolarizing" in request.mitigations:
            return _undo_depolarizing(request, mean, variance, self._mixed_value(request.n_qubits))
        of_pairs, pair = Estimate.normal(mean, variance), request.pairs[2]
        return Estimate(
            mean[pair],
            lambda: of_pairs.stderr()[pair],
            lambda rng: (replicate[pair] for replicate in of_pairs.replicates(rng)),
        )

    def _measure(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's estimate and its variance, followed by those of an ideal diagonal entry."""
        n_pairs = len(request.plan.left)
        sums, counts = np.zeros((n_pairs, 2)), np.zeros(n_pairs)
        for block in request.blocks:
            sums[block.items] += self._levelled(block, request)
            counts[block.items] += block.shots.counts[:, 0]
        return np.append(sums[:, 0] / counts, 1.0), np.append(self._variance(sums, counts), 0.0)

    def _variance(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        # One imagined hit and one miss keep the error bar above zero when all shots agree.
        imagined = 1 + self._miss_value ** np.array([1, 2])
        first, second = ((sums + imagined) / (counts[:, None] + 2)).T
        return np.maximum(second - first**2, 0) / counts

    def _levelled(self, block: Block, request: Request) -> np.ndarray:
        """`_sum_values`, rescaled so that on the block's lane a row against itself gives 1.

        The depolarizing correction divides a pair's entry by its rows' diagonal entries. These run
        on different lanes, so the lanes' own losses must be taken out first.
        """
        sums = self._sum_values(block, request)[:, 0]
        if block.reference is None or "depolarizing" not in request.mitigations:
            return sums
        floor, counts = self._mixed_value(request.n_qubits), block.shots.counts[:, 0]
        own = self._sum_values(replace(block, shots=block.reference), request)[:, 0]
        taken = block.reference.counts[:, 0]
        variance = self._variance(own, taken)
        mean = own[:, 0] / taken + block.reference_error * np.sqrt(variance)
        gain = 1 / _survival(request, mean, variance, floor, "a lane")[0]
        shift, (first, second) = floor * (1 - gain), sums.T
        squares = gain**2 * second + 2 * gain * shift * first + shift**2 * counts
        return np.column_stack([gain * first + shift * counts, squares])

    def _sum_values(self, block: Block, request: Request) -> np.ndarray:
        """Sums of the shots' values and of their squares: (item, setting, 2)."""
        shots = block.shots
        if shots.form == "tally":
            return self._moments_of_hits(shots.data, shots)
        if (correction := request.readout_correction(block)) is None:
            return self._moments_of_hits(self.tallied(shots, request.n_qubits), shots)
        return self._corrected_moments(shots, correction)

    def _moments_of_hits(self, hits: np.ndarray, shots: Shots) -> np.ndarray:
        miss, hits = self._miss_value, hits.astype(float)
        return hits + (shots.counts[..., None] - hits) * np.array([miss, miss**2])

    def _corrected_moments(self, shots: Shots, correction: np.ndarray) -> np.ndarray:
        return shots.sums(lambda bits: self._shot_value(bits, correction)[..., None] ** [1, 2])


def _survival(
    request: Request, mean: np.ndarray, variance: np.ndarray, floor: float, whose: str
) -> np.ndarray:
    """The share of the signal above `floor` that noise leaves of rows against themselves.

    It raises an error if that cannot be told from zero.
    """
    signal, noise = mean - floor, np.sqrt(variance)
    if not request.is_redrawn and (lost := is_lost(signal, variance)).any():
        left, error = (np.median(each[lost]) / (1 - floor) for each in (signal, noise))
        if len(mean) > 1:
            whose = f"{lost.sum():,} of {len(mean):,} rows"
        raise lost_signal(
            f"A row has fidelity 1 with itself, of which only {left:.3f} ± {error:.3f} is left "
            f"for {whose}",
            "depolarizing",
            "Take fewer qubits or layers, better qubits or more shots",
        )
    return np.maximum(signal, noise) / (1 - floor)


def _undo_depolarizing(
    request: Request, mean: np.ndarray, variance: np.ndarray, floor: float
) -> Estimate:
    """K' = (K - (1 - lᵢlⱼ) f) / (lᵢlⱼ), with lᵢ² = (Kᵢᵢ - f) / (1 - f) and f the mixed value."""
    (pair_of_entry, diagonal), rows, columns = request.pairs[2:], request.rows, request.columns
    survival = _survival(request, mean[diagonal], variance[diagonal], floor, "a row")
    # The relative error of each lᵢ, which all entries of row i have in common.
    relative = np.sqrt(variance[diagonal]) / (2 * (1 - floor) * survival)
    both = np.sqrt(np.outer(survival[rows], survival[columns]))
    signal = (mean[pair_of_entry] - floor) / both
    value, own = signal + floor, np.sqrt(variance)[pair_of_entry] / both
    value[request.same], signal[request.same], own[request.same] = 1.0, 0.0, 0.0

    def stderr() -> np.ndarray:
        return np.sqrt(
            own**2 + signal**2 * np.add.outer(relative[rows] ** 2, relative[columns] ** 2)
        )

    def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
        while True:
            draws = rng.standard_normal(len(mean))
            losses = relative * draws[diagonal]
            shared = np.add.outer(losses[rows], losses[columns])
            yield value + own * draws[pair_of_entry] - signal * shared

    return Estimate(value, stderr, replicates)
