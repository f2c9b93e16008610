"""`qanom score`: later samples against a run's detector."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from qanom.app.report.wording import duration
from qanom.app.runs.later import FreshShots, keep_ending
from qanom.app.runs.opening import Run, open_run
from qanom.app.settings.combining import command_line
from qanom.app.workflows.destination import SCORES, events_beside
from qanom.app.workflows.subjects import kind_of
from qanom.errors import MissingShotsError, PendingJobsError, QanomError
from qanom.store.folder import now
from qanom.store.overwriting import ANALYSIS

log = logging.getLogger("qanom")


def score(path: Path, file: Path, output: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Beside settings, `given` may hold no_wait, fresh, since and updates."""
    started, run = time.perf_counter(), open_run(path)
    _check_output(output, file, run)
    subject = kind_of(run).for_later(run, given)
    later, detector = subject.read(file), subject.later_detector(not given.get("no_wait"))
    lab = subject.measurer(detector).lab
    fresh, since = FreshShots(lab.store, later.key), given.get("since")
    began, resumes = now(), bool(lab.store.names("pending"))
    if (is_fresh := given.get("fresh")) and lab.backend is None:
        since = now()  # the error then counts the shots, and names the remedy
    # A request whose jobs were cancelled goes on only if it is made again.
    goes_on = bool(is_fresh or resumes)
    try:
        with subject.measuring():
            subject.fit(detector)
            with fresh.asking() if is_fresh and not since else nullcontext():
                subject.measurer(detector).since = since or fresh.since(goes_on)
                outputs = subject.score(detector, later)
    except PendingJobsError as error:
        for stale in (output, events_beside(output)):
            ANALYSIS.remove(stale)  # older scores would pass for these
        return subject.pending(error, detector) | {"seconds": time.perf_counter() - started}
    except MissingShotsError as error:
        if not path.is_dir():
            error.remedy = f"First make it a folder: {command_line('import', path, '-o', 'RUN')}"
        raise
    summary = outputs.summary | outputs.write(output, events_beside(output), events_beside(output))
    if later.ending:
        evidence = outputs.events.evidence if outputs.events else None
        keep_ending(path, replace(later.ending, evidence=evidence))
    if goes_on and lab.backend is not None:
        fresh.note_served()
    oldest = summary["oldest_shots"]
    if oldest and oldest < began and not (goes_on or since):
        age = datetime.fromisoformat(began) - datetime.fromisoformat(oldest)
        log.info(
            "Some rows are scored from stored shots that are %s old. To measure them anew, "
            "add --fresh.",
            duration(age.total_seconds()),
        )
    return summary | {"seconds": time.perf_counter() - started, "scores": str(output)}


def _check_output(output: Path, file: Path, run: Run) -> None:
    if output.is_dir():
        raise QanomError(f"{output} is a folder. Give -o a file, such as {output / 'new.csv'}.")
    place, home = output.resolve(), run.path.resolve()
    if place == file.resolve() or (place.is_relative_to(home) and output.suffix != ".csv"):
        raise QanomError(f"The scores would overwrite {output}. Give -o another file.")
    ANALYSIS.check(output)
    ANALYSIS.check(events_beside(output))
    if run.is_imported and place == home / SCORES:
        raise QanomError(f"{output} belongs to the run itself. Give -o another file.")
