"""`qanom export --what circuits`: a run's circuits, logical and as they were sent."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cirq
import numpy as np
import pandas as pd

from qanom.app.runs.experiments import built_in_map
from qanom.app.runs.opening import Run, open_run
from qanom.app.settings.combining import combined
from qanom.app.workflows.compiled import export_compiled
from qanom.app.workflows.exporting import exported
from qanom.app.workflows.subjects import TableSubject
from qanom.devices.compilation.qasm import as_qasm
from qanom.errors import QanomError
from qanom.lab.reader import look_up
from qanom.records import Cost
from qanom.store.formats import upgraded_intent
from qanom.store.segments import Batch, read_batch
from qanom.tables import write_csv

log = logging.getLogger("qanom")

# Some circuits of one template, with its symbols' names and what the index says of them.
_Values = Callable[[np.ndarray], np.ndarray]
_Part = tuple[cirq.Circuit, list[str], _Values, Batch, dict[str, Any]]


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
    spec, split = run.spec, run.split
    if (
        spec is None
        or split is None
        or run.finished_spec == spec
        or spec.objects.keys() - {"backend"}
    ):
        return
    for need in TableSubject(combined(spec, {}), split).rounds(None, run.store).first:
        experiment, plan = need.experiment, need.plan()
        template = experiment.template
        values = experiment.setting_values(int(plan.settings.max()) + 1)
        for piece in look_up(experiment, plan).lacking:
            settings = plan.settings[piece.settings]
            batch = Batch(plan.subset(piece.positions, settings, piece.shots), values[settings], 0)
            values_of = experiment.feature_map.parameters
            yield template.circuit, list(template.symbols), values_of, batch, {}


def _measured(run: Run, experiments: list[dict[str, Any]]) -> Iterator[_Part]:
    for facts in experiments:
        values_of: _Values = np.asarray  # a state's angles are its symbols' values
        if feature_map := built_in_map(run, facts):
            values_of = feature_map.parameters
        elif facts["feature_map"]["name"] != "states":
            log.info("Only your own map's code can fill in its template, so no circuit is written.")
            continue
        template = cirq.read_json(json_text=facts["circuit_json"])
        for name in run.store.names("segments", f"{facts['key']}-"):
            if not (batch := read_batch(upgraded_intent(run.store.get(name), facts))).first_shot:
                yield template, facts["symbols"], values_of, batch, {"segment": name}


def _circuits(
    template: cirq.Circuit,
    symbols: list[str],
    values_of: _Values,
    batch: Batch,
    origin: dict[str, Any],
    limit: int,
) -> Iterator[tuple[cirq.Circuit, str, dict[str, Any]]]:
    plan = batch.plan.subset(slice(limit), batch.plan.settings, batch.shots)
    points = values_of(plan.points.angles)
    sides = [points[side] for side in (plan.left, plan.right) if side is not None]
    items, settings = np.divmod(np.arange(min(limit, plan.n_circuits)), len(plan.settings))
    table = np.hstack([*(side[items] for side in sides), batch.setting_values[settings]])
    texts = as_qasm(template, symbols, table)
    for item, setting, values, text in zip(items, settings, table, texts, strict=True):
        circuit = cirq.resolve_parameters(
            template, dict(zip(symbols, values.tolist(), strict=True))
        )
        place = {"item": item, "setting": plan.settings[setting], "shots": batch.shots}
        yield circuit, text, origin | place
