"""`qanom export --what circuits`: a run's circuits, logical and as they were sent."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import cirq
import numpy as np
import pandas as pd

from qanom.app.runs.circuits import CircuitFiles
from qanom.app.runs.experiments import built_in_map, stored_template
from qanom.app.runs.opening import Run, open_run
from qanom.app.settings.combining import combined
from qanom.app.workflows.compiled import export_compiled
from qanom.app.workflows.exporting import exported
from qanom.app.workflows.subjects import Subject, TableSubject
from qanom.app.workflows.subjects.states import StateSubject
from qanom.devices.compilation.qasm import as_qasm
from qanom.errors import QanomError
from qanom.lab.reader import look_up
from qanom.records import Cost, Job, Template
from qanom.store.formats import upgraded_intent
from qanom.store.segments import Batch, read_batch
from qanom.tables import write_csv

log = logging.getLogger("qanom")

# Some circuits of one template, the values of its symbols, and what the index says of them.
_Values = Callable[[np.ndarray], np.ndarray]
_Part = tuple[Template, _Values, Batch, dict[str, Any]]


def export_circuits(path: Path, folder: Path, limit: int) -> dict[str, Any]:
    """Each symbolic template, an index, and the first `limit` circuits: unmeasured ones first."""
    started, run = time.perf_counter(), open_run(path)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise QanomError(f"{folder} exists and is not empty. Choose another folder.")
    experiments = [facts for facts in run.experiments if facts["circuit_json"]]
    parts = (part for source in (_unmeasured(run), _measured(run, experiments)) for part in source)
    circuits = list(islice((found for part in parts for found in _circuits(*part, limit)), limit))
    if not (experiments or circuits):
        raise QanomError(f"{path} holds no circuits: its shots are imported, or it took none.")
    folder.mkdir(parents=True, exist_ok=True)
    for facts in experiments:
        (folder / f"template-{facts['key']}.json").write_text(facts["circuit_json"])
    index = []
    for number, (circuit, qasm, origin) in enumerate(circuits):
        name = f"circuit-{number:06}"
        cirq.to_json(circuit, folder / f"{name}.json")
        (folder / f"{name}.qasm").write_text(qasm)
        index.append({"circuit": name, **origin})
    columns = ["circuit", "segment", "item", "setting", "shots"]
    write_csv(pd.DataFrame(index, columns=columns), folder / "circuits.csv")
    compiled = export_compiled(run, folder / "compiled", limit)
    return exported(folder, Cost(len(index)), started) | {"compiled_circuits": compiled or None}


def _unmeasured(run: Run) -> Iterator[_Part]:
    """Of the first round, which is all that is known before any result."""
    spec = run.spec
    if spec is None or run.finished_spec == spec or spec.objects.keys() - {"backend"}:
        return
    subject: Subject
    if isinstance(files := run.has_circuits and run.states, CircuitFiles):
        # They are read from their texts, since the record's shapes have no gates.
        subject = StateSubject(spec, replace(files, described=None))
    elif run.split is not None:
        subject = TableSubject(combined(spec, {}), run.split)
    else:
        return
    for need in subject.rounds(None, run.store).first:
        experiment, (plan, values) = need.experiment, need.listed()
        values_of = experiment.feature_map.parameters
        for piece in look_up(experiment, plan).lacking:
            yield experiment.template, values_of, piece.batch(plan, values), {}


def _measured(run: Run, experiments: list[dict[str, Any]]) -> Iterator[_Part]:
    for facts in experiments:
        values_of: _Values = np.asarray  # a state's angles are its symbols' values
        if feature_map := built_in_map(run, facts):
            values_of = feature_map.parameters
        elif facts["feature_map"]["name"] != "states":
            log.info("Only your own map's code can fill in its template, so no circuit is written.")
            continue
        template = stored_template(facts)
        for name in run.store.names("segments", f"{facts['key']}-"):
            if not (batch := read_batch(upgraded_intent(run.store.get(name), facts))).first_shot:
                yield template, values_of, batch, {"segment": name}


def _circuits(
    template: Template, values_of: _Values, batch: Batch, origin: dict[str, Any], limit: int
) -> Iterator[tuple[cirq.Circuit, str, dict[str, Any]]]:
    used = cirq.parameter_names(template.circuit)
    if "x0" in template.symbols and not any(name.startswith("x") for name in used):
        return  # a state that goes by its amplitudes has no circuit to prepare it
    settings = batch.plan.settings
    plan = batch.plan.subset(slice(math.ceil(limit / len(settings))), settings, batch.shots)
    items = values_of(plan.points.angles), plan.left, plan.right
    job = Job(template, *items, batch.setting_values, np.empty(0), batch.shots)
    table, symbols = job.parameter_table()[:limit], template.symbols
    texts = as_qasm(template.circuit, symbols, table)
    for (item, setting), values, text in zip(np.ndindex(job.shape), table, texts, strict=False):
        resolver = dict(zip(symbols, values.tolist(), strict=True))
        place = {"item": item, "setting": settings[setting], "shots": batch.shots}
        yield cirq.resolve_parameters(template.circuit, resolver), text, origin | place
