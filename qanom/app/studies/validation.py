"""The labelled rows on which a tuned study chooses. They are left out of all its figures."""

from __future__ import annotations

import numpy as np

from qanom.app.report.metrics import detection_metrics
from qanom.core.identity import mix
from qanom.errors import QanomError

_SHARE = 1 / 3


def validation_rows(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A third of each class. By their keys, so that seeds which share rows nearly agree on it."""
    chosen = np.zeros(len(keys), bool)
    for label in (0, 1):
        rows = np.flatnonzero(labels == label)
        if len(rows) < 3:
            raise QanomError(
                "Tuning needs at least 3 anomalies and 3 normal rows among the scored rows, since "
                "a third of each chooses the settings. Score more rows, or leave out `tune`."
            )
        chosen[rows[np.argsort(mix(keys[rows], 0))[: round(_SHARE * len(rows))]]] = True
    return chosen


def merit(keys: np.ndarray, labels: np.ndarray, score: np.ndarray) -> float:
    """Average precision on the validation rows."""
    rows = validation_rows(keys, labels)
    return detection_metrics(labels[rows], score[rows], score[rows] > 0)["average_precision"] or 0.0
