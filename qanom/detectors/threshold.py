"""From scores to p-values and verdicts, for every kind of sample."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OutlierMixin

from qanom.detectors import conformal
from qanom.detectors.rules import Verdicts
from qanom.errors import QanomError


def check_rate(rate: Any) -> None:
    if not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
        raise QanomError(f"false_alarm_rate must be between 0 and 1, not {rate!r}.")


class Thresholded(OutlierMixin, ABC):
    """A detector whose threshold is set by the scores of normal samples that it did not fit."""

    offset_: float
    calibration_scores_: np.ndarray | None
    # The relative and the absolute error of a score. It must not flag a sample on the threshold.
    _rounding: ClassVar[tuple[float, float]] = 1e-12, 0.0

    @abstractmethod
    def score_samples(self, X: Any) -> np.ndarray:
        """Higher for samples that look more normal."""

    @abstractmethod
    def verdicts(self, X: Any) -> Verdicts:
        """Each sample's score, p-value and verdict."""

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative where the score makes a sample an anomaly. `predict` has the verdict."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an anomaly, and 1 for a normal sample."""
        return np.where(self.verdicts(X).flagged, -1, 1)

    def p_values(self, X: Any) -> np.ndarray:
        """The chance that a normal sample looks at least as anomalous as each sample."""
        if (p_value := self.verdicts(X).p_value) is None:
            raise QanomError("p-values need held-out rows: fit with a false_alarm_rate.")
        return p_value

    def verdicts_of(self, normality: np.ndarray) -> Verdicts:
        """Those that follow from scores alone."""
        p_value = None
        if self.calibration_scores_ is not None and len(self.calibration_scores_):
            p_value = conformal.p_values(
                self.calibration_scores_, normality + self._error(normality)
            )
        return Verdicts.of_kernel(normality, self.offset_, p_value)

    def _set_threshold(self, normality: np.ndarray, rate: float, typical: float) -> None:
        self.calibration_scores_ = np.sort(normality)
        limit = conformal.threshold(self.calibration_scores_, rate, typical)
        self.offset_ = limit - self._error(limit)

    def _error(self, normality: Any) -> Any:
        return self._rounding[0] * abs(normality) + self._rounding[1]
