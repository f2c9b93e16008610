"""`qanom analyze` and `qanom score` on imported shots, some of which train."""

from __future__ import annotations

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.identity import digest
from qanom.limits import check_choice
from qanom.report.metrics import detection_metrics
from qanom.runs.imported import ImportedShots
from qanom.runs.opening import Run
from qanom.shots import Measurements
from qanom.shots.arrays import BIT_ORDERS
from qanom.shots.importers import read_shots
from qanom.shots.joining import matched
from qanom.states import StateDetector
from qanom.states.detector import Findings
from qanom.states.reasons import reason
from qanom.workflows.destination import SCORES, Destination, latest_options, write_scores
from qanom.workflows.state_options import StateOptions

log = logging.getLogger("qanom")

_OPTIONS = ("train_rows", "kernel", "locality", "subsets", "false_alarm_rate")
_NOISE_WIDTH = 1.96
_MOST_LISTED = 20


@dataclass(frozen=True)
class Monitor:
    """A detector that is fitted on some of a run's imported states."""

    detector: StateDetector
    options: dict[str, Any]
    imported: ImportedShots
    trained: np.ndarray

    @classmethod
    def of(cls, run: Run, given: Mapping[str, Any]) -> Monitor:
        """Options that are not given stay as in the run's latest analysis."""
        options = StateOptions.of(latest_options(run) | dict(given), _OPTIONS)
        detector = StateDetector(**options.reading(), false_alarm_rate=options.false_alarm_rate)
        imported = ImportedShots.of(run.store)
        table, shots = imported.table(), imported.measurements
        trained = _chosen_rows(options.train_rows, len(table))
        # With their ends written out, so that states that are imported later never train unasked.
        ends = np.flatnonzero(np.diff(trained, prepend=False, append=False)).reshape(-1, 2)
        options.train_rows = ",".join(f"{start}:{stop}" for start, stop in ends)
        if "label" in table and (count := table["label"][trained].sum()):
            log.warning("%d of the training states are labelled as anomalies.", count)
        name, along = _axis(table[trained])
        # A device's jobs are a log even without their times. A sweep is none.
        is_log = name == "time" or (name == "row" and shots.bases is None)
        detector.fit(shots[trained], times=along if is_log else None)
        return cls(detector, options.model_dump(include=set(_OPTIONS)), imported, trained)

    @property
    def threshold(self) -> float:
        return float(-self.detector.offset_)

    def scores(self, table: pd.DataFrame, found: Findings) -> pd.DataFrame:
        """The rows of scores.csv."""
        flagged, regions = found.score > self.threshold, self.detector.regions_
        first = {"row": np.arange(len(table)), "score": found.score, "anomaly": flagged.astype(int)}
        last = {
            "p_value": self.detector.verdicts_of(-found.score).p_value,
            "stderr": found.stderr,
            "uncertain": (abs(found.score - self.threshold) < _NOISE_WIDTH * found.stderr) * 1,
            "reason": [
                reason(p, regions) if f else "" for p, f in zip(found.parts, flagged, strict=True)
            ],
        }
        return pd.concat([pd.DataFrame(first), table, pd.DataFrame(last)], axis="columns")

    def summary(self, scores: pd.DataFrame, shots: Measurements) -> dict[str, Any]:
        named = Counter(text.split(";")[0] for text in scores["reason"] if text)
        summary = {
            "detector": "states",
            "data": "shots" if shots.bases is None else "shadows",
            "qubits": shots.n_qubits,
            "circuits": shots.cost.circuits,
            "shots": shots.cost.shots,
            "new_circuits": 0,
            "training_rows": int(self.trained.sum()),
            "lag": self.detector.lag_ or None,
            "rows": len(scores),
            "flagged": int(scores["anomaly"].sum()),
            "uncertain": int(scores["uncertain"].sum()),
            "threshold": self.threshold,
            "first_reasons": dict(named.most_common(5)),
            "options": self.options,
        }
        if "label" in scores and len(known := scores.dropna(subset="label")):
            labels, flagged = (known[name].to_numpy(bool) for name in ("label", "anomaly"))
            summary |= detection_metrics(labels, known["score"].to_numpy(), flagged)
        return summary


