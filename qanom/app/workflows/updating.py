"""`qanom update`: add rows that the user calls normal to a run's detector."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qanom.app.runs.later import keep_update
from qanom.app.runs.opening import open_run
from qanom.app.settings.combining import command_line, row_ranges
from qanom.app.workflows.subjects.table import TableSubject, updatable
from qanom.core.identity import row_keys
from qanom.errors import DriftError, PendingJobsError, QanomError
from qanom.store import FolderStore
from qanom.tables import Table, in_sequence

log = logging.getLogger("qanom")


def update(
    path: Path, table: Path, given: Mapping[str, Any], *, rows: str | None = None, wait: bool = True
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    if run.is_imported:
        raise QanomError(
            f"{path} holds quantum states. Add the further ones to it, and name all that are "
            f"normal: {command_line('analyze', path, '--train-rows', 'A:B,C:D')}"
        )
    if not path.is_dir():
        folder = command_line("import", path, "-o", "RUN")
        raise QanomError(f"{path} is for analysis only. First make it a folder: {folder}")
    subject = TableSubject.for_later(run, given)
    detector = updatable(subject.later_detector(wait))
    normal = _normal_rows(subject.read(table).table, rows)
    for note in normal.notes:
        log.info("%s", note)
    added = row_keys(np.vstack([normal.features[:0], *subject.updates]))
    new = normal.take(~np.isin(row_keys(normal.features), added))
    if len(new) < len(normal):
        log.info("An earlier update has added %d of these rows.", len(normal) - len(new))
    try:
        with subject.measuring():
            subject.fit(detector)
            threshold = float(-detector.offset_)
            if len(new):
                detector.partial_fit(new.features)
                keep_update(FolderStore(path), new)
    except PendingJobsError as error:
        return subject.pending(error, detector) | {"seconds": time.perf_counter() - started}
    except DriftError as error:
        remedy = "The rows are not added. Train anew on the device as it is now, in a new run."
        raise DriftError(f"{str(error).splitlines()[0]}\n{remedy}") from None
    usage = detector.kernel_.usage
    return {
        "added_rows": len(new),
        "updates": len(subject.updates) + bool(len(new)),
        "new_circuits": usage.new.circuits,
        "new_shots": usage.new.shots,
        **detector.kernel_.spending(),
        "pending_jobs": 0,
        "threshold_before": threshold,
        "threshold": float(-detector.offset_),
        "seconds": time.perf_counter() - started,
    }


def _normal_rows(table: Table, ranges: str | None) -> Table:
    """Rows that are named count as normal, whatever their label."""
    if ranges is None:
        chosen = np.ones(len(table), bool) if table.labels is None else table.labels == 0
        if not chosen.any():
            raise QanomError(
                "All rows are labelled as anomalies. Name the normal ones with --rows."
            )
        if not chosen.all():
            log.info("Left out %d row(s) that are labelled as anomalies.", (~chosen).sum())
    else:
        chosen = row_ranges("--rows", ranges, table.rows)
    order = in_sequence(table)[0]
    return table.take(order[chosen[order]])
