"""`qanom analyze`: refit from stored shots. It has no backend, so it cannot measure."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qanom.datasets import Split
from qanom.errors import MissingShotsError, QanomError
from qanom.runs.opening import Run, open_run
from qanom.settings.combining import AMOUNTS, as_flags, combined, command_line, flag, unused
from qanom.settings.parts import build_detector
from qanom.spec import Analysis, Spec
from qanom.workflows import outputs, preparing
from qanom.workflows.destination import Destination
from qanom.workflows.state_options import ONLY_FOR_STATES


def analyze(
    path: Path, given: Mapping[str, Any], output: Path | None = None, *, report: bool = True
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    if run.is_imported:
        from qanom.workflows.monitoring import analyze_imported

        return analyze_imported(run, given, output, report=report)
    spec, split = reanalysis(run, given)
    preparing.width_of(spec, split)
    destination = Destination.checked(path, output)
    detector = build_detector(spec, None, run.store)
    with naming_the_command(run, path, spec):
        scores = outputs.fit_and_score(detector, split)
    notes = [
        f"An analysis uses the run's own rows, and not the spec's {name}."
        for name in ("table", "test")
        if name in given
    ]
    outputs.announce(split, unused(spec, given) + notes)
    return outputs.write_analysis(
        destination, spec, split, detector, scores, report=report, started=started
    )


def reanalysis(run: Run, given: Mapping[str, Any]) -> tuple[Spec, Split]:
    stored, split = run.settings_and_rows()
    if others := [name for name in ONLY_FOR_STATES if name in given]:
        raise QanomError(f"{flag(others[0])} applies to imported shots, and this run has a table.")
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
        names = (*Analysis.model_fields, *AMOUNTS)
        flags = {name: wanted[name] for name in names if wanted[name] != old[name]}
        # Fewer shots give other support vectors than `qanom run` would find with all of them.
        if wanted != new:
            flags["all_pairs"] = new["all_pairs"] is not None
        if ":" in spec.acquisition.backend:
            flags |= {"backend": spec.acquisition.backend, "max_shots": "N"}
        command = command_line("run", "-o", path, *as_flags(flags))
        error.remedy = f"\nTo measure them: {command}"
        raise
