"""Variable subsampling: an ensemble of one-class SVMs on small random samples."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from qanom.detectors.base import Detector, MeasuredBlock
from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.expansion import FittedSVM, check_nu, check_svm, fit_svm
from qanom.kernels import QuantumKernel
from qanom.limits import MAX_COMPONENTS, check_choice, check_count

_SAMPLE_SIZES = 50, 100
# Identical training rows have no spread to standardise by.
_LEAST_SPREAD = 1e-3


@with_shared_entries
class VariableSubsampling(Detector):
    """Combines one-class SVMs that each train on 50 to 100 random rows.

    A component's score s is standardised as (s - mean) / std over its own training rows, so a
    row's score never depends on the rows scored with it. Only pairs within a component, and new
    rows against support vectors, are measured.

    Args:
        n_components: The number of SVMs. By default one for each 100 training rows.

    Attributes:
        components_: Each component's fitted SVM.
        samples_: The positions in X of each component's rows.
        means_: The mean of each component's scores over its own rows.
        spreads_: Their standard deviation.
        psd_repairs_: What the repair changed in each component.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> VariableSubsampling().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "subsampling"
    default_protocol = "inversion"
    _leave_one_out = False
    _trimmed_share = 0.0

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.1,
        n_qubits: int | None = None,
        *,
        n_components: int | None = None,
        combine: str = "mean",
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
        self.n_components = n_components
        self.combine = combine
        self.preprocessing = preprocessing
        self.training = training
        self.false_alarm_rate = false_alarm_rate
        self.psd = psd
        self.all_pairs = all_pairs
        self.random_state = random_state

    def _count(self, n_train: int) -> int:
        return max(1, n_train // 100) if self.n_components is None else self.n_components

    def _check(self, n_train: int) -> None:
        check_count("n_components", self._count(n_train), 1, MAX_COMPONENTS)
        check_choice("combine", self.combine, ("mean", "max"))
        check_svm(_SAMPLE_SIZES[1], self.psd)

    def _samples(self, n_train: int) -> list[np.ndarray]:
        """More components leave the earlier ones as they were, so their shots still serve."""
        rng, samples = np.random.default_rng([self.random_state, n_train, 1]), []
        for _ in range(self._count(n_train)):
            size = min(n_train, int(rng.integers(*_SAMPLE_SIZES, endpoint=True)))
            samples.append(rng.choice(n_train, size, replace=False))
        return samples

    def _view(self, component: int) -> int:
        return 0

    def _transform(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _stored_samples(self) -> list[np.ndarray]:
        n_train = len(self.training_rows_)
        # Each sample is stored behind a -1.
        joined = self._chosen(
            "samples",
            [n_train, self._count(n_train)],
            lambda _: np.concatenate([np.append(-1, rows) for rows in self._samples(n_train)]),
        )
        return [rows[1:] for rows in np.split(joined, np.flatnonzero(joined < 0)[1:])]

    def planned_blocks(self) -> list[MeasuredBlock]:
        samples = [self.training_rows_[sample] for sample in self._stored_samples()]
        return [MeasuredBlock(rows, rows, self._view(index)) for index, rows in enumerate(samples)]

    def _reference_share(self) -> float:
        # Trimming is rounded, so it may take a little more than its share.
        share = self.nu * (1 - 1.1 * self._trimmed_share)
        return 1.0 if self.all_pairs else min(share, 1 - 1e-9)

    def _fit(self, conditioned: np.ndarray) -> float:
        samples = self._stored_samples()
        check_nu(self.nu, max(map(len, samples)))

        def fit(index: int) -> FittedSVM:
            angles = self.encoding_.angles(conditioned[samples[index]], self._view(index))
            return fit_svm(
                self.kernel_, angles, self.nu, self.psd, self.all_pairs, self._trimmed_share
            )

        self.components_ = list(map(fit, range(len(samples))))
        self.samples_ = [self.training_rows_[sample] for sample in samples]
        self.psd_repairs_ = [svm.repair for svm in self.components_]
        trained = [self._transform(svm.training_scores) for svm in self.components_]
        self.means_ = np.array([scores.mean() for scores in trained])
        self.spreads_ = np.array([max(scores.std(), _LEAST_SPREAD) for scores in trained])
        boundaries = self._transform(np.array([svm.boundary for svm in self.components_]))
        standardised = (boundaries - self.means_) / self.spreads_
        return float(standardised.mean() if self.combine == "mean" else standardised.min())

    def measured_blocks(self) -> list[MeasuredBlock]:
        return [
            MeasuredBlock(rows, rows[svm.reference], self._view(index))
            for index, (rows, svm) in enumerate(zip(self.samples_, self.components_, strict=True))
        ]

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        def standardised(index: int) -> np.ndarray:
            angles = self.encoding_.angles(conditioned, self._view(index))
            expansion = replace(
                self.components_[index].expansion, leave_one_out=self._leave_one_out
            )
            sums = expansion.evaluate(self.kernel_, angles, n_replicates, rng)
            return (self._transform(sums) - self.means_[index]) / self.spreads_[index]

        scores = map(standardised, range(len(self.components_)))
        if self.combine == "max":
            return reduce(np.minimum, scores)
        return reduce(np.add, scores) / len(self.components_)
