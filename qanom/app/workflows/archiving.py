"""`qanom export --what run`: a run as one file, which is made to be passed on."""

from __future__ import annotations

import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from qanom.app.runs.opening import Run, append_record, open_run, spec_of
from qanom.app.runs.own_part import leave_out_later_rows
from qanom.app.runs.rows import without_carried
from qanom.app.runs.status import Holdings
from qanom.app.workflows.destination import ANALYSES, latest_options, summary_in
from qanom.app.workflows.exporting import HDF5, check_output, exported
from qanom.app.workflows.subjects import kind_of
from qanom.core.spec import LIMITS, Data
from qanom.errors import QanomError
from qanom.store import Document
from qanom.store.archive import ArchiveDraft, ArchiveStore, write_archive
from qanom.store.overwriting import ARCHIVE

log = logging.getLogger("qanom")


def export_run(
    path: Path, output: Path, with_carried: bool = False, with_scored: bool = False
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    check_output(output, run, HDF5)
    _check_superseded(output, run)
    draft = ArchiveDraft(run.store)
    # Earlier versions of the table may hold what the user has since removed.
    tables = draft.names("records", "data-")
    draft.leave_out(tables[:-1])
    if tables and not with_carried:
        draft.change(tables[-1], without_carried(draft.get(tables[-1])))
    if not (with_scored or tables or run.is_imported):
        log.warning("%s holds no table to tell later rows by, so all its shots are exported.", path)
    elif not with_scored:
        _keep_own_rows(draft, run)
    _adopt_latest_analysis(draft, run)
    with ARCHIVE.writing(output) as temporary:
        write_archive(draft, temporary)
    return exported(output, Holdings.of(draft).cost, started)


def _check_superseded(output: Path, run: Run) -> None:
    """An earlier export may go only if the run still has every shot that it holds."""
    ARCHIVE.check(output)
    if not (output.exists() and output.stat().st_size):
        return
    earlier, store = ArchiveStore(output), run.store
    shots = [*earlier.names("segments"), *earlier.names("records", "imported-")]
    held = {*store.names("segments"), *store.names("records")}
    if earlier.header() != store.header() or not held.issuperset(shots):
        raise QanomError(
            f"This would overwrite {output}, which holds shots that this run lacks. Give -o "
            "another name."
        )


def _keep_own_rows(draft: ArchiveDraft, run: Run) -> None:
    records = [record.description for record in draft.records("spec")]
    # A study's run has the settings of its first cell only.
    summaries = filter(None, map(summary_in, run.path.glob(f"{ANALYSES}/*")))
    records += [_as_analysed(records[-1], s["options"]) for s in summaries] if records else []
    whole = Holdings.of(run.store).cost
    leave_out_later_rows(draft, list(map(spec_of, records)), _points_of_circuits(run))
    if (held := Holdings.of(draft).cost) == whole:
        return
    log.info(
        "%s shots of rows that were scored later are left out. --with-scored adds them.",
        f"{whole.shots - held.shots:,}",
    )
    for name in draft.names("records", "finished-"):
        facts = draft.get(name).description
        counts = {key: min(facts[key], count) for key, count in asdict(held).items()}
        draft.change(name, Document(facts | counts))


def _points_of_circuits(run: Run) -> list[np.ndarray]:
    """The keys of all that a folder's own circuits need."""
    if not run.has_circuits:
        return []
    needs = kind_of(run).of_run(run, {}).checked().rounds(None, run.store).first
    return [need.plan().points.keys for need in needs]


def _adopt_latest_analysis(draft: ArchiveDraft, run: Run) -> None:
    """The file has no scores.csv, so its own settings are those that give the run's."""
    if not (options := latest_options(run)):
        return
    if run.is_imported:
        draft.leave_out(draft.names("records", "analysis-"))
        append_record(draft, "analysis", Document({"options": options}))
        return
    end, finished = Run(draft).latest("finished"), Run(draft).finished_record
    if end is None or finished is None:
        return
    made, specs = draft.get(finished).description, draft.names("records", "spec-")
    analysed = _as_analysed(made, options)
    if spec_of(analysed) == spec_of(made):
        return
    append_record(draft, "spec", Document(analysed))
    newest = {"spec": draft.names("records", "spec-")[-1]}
    append_record(draft, "finished", Document(end.description | newest))
    if specs[-1] != finished:  # a top-up that was cut short can still go on
        append_record(draft, "spec", draft.get(specs[-1]))


def _as_analysed(record: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A `spec` record with the settings of a summary, which leaves out those that are unset."""
    stored = record["options"]
    fixed = {name: stored[name] for name in stored.keys() & {*Data.model_fields, *LIMITS}}
    fixed["metadata"] = stored["metadata"]
    changed = {k: v for k, v in options.items() if k not in Data.model_fields}
    return record | {"options": dict.fromkeys(stored) | changed | fixed}
