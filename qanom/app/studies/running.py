"""Runs the cells of a study that have no result yet, here or on Dask workers."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from qanom.app.datasets import Split, load_split, read_source
from qanom.app.report.baselines import check_baselines
from qanom.app.settings.parts import build_backend, feature_map_of
from qanom.app.studies import tasks
from qanom.app.studies.grid import Cell, Study
from qanom.app.studies.results import Placed, files_of, write_results
from qanom.app.studies.tasks import Bench, Outcome, Task
from qanom.app.studies.validation import validation_rows
from qanom.app.workflows.subjects import TableSubject
from qanom.backends.distributed import dask_client, most_in_flight
from qanom.core.identity import digest
from qanom.core.limits import format_bytes
from qanom.core.progress import new_bar
from qanom.core.spec import Data, Spec
from qanom.errors import QanomError
from qanom.records import Cost
from qanom.store.atomic import PARTIAL
from qanom.store.overwriting import STUDY, has_record
from qanom.tables import names_for

_MARKER, _LOCK = "study.toml", ".study-lock"
# A run travels between a worker and this process whole, in memory.
_MOST_SHIPPED_BYTES = 2e9
_SIZES = ("train_size", "test_size", "test_anomalies")


def run_study(
    study: Study, folder: Path, *, jobs: int | None = None, scheduler: str | None = None
) -> dict[str, Any]:
    started, splits = time.perf_counter(), _Splits()
    entries = [e.name for e in folder.iterdir()] if folder.is_dir() else []
    if folder.is_file() or (entries and _LOCK not in entries and not _is_study(folder)):
        raise QanomError(f"{folder} exists and is not a study. Choose another folder.")
    placed = _with_benches(study, [splits.place(cell) for cell in study.cells])
    splits.check(study)
    failures: dict[str, str] = {}
    to_do: dict[str, dict[str, Placed]] = defaultdict(dict)
    for entry in placed:
        for name, home in () if entry.failure else entry.homes():
            tasks.check_unchanged(folder / name)
            if not tasks.is_done(folder / name, entry.cell.spec if name == entry.result else None):
                to_do[home][name] = entry

    def work() -> Iterator[Task]:
        for home, cells in to_do.items():
            task = splits.task(home, cells)
            task.make_room(folder)
            yield task

    new = Cost()
    with _holding(study, folder), new_bar(sum(map(len, to_do.values())), "cells") as bar:
        if (jobs or scheduler) and to_do:
            outcomes = _on_workers(work(), folder, jobs, scheduler)
        else:
            outcomes = ((task, task.run(folder)) for task in work())
        for task, outcome in outcomes:
            failures |= outcome.failures
            new += outcome.new
            bar.update(len(task.specs))
        summary = write_results(study, placed, failures, folder)
    measured = {"new_circuits": new.circuits, "new_shots": new.shots}
    return summary | measured | {"seconds": time.perf_counter() - started}


def _with_benches(study: Study, placed: list[Placed]) -> list[Placed]:
    """A tuned baseline gets as many trials as its grid has cells on the same split."""

    def split_of(entry: Placed) -> tuple[str, str, int, str]:
        return (
            entry.cell.grid,
            entry.cell.dataset,
            entry.cell.spec.acquisition.seed,
            entry.split_key,
        )

    n_cells = Counter(map(split_of, placed))
    return [
        replace(p, bench=Bench(study.baselines, study.tune * n_cells[split_of(p)])) for p in placed
    ]


def _is_study(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / "runs").is_dir()


@contextmanager
def _holding(study: Study, folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise QanomError(f"Another process is running the study in {folder}.") from None
    with held:
        for leftover in folder.glob(f"{PARTIAL}*"):
            leftover.unlink()
        spec, marker = study.source.read_bytes(), folder / _MARKER
        is_copied = marker.is_file() and marker.read_bytes() == spec
        replaced = [*files_of(study), *[_MARKER] * (not is_copied)]
        if not has_record(folder):
            STUDY.make_room(folder, replaced)
        for name in replaced:
            STUDY.check(folder / name)
        (folder / "runs").mkdir(exist_ok=True)
        if not is_copied:
            STUDY.write(marker, spec)
        elif not marker.samefile(study.source):
            STUDY.record(marker)
        yield


class _Rows(NamedTuple):
    """What decides a split."""

    data: Data
    seed: int
    columns: tuple[str, ...]


class _Splits:
    """Reads each table once, and keeps a split only while it is in use."""

    def __init__(self) -> None:
        self._table, self._key = lru_cache(8)(read_source), lru_cache(None)(self._identify)

    def _source(self, data: Data) -> Any:
        return self._table(data.model_copy(update=dict.fromkeys(_SIZES)))

    def _rows_of(self, spec: Spec) -> _Rows:
        """Columns that are named as a circuit's symbols are put in their order, as in a run."""
        table = self._source(spec.data)
        names = names_for(table, feature_map_of(spec).in_order) if table else ()
        return _Rows(spec.data, spec.acquisition.seed, tuple(names))

    def _split(self, rows: _Rows) -> Split:
        table = self._source(rows.data)
        return load_split(rows.data, rows.seed, table and table.arranged(rows.columns))

    def _identify(self, rows: _Rows) -> tuple[str, dict[str, Any]]:
        split = self._split(rows)
        if split.test.labels is None:
            raise QanomError("A study compares detectors by their labels. Name the label column.")
        train = split.train
        facts = {"clock": train.schema.time, "training_rows": digest([], train.features)}
        return tasks.split_key(split), facts

    def place(self, cell: Cell) -> Placed:
        spec = cell.spec
        self._source(spec.data)  # an unreadable table stops the study before it starts
        try:
            key, facts = self._key(rows := self._rows_of(spec))
            run = tasks.run_name(spec, key, lambda: self._split(rows))
        except QanomError as error:
            return Placed(cell, failure=str(error))
        return Placed(cell, run, tasks.result_name(spec, run), key, **facts)

    def check(self, study: Study) -> None:
        """Refuse, before any cell runs, baselines that do not fit and rows too few to tune on."""
        firsts = {cell.spec.data: cell.spec for cell in study.cells}
        for spec in firsts.values() if study.tune or study.baselines else ():
            try:
                split = self._split(self._rows_of(spec))
            except QanomError:  # its cells are listed as failed
                continue
            check_baselines(split.train.features, study.baselines)
            if study.tune and split.test.labels is not None:
                validation_rows(np.arange(len(split.test)), split.test.labels)

    def task(self, home: str, cells: dict[str, Placed]) -> Task:
        first = next(iter(cells.values()))
        specs = {
            name: p.cell.spec if home.startswith("runs") else None for name, p in cells.items()
        }
        rows = self._rows_of(first.cell.spec)
        return Task(home, self._split(rows), rows.seed, specs, first.bench)


