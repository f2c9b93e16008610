"""Detection metrics. Anomalies are the positive class, and a higher score is more anomalous."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

Metrics = dict[str, float | None]

METRIC_NAMES = {
    "average_precision": "average precision",
    "roc_auc": "ROC AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "false_alarms": "false-alarm rate",
}

# Row resamples fall from 100 towards this many on large tables, whose error is small anyway.
_LEAST_RESAMPLES = 20


def _ranking(anomalous: np.ndarray, score: np.ndarray) -> tuple[float, float]:
    """Average precision and ROC AUC as in scikit-learn, whose checks would outweigh a bootstrap."""
    assert_all_finite(score)
    _, level, rows = np.unique(-score, return_inverse=True, return_counts=True)
    hits = np.bincount(level, anomalous)
    found, false = np.cumsum(hits), rows - hits
    precision = hits @ (found / np.cumsum(rows)) / found[-1]
    return float(precision), float(false @ (found - hits / 2) / (found[-1] * false.sum()))


def detection_metrics(labels: np.ndarray, score: np.ndarray, flagged: np.ndarray) -> Metrics:
    """A metric that the labels leave undefined is None."""
    anomalous = labels.astype(bool)
    hits, n_flagged, n_anomalies = (int(x.sum()) for x in (anomalous & flagged, flagged, anomalous))
    n_normal = len(labels) - n_anomalies
    precision, auc = _ranking(anomalous, score) if n_anomalies and n_normal else (None, None)
    return {
        "average_precision": precision,
        "roc_auc": auc,
        "precision": hits / n_flagged if n_flagged else 0.0,
        "recall": hits / n_anomalies if n_anomalies else None,
        "f1": 2 * hits / (n_flagged + n_anomalies) if n_anomalies else None,
        "false_alarms": (n_flagged - hits) / n_normal if n_normal else None,
    }


def background_rejection(labels: np.ndarray, score: np.ndarray, efficiency: Any) -> np.ndarray:
    """1 / false-alarm rate at the highest threshold whose recall reaches each `efficiency`.

    Where no normal row passes it is their number, which is all that the rows can show.
    """
    normal, anomalies = np.sort(score[labels == 0]), -np.sort(-score[labels != 0])
    if not (len(normal) and len(anomalies)):
        return np.full(np.shape(efficiency), np.nan)
    found = np.ceil(np.asarray(efficiency) * len(anomalies) - 1e-9).astype(int).clip(1)
    return len(normal) / np.maximum(len(normal) - np.searchsorted(normal, anomalies[found - 1]), 1)


def _spread(samples: Iterable[Metrics]) -> Metrics:
    samples = list(samples)
    return {
        name: None if first is None else float(np.std([s[name] for s in samples], ddof=1))  # type: ignore[arg-type]
        for name, first in samples[0].items()
    }


def shot_stderr(
    labels: np.ndarray, replicates: np.ndarray, threshold: float, by_rule: Any = False
) -> Metrics:
    """How much each metric would move if the same rows were measured again.

    `by_rule` marks the rows that are flagged whatever their score.
    """
    return _spread(
        detection_metrics(labels, score, (score > threshold) | by_rule) for score in replicates
    )


def row_stderr(labels: np.ndarray, score: np.ndarray, flagged: np.ndarray, seed: int) -> Metrics:
    """How much each metric would move on other test rows, by a bootstrap within each class."""
    rng, classes = np.random.default_rng(seed), [np.flatnonzero(labels == c) for c in (0, 1)]
    count = int(np.clip(2_000_000 // len(labels), _LEAST_RESAMPLES, 100))
    draws = (np.concatenate([rng.choice(c, len(c)) for c in classes]) for _ in range(count))
    return _spread(detection_metrics(labels[rows], score[rows], flagged[rows]) for rows in draws)
