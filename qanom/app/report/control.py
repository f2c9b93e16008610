"""The control of every comparison: the same encoding and scorer on the angles themselves."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.kernel_approximation import RBFSampler

from qanom.app.datasets import Split
from qanom.detectors import Detector
from qanom.detectors.blocks import row_blocks
from qanom.feature_maps import FeatureMap
from qanom.kernels import QuantumKernel
from qanom.protocols import Protocol
from qanom.protocols.base import Request
from qanom.records import Estimate
from qanom.store import MemoryStore

NO_CIRCUIT = "No circuit"

# Nearby states have the fidelity exp(-θ² / 4), where θ is the angle between their Bloch vectors.
_OF_FIDELITIES = 0.25
_RANDOM_FEATURES = 2000


class _Angles(FeatureMap):
    """It has a detector encode rows as for another map, and has no circuit."""

    def __init__(self, scale: float | str, turn: float, width: int | None) -> None:
        self.scale = scale
        self.turn = turn
        self.width = width

    def sensitivity(self) -> float:
        return self.turn

    def fixed_width(self) -> int | None:
        return self.width

    def circuit(self, n_features: int, slot: str = "x") -> NoReturn:
        raise NotImplementedError

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return angles


class _Gaussian(Protocol):
    """exp(-γ |θ - θ'|²), with θ the radians by which each angle would have turned its qubit."""

    def __init__(self, turn: float, gamma: float, as_vectors: bool) -> None:
        self.turn = turn
        self.gamma = gamma
        self.as_vectors = as_vectors

    @property
    def has_coordinates(self) -> bool:
        return self.as_vectors

    def coordinates(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        return self.turn * request.points.angles, np.zeros(request.points.angles.shape)

    def estimate(self, request: Request) -> Estimate:
        turns, _ = self.coordinates(request)
        squares = cdist(turns[request.rows], turns[request.columns], "sqeuclidean")
        return Estimate.exact(np.exp(-self.gamma * squares))

    def n_explicit_features(self, n_qubits: int) -> int:
        return _RANDOM_FEATURES

    def features(self, request: Request) -> Estimate:
        sampler = RBFSampler(gamma=self.gamma, n_components=_RANDOM_FEATURES, random_state=0)
        return Estimate.exact(sampler.fit_transform(self.coordinates(request)[0]))


def control_scores(detector: Detector, split: Split) -> np.ndarray:
    """Anomaly scores of the test rows. The twin finds the fitted encoding in the store."""
    given, twin = detector.build_kernel(), clone(detector)
    protocol: Any = given.protocol
    turn = float(given.feature_map.sensitivity())
    gamma = protocol.gamma if protocol.has_coordinates else _OF_FIDELITIES
    twin.kernel = QuantumKernel(
        _Angles(given.feature_map.scale, turn, given.feature_map.fixed_width()),
        _Gaussian(turn, gamma, protocol.has_coordinates),
        None,
        MemoryStore(detector.kernel_.lab.store),
    )
    twin.false_alarm_rate = twin.false_alarm_rate and 0.5  # only its ranking is used
    twin.fit(split.train.features, times=split.train.times)
    # Whether these are the training rows is decided for all of them, and not block by block.
    twin.training = twin.training_for(rows := split.test.features)
    return -np.concatenate([twin.score_samples(part) for part in row_blocks(rows, rows.shape[1])])