def _on_workers(
    work: Iterator[Task], folder: Path, jobs: int | None, scheduler: str | None
) -> Iterator[tuple[Task, Outcome]]:
    with dask_client(jobs, scheduler) as client:
        from distributed import KilledWorker, wait

        sent: dict[Any, Task] = {}

        def collect() -> Iterator[tuple[Task, Outcome]]:
            for future in wait(list(sent), return_when="FIRST_COMPLETED").done:
                task = sent.pop(future)
                try:
                    outcome = future.result()
                except KilledWorker:
                    outcome = _all_failed(task, "Its workers kept dying, perhaps out of memory.")
                tasks.write_files(folder, outcome.files)
                yield task, outcome

        for task in work:
            if (size := _stored_bytes(task)) > _MOST_SHIPPED_BYTES:
                reason = f"Its {format_bytes(size)} of shots are too many to send from a worker."
                yield task, _all_failed(task, f"{reason} Take --keep counts, or run it serially.")
                continue
            sent[client.submit(Task.run_elsewhere, task, task.files(folder), pure=False)] = task
            while len(sent) >= most_in_flight(client):
                yield from collect()
        while sent:
            yield from collect()


def _stored_bytes(task: Task) -> int:
    try:
        specs = filter(None, task.specs.values())
        rounds = (TableSubject(s, task.split).rounds(build_backend(s), None) for s in specs)
        return max((each.schedule.stored_bytes for each in rounds), default=0)
    except QanomError:  # the worker names the cause, cell by cell
        return 0


def _all_failed(task: Task, reason: str) -> Outcome:
    return Outcome(dict.fromkeys(task.specs, reason))
