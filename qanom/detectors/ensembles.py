"""Ensembles of one-class SVMs on small random samples of the training rows."""

from dataclasses import KW_ONLY
from functools import reduce

import numpy as np

from qanom.core.declaring import with_parameters
from qanom.core.limits import MAX_COMPONENTS, check_choice, check_count
from qanom.detectors.ocsvm import SupportVectorDetector
from qanom.detectors.rounds import MeasuredBlock

_SAMPLE_SIZES = 50, 100
# Identical training rows have no spread to standardise by.
_LEAST_SPREAD = 1e-3
_BAGGED_COMPONENTS = 12


@with_parameters
class VariableSubsampling(SupportVectorDetector):
    """Combines one-class SVMs that each train on 50 to 100 random rows.

    A component's score s is standardised as (s - mean) / std over its own training rows, so a
    row's score never depends on the rows scored with it. Only pairs within a component, and new
    rows against support vectors, are measured.

    Args:
        n_components: The number of SVMs. By default one for each 100 training rows.
        combine: "mean", or "max" for the component that finds the row most anomalous.

    Attributes:
        components_: Each component's fitted SVM.
        samples_: The positions in X of each component's rows.
        means_: The mean of each component's scores over its own rows.
        spreads_: Their standard deviation.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> VariableSubsampling().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "subsampling"

    _: KW_ONLY
    n_components: int | None = None
    combine: str = "mean"

    def _count(self, n_train: int) -> int:
        return max(1, n_train // 100) if self.n_components is None else self.n_components

    def _check(self, n_train: int) -> None:
        check_count("n_components", self._count(n_train), 1, MAX_COMPONENTS)
        check_choice("combine", self.combine, ("mean", "max"))
        super()._check(_SAMPLE_SIZES[1])

    def _samples(self) -> list[np.ndarray]:
        """Each component's positions among the training rows.

        More components leave the earlier ones as they were, so their shots still serve.
        """
        n_train = len(self.training_rows_)

        def draw() -> np.ndarray:
            rng, samples = np.random.default_rng([self.random_state, n_train, 1]), []
            for _ in range(self._count(n_train)):
                size = min(n_train, int(rng.integers(*_SAMPLE_SIZES, endpoint=True)))
                # Each sample is stored behind a -1.
                samples.append(np.append(-1, rng.choice(n_train, size, replace=False)))
            return np.concatenate(samples)

        joined = self._positions("samples", [n_train, self._count(n_train)], draw)
        return [rows[1:] for rows in np.split(joined, np.flatnonzero(joined < 0)[1:])]

    def _view(self, component: int) -> int:
        return 0

    def _transform(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def planned_blocks(self) -> list[MeasuredBlock]:
        samples = [self.training_rows_[sample] for sample in self._samples()]
        return [MeasuredBlock(rows, rows, self._view(index)) for index, rows in enumerate(samples)]

    def _fit(self, conditioned: np.ndarray) -> float:
        samples = enumerate(self._samples())
        angles = [self.encoding_.angles(conditioned[rows], self._view(i)) for i, rows in samples]
        self.components_ = self._fit_svms(angles)
        self.samples_ = [block.rows for block in self.measured_blocks()]
        trained = [self._transform(svm.training_scores) for svm in self.components_]
        self.means_ = np.array([scores.mean() for scores in trained])
        self.spreads_ = np.array([max(scores.std(), _LEAST_SPREAD) for scores in trained])
        boundaries = self._transform(np.array([svm.boundary for svm in self.components_]))
        standardised = (boundaries - self.means_) / self.spreads_
        return float(standardised.mean() if self.combine == "mean" else standardised.min())

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        def standardised(index: int) -> np.ndarray:
            angles = self.encoding_.angles(conditioned, self._view(index))
            expansion = self.components_[index].expansion
            sums = expansion.evaluate(self.kernel_, angles, n_replicates, rng)
            return (self._transform(sums) - self.means_[index]) / self.spreads_[index]

        scores = map(standardised, range(len(self.components_)))
        if self.combine == "max":
            return reduce(np.minimum, scores)
        return reduce(np.add, scores) / len(self.components_)


@with_parameters
class RotatedBagging(VariableSubsampling):
    """Variable subsampling in which each component sees its own random rotation of all columns.

    A component encodes d - 1 rotated coordinates and the length of the rest, so no direction is
    lost however wide the table is. Its score is log Σⱼ αⱼ K(x, xⱼ), standardised: the logarithm
    keeps far rows apart where the kernel itself has fallen to zero. The number of components is
    fixed, so scoring a row costs the same whatever the size of the training set.

    A table without labels has its anomalies among the training rows, where they would vouch for
    themselves and each other. So a component leaves out its most isolated tenth, and a row that is
    itself a support vector is scored by the others.

    Args:
        n_qubits: The most qubits of a component, by default 6. A narrower table has one a column.
        n_components: The number of SVMs.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> RotatedBagging().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "bagging"
    default_protocol = "projected"
    _leave_one_out = True
    _trimmed_share = 0.1

    nu: float = 0.5
    _: KW_ONLY
    n_components: int = _BAGGED_COMPONENTS

    def _count(self, n_train: int) -> int:
        return _BAGGED_COMPONENTS if self.n_components is None else self.n_components

    def _n_rotations(self) -> int:
        return self._count(0)

    def _view(self, component: int) -> int:
        return component

    def _transform(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores, self.kernel_.resolved_protocol().resolution()))
