"""A model of the form Σⱼ αⱼ K(x, xⱼ), and the one-class SVM that fits one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from sklearn.svm import OneClassSVM

from qanom.detectors.blocks import each, row_blocks, weighted_sums
from qanom.kernels import BYTES_PER_ENTRY, QuantumKernel
from qanom.limits import check_choice, check_memory
from qanom.mitigation import PSD_METHODS, PSDRepair, repair_psd
from qanom.records import Cost


@dataclass(frozen=True)
class Expansion:
    """New rows are measured against the `reference` points only."""

    reference: np.ndarray
    weights: np.ndarray

    def evaluate(
        self, kernel: QuantumKernel, angles: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        def sums(block: np.ndarray) -> np.ndarray:
            return weighted_sums(
                kernel.block(block, self.reference), self.weights, n_replicates, rng
            )

        return np.hstack(list(each(sums, row_blocks(angles, len(self.reference)))))


@dataclass(frozen=True)
class FittedSVM:
    """`support` and `reference` hold positions among the training rows. The weights sum to 1."""

    expansion: Expansion
    support: np.ndarray
    reference: np.ndarray
    boundary: float
    training_scores: np.ndarray
    repair: PSDRepair


def usable_nu(nu: float, n_rows: int) -> float:
    """Below 1 / n the problem no longer changes, and at 1 the solver has no boundary."""
    return min(max(nu, 1 / n_rows), 1 - 1e-9)


def check_svm(n_rows: int, psd: str) -> None:
    check_choice("psd", psd, PSD_METHODS)
    check_memory(
        BYTES_PER_ENTRY * n_rows**2,
        f"A one-class SVM on {n_rows:,} rows",
        "Lower --train-size, or take the bagging, nystrom or linear detector.",
    )


def fit_svm(
    kernel: QuantumKernel, angles: np.ndarray, nu: float, psd: str, all_pairs: bool
) -> FittedSVM:
    measured = kernel(angles)
    repaired, repair = repair_psd(measured, psd)
    svm = OneClassSVM(kernel="precomputed", nu=usable_nu(nu, len(angles)), tol=1e-6).fit(repaired)
    total = svm.dual_coef_.sum()
    weights = np.zeros(len(angles))
    weights[svm.support_] = svm.dual_coef_[0] / total
    used = np.arange(len(angles)) if all_pairs else svm.support_
    # New rows are never repaired, so training rows are scored from the measured matrix too.
    expansion, scores = Expansion(angles[used], weights[used]), measured @ weights
    return FittedSVM(expansion, svm.support_, used, float(svm.offset_[0] / total), scores, repair)


def expansion_cost(kernel: QuantumKernel, n_train: int, n_new: int, n_reference: float) -> Cost:
    backend = kernel.session.backend
    noisy = backend is not None and backend.noisy
    return kernel.resolved_protocol().cost(n_train, n_new, math.ceil(n_reference), noisy)
