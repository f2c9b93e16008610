"""The one-class SVM on a quantum kernel."""

from __future__ import annotations

import numpy as np

from qanom.detectors.base import Detector, MeasuredBlock
from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.expansion import check_nu, check_svm, fit_svm
from qanom.kernels import QuantumKernel


@with_shared_entries
class QuantumOneClassSVM(Detector):
    """Scores a row by Σⱼ αⱼ K(x, xⱼ), with α from scikit-learn's solver and Σ α = 1.

    Attributes:
        svm_: The fitted weights and the rows that they belong to.
        support_: The positions in X of the support vectors.
        psd_repairs_: What the repair changed, as a list of one.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> QuantumOneClassSVM().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "ocsvm"
    default_protocol = "inversion"

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.1,
        n_qubits: int | None = None,
        *,
        preprocessing: str | None = None,
        training: str = "auto",
        false_alarm_rate: float | None = 0.05,
        psd: str = "clip",
        all_pairs: bool = False,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.n_qubits = n_qubits
        self.preprocessing = preprocessing
        self.training = training
        self.false_alarm_rate = false_alarm_rate
        self.psd = psd
        self.all_pairs = all_pairs
        self.random_state = random_state

    def _check(self, n_train: int) -> None:
        check_svm(n_train, self.psd)

    def planned_blocks(self) -> list[MeasuredBlock]:
        return [MeasuredBlock(self.training_rows_, self.training_rows_)]

    def _reference_share(self) -> float:
        return 1.0 if self.all_pairs else min(self.nu, 1 - 1e-9)

    def _fit(self, conditioned: np.ndarray) -> float:
        angles = self.encoding_.angles(conditioned)
        check_nu(self.nu, len(angles))
        self.svm_ = fit_svm(self.kernel_, angles, self.nu, self.psd, self.all_pairs)
        self.support_ = self.training_rows_[self.svm_.support]
        self.psd_repairs_ = [self.svm_.repair]
        return self.svm_.boundary

    def measured_blocks(self) -> list[MeasuredBlock]:
        return [MeasuredBlock(self.training_rows_, self.training_rows_[self.svm_.reference])]

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        angles = self.encoding_.angles(conditioned)
        return self.svm_.expansion.evaluate(self.kernel_, angles, n_replicates, rng)
