"""The inversion test."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qanom.core.limits import MAX_QUBITS, check_count
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.measurements import Measurements
from qanom.measurements.loops import MAX_HISTOGRAM_BITS
from qanom.protocols.base import Pilot, Request
from qanom.protocols.pairwise import PairProtocol
from qanom.records import Block, Estimate, Shots

if TYPE_CHECKING:
    import cirq

_WIDEST_WITHOUT_TOLERANCE = 12
# No tolerance is needed if a row against itself is all zero in this share, or number, of shots.
_SERVING_SHARE, _SERVING_HITS = 0.25, 200
# Otherwise the tolerance takes in this share of them.
_TOLERATED_SHARE = 0.4


@dataclass(eq=False, repr=False)
class InversionTest(PairProtocol):
    """Prepares x, undoes y and measures all qubits: one circuit a pair.

    K is the share of all-zero outcomes, with variance K (1 - K) / shots.

    On a wide, noisy register hardly any shot is all zero. With a tolerance d, outcomes with at most
    d ones count too (Agliardi et al., arXiv:2412.07915), in place of a readout correction. That
    kernel is wider than the fidelity, and may be indefinite.

    Args:
        shots: Shots a pair of rows.
        tolerance: d. It only changes how the shots are read. "auto" is 0 on up to 12 qubits, and
            wherever rows against themselves give a quarter of their shots, or 200, all zero.
            Otherwise it is the least d that takes in 40% of those shots.

    Example:
        >>> from qanom import IQPFeatureMap, QuantumKernel
        >>> round(QuantumKernel(IQPFeatureMap(1), InversionTest(10_000))([0.0], [np.pi / 2]), 1)
        0.5
    """

    name = "inversion"
    miss_rate = 0.0

    shots: int = 1000
    tolerance: int | Literal["auto"] = "auto"

    @property
    def _flips(self) -> int:
        return 0 if self.tolerance == "auto" else int(self.tolerance)

    def check(self) -> None:
        super().check()
        if self.tolerance != "auto":
            check_count('tolerance, unless it is "auto",', self.tolerance, 0, MAX_QUBITS)

    def is_settled(self, n_qubits: int, noisy: bool) -> bool:
        return self.tolerance != "auto" or not noisy or n_qubits <= _WIDEST_WITHOUT_TOLERANCE

    def reads_outcomes(self, n_qubits: int, noisy: bool) -> bool:
        return bool(self._flips) or not self.is_settled(n_qubits, noisy)

    def choices(self, request: Request) -> dict[str, Any]:
        plan = request.plan
        diagonal = [
            block.shots.take(own, slice(None))
            for block in request.blocks
            if (own := (plan.left == plan.right)[block.items]).any()
        ]
        if any(shots.form == "tally" for shots in diagonal):
            return {"tolerance": 0}

        def share(flips: int) -> float:
            within = sum(shots.n_within(flips).sum() for shots in diagonal)
            return within / sum(shots.counts.sum() for shots in diagonal)

        if share(0) >= min(_SERVING_SHARE, _SERVING_HITS / self.shots):
            return {"tolerance": 0}
        return {"tolerance": bisect_left(range(request.n_qubits), _TOLERATED_SHARE, key=share)}

    def forecast(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray]:
        if self.reads_outcomes(pilot.n_qubits, noisy=True):
            # The tolerance also lets shots with a few errors count.
            pilot = replace(pilot, circuit_fidelity=max(pilot.circuit_fidelity, _TOLERATED_SHARE))
        return super().forecast(pilot)

    def estimate(self, request: Request) -> Estimate:
        if 2 * self._flips >= request.n_qubits:
            raise QanomError(
                f"With a tolerance of {self._flips} on {request.n_qubits} qubits, random bits pass "
                "as often as not. Take a lower --tolerance, or fewer or better qubits."
            )
        return super().estimate(request)

    def _sum_values(self, block: Block, request: Request) -> np.ndarray:
        if not self._flips:
            return super()._sum_values(block, request)
        if block.shots.form == "tally":
            raise QanomError(
                "These shots were kept as counts of all-zero outcomes, so they allow no "
                "tolerance. Take --tolerance 0, or a new run with --keep bitstrings."
            )
        return self._moments_of_hits(block.shots.n_within(self._flips)[..., None], block.shots)

    def _layout(
        self, feature_map: FeatureMap, n_features: int
    ) -> tuple[cirq.Circuit, list[cirq.LineQubit]]:
        import cirq

        undo = cirq.inverse(feature_map.circuit(n_features, "y"), None)
        if undo is None:
            raise QanomError(
                "The inversion test undoes the feature map, and Cirq cannot invert one of its "
                "gates. Give that gate a __pow__ method, or take another protocol."
            )
        qubits = cirq.LineQubit.range(feature_map.n_qubits(n_features))
        return feature_map.circuit(n_features, "x") + undo, qubits

    def tallied(self, shots: Shots, n_qubits: int) -> np.ndarray:
        return shots.n_within(0)[..., None]

    def _corrected_moments(self, shots: Shots, correction: np.ndarray) -> np.ndarray:
        if isinstance(shots, Measurements) and shots.n_qubits > MAX_HISTOGRAM_BITS:
            return shots.product_moments(correction[:, 0])
        return super()._corrected_moments(shots, correction)

    def _shot_value(self, bits: np.ndarray, correction: np.ndarray) -> np.ndarray:
        factors = (matrix[0, bit] for matrix, bit in zip(correction, bits, strict=True))
        return np.asarray(math.prod(factors))

    def _mixed_value(self, n_qubits: int) -> float:
        return sum(math.comb(n_qubits, ones) for ones in range(self._flips + 1)) / 2**n_qubits
