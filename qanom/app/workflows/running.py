"""`qanom run`: measure, fit, score."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from qanom.app.runs.opening import Run, append_record
from qanom.app.runs.status import Holdings
from qanom.app.workflows.destination import Destination
from qanom.app.workflows.subjects import Subject, kind_to_measure
from qanom.backends.distributed import on_cluster
from qanom.core.spec import LIMITS, Spec
from qanom.errors import PendingJobsError, QanomError
from qanom.records import Cost
from qanom.store import Document, FolderStore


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
    subject = kind_to_measure(before, given).to_measure(before, given)
    backend, subject = subject.backend(), subject.checked()
    rounds = subject.rounds(backend, before.store)
    with subject.measuring():
        rounds.check()
    expected = rounds.cost
    del rounds  # it holds every row's angles

    with ExitStack() as stack:
        if backend is not None and (jobs or scheduler):
            backend = stack.enter_context(on_cluster(backend, jobs, scheduler))
        stack.enter_context(store.writing(wait=False))
        if store.names("records", "spec-") != records:
            raise QanomError(f"Another process has just written to {folder}. Try again.")
        subject.announce()
        record_start(store, subject, expected)
        detector = subject.detector(backend, store, wait)
        try:
            with subject.measuring(expected.circuits):
                found = subject.analyse(detector)
        except PendingJobsError as error:
            destination.clear()
            return subject.pending(error, detector) | {"seconds": time.perf_counter() - started}
        record_end(store)
        return destination.write(subject.outputs(detector, found, report, started), started)


def record_start(store: FolderStore, subject: Subject, expected: Cost) -> None:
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
