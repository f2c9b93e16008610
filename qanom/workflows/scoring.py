"""`qanom score`: new rows against a run's detector."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from qanom.datasets import Split
from qanom.errors import MissingShotsError, PendingJobsError, QanomError
from qanom.identity import digest
from qanom.progress import progress_bar
from qanom.report.evaluation import Scores, summarise
from qanom.report.wording import duration
from qanom.runs.later import keep_ending
from qanom.runs.opening import Run, open_run
from qanom.settings.combining import as_flags, command_line, unused
from qanom.spec import Analysis, Spec
from qanom.store import Document, Store
from qanom.store.folder import now
from qanom.store.overwriting import ANALYSIS
from qanom.tables import Table, ending_of
from qanom.workflows import outputs, preparing
from qanom.workflows.destination import events_beside, latest_options, write_scored
from qanom.workflows.restoring import Restored

log = logging.getLogger("qanom")


def score(
    path: Path,
    table: Path,
    output: Path,
    given: Mapping[str, Any],
    *,
    wait: bool = True,
    fresh: bool = False,
    since: str | None = None,
    updates: int | None = None,
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    _check_output(output, table, run)
    if run.is_imported:
        from qanom.workflows.monitoring import score_imported

        taking = {"no_wait": not wait, "fresh": fresh, "since": since, "updates": updates}
        return score_imported(
            run, table, output, {k: v for k, v in taking.items() if v} | {**given}
        )
    restored = Restored.of(run, given)
    spec, (rows, before) = restored.spec, restored.read(table)
    split = Split(restored.split.train, rows, rows.notes)
    detector = restored.detector(wait)
    assert detector.kernel is not None
    backend, store = detector.kernel.lab.backend, detector.kernel.lab.store
    began, earlier = now(), bool(store.names("pending"))
    try:
        with progress_bar(), preparing.naming_the_backend(spec):
            updates = restored.fit(detector, updates)
            if fresh and backend is None:
                since = now()  # the error then counts the shots, and names the remedy
            detector.kernel_.since = since or _since(store, rows, fresh)
            scores = Scores.of(detector, rows)
    except PendingJobsError as error:
        for file in (output, events_beside(output)):
            ANALYSIS.remove(file)  # older scores would pass for these
        return outputs.pending(error, detector.kernel, started)
    except MissingShotsError as error:
        if not path.is_dir():
            error.remedy = f"First make it a folder: {command_line('import', path, '-o', 'RUN')}"
        raise
    outputs.announce(split, unused(spec, given) + _other_analysis(run, spec))
    scores = scores.with_error_bars(detector)
    frame = scores.frame()
    events = scores.events(detector, frame, before)
    summary = summarise(spec, detector, scores) | {"updates": updates or None}
    summary |= write_scored(output, frame, events)
    if ending := ending_of(rows, restored.split.window, before):
        keep_ending(path, replace(ending, evidence=events.evidence if events else None))
    if backend is not None:
        _note_served(store, rows)
    if summary["oldest_shots"]:
        oldest = summary["oldest_shots"] = min(detector.shot_times(rows.features), default=None)
        if oldest and oldest < began and not (fresh or since or earlier):
            age = datetime.fromisoformat(began) - datetime.fromisoformat(oldest)
            log.info(
                "Some rows are scored from stored shots that are %s old. To measure them anew, "
                "add --fresh.",
                duration(age.total_seconds()),
            )
    return summary | {"seconds": time.perf_counter() - started, "scores": str(output)}


def _since(store: Store, rows: Table, fresh: bool) -> str | None:
    """When fresh shots of these rows were last asked for. An unfinished request is not renewed."""
    kind = f"fresh-{digest([], rows.features)}"
    asked, served = (store.names("records", f"{kind}-{step}-") for step in ("asked", "served"))
    if fresh and len(asked) == len(served):
        stem = f"{kind}-asked-{len(asked):06}"
        asked.append(store.put("records", stem, Document({"since": now()})))
    return store.get(asked[-1]).description["since"] if asked else None


def _note_served(store: Store, rows: Table) -> None:
    kind = f"fresh-{digest([], rows.features)}"
    asked, served = (store.names("records", f"{kind}-{step}-") for step in ("asked", "served"))
    if len(served) < len(asked):
        store.put("records", f"{kind}-served-{len(served):06}", Document({}))


def _check_output(output: Path, table: Path, run: Run) -> None:
    if output.is_dir():
        raise QanomError(f"{output} is a folder. Give -o a file, such as {output / 'new.csv'}.")
    inside = output.resolve().is_relative_to(run.path.resolve())
    if output.resolve() == table.resolve() or (inside and output.suffix != ".csv"):
        raise QanomError(f"The scores would overwrite {output}. Give -o another file.")
    ANALYSIS.check(output)
    ANALYSIS.check(events_beside(output))


def _other_analysis(run: Run, spec: Spec) -> list[str]:
    """A note if RUN/scores.csv came from other settings than these scores."""
    latest, own = latest_options(run), spec.analysis.model_dump(mode="json")
    other = {n: latest[n] for n in Analysis.model_fields if latest.get(n, own[n]) != own[n]}
    flags = " ".join(as_flags(other))
    return [f"To score as the run's latest analysis did, add: {flags}"] if other else []
