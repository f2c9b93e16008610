"""What states add to the scores, the summary and the report that all samples have."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.report.evaluation import Scores, summary_of_scores
from qanom.app.report.metrics import Metrics, detection_metrics
from qanom.core.spec import Spec
from qanom.shots import Measurements
from qanom.states import StateDetector
from qanom.states.boundaries import Scan
from qanom.states.findings import Findings
from qanom.states.reasons import reason
from qanom.tables import Schema, Table

_MOST_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class StateScores(Scores):
    """Their table has no features. Its carried columns are what the files say of each state."""

    detector: StateDetector
    found: Findings
    named: np.ndarray

    @classmethod
    def of_states(cls, detector: StateDetector, states: Any, table: pd.DataFrame) -> StateScores:
        found = detector.findings(states)
        named = np.full(len(table), "", object)
        for row in np.flatnonzero(detector.verdicts_of(-found.score).flagged):
            named[row] = reason(found.parts[row], detector.regions_)
        return cls._of(detector, found, named, table)

    @classmethod
    def _of(
        cls, detector: StateDetector, found: Findings, named: np.ndarray, frame: pd.DataFrame
    ) -> StateScores:
        has_labels = "label" in frame and frame["label"].notna().all()
        labels = frame["label"].to_numpy(np.int8) if has_labels else None
        rows, carried = frame.index.to_numpy(), frame.reset_index(drop=True)
        table = Table(np.empty((len(frame), 0)), labels, rows, carried, Schema(()), ())
        judged = table, detector.verdicts_of(-found.score), float(-detector.offset_)
        no_rows: Any = None
        return cls(*judged, no_rows, found.stderr, detector=detector, found=found, named=named)

    def among(self, chosen: np.ndarray) -> StateScores:
        found = Findings(*(part[chosen] for part in self.found))
        return self._of(self.detector, found, self.named[chosen], self.table.carried[chosen])

    def reasons(self) -> np.ndarray:
        return self.named

    def metrics(self) -> Metrics:
        """Of the states whose files have labels."""
        labels = self.table.carried.get("label")
        if labels is None or not (known := labels.notna().to_numpy()).any():
            return {}
        return detection_metrics(
            labels[known].to_numpy(bool), self.score[known], self.flagged[known]
        )


def summary_of(
    spec: Spec, detector: StateDetector, scores: StateScores | None, states: Any
) -> dict[str, Any]:
    if scores is None:
        usage = detector.usage
        summary: dict[str, Any] = {"detector": "boundaries", "threshold": None}
        summary |= {"protocol": spec.acquisition.protocol, "qubits": detector.width_of(states)}
        summary |= {"circuits": usage.circuits, "shots": usage.shots, **detector.spending()}
        summary |= {"new_circuits": usage.new.circuits, "new_shots": usage.new.shots}
    else:
        named = Counter(text.split(";")[0] for text in scores.reasons().tolist() if text)
        summary = summary_of_scores(spec, detector, detector.n_qubits_, scores)
        summary |= {"lag": detector.lag_ or None, "first_reasons": dict(named.most_common(5))}
    if not isinstance(states, Measurements):
        return summary | {"data": "circuits"}
    counts = {"circuits": states.cost.circuits, "shots": states.cost.shots}
    counts |= dict.fromkeys([*detector.spending(), "new_shots"])  # type: ignore[arg-type]
    return summary | counts | {"data": "shots" if states.bases is None else "shadows"}


def axis(table: pd.DataFrame) -> tuple[str, np.ndarray]:
    """The first column that all files give in the same way, and that varies."""
    for name in ("parameter", "time"):
        column = table.get(name)
        if (
            column is not None
            and column.dtype.kind in "fM"
            and column.nunique() > 1
            and column.notna().all()
        ):
            return name, column.to_numpy()
    return "row", table.index.to_numpy()


def sweep_axis(table: pd.DataFrame) -> tuple[str, np.ndarray]:
    """The same in numbers."""
    name, along = axis(table)
    if along.dtype.kind != "M":
        return name, along
    start = pd.Timestamp(along.min()).isoformat(" ", "seconds")
    return f"hours since {start}", (along - along.min()) / np.timedelta64(1, "h")


def boundaries_of(sweep: Scan, table: pd.DataFrame) -> dict[str, Any]:
    found = [boundary._asdict() for boundary in sweep.boundaries]
    return {"along": sweep_axis(table)[0], "boundaries_found": len(found), "boundaries": found}


def phases(sweep: Scan, table: pd.DataFrame) -> np.ndarray:
    """The number of boundaries below each state."""
    return np.searchsorted(sorted(each.value for each in sweep.boundaries), sweep_axis(table)[1])


def page(
    title: str,
    sources: list[str],
    summary: dict[str, Any],
    table: pd.DataFrame,
    every: StateScores | None,
    scored: np.ndarray,
    sweep: Scan | None,
) -> str:
    from qanom.app.report.page import render
    from qanom.core.drawing import style
    from qanom.states import figures

    shown: dict[str, Any] = {"rates": sweep and sweep.plot(summary["along"])}
    with style():
        if every is not None:
            regions, (name, along) = every.detector.regions_, axis(table)
            alarms, found = every.found.parts[scored & every.flagged], every.found
            top = every.frame()[scored].nlargest(_MOST_LISTED, "score")
            top = top.drop(columns=["anomaly", "uncertain"])
            shown |= {
                "timeline": figures.timeline(found, regions, every.threshold, ~scored, along, name),
                "pairs": figures.pairs(alarms, regions) if len(alarms) else None,
                "top": top.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell),
            }
        return render("states.html", title=title, s=summary, sources=sources, **shown)
