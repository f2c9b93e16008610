"""A one-class SVM on the randomized kernel's explicit features."""

import numpy as np

from qanom.core.declaring import with_parameters
from qanom.detectors.base import Detector
from qanom.detectors.blocks import row_blocks
from qanom.detectors.expansion import fit_linear_svm, weighted_sums
from qanom.detectors.rounds import MeasuredBlock
from qanom.errors import QanomError
from qanom.kernels import QuantumKernel


@with_parameters
class LinearOneClassSVM(Detector):
    """Scores a row by w·φ(x), where φ(x)·φ(y) is the randomized kernel.

    Rows stream through in blocks and no n × n matrix is built, so time is linear in the rows.

    Attributes:
        coef_: w, of length 1.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> LinearOneClassSVM().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "linear"
    default_protocol = "randomized"
    _meets_references = False

    def _width(self, kernel: QuantumKernel, n_columns: int) -> int:
        _n_features(kernel, width := super()._width(kernel, n_columns))
        return width

    def _fit(self, conditioned: np.ndarray) -> float:
        self.coef_, boundary = fit_linear_svm(
            lambda block: self.kernel_.features(block).value,
            self.encoding_.angles(conditioned)[self._permutation("order", len(conditioned))],
            _n_features(self.kernel_, self.encoding_.width),
            self.nu,
            self.random_state,
        )
        return boundary

    def planned_blocks(self) -> list[MeasuredBlock]:
        # In the order of measurement, so that the first rows lie in few segments.
        rows = self.training_rows_[self._permutation("order", len(self.training_rows_))]
        return [MeasuredBlock(rows, rows)]

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        def sums(block: np.ndarray) -> np.ndarray:
            return weighted_sums(self.kernel_.features(block), self.coef_, n_replicates, rng)

        blocks = row_blocks(self.encoding_.angles(conditioned), len(self.coef_))
        return np.hstack(list(map(sums, blocks)))


def _n_features(kernel: QuantumKernel, width: int) -> int:
    n_qubits = kernel.resolved_feature_map().n_qubits(width)
    count = kernel.resolved_protocol().n_explicit_features(n_qubits)
    if count is None:
        raise QanomError(
            "The linear detector needs explicit features, which the randomized protocol's cross "
            "and shadow estimators have. For other kernels, the nystrom detector is linear too."
        )
    return count
