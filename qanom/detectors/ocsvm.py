"""The one-class SVM on a quantum kernel, and the paper's classical baseline."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from qanom.core.declaring import with_parameters
from qanom.core.limits import check_choice
from qanom.detectors.base import Detector
from qanom.detectors.expansion import Expansion, check_nu, check_svm, one_class_svm, solve_svm
from qanom.detectors.rounds import MeasuredBlock
from qanom.mitigation import PSD_METHODS, PSDRepair, repair_psd


@dataclass(frozen=True)
class FittedSVM:
    """`support` and `reference` hold positions among its training rows. The weights sum to 1."""

    expansion: Expansion
    support: np.ndarray
    reference: np.ndarray
    boundary: float
    training_scores: np.ndarray
    repair: PSDRepair


@with_parameters
class SupportVectorDetector(Detector):
    """Fits a one-class SVM on the whole kernel matrix of each of its planned blocks.

    Args:
        psd: How a training matrix is repaired: "clip", "shift", "flip" or "none".
        all_pairs: Measure new rows against every training row, not only the support vectors. It
            costs more, takes one round, and lets ν or the mitigation change later without new
            shots.

    Attributes:
        psd_repairs_: What the repair changed in each SVM's training matrix.
    """

    _: KW_ONLY
    psd: str = "clip"
    all_pairs: bool = False

    # This share of an SVM's rows, those least like the others, is left out of its fit.
    _trimmed_share = 0.0
    # Whether a row that is itself a support vector is scored by the others.
    _leave_one_out = False

    def _check(self, n_train: int) -> None:
        check_choice("psd", self.psd, PSD_METHODS)
        check_svm(n_train)

    def _reference_share(self) -> float:
        # Trimming is rounded, so it may take a little more than its share.
        share = self.nu * (1 - 1.1 * self._trimmed_share)
        return 1.0 if self.all_pairs else min(share, 1 - 1e-9)

    def measured_blocks(self) -> list[MeasuredBlock]:
        return self._measured_blocks

    def _fit_svms(self, angles: list[np.ndarray]) -> list[FittedSVM]:
        """`angles` has those of each planned block's rows."""
        check_nu(self.nu, max(map(len, angles)))
        svms = list(map(self._fit_svm, angles))
        self.psd_repairs_ = [svm.repair for svm in svms]
        self._measured_blocks = [
            block._replace(reference=block.rows[svm.reference])
            for block, svm in zip(self.planned_blocks(), svms, strict=True)
        ]
        return svms

    def _fit_svm(self, angles: np.ndarray) -> FittedSVM:
        measured = self.kernel_(angles)
        likeness = measured.sum(axis=1) - measured.diagonal()
        n_trimmed = round(self._trimmed_share * len(angles))
        kept = np.sort(np.argsort(likeness, kind="stable")[n_trimmed:])
        measured = measured[np.ix_(kept, kept)]
        repaired, repair = repair_psd(measured, self.psd)
        weights = np.zeros(len(angles))
        weights[kept], boundary = solve_svm(repaired, self.nu)
        support = np.flatnonzero(weights)
        used = np.arange(len(angles)) if self.all_pairs else support
        expansion = Expansion(angles[used], weights[used], self._leave_one_out)
        # New rows are never repaired, so training rows are scored from the measured matrix too.
        return FittedSVM(expansion, support, used, boundary, measured @ weights[kept], repair)


@with_parameters
class QuantumOneClassSVM(SupportVectorDetector):
    """Scores a row by Σⱼ αⱼ K(x, xⱼ), with α from scikit-learn's solver and Σ α = 1.

    Attributes:
        svm_: The fitted weights and the rows that they belong to.
        support_: The positions in X of the support vectors.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> QuantumOneClassSVM().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "ocsvm"

    def planned_blocks(self) -> list[MeasuredBlock]:
        return [MeasuredBlock(self.training_rows_, self.training_rows_)]

    def _fit(self, conditioned: np.ndarray) -> float:
        [self.svm_] = self._fit_svms([self.encoding_.angles(conditioned)])
        self.support_ = self.training_rows_[self.svm_.support]
        return self.svm_.boundary

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        angles = self.encoding_.angles(conditioned)
        return self.svm_.expansion.evaluate(self.kernel_, angles, n_replicates, rng)


@with_parameters
class RBFOneClassSVM(Detector):
    """scikit-learn's one-class SVM with `gamma="scale"`, on the features that the qubits would get.

    It scores a row by Σⱼ αⱼ exp(-γ |x - xⱼ|²), and runs no circuit.

    Attributes:
        svm_: scikit-learn's fitted `OneClassSVM`.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> RBFOneClassSVM().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "rbf"
    default_protocol = "exact"
    classical = True

    def _fit(self, conditioned: np.ndarray) -> float:
        check_nu(self.nu, len(conditioned))
        svm = one_class_svm(self.nu, len(conditioned), gamma="scale")
        self.svm_ = svm.fit(self.encoding_.angles(conditioned))
        return float(svm.offset_[0])

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        scores = self.svm_.score_samples(self.encoding_.angles(conditioned))
        return np.tile(scores, (1 + n_replicates, 1))
