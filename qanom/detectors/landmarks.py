"""One-class SVMs that measure each row against a few landmarks, and not against all rows.

Landmarks are chosen from the rows' angles alone, so that all circuits are known before any shot.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances_argmin_min

from qanom.core.declaring import with_parameters
from qanom.core.identity import digest
from qanom.core.limits import check_choice, check_count
from qanom.detectors.base import Detector
from qanom.detectors.blocks import row_blocks
from qanom.detectors.expansion import Expansion, check_svm, fit_linear_svm
from qanom.detectors.rounds import Blocks, MeasuredBlock
from qanom.records import Estimate
from qanom.store import Document

LANDMARK_RULES = ("uniform", "kmeans", "disc")

# DISC clusters this share of the rows, and draws them half by distance and half evenly.
_CORESET_SHARE, _BY_DISTANCE = 0.1, 0.5
_MOST_CLUSTERED = 20_000
# Of a cluster's columns, this share are rows of its own. Its basis has at most this share of that
# many vectors, so that the least squares for the inner matrix stay well conditioned.
_OWN_SHARE = 0.75


@with_parameters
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

    _: KW_ONLY
    n_landmarks: int = 100
    landmark_rule: str = "uniform"

    def _check(self, n_train: int) -> None:
        check_count("n_landmarks", self.n_landmarks, 1, 100_000)
        check_choice("landmark_rule", self.landmark_rule, LANDMARK_RULES)
        check_svm(min(self.n_landmarks, n_train))

    def _fit_encoding(self, X: np.ndarray, times: Any, settings: dict[str, Any]) -> None:
        super()._fit_encoding(X, times, settings)
        count, rule = len(self.training_rows_), self.landmark_rule
        shuffled = self._permutation("landmarks", count, 2)
        wanted = int(self.n_landmarks)
        shares = {"uniform": wanted, "kmeans": 0, "disc": max(wanted // 2, 1)}
        drawn = shuffled[: shares[rule] if wanted < count else count]
        self.landmarks_ = self.training_rows_[drawn]
        self.landmark_angles_ = self.encoding_.encode(X[self.landmarks_])
        if not (missing := min(wanted, count) - len(drawn)):
            return

        def choose(angles: np.ndarray, rng: np.random.Generator) -> dict[str, tuple]:
            if rule == "disc":
                angles = disc_coreset(angles, drawn, missing, rng)
            return {"centroid": (("landmark", "angle"), _centroids(angles, missing, rng))}

        stored = _remembered(self, X, {"choice": rule, "sizes": [wanted]}, choose)
        self.landmark_angles_ = np.vstack([self.landmark_angles_, stored["centroid"]])

    def _training_blocks(self, X: np.ndarray) -> Blocks:
        angles, landmarks = self.encoding_.encode(X[self.training_rows_]), self.landmark_angles_
        return [(angles[self._permutation("order", len(angles))], landmarks), (landmarks, None)]

    def _scoring_blocks(self, conditioned: np.ndarray) -> Blocks:
        return [(self.encoding_.angles(conditioned), self.landmark_angles_)]

    def _fit(self, conditioned: np.ndarray) -> float:
        angles, landmarks = self.encoding_.angles(conditioned), self.landmark_angles_
        estimate = self.kernel_.block(landmarks)
        eigenvalues, vectors = np.linalg.eigh(estimate.value)
        noise = _typical_noise(estimate)
        self.noise_floor_ = max(2 * noise * np.sqrt(len(landmarks)), 1e-9 * eigenvalues[-1])
        kept = eigenvalues >= min(self.noise_floor_, eigenvalues[-1])
        basis = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        self.rank_ = basis.shape[1]
        weights, boundary = fit_linear_svm(
            lambda block: self.kernel_(block, landmarks) @ basis,
            angles[self._permutation("order", len(angles))],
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


@with_parameters
class BlockBasisOneClassSVM(Detector):
    """Measures a row against a few columns that suit its cluster (Wang et al., arXiv:1505.00398).

    k-means splits the rows, and K ≈ U C Uᵀ with one diagonal block of U for each cluster. Uᵢ holds
    the left singular vectors, above the shot noise, of cluster i against its m columns. From the
    sampled rows Iᵢ of each cluster, Cᵢⱼ = Uᵢ[Iᵢ]⁺ K[Iᵢ, Iⱼ] Uⱼ[Iⱼ]⁺ᵀ. So the rank can reach about
    k m / 2 for m circuits a row, where Nyström's is at most m. A new row joins the nearest cluster.

    Wang et al. choose rows and columns by pivoting on entries already computed. Here k-means++
    seeding on the angles chooses them, so that all circuits are known before the first shot.

    Args:
        kernel: A `QuantumKernel`. By default the inversion test on `IQPFeatureMap`.
        n_clusters: k.
        n_landmarks: m, the columns that a row meets. Three quarters are from its own cluster.
        random_state: The seed of the hold-out, the clusters and the columns.

    Attributes:
        landmarks_: The positions in X of the sampled rows of all clusters.
        centers_: The angles of the clusters' centres.
        ranks_: The size of each cluster's basis.
        expansions_: For each cluster, the fitted weights of its columns.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(200, 3))
        >>> BlockBasisOneClassSVM(n_landmarks=20).fit(rows).predict([[0, 0, 0], [0, 9, 0]])
        array([ 1, -1])
    """

    name = "block-basis"

    _: KW_ONLY
    n_clusters: int = 4
    n_landmarks: int = 80

    def _check(self, n_train: int) -> None:
        check_count("n_clusters", self.n_clusters, 1, 1000)
        check_count("n_landmarks", self.n_landmarks, 1, 100_000)
        check_svm(min(self.n_clusters * self.n_landmarks, n_train))

    def _fit_encoding(self, X: np.ndarray, times: Any, settings: dict[str, Any]) -> None:
        super()._fit_encoding(X, times, settings)
        facts = {"choice": self.name, "sizes": [int(self.n_clusters), int(self.n_landmarks)]}
        stored = _remembered(self, X, facts, self._sample)
        self.centers_, self._sampled = stored["center"], stored["position"]
        self.landmarks_ = self.training_rows_[self._sampled]
        self._landmarks = self.encoding_.encode(X[self.landmarks_])
        self._columns = [self._landmarks[columns] for columns in stored["column"]]

    def _sample(self, angles: np.ndarray, rng: np.random.Generator) -> dict[str, tuple]:
        # Clusters with fewer rows than columns would save nothing.
        count = min(self.n_clusters, max(len(angles) // self.n_landmarks, 1))
        centers = _centroids(angles, count, rng)
        centers = centers[np.unique(_nearest(angles, centers))]
        from sklearn.cluster import kmeans_plusplus

        cluster, most, sampled = _nearest(angles, centers), self.n_landmarks, []
        for members in (np.flatnonzero(cluster == c) for c in range(len(centers))):
            members = members[np.unique(angles[members], axis=0, return_index=True)[1]]
            size = min(len(members), most if len(centers) == 1 else int(np.ceil(_OWN_SHARE * most)))
            seeded = kmeans_plusplus(angles[members], size, random_state=rng.integers(2**32))[1]
            sampled.append(members[np.unique(seeded)])
        position = rng.permutation(np.concatenate(sampled))
        foreign = cluster[position] != np.arange(len(centers))[:, None]
        return {
            "center": (("cluster", "angle"), centers),
            "position": (("position",), position),
            "column": (("cluster", "rank"), np.argsort(foreign, axis=1, kind="stable")[:, :most]),
        }

    def planned_blocks(self) -> list[MeasuredBlock]:
        """It has no reference rows, since each cluster has columns of its own."""
        return [MeasuredBlock(self.landmarks_, self.landmarks_[:0])]

    def _clusters(self, angles: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """The positions of each cluster's rows, where it has any, and its number."""
        cluster = _nearest(angles, self.centers_)
        return [(np.flatnonzero(cluster == number), number) for number in np.unique(cluster)]

    def _training_blocks(self, X: np.ndarray) -> Blocks:
        return [(self._landmarks, None), *self._blocks_to_score(X[self.training_rows_])]

    def _scoring_blocks(self, conditioned: np.ndarray) -> Blocks:
        angles = self.encoding_.angles(conditioned)
        return [(angles[rows], self._columns[number]) for rows, number in self._clusters(angles)]

    def _fit(self, conditioned: np.ndarray) -> float:
        angles, inner = self.encoding_.angles(conditioned), self.kernel_.block(self._landmarks)
        noise = _typical_noise(inner)
        cluster, bases, parts = _nearest(angles, self.centers_), [], []
        for number, columns in enumerate(self._columns):
            blocks = row_blocks(angles[cluster == number], len(columns))
            entries = np.vstack([self.kernel_(block, columns) for block in blocks])
            left, singular, right = np.linalg.svd(entries, full_matrices=False)
            floor = max(noise * np.sqrt(entries.shape).sum(), 1e-7 * singular[0])
            n_own = np.count_nonzero(cluster[self._sampled] == number)
            most = n_own if n_own == len(entries) else _OWN_SHARE * n_own
            rank = max(int(min(np.count_nonzero(singular > floor), most)), 1)
            bases.append(right[:rank].T / np.maximum(singular[:rank], 1e-300))
            parts.append(left[:, :rank])
        self.ranks_ = np.array([part.shape[1] for part in parts])
        # Each row's coordinates in its own cluster's basis, then zeros.
        own = np.zeros((len(angles), self.ranks_.max()))
        for number, part in enumerate(parts):
            own[cluster == number, : part.shape[1]] = part

        def coordinates(rows: np.ndarray) -> np.ndarray:
            spread = [
                own[rows, :rank] * (cluster[rows, None] == c) for c, rank in enumerate(self.ranks_)
            ]
            return np.hstack(spread)

        solve = np.linalg.pinv(coordinates(self._sampled))
        values, vectors = np.linalg.eigh(solve @ inner.value @ solve.T)
        root = vectors * np.sqrt(np.maximum(values, 0))
        weights, boundary = fit_linear_svm(
            lambda rows: coordinates(rows) @ root,
            self._permutation("order", len(angles)),
            len(root),
            self.nu,
            self.random_state,
        )
        by_cluster = np.split(block_diag(*bases) @ root @ weights, len(bases))
        self.expansions_ = list(map(Expansion, self._columns, by_cluster))
        return boundary

    def _read_features(self, conditioned: np.ndarray) -> np.ndarray:
        """The kernel against each cluster's columns. It is 0 but for the row's own cluster."""
        angles = self.encoding_.angles(conditioned)
        if self.kernel_.resolved_protocol().has_coordinates:
            return self.kernel_.coordinates(angles)[0]
        features = np.zeros((len(angles), len(self._columns), len(self._columns[0])))
        for rows, number in self._clusters(angles):
            features[rows, number] = self.kernel_(angles[rows], self._columns[number])
        return features.reshape(len(angles), -1)

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        angles = self.encoding_.angles(conditioned)
        scores = np.empty((1 + n_replicates, len(angles)))
        for rows, number in self._clusters(angles):
            expansion = self.expansions_[number]
            scores[:, rows] = expansion.evaluate(self.kernel_, angles[rows], n_replicates, rng)
        return scores


