"""The files of an analysis. They are disposable, and stand apart from the measurements."""

from __future__ import annotations

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_json

from qanom.datasets import Split
from qanom.detectors import Detector
from qanom.errors import PendingJobsError, QanomError
from qanom.identity import digest
from qanom.progress import progress_bar
from qanom.report.evaluation import Scores, summarise
from qanom.runs.overwriting import check_scores
from qanom.settings.combining import AMOUNTS
from qanom.spec import Analysis, Spec
from qanom.store.atomic import PARTIAL, replacing, write_file
from qanom.tables import write_csv

log = logging.getLogger("qanom")

SCORES, SUMMARY, REPORT = _FILES = "scores.csv", "summary.json", "report.html"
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


def pending(error: PendingJobsError, detector: Detector, started: float) -> dict[str, Any]:
    """What a command prints when it leaves jobs in a queue. After a time-out that is an error."""
    assert detector.kernel is not None and detector.kernel.session.backend is not None
    if detector.kernel.wait and detector.kernel.session.backend.wait_seconds:
        raise error
    totals = {"pending_circuits": error.circuits, "pending_shots": error.shots}
    seconds = time.perf_counter() - started
    return {"pending_jobs": error.jobs, **totals, "next": error.advice, "seconds": seconds}


def analysis_folder(run: Path, spec: Spec) -> Path:
    options = spec.options()
    key = digest(
        [options[name] for name in (*Analysis.model_fields, *AMOUNTS, *sorted(spec.extra))]
    )
    return run / "analyses" / f"{spec.analysis.detector.rpartition(':')[2]}-{key[:8]}"


def check_output_folder(folder: Path) -> None:
    """Only what an earlier analysis wrote may be replaced."""
    entries = list(folder.iterdir()) if folder.is_dir() else []
    others = [e for e in entries if e.name not in _FILES and not e.name.startswith(PARTIAL)]
    if folder.is_file() or others or (entries and not (folder / SUMMARY).exists()):
        raise QanomError(f"{folder} exists and holds other files. Choose another folder.")
    check_scores(folder / SCORES)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    with replacing(path) as temporary:
        write_csv(frame, temporary)


def write_analysis(
    folder: Path,
    spec: Spec,
    split: Split,
    detector: Detector,
    scores: Scores,
    *,
    report: bool,
    started: float,
    latest_in: Path | None,
) -> dict[str, Any]:
    """Write the scores, the summary and the report, and copy them to `latest_in`."""
    scores = scores.with_error_bars(detector)
    summary = summarise(spec, detector, scores) | {"seconds": time.perf_counter() - started}
    check_scores((latest_in or folder) / SCORES)
    write_table(scores.frame(), folder / SCORES)
    (folder / REPORT).unlink(missing_ok=True)
    if report:
        from qanom.report.run import report_of

        page, findings = report_of(spec, split, detector, scores, summary)
        summary |= findings
        write_file(folder / REPORT, page.encode())
    shown = latest_in or folder
    summary["seconds"] = time.perf_counter() - started
    summary["scores"] = str(shown / SCORES)
    summary["report"] = str(shown / REPORT) if report else None
    write_file(folder / SUMMARY, to_json(summary, indent=1, inf_nan_mode="null"))
    for name in _FILES if latest_in else ():
        if (folder / name).exists():
            with replacing(shown / name) as temporary:
                shutil.copyfile(folder / name, temporary)
        else:
            (shown / name).unlink(missing_ok=True)
    return summary