def analyze_imported(
    run: Run, given: Mapping[str, Any], output: Path | None = None, *, report: bool = True
) -> dict[str, Any]:
    started, destination = time.perf_counter(), Destination.checked(run.path, output)
    monitor = Monitor.of(run, given)
    shots, trained = monitor.imported.measurements, monitor.trained
    found = monitor.detector.findings(shots)
    every = monitor.scores(monitor.imported.table(), found)
    scores = every if trained.all() else every[~trained]
    summary = monitor.summary(scores, shots)
    page = _page(run, monitor, every, found, summary) if report else None
    name = f"states-{digest([monitor.options, len(every)])[:8]}"
    return destination.write(name, scores, summary, page, started)


def score_imported(run: Run, path: Path, output: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's shots are not added to the run."""
    started, options = time.perf_counter(), dict(given)
    if output.resolve() == (run.path / SCORES).resolve():
        raise QanomError(f"{output} belongs to the run itself. Give -o another file.")
    if (bit_order := options.pop("bit_order", None)) is not None:
        check_choice("--bit-order", bit_order, BIT_ORDERS)
    monitor = Monitor.of(run, options)
    known, orders = monitor.imported.measurements, {f.bit_order for f in monitor.imported.files}
    file = read_shots(path, known.n_qubits, bit_order, orders.pop() if len(orders) == 1 else None)
    later = matched(file.measurements, known, same_settings=True)
    scores = monitor.scores(ImportedShots([file]).table(), monitor.detector.findings(later))
    write_scores(scores, output)
    ending = {"seconds": time.perf_counter() - started, "scores": str(output)}
    return monitor.summary(scores, later) | ending


def _chosen_rows(text: str | None, count: int) -> np.ndarray:
    example = f"--train-rows 0:{max(count // 2, 1)}"
    if text is None:
        raise QanomError(
            f"Say which of the {count:,} imported states are normal, as in {example}. "
            "For their kernel alone, use `qanom export`."
        )
    chosen = np.zeros(count, bool)
    for part in str(text).replace(" ", "").split(","):
        if not (part and (bounds := re.fullmatch(r"([0-9]{0,12})(?:(:)([0-9]{0,12}))?", part))):
            raise QanomError(f"{text!r} names no rows. Give ranges joined by commas: {example}.")
        start = int(bounds[1] or 0)
        stop = int(bounds[3] or count) if bounds[2] else start + 1
        if not start < stop <= count:
            raise QanomError(
                f"--train-rows {part} is empty or reaches past the {count:,} imported states. "
                "They count from 0, and a range leaves out its end."
            )
        chosen[start:stop] = True
    return chosen


def _axis(table: pd.DataFrame) -> tuple[str, np.ndarray]:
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


def _page(
    run: Run, monitor: Monitor, every: pd.DataFrame, found: Findings, summary: dict[str, Any]
) -> str:
    from qanom.report.page import render, style
    from qanom.states import figures

    regions, (name, along) = monitor.detector.regions_, _axis(every)
    scored = ~monitor.trained | monitor.trained.all()
    alarms = found.parts[scored & (found.score > monitor.threshold)]
    top = every[scored].nlargest(_MOST_LISTED, "score").drop(columns=["anomaly", "uncertain"])
    with style():
        return render(
            "states.html",
            title=run.path.resolve().name,
            s=summary,
            timeline=figures.timeline(found, regions, monitor.threshold, ~scored, along, name),
            pairs=figures.pairs(alarms, regions) if len(alarms) else None,
            top=top.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell),
            sources=[file.source for file in monitor.imported.files],
        )
