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
from qanom.feature_maps.stored import describe_map
from qanom.records import Cost
from qanom.runs.opening import Run, append_record
from qanom.runs.rows import split_document
from qanom.runs.status import Holdings
from qanom.settings.combining import settled, unused
from qanom.settings.parts import build_detector, feature_map_of
from qanom.spec import LIMITS, Spec
from qanom.store import Document, FolderStore
from qanom.workflows import outputs, preparing
from qanom.workflows.destination import Destination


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
    spec, split = preparing.settings_and_rows(before, given)
    backend = preparing.backend_for(spec, before, given)
    spec = spec.updated({"qubits": preparing.width_of(spec, split)})
    rounds = preparing.rounds_of(spec, split, backend, before.store)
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
        outputs.announce(split, unused(spec, given))
        record_start(store, spec, split, expected)
        detector = build_detector(spec, backend, store)
        detector.kernel.wait = wait  # type: ignore[union-attr]
        try:
            with preparing.naming_the_backend(spec):
                scores = outputs.fit_and_score(detector, split, expected.circuits)
        except PendingJobsError as error:
            destination.clear()
            return outputs.pending(error, detector, started)
        record_end(store)
        return outputs.write_analysis(
            destination, spec, split, detector, scores, report=report, started=started
        )


def record_start(store: FolderStore, spec: Spec, split: Split, expected: Cost) -> None:
    """Store the rows and the settings, unless the run has them."""
    stored, rows = Run(store), split_document(split)
    latest = stored.latest("data")
    if latest is None or latest.description["digest"] != rows.description["digest"]:
        append_record(store, "data", rows)
    if not _same(stored.spec, spec):
        facts = {"options": spec.options(), "shape": split.shape, "forecast": asdict(expected)}
        own_map = describe_map(feature_map_of(spec), spec.acquisition.qubits or 0)
        append_record(store, "spec", Document(facts | {"feature_map": own_map}))


def record_end(store: FolderStore) -> None:
    """Note that all is measured, and how much that was, so that `qanom info` can tell."""
    facts = {"spec": store.names("records", "spec-")[-1], **asdict(Holdings.of(store).cost)}
    latest = Run(store).latest("finished")
    if latest is None or latest.description != facts:
        append_record(store, "finished", Document(facts))


def _same(stored: Spec | None, spec: Spec) -> bool:
    passing = dict.fromkeys(LIMITS) | {"table": "", "test": None}
    return stored is not None and to_json(settled(stored).updated(passing)) == to_json(
        spec.updated(passing)
    )
