"""Scores a table with a fitted detector, and sums up the result."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.report.metrics import Metrics, detection_metrics, row_stderr, shot_stderr
from qanom.core.spec import Spec
from qanom.detectors import Detector
from qanom.detectors.events import Events, events_of
from qanom.detectors.reasons import NormalRows, by_column, in_words
from qanom.detectors.rules import Verdicts
from qanom.lab.measuring import UsesLab
from qanom.tables import Ending, Table

# Resampling costs many times the scoring, so a large table has it only around the threshold.
_MOST_RESAMPLED_ROWS = 20_000
_NOISE_WIDTH = 1.96


@dataclass(frozen=True)
class Scores:
    """A higher score is more anomalous, and those above `threshold` are flagged, but for rules."""

    table: Table
    verdicts: Verdicts
    threshold: float
    normal_rows: NormalRows
    stderr: np.ndarray | None = None
    # Some rows, and replicates of their scores.
    resampled: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, detector: Detector, table: Table) -> Scores:
        verdicts, normal = (
            detector.verdicts(table.features),
            detector.normal_rows_for(table.features),
        )
        return cls(table, verdicts, float(-detector.offset_), normal)

    def with_error_bars(self, detector: Detector) -> Scores:
        if not detector.kernel_.usage.shots:
            return replace(self, stderr=np.zeros(len(self.score)))
        nearest = np.sort(np.argsort(abs(self.score - self.threshold))[:_MOST_RESAMPLED_ROWS])
        resampled = -detector.resample_scores(self.table.features[nearest])
        stderr = np.full(len(self.score), np.nan)
        stderr[nearest] = resampled.std(axis=0, ddof=1)
        return replace(self, stderr=stderr, resampled=(nearest, resampled))

    @property
    def replicates(self) -> np.ndarray | None:
        """The scores as other shots might have given them: (replicate, row)."""
        if self.resampled is None:
            return None
        rows, resampled = self.resampled
        replicates = np.tile(self.score, (len(resampled), 1))
        replicates[:, rows] = resampled
        return replicates

    @property
    def flagged(self) -> np.ndarray:
        return self.verdicts.flagged

    @property
    def score(self) -> np.ndarray:
        return -self.verdicts.normality

    @property
    def p_value(self) -> np.ndarray | None:
        return self.verdicts.p_value

    @property
    def uncertain(self) -> np.ndarray:
        """The rows whose verdict other shots might have turned."""
        assert self.stderr is not None
        near = abs(self.score - self.threshold) < _NOISE_WIDTH * self.stderr
        return near & ~self.verdicts.certain

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Of each of the table's own columns, in what sets those rows apart."""
        shares = self.normal_rows.shares(self.table.features[rows])
        filled = None if self.table.filled is None else self.table.filled[rows]
        return by_column(shares, self.table.schema, filled).to_numpy()

    def reasons(self) -> np.ndarray:
        table = self.table
        return in_words(self.verdicts, table.features, self.normal_rows, table.schema, table.filled)

    def metrics(self) -> Metrics:
        labels = self.table.labels
        return {} if labels is None else detection_metrics(labels, self.score, self.flagged)

    def events(
        self, detector: Detector, frame: pd.DataFrame, before: Ending | None = None
    ) -> Events | None:
        """Of a log that has p-values. `frame` is its own."""
        if self.table.schema.time is None or self.p_value is None:
            return None
        test = {"run_length": detector._run_length, "spacing": detector.spacing_}
        return events_of(self.table, frame, before, **test)

    def frame(self) -> pd.DataFrame:
        """The columns of scores.csv. A user's column that has one of our names gives way."""
        first = {"row": self.table.rows, "score": self.score, "anomaly": self.flagged.astype(int)}
        last = {} if self.p_value is None else {"p_value": self.p_value}
        if self.stderr is not None:
            last |= {"stderr": self.stderr, "uncertain": self.uncertain.astype(int)}
        if self.table.filled is not None:
            last["filled"] = self.table.filled_columns()
        last["reason"] = self.reasons()
        carried = self.table.carried
        for name in (*first, *last):
            free = name
            while free in carried:
                free += "_given"
            carried = carried.rename(columns={name: free})
        return pd.concat([pd.DataFrame(first), carried, pd.DataFrame(last)], axis="columns")


def summarise(spec: Spec, detector: Detector, scores: Scores) -> dict[str, Any]:
    summary = summary_of_scores(spec, detector.kernel_, detector.encoding_.width, scores)
    if repairs := getattr(detector, "psd_repairs_", None):
        summary["psd_repair"] = asdict(max(repairs, key=lambda repair: repair.change))
    return summary


def summary_of_scores(spec: Spec, user: UsesLab, n_qubits: int, scores: Scores) -> dict[str, Any]:
    """What rows and states have in common. `user` is the kernel or the detector that measured."""
    usage, labels = user.usage, scores.table.labels
    summary: dict[str, Any] = {
        "detector": spec.analysis.detector,
        "protocol": spec.acquisition.protocol,
        "backend": spec.acquisition.backend if usage.shots else None,
        "qubits": n_qubits,
        "circuits": usage.circuits,
        "shots": usage.shots,
        "new_circuits": usage.new.circuits,
        "new_shots": usage.new.shots,
        **user.spending(),
        "pending_jobs": 0,
        "oldest_shots": min(usage.times, default=None),
        "rows": len(scores.table),
        "flagged": int(scores.flagged.sum()),
        "uncertain": None if scores.stderr is None else int(scores.uncertain.sum()),
        "threshold": scores.threshold,
        **scores.metrics(),
        "time": scores.table.schema.time,
        "columns": list(scores.table.schema.columns),
        "options": spec.chosen(),
    }
    if usage.discarded_weight:
        summary["discarded_weight"] = usage.discarded_weight
    if labels is not None and scores.stderr is not None:
        seed = spec.acquisition.seed
        summary["row_stderr"] = row_stderr(labels, scores.score, scores.flagged, seed)
        if (replicates := scores.replicates) is not None:
            summary["shot_stderr"] = shot_stderr(
                labels,
                replicates,
                scores.threshold,
                scores.verdicts.certain & scores.flagged,
            )
    return summary
