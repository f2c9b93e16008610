"""`qanom run`: measure, fit, score."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from qanom.backends.distributed import on_cluster
from qanom.datasets import Split
from qanom.errors import PendingJobsError, QanomError
from qanom.records import Cost
from qanom.runs.opening import Run, append_record
from qanom.runs.state_settings import check_for_a_table, check_given
from qanom.runs.status import Holdings
from qanom.spec import LIMITS, Spec
from qanom.store import Document, FolderStore
from qanom.workflows import preparing
from qanom.workflows.destination import Destination
from qanom.workflows.table_subject import TableSubject


def run(
    folder: Path,
    given: Mapping[str, Any],
    *,
    repair: bool = False,
    report: bool = True,
    wait: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    started, store = time.perf_counter(), FolderStore(folder)
    destination = Destination(folder, is_run=True)
    destination.check()
    for name in store.faults() if repair else ():
        store.set_aside(name)
    # Checks go through a reader, so that a refusal leaves the folder as it was.
    before = Run(store.reader())
    records = before.store.names("records", "spec-")
    subject = _subject(before, given)
    backend = preparing.backend_for(subject.spec, before, given)
    spec = (subject := subject.checked()).spec
    rounds = subject.rounds(backend, before.store)
    with preparing.naming_the_backend(spec):
        rounds.check()
    expected = rounds.cost
    del rounds  # it holds every row's angles

    with ExitStack() as stack:
        if backend is not None and (jobs or scheduler):
            backend = stack.enter_context(on_cluster(backend, jobs, scheduler))
        stack.enter_context(store.writing(wait=False))
        if store.names("records", "spec-") != records:
            raise QanomError(f"Another process has just written to {folder}. Try again.")
        subject.announce(given, [])
        _record_start(store, subject, expected)
        detector = subject.detector(backend, store, wait)
        try:
            with preparing.naming_the_backend(spec):
                scores = subject.scores(detector, expected.circuits)
        except PendingJobsError as error:
            destination.clear()
            return subject.pending(error, detector, started)
        record_end(store)
        return subject.write(destination, detector, scores, report=report, started=started)


def plan_run(given: Mapping[str, Any], folder: Path | None, **aims: Any) -> dict[str, Any]:
    """What `run` would cost. `aims` are a budget or an error that choose the shots."""
    from qanom.workflows.planning import plan, plan_circuits

    run = None if folder is None else Run(FolderStore(folder, read_only=True))
    if not _takes_circuits(run, given):
        check_for_a_table(given)
        return plan(given, folder, **aims)
    check_given([name for name, aim in aims.items() if aim], ())
    return plan_circuits(given, run)


def _takes_circuits(run: Run | None, given: Mapping[str, Any]) -> bool:
    """Whether the command is about a folder of circuits, and not a table."""
    if run and run.has_circuits:
        return True
    if "table" not in given or (folder := Path(given["table"])).is_file():
        return False
    if "train_rows" in given or not folder.is_dir():
        return "train_rows" in given
    from qanom.runs.circuits import holds_circuits

    return holds_circuits(folder)


def _subject(run: Run, given: Mapping[str, Any]) -> Any:
    if not _takes_circuits(run, given):
        check_for_a_table(given)
        return TableSubject(*preparing.settings_and_rows(run, given))
    from qanom.workflows.state_subject import StateSubject

    return StateSubject.to_measure(run, given)


def record_start(store: FolderStore, spec: Spec, split: Split, expected: Cost) -> None:
    _record_start(store, TableSubject(spec, split), expected)


def _record_start(store: FolderStore, subject: Any, expected: Cost) -> None:
    """Store the samples and the settings, unless the run has them."""
    stored, is_new = Run(store).spec, subject.record(store)
    if stored is None or not _same(subject.settled(stored), subject.spec) or is_new:
        facts = {"options": subject.spec.options(), "forecast": asdict(expected)}
        append_record(store, "spec", Document(facts | subject.facts()))


def record_end(store: FolderStore) -> None:
    """Note that all is measured, and how much that was, so that `qanom info` can tell."""
    facts = {"spec": store.names("records", "spec-")[-1], **asdict(Holdings.of(store).cost)}
    latest = Run(store).latest("finished")
    if latest is None or latest.description != facts:
        append_record(store, "finished", Document(facts))


def _same(stored: Spec, spec: Spec) -> bool:
    passing = dict.fromkeys(LIMITS) | {"table": "", "test": None}
    return to_json(stored.updated(passing)) == to_json(spec.updated(passing))
