"""A model of the form Σⱼ αⱼ K(x, xⱼ), and the one-class SVMs that find its weights."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from sklearn.linear_model import SGDOneClassSVM
from sklearn.svm import OneClassSVM

from qanom.core.identity import point_keys
from qanom.core.limits import check_memory
from qanom.detectors.blocks import row_blocks
from qanom.kernels import BYTES_PER_ENTRY, QuantumKernel
from qanom.records import Estimate

log = logging.getLogger("qanom")

# Among this few support vectors, every one is far from the others.
_FEW = 5
# Stochastic gradient steps to settle. Fewer rows than this are passed over several times.
_STEPS = 40_000
_KEPT_ENTRIES = 50_000_000


def weighted_sums(
    estimate: Estimate, weights: np.ndarray, n_replicates: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's Σⱼ value[row, j] weights[..., j], then that of each replicate: (1 + n, row)."""
    replicates = islice(estimate.replicates(rng), n_replicates) if n_replicates else ()
    # einsum sums each row alone. BLAS's last bits would depend on the other rows.
    blocks = chain([estimate.value], replicates)
    return np.array([np.einsum("...j,...j->...", np.ascontiguousarray(b), weights) for b in blocks])


@dataclass(frozen=True)
class Expansion:
    """Σⱼ weights[j] K(x, reference[j]). New rows are measured against those points only.

    With `leave_one_out`, a row that is itself one of them is scored by the others.
    """

    reference: np.ndarray
    weights: np.ndarray
    leave_one_out: bool = False

    def evaluate(
        self, kernel: QuantumKernel, angles: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        def sums(block: np.ndarray) -> np.ndarray:
            weights = self._without_self(block) if self.leave_one_out else self.weights
            return weighted_sums(kernel.block(block, self.reference), weights, n_replicates, rng)

        return np.hstack(list(map(sums, row_blocks(angles, len(self.reference)))))

    def _without_self(self, angles: np.ndarray) -> np.ndarray:
        """Weights for each row. Of several equal reference points only one is left out."""
        own = np.equal.outer(point_keys(angles), point_keys(self.reference)) * self.weights
        weights = np.tile(self.weights, (len(angles), 1))
        rows = np.flatnonzero(own.any(axis=1) & (np.count_nonzero(self.weights) > _FEW))
        weights[rows, own[rows].argmax(axis=1)] = 0
        weights[rows] /= weights[rows].sum(axis=1, keepdims=True)
        return weights


def usable_nu(nu: float, n_rows: int) -> float:
    """Below 1 / n the problem no longer changes, and at 1 the solver has no boundary."""
    return min(max(nu, 1 / n_rows), 1 - 1e-9)


def check_nu(nu: float, n_rows: int) -> None:
    if nu * n_rows < 1:
        log.warning(
            "nu = %g is below 1 / %d rows and acts as that: no training row may lie outside the "
            "SVM's boundary, so one anomaly among them moves it. Raise nu.",
            nu,
            n_rows,
        )
    elif nu == 1:
        log.warning(
            "nu = 1 makes every training row a support vector of equal weight, and puts them all "
            "outside the SVM's own boundary. Lower nu."
        )


def one_class_svm(nu: float, n_rows: int, **options: Any) -> OneClassSVM:
    svm = OneClassSVM(nu=usable_nu(nu, n_rows), **options)
    svm.random_state = 0  # the solver needs no seed, but would draw one from NumPy's global state
    return svm


def solve_svm(matrix: np.ndarray, nu: float) -> tuple[np.ndarray, float]:
    """Each row's weight α, with Σ α = 1, and the value of Σⱼ αⱼ K(x, xⱼ) on the boundary."""
    svm = one_class_svm(nu, len(matrix), kernel="precomputed", tol=1e-6).fit(matrix)
    weights, total = np.zeros(len(matrix)), svm.dual_coef_.sum()
    weights[svm.support_] = svm.dual_coef_[0] / total
    return weights, float(svm.offset_[0] / total)


def check_svm(n_rows: int) -> None:
    check_memory(
        BYTES_PER_ENTRY * n_rows**2,
        f"A one-class SVM on {n_rows:,} rows",
        "Lower --train-size, or take the views, nystrom or linear detector.",
    )


def fit_linear_svm(
    features_of: Callable[[np.ndarray], np.ndarray],
    shuffled: np.ndarray,
    n_features: int,
    nu: float,
    seed: int,
) -> tuple[np.ndarray, float]:
    """The unit normal w of the boundary w·φ = ρ, and ρ: the ν-quantile of training scores.

    It takes blocks of features, in time linear in the rows.
    Rows come shuffled, since a table sorted by time or by kind would bias the last steps.
    """
    check_nu(nu, len(shuffled))
    nu = usable_nu(nu, len(shuffled))
    blocks = row_blocks(shuffled, n_features)
    n_passes = -(-min(_STEPS, 200 * len(shuffled)) // len(shuffled))
    if len(shuffled) * n_features <= _KEPT_ENTRIES:
        stream = chain.from_iterable(repeat(list(map(features_of, blocks)), n_passes))
    else:
        stream = chain.from_iterable(map(features_of, blocks) for _ in range(n_passes))
    # Averaging over the later steps removes the jitter that the last few rows would leave.
    svm = SGDOneClassSVM(nu=nu, average=max(2, n_passes * len(shuffled) // 4), random_state=seed)
    for features in stream:
        # partial_fit draws a seed that it never uses from NumPy's global generator.
        state = np.random.get_state()  # noqa: NPY002
        svm.partial_fit(features)
        np.random.set_state(state)  # noqa: NPY002
    weights = svm.coef_ / max(float(np.linalg.norm(svm.coef_)), 1e-300)
    sample = row_blocks(shuffled[:5000], n_features)
    scores = np.concatenate([features @ weights for features in map(features_of, sample)])
    return weights, float(np.quantile(scores, nu))
