"""Randomized measurements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.core.limits import (
    MAX_OVERLAP_QUBITS,
    MAX_QUBITS,
    MAX_SETTINGS,
    MAX_SHOTS_PER_CIRCUIT,
    check_choice,
    check_count,
    check_memory,
)
from qanom.errors import QanomError
from qanom.measurements.packed import checked_qubits
from qanom.protocols.base import Pilot, Request
from qanom.protocols.local_bases import LocalBasisProtocol, axes_of_values, values_of_axes
from qanom.protocols.projected import (
    DEFAULT_GAMMA,
    check_gamma,
    gaussian_estimate,
    measure_qubits,
)
from qanom.protocols.randomized.correlators import Correlators
from qanom.protocols.randomized.cross import MAX_DENSE_QUBITS, CrossCorrelation
from qanom.protocols.randomized.designs import DESIGNS, Frames, draw_axes
from qanom.protocols.randomized.features import MAX_SHADOW_QUBITS, Embedded, shadow_embedding
from qanom.records import Estimate

ESTIMATORS = ("cross", "shadow", "projected")


def check_overlap_width(n_qubits: int) -> None:
    if n_qubits > MAX_OVERLAP_QUBITS:
        raise QanomError(
            f"Overlaps of more than {MAX_OVERLAP_QUBITS} qubits are only noise. Take a subset of "
            "the qubits, or a kernel of marginals such as the projected one."
        )


@dataclass(eq=False, repr=False)
class RandomizedMeasurements(LocalBasisProtocol):
    """Measures every point in the same random local bases: `settings` circuits a point.

    Kᵢⱼ = tr(ρᵢ ρⱼ) is the mean over settings of pᵢᵀ W pⱼ, with W[s, s'] = D (-2)^(-Hamming(s, s')).
    Where both sides are the same shots it is (s X - D) / (s - 1), which is unbiased. Purity
    mitigation gives Kᵢⱼ / √(Pᵢ Pⱼ).

    Args:
        settings: Bases a point. Orthogonal arrays do best at powers of three.
        shots: Shots a setting.
        design: "haar" (independent), "pauli" (random X, Y, Z), or "orthogonal" (an orthogonal
            array in a Haar frame). "auto" takes the last.
        estimator: "cross" (the formula above), "shadow" (classical shadows) or "projected".
        qubits: A subset of the qubits, for the kernel of their reduced states.
        gamma: The bandwidth of the "projected" estimator.

    The last three only change how the shots are read, so they need no new ones.

    Example:
        >>> from qanom import QuantumKernel
        >>> found = QuantumKernel(protocol=RandomizedMeasurements(9, 1000)).estimate([[0.3, 0.5]])
        >>> bool(abs(found.purity - 1) < 4 * found.purity_stderr)
        True
    """

    name = "randomized"
    mitigations = ("readout", "purity")

    settings: int = 81
    shots: int = 333
    design: str = "auto"
    estimator: str = "cross"
    qubits: Sequence[int] | None = None
    gamma: float = DEFAULT_GAMMA

    @property
    def n_settings(self) -> int:
        return int(self.settings)

    @property
    def _design(self) -> str:
        return "orthogonal" if self.design == "auto" else self.design

    def check(self) -> None:
        check_count("shots", self.shots, 2, MAX_SHOTS_PER_CIRCUIT)
        check_count("settings", self.settings, 1, MAX_SETTINGS)
        check_choice("design", self.design, DESIGNS)
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_gamma(self.gamma)
        if self.qubits is not None:
            checked_qubits(self.qubits, MAX_QUBITS)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"design": self._design}

    def default_mitigations(self) -> tuple[str, ...]:
        # A reduced state is mixed without any noise, so its purity is no error to divide out.
        return self.mitigations if self.qubits is None else ("readout",)

    def setting_values(self, n_qubits: int, count: int, seed: int) -> np.ndarray:
        return values_of_axes(draw_axes(self._design, n_qubits, count, seed))

    def _subset(self, n_qubits: int) -> list[int]:
        return sorted(checked_qubits(self.qubits, n_qubits))

    def _axes(self, request: Request) -> np.ndarray:
        axes = axes_of_values(request.measurements.settings(self.n_settings))
        return axes[:, self._subset(request.n_qubits)]

    def forecast(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray] | None:
        """Only the cross estimator on all qubits has one."""
        if self.estimator != "cross" or self.qubits is not None:
            return None
        overlaps = pilot.circuit_fidelity**2 * pilot.fidelities()
        of_one_side = (1 + 1.5**pilot.n_qubits * overlaps) / self.shots
        of_both = 2.5**pilot.n_qubits / self.shots**2
        return overlaps, (of_both + 2 * of_one_side) / self.n_settings

    def estimate(self, request: Request) -> Estimate:
        if self.estimator == "projected":
            return gaussian_estimate(request, *self.coordinates(request), self.gamma)
        qubits = self._subset(request.n_qubits)
        check_overlap_width(len(qubits))
        if self.estimator == "shadow":
            return self._embedded(request).kernel()
        return CrossCorrelation(request, qubits, self._known_design(request)).estimate()

    def _known_design(self, request: Request) -> str | None:
        """None for imported shots, which have no angles. They get plain standard errors."""
        return self._design if request.points.angles.shape[1] else None

    def n_explicit_features(self, n_qubits: int) -> int | None:
        width = len(self._subset(n_qubits))
        return {"cross": self.n_settings << width, "shadow": 4**width}.get(self.estimator)

    def features(self, request: Request) -> Estimate:
        return self._embedded(request).features()

    def _embedded(self, request: Request) -> Embedded:
        n_qubits, shadow = request.n_qubits, self.estimator == "shadow"
        qubits, most = self._subset(n_qubits), MAX_SHADOW_QUBITS if shadow else MAX_DENSE_QUBITS
        if len(qubits) > most:
            raise QanomError(
                f"Explicit features of the {self.estimator} estimator fit for {most} qubits, not "
                f"{len(qubits)}. Take a subset of the qubits, or the cross estimator's kernel."
            )
        each = 4 * (self.n_settings << len(qubits)) + 2 * (self.n_explicit_features(n_qubits) or 0)
        check_memory(8 * each * len(request.points), "This kernel", "Take fewer rows or qubits.")
        frames = Frames.of(self._design, n_qubits, self.n_settings).on(qubits)
        embed = shadow_embedding(self._axes(request), frames) if shadow else Correlators.features
        return Embedded(request, qubits, self._known_design(request), embed)

    @property
    def has_coordinates(self) -> bool:
        return self.estimator == "projected"

    def coordinates(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Each qubit's Bloch vector is the least-squares fit to its ⟨Z⟩ over the settings."""
        axes = self._axes(request).transpose(1, 0, 2)
        if (np.linalg.matrix_rank(axes, tol=1e-6) < 3).any():
            raise QanomError(
                "The projected estimator needs three axes a qubit: take more settings."
            )
        qubits, solve = self._subset(request.n_qubits), np.linalg.pinv(axes)
        measured, variance = measure_qubits(request, qubits)
        bloch, variance = (
            np.einsum("qau,puq->pqa", matrix, values).reshape(len(values), -1)
            for matrix, values in ((solve, measured), (solve**2, variance))
        )
        return bloch, variance
