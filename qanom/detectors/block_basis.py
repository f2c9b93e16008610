"""A one-class SVM on the block basis factorisation of a kernel."""

from __future__ import annotations

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from qanom.detectors.base import Detector, MeasuredBlock
from qanom.detectors.blocks import row_blocks
from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.expansion import Expansion, check_svm
from qanom.detectors.landmarks import centroids, remembered
from qanom.detectors.rounds import Blocks
from qanom.detectors.streaming import fit_linear_svm
from qanom.kernels import QuantumKernel
from qanom.limits import check_count

# Of a cluster's columns, this share are rows of its own. Its basis has at most this share of that
# many vectors, so that the least squares for the inner matrix stay well conditioned.
_OWN_SHARE = 0.75


@with_shared_entries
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
    default_protocol = "inversion"

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.1,
        n_qubits: int | None = None,
        *,
        n_clusters: int = 4,
        n_landmarks: int = 80,
        preprocessing: str | None = None,
        training: str = "auto",
        false_alarm_rate: float | None = 0.05,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.n_qubits = n_qubits
        self.n_clusters = n_clusters
        self.n_landmarks = n_landmarks
        self.preprocessing = preprocessing
        self.training = training
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state

    def _check(self, n_train: int) -> None:
        check_count("n_clusters", self.n_clusters, 1, 1000)
        check_count("n_landmarks", self.n_landmarks, 1, 100_000)
        check_svm(min(self.n_clusters * self.n_landmarks, n_train), "none")

    def _fit_encoding(self, X: np.ndarray, order: np.ndarray, width: int, n_held_out: int) -> None:
        super()._fit_encoding(X, order, width, n_held_out)
        facts = {"choice": self.name, "sizes": [int(self.n_clusters), int(self.n_landmarks)]}
        stored = remembered(self, X, facts, self._sample)
        self.centers_, self._sampled = stored["center"], stored["position"]
        self.landmarks_ = self.training_rows_[self._sampled]
        self._landmarks = self._view_of(X[self.landmarks_], 0)
        self._columns = [self._landmarks[columns] for columns in stored["column"]]

    def _sample(self, angles: np.ndarray, rng: np.random.Generator) -> dict[str, tuple]:
        # Clusters with fewer rows than columns would save nothing.
        count = min(self.n_clusters, max(len(angles) // self.n_landmarks, 1))
        centers = centroids(angles, count, rng)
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
        """No column is met by the rows of every cluster."""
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
        noise = np.sqrt(np.mean(np.nan_to_num(inner.shot_noise(), posinf=1.0) ** 2))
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
            self._shuffled(len(angles)),
            len(root),
            self.nu,
            self.random_state,
        )
        by_cluster = np.split(block_diag(*bases) @ root @ weights, len(bases))
        self.expansions_ = list(map(Expansion, self._columns, by_cluster))
        return boundary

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
