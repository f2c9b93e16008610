"""A one-class SVM on the Nyström approximation of a kernel."""

from __future__ import annotations

import numpy as np

from qanom.detectors.base import Detector, MeasuredBlock
from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.expansion import Expansion, check_svm
from qanom.detectors.landmarks import LANDMARK_RULES, centroids, disc_coreset, remembered
from qanom.detectors.rounds import Blocks
from qanom.detectors.streaming import fit_linear_svm
from qanom.kernels import QuantumKernel
from qanom.limits import check_choice, check_count


@with_shared_entries
class NystromOneClassSVM(Detector):
    """Measures every row against m landmarks only, so pairwise protocols cost n m circuits.

    With the landmarks' matrix V Λ Vᵀ, a row's features are K(x, landmarks) V Λ^(-1/2). Shot noise
    σ on the entries gives false eigenvalues up to 2 σ √m, so directions below that are dropped.

    Args:
        kernel: A `QuantumKernel`. By default the inversion test on `IQPFeatureMap`.
        n_landmarks: m.
        landmark_rule: "uniform" draws training rows at random. "kmeans" takes the centroids of
            their angles. "disc" draws half of them, and takes the rest as centroids of a sample
            that favours rows far from those (Hajibabaee et al., 2021).
        random_state: The seed of the hold-out and the landmarks.

    Attributes:
        expansion_: The fitted weights, with the angles of the landmarks that they belong to.
        landmarks_: The positions in X of the landmarks that are rows. Centroids are not.
        landmark_angles_: The angles of all of them, those rows first.
        noise_floor_: The eigenvalue below which a direction is dropped.
        rank_: The number of directions above it.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(200, 3))
        >>> detector = NystromOneClassSVM(n_landmarks=20, landmark_rule="disc").fit(rows)
        >>> detector.predict([[0, 0, 0], [0, 9, 0]])
        array([ 1, -1])
    """

    name = "nystrom"
    default_protocol = "inversion"

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.1,
        n_qubits: int | None = None,
        *,
        n_landmarks: int = 100,
        landmark_rule: str = "uniform",
        preprocessing: str | None = None,
        training: str = "auto",
        false_alarm_rate: float | None = 0.05,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.n_qubits = n_qubits
        self.n_landmarks = n_landmarks
        self.landmark_rule = landmark_rule
        self.preprocessing = preprocessing
        self.training = training
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state

    def _check(self, n_train: int) -> None:
        check_count("n_landmarks", self.n_landmarks, 1, 100_000)
        check_choice("landmark_rule", self.landmark_rule, LANDMARK_RULES)
        check_svm(min(self.n_landmarks, n_train), "none")

    def _fit_encoding(self, X: np.ndarray, order: np.ndarray, width: int, n_held_out: int) -> None:
        super()._fit_encoding(X, order, width, n_held_out)
        count, rule = len(self.training_rows_), self.landmark_rule
        shuffled = self._chosen(
            "landmarks", [count], lambda rng: rng([self.random_state, 2]).permutation(count)
        )
        wanted = int(self.n_landmarks)
        shares = {"uniform": wanted, "kmeans": 0, "disc": max(wanted // 2, 1)}
        drawn = shuffled[: shares[rule] if wanted < count else count]
        self.landmarks_ = self.training_rows_[drawn]
        self.landmark_angles_ = self._view_of(X[self.landmarks_], 0)
        if len(drawn) == min(wanted, count):
            return

        def choose(angles: np.ndarray, rng: np.random.Generator) -> dict[str, tuple]:
            if rule == "disc":
                angles = disc_coreset(angles, drawn, wanted - len(drawn), rng)
            return {
                "centroid": (("landmark", "angle"), centroids(angles, wanted - len(drawn), rng))
            }

        stored = remembered(self, X, {"choice": rule, "sizes": [wanted]}, choose)
        self.landmark_angles_ = np.vstack([self.landmark_angles_, stored["centroid"]])

    def _training_blocks(self, X: np.ndarray) -> Blocks:
        angles, landmarks = self._view_of(X[self.training_rows_], 0), self.landmark_angles_
        return [(angles[self._shuffled(len(angles))], landmarks), (landmarks, None)]

    def _scoring_blocks(self, conditioned: np.ndarray) -> Blocks:
        return [(self.encoding_.angles(conditioned), self.landmark_angles_)]

    def _fit(self, conditioned: np.ndarray) -> float:
        angles, landmarks = self.encoding_.angles(conditioned), self.landmark_angles_
        estimate = self.kernel_.block(landmarks)
        eigenvalues, vectors = np.linalg.eigh(estimate.value)
        noise = np.sqrt(np.mean(np.nan_to_num(estimate.shot_noise(), posinf=1.0) ** 2))
        self.noise_floor_ = max(2 * noise * np.sqrt(len(landmarks)), 1e-9 * eigenvalues[-1])
        kept = eigenvalues >= min(self.noise_floor_, eigenvalues[-1])
        basis = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        self.rank_ = basis.shape[1]
        weights, boundary = fit_linear_svm(
            lambda block: self.kernel_(block, landmarks) @ basis,
            angles[self._shuffled(len(angles))],
            len(landmarks),
            self.nu,
            self.random_state,
        )
        self.expansion_ = Expansion(landmarks, basis @ weights)
        return boundary

    def planned_blocks(self) -> list[MeasuredBlock]:
        return [MeasuredBlock(self.landmarks_, self.landmarks_)] if len(self.landmarks_) else []

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        angles = self.encoding_.angles(conditioned)
        return self.expansion_.evaluate(self.kernel_, angles, n_replicates, rng)
