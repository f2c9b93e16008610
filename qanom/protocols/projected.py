"""The projected kernel."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from qanom.core.limits import check_choice
from qanom.devices.calibration.signal import lost_signal
from qanom.errors import QanomError
from qanom.measurements.packed import EIGENVALUES
from qanom.protocols.base import Pilot, Request
from qanom.protocols.local_bases import LocalBasisProtocol, values_of_axes
from qanom.records import Block, Estimate, Shots

# At the automatic scale, typical rows then have K near 0.05, so a score reflects its neighbours.
DEFAULT_GAMMA = 5.0


@dataclass(eq=False, repr=False)
class ProjectedKernel(LocalBasisProtocol):
    """Measures every qubit in the X, Y and Z bases, or some of them: a circuit a basis and point.

    K(i, j) = exp(-γ Σ (⟨P_q⟩ᵢ - ⟨P_q⟩ⱼ)²), over qubits q and bases P. At γ = 1/4, with all three,
    it agrees with the fidelity for nearby product states. The sum is estimated without bias.

    Args:
        shots: Shots a basis. With None the expectation values are simulated, without any noise.
        gamma: γ. It changes only how the shots are read.
        bases: Letters of "XYZ".

    Example:
        >>> ProjectedKernel(bases="YZ").n_settings
        2
    """

    name = "projected"
    mitigations = ("readout",)

    shots: int | None = 250  # type: ignore[assignment]
    gamma: float = DEFAULT_GAMMA
    bases: str = "XYZ"

    @property
    def n_settings(self) -> int:
        return len(self.bases)

    def setting_numbers(self) -> np.ndarray:
        return np.sort(["XYZ".index(basis) for basis in self.bases])

    def check(self) -> None:
        if self.takes_shots:
            super().check()
        check_gamma(self.gamma)
        check_choice("bases", self.bases, ("X", "Y", "Z", "XY", "XZ", "YZ", "XYZ"))

    def setting_values(self, n_qubits: int, count: int, seed: int) -> np.ndarray:
        return values_of_axes(np.repeat(np.eye(3)[:count, None, :], n_qubits, axis=1))

    def tally_width(self, n_qubits: int) -> int:
        return n_qubits

    def tallied(self, shots: Shots, n_qubits: int) -> np.ndarray:
        return shots.ones()

    @property
    def has_coordinates(self) -> bool:
        return True

    def coordinates(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        if request.bloch_vectors is None:
            bloch, variance = measure_qubits(request, list(range(request.n_qubits)))
        else:
            bloch = request.bloch_vectors().mT[:, self.setting_numbers()]
            variance = np.zeros(bloch.shape)
        return bloch.reshape(len(bloch), -1), variance.reshape(len(bloch), -1)

    def forecast(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray]:
        """The squared distances between the rows' expectation values."""
        vectors = pilot.bloch_vectors()[..., self.setting_numbers()]
        # An error spoils a few qubits' values, and leaves the others.
        vectors = pilot.circuit_fidelity ** (1 / pilot.n_qubits) * vectors.reshape(len(vectors), -1)
        variance = (1 - vectors**2) / self.shots
        squares, noise = (vectors[:, None] - vectors) ** 2, variance[:, None] + variance
        return squares.sum(axis=2), (4 * squares * noise + 2 * noise**2).sum(axis=2)

    def estimate(self, request: Request) -> Estimate:
        return gaussian_estimate(request, *self.coordinates(request), self.gamma)


def check_gamma(gamma: object) -> None:
    if not (isinstance(gamma, numbers.Real) and 0 < float(gamma) < np.inf):
        raise QanomError(f"gamma must be a positive number, not {gamma!r}.")


def measure_qubits(request: Request, qubits: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Those qubits' ⟨Z⟩ under each setting, and its variance: (point, setting, qubit)."""
    plan = request.plan
    shape = (len(request.points), len(plan.settings), len(qubits))
    total, variance, counts = np.zeros(shape), np.zeros(shape), np.zeros((*shape[:2], 1))
    for block in request.blocks:
        shots, taken = block.shots, block.shots.counts[..., None].astype(float)
        ones = shots.data.astype(float) if shots.form == "tally" else shots.ones()
        ones, (if_zero, if_one) = ones[..., qubits], _eigenvalues(request, block, qubits)
        where, rate = np.ix_(block.items, block.settings), (ones + 1) / (taken + 2)
        total[where] += if_zero * (taken - ones) + if_one * ones
        variance[where] += (if_zero - if_one) ** 2 * taken * rate * (1 - rate)
        counts[where] += taken
    return total / counts, variance / counts**2


def _eigenvalues(request: Request, block: Block, qubits: list[int]) -> np.ndarray:
    """What a 0 and a 1 count for: +1 and -1, corrected for readout and for the lane's gates."""
    if (correction := request.readout_correction(block, qubits)) is None:
        return EIGENVALUES
    corrected = (EIGENVALUES @ correction).T
    if block.response is None:
        return corrected
    scale, offset = (part[..., qubits] for part in block.response)
    if np.isnan(scale).any():
        raise lost_signal(
            f"Qubit {qubits[np.isnan(scale).argmax()]} of a lane shows none of a known row's "
            "signal",
            "readout",
            "Exclude that lane's qubits",
        )
    return (corrected[:, None] - offset) / scale


def gaussian_estimate(
    request: Request, features: np.ndarray, variance: np.ndarray, gamma: float
) -> Estimate:
    """exp(-γ |fᵢ - fⱼ|²) for features f (point, feature) with independent errors.

    Noise lengthens every distance by its variance, which is taken off again.
    """
    rows, columns = request.rows, request.columns

    def kernel(features: np.ndarray, excess: np.ndarray) -> np.ndarray:
        # cdist sums each entry alone, so no entry depends on the rows that come with it.
        squares = cdist(features[rows], features[columns], "sqeuclidean")
        squares -= np.add.outer(excess[rows], excess[columns])
        return np.exp(-gamma * np.maximum(squares, 0))

    def stderr() -> np.ndarray:
        spread = np.zeros_like(value)
        for feature, noise in zip(features.T, variance.T, strict=True):
            both = np.add.outer(noise[rows], noise[columns])
            spread += 4 * np.subtract.outer(feature[rows], feature[columns]) ** 2 * both
        # The exponent is normal, so K is log-normal. Nothing in [0, 1] spreads by more than 1/2.
        growth = np.exp(np.minimum(gamma**2 * spread, 300))
        return np.minimum(value * np.sqrt(growth * (growth - 1)), 0.5)

    def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
        noise = np.sqrt(variance)
        while True:
            yield kernel(features + noise * rng.standard_normal(features.shape), 2 * excess)

    excess = variance.sum(axis=1)
    value = kernel(features, excess)
    return Estimate(value, stderr, replicates)
