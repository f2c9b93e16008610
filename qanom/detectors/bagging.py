"""Rotated feature bagging."""

from __future__ import annotations

import numpy as np

from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.subsampling import VariableSubsampling
from qanom.kernels import QuantumKernel

_COMPONENTS = 12


@with_shared_entries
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
        n_qubits: The most qubits a component, by default 6. A narrower table takes one a column.

    Attributes:
        components_: Each component's fitted SVM.
        samples_: The positions in X of each component's rows.
        means_: The mean of each component's scores over its own rows.
        spreads_: Their standard deviation.
        psd_repairs_: What the repair changed in each component.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(60, 3))
        >>> RotatedBagging().fit(rows).predict([[0, 0, 0], [9, 9, 9]])
        array([ 1, -1])
    """

    name = "bagging"
    default_protocol = "projected"
    _leave_one_out = True
    _trimmed_share = 0.1

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.5,
        n_qubits: int | None = None,
        *,
        n_components: int = _COMPONENTS,
        combine: str = "mean",
        preprocessing: str | None = None,
        training: str = "auto",
        false_alarm_rate: float | None = 0.05,
        psd: str = "clip",
        all_pairs: bool = False,
        random_state: int = 0,
    ) -> None:
        super().__init__(
            kernel,
            nu,
            n_qubits,
            n_components=n_components,
            combine=combine,
            preprocessing=preprocessing,
            training=training,
            false_alarm_rate=false_alarm_rate,
            psd=psd,
            all_pairs=all_pairs,
            random_state=random_state,
        )

    def _count(self, n_train: int) -> int:
        return _COMPONENTS if self.n_components is None else self.n_components

    def _n_rotations(self) -> int:
        return self._count(0)

    def _view(self, component: int) -> int:
        return component

    def _transform(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores, self.kernel_.resolved_protocol().resolution()))