def _nearest(angles: np.ndarray, centers: np.ndarray) -> np.ndarray:
    # cdist sums each entry alone, so a row's cluster does not depend on the other rows.
    return cdist(angles, centers, "sqeuclidean").argmin(axis=1)


def _typical_noise(estimate: Estimate) -> float:
    """The RMS shot noise of its entries."""
    return np.sqrt(np.mean(np.nan_to_num(estimate.shot_noise(), posinf=1.0) ** 2))


def _remembered(
    detector: Detector, X: np.ndarray, facts: dict[str, Any], choose: Callable[..., dict[str, Any]]
) -> Document:
    """The arrays that `choose` makes from the training rows' angles and a random generator.

    A run keeps them, since k-means may end elsewhere on another machine.
    """
    rows, facts = X[detector.training_rows_], facts | {"seed": int(detector.random_state)}

    def document() -> Document:
        rng = np.random.default_rng([detector.random_state, 3])
        return Document(facts, choose(detector.encoding_.encode(rows), rng))

    key = digest([facts, detector._encoding_key()], rows)
    return detector.kernel_.lab.store.remember("choice", key, document)


def _centroids(angles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The k-means centroids. There are fewer where the rows have fewer distinct values."""
    from sklearn.cluster import KMeans

    angles = rng.permutation(angles)[: max(_MOST_CLUSTERED, 3 * count)]
    if len(distinct := np.unique(angles, axis=0)) <= count:
        return distinct
    return KMeans(count, random_state=rng.integers(2**32)).fit(angles).cluster_centers_


def disc_coreset(
    angles: np.ndarray, drawn: np.ndarray, n_centroids: int, rng: np.random.Generator
) -> np.ndarray:
    """Distance-based importance sampling (Hajibabaee et al., IEEE Access 9, 83579, 2021).

    The chance of each other row grows with its distance from the nearest of the `drawn` rows.
    """
    others = np.delete(angles, drawn, axis=0)
    distance = pairwise_distances_argmin_min(others, angles[drawn])[1] + 1e-300
    chance = (1 - _BY_DISTANCE) / len(others) + _BY_DISTANCE * distance / distance.sum()
    # At least two rows a centroid, which a tenth of a small table would not give.
    size = min(max(round(_CORESET_SHARE * len(angles)), 2 * n_centroids), len(others))
    return others[rng.choice(len(others), size, replace=False, p=chance)]
