"""What the commands that score a table say and write."""

from __future__ import annotations

import logging
import time
from typing import Any

from qanom.datasets import Split
from qanom.detectors import Detector
from qanom.errors import PendingJobsError
from qanom.identity import digest
from qanom.lab import UsesLab
from qanom.progress import progress_bar
from qanom.report.evaluation import Scores, summarise
from qanom.settings.combining import AMOUNTS
from qanom.spec import Analysis, Spec
from qanom.workflows.destination import SUMMARY, Destination

log = logging.getLogger("qanom")

_MOST_NAMED_COLUMNS = 40


def announce(split: Split, notes: list[str]) -> None:
    n_train, n_test, _ = split.shape
    schema = split.train.schema
    names = [name + " (categories)" * (name in schema.categories) for name in schema.columns]
    n_columns = len(names)
    if n_columns > _MOST_NAMED_COLUMNS:
        names[_MOST_NAMED_COLUMNS - 1 : -1] = [f"... (all are in {SUMMARY})"]
    for note in (*split.notes, *notes):
        log.info("%s", note)
    log.info("Using %d columns: %s.", n_columns, ", ".join(names))
    log.info("Training on %s rows, and scoring %s.", f"{n_train:,}", f"{n_test:,}")


def fit_and_score(detector: Detector, split: Split, n_circuits: int | None = None) -> Scores:
    with progress_bar(n_circuits):
        detector.fit(split.train.features, times=split.train.times, new=split.test.features)
        return Scores.of(detector, split.test)


def pending(error: PendingJobsError, user: UsesLab | None, started: float) -> dict[str, Any]:
    """What a command prints when it leaves jobs in a queue. After a time-out that is an error."""
    assert user is not None and user.lab.backend is not None
    if user.wait and user.lab.backend.wait_seconds:
        raise error
    totals = {"pending_circuits": error.circuits, "pending_shots": error.shots}
    seconds = time.perf_counter() - started
    return {"pending_jobs": error.jobs, **totals, "next": error.advice, "seconds": seconds}


def write_analysis(
    destination: Destination,
    spec: Spec,
    split: Split,
    detector: Detector,
    scores: Scores,
    *,
    report: bool,
    started: float,
) -> dict[str, Any]:
    """Write the scores, the summary and the report."""
    scores, page = scores.with_error_bars(detector), None
    summary = summarise(spec, detector, scores) | {"seconds": time.perf_counter() - started}
    frame = scores.frame()
    events = scores.events(detector, frame)
    if report:
        from qanom.report.run import report_of

        page, findings = report_of(spec, split, detector, scores, summary, events)
        summary |= findings
    return destination.write(_analysis_name(spec), frame, summary, page, started, events=events)


def _analysis_name(spec: Spec) -> str:
    options, names = spec.options(), (*Analysis.model_fields, *AMOUNTS, *sorted(spec.extra))
    key = digest([options[name] for name in names])
    return f"{spec.analysis.detector.rpartition(':')[2]}-{key[:8]}"
