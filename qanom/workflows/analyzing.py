"""`qanom analyze`: refit from stored shots. It has no backend, so it cannot measure."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qanom.datasets import Split
from qanom.errors import MissingShotsError
from qanom.runs.opening import Run, open_run
from qanom.runs.state_settings import ONLY_FOR_STATES, check_for_a_table
from qanom.settings.combining import AMOUNTS, as_flags, combined, command_line
from qanom.spec import Analysis, Spec
from qanom.workflows.destination import Destination
from qanom.workflows.table_subject import TableSubject


def analyze(
    path: Path, given: Mapping[str, Any], output: Path | None = None, *, report: bool = True
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    subject = subject_of(run, given).checked()
    destination = Destination.checked(path, output)
    detector = subject.detector(None, run.store)
    with naming_the_command(run, path, subject.spec):
        scores = subject.scores(detector)
    notes = [
        f"An analysis uses the run's own rows, and not the spec's {name}."
        for name in ("table", "test")
        if name in given
    ]
    subject.announce(given, notes)
    return subject.write(destination, detector, scores, report=report, started=started)


def subject_of(run: Run, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> Any:
    """A run's samples and settings, as a `TableSubject` or a `StateSubject`."""
    if not run.is_imported:
        return TableSubject(*reanalysis(run, given))
    from qanom.workflows.state_subject import StateSubject

    return StateSubject.of_run(run, given, more)


def reanalysis(run: Run, given: Mapping[str, Any]) -> tuple[Spec, Split]:
    stored, split = run.settings_and_rows()
    check_for_a_table(given)
    return combined(stored, given), split


@contextmanager
def naming_the_command(run: Run, path: Path, spec: Spec) -> Iterator[None]:
    """Tell which command measures the shots that the block misses."""
    try:
        yield
    except MissingShotsError as error:
        assert run.spec is not None
        old, new, done = (s.options() for s in (run.spec, spec, run.finished_spec or run.spec))
        wanted = new | {name: max(new[name], done[name]) for name in AMOUNTS if new[name]}
        names = (*Analysis.model_fields, *AMOUNTS, *ONLY_FOR_STATES)
        flags = {name: wanted.get(name) for name in names if wanted.get(name) != old.get(name)}
        # Fewer shots give other support vectors than `qanom run` would find with all of them.
        if wanted != new:
            flags["all_pairs"] = new["all_pairs"] is not None
        if ":" in spec.acquisition.backend:
            flags |= {"backend": spec.acquisition.backend, "max_shots": "N"}
        command = command_line("run", "-o", path, *as_flags(flags))
        error.remedy = f"\nTo measure them: {command}"
        raise
