"""`qanom score` on a run of states: a file of later shots, or further circuits."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qanom.errors import PendingJobsError, QanomError
from qanom.limits import check_choice
from qanom.progress import progress_bar
from qanom.runs.circuits import CircuitFiles
from qanom.runs.imported import ImportedShots
from qanom.runs.opening import Run
from qanom.shots import Measurements
from qanom.shots.arrays import BIT_ORDERS
from qanom.shots.importers import read_shots
from qanom.shots.joining import matched
from qanom.store.folder import now
from qanom.store.overwriting import ANALYSIS
from qanom.workflows import preparing
from qanom.workflows.destination import SCORES, events_beside, write_scored_states
from qanom.workflows.state_outputs import StateScores
from qanom.workflows.state_subject import StateSubject

_OF_CIRCUITS, _OF_SHOTS = ("no_wait", "fresh", "since"), ("bit_order",)


def score_imported(run: Run, path: Path, output: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The states are not added to the run, though the shots of circuits are kept."""
    started = time.perf_counter()
    if output.resolve() == (run.path / SCORES).resolve():
        raise QanomError(f"{output} belongs to the run itself. Give -o another file.")
    own = _OF_CIRCUITS if run.has_circuits else _OF_SHOTS
    options = {k: v for k, v in given.items() if k not in own} | {"boundaries": None}
    subject = StateSubject.of_run(run, options).checked()
    subject.announce(given, [])
    states: Any
    if isinstance(subject.source, ImportedShots):
        table, states = _later_shots(subject.source, path, given.get("bit_order"))
    elif given.get("fresh") and given.get("no_wait"):
        raise QanomError(f"To collect them later, give --since {now()} in place of --fresh.")
    else:
        table, states = (files := CircuitFiles.read(path)).table(), files.circuits
    detector = subject.later_detector(run, given, wait=not given.get("no_wait"))
    try:
        with progress_bar(), preparing.naming_the_backend(subject.spec):
            subject.fit(detector, with_others=False)
            detector.since = now() if given.get("fresh") else given.get("since")
            scores = StateScores.of_states(detector, states, table)
    except PendingJobsError as error:
        for file in (output, events_beside(output)):
            ANALYSIS.remove(file)  # older scores would pass for these
        return subject.pending(error, detector, started)
    frame, summary = scores.frame(), subject.summary(detector, scores, states)
    summary |= write_scored_states(run, output, frame, summary)
    return summary | {"seconds": time.perf_counter() - started, "scores": str(output)}


def _later_shots(known: ImportedShots, path: Path, order: str | None) -> tuple[Any, Measurements]:
    if order is not None:
        check_choice("--bit-order", order, BIT_ORDERS)
    shots, orders = known.measurements, {file.bit_order for file in known.files}
    file = read_shots(path, shots.n_qubits, order, orders.pop() if len(orders) == 1 else None)
    return ImportedShots([file]).table(), matched(file.measurements, shots, same_settings=True)
