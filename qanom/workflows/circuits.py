"""`qanom export --what circuits`: a run's logical circuits, as Cirq JSON and OpenQASM."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cirq
import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.plugins import registered
from qanom.records import Cost
from qanom.store.segments import read_batch
from qanom.tables import write_csv
from qanom.workflows.exporting import exported
from qanom.workflows.runs import Run, open_run


def export_circuits(path: Path, folder: Path, limit: int) -> dict[str, Any]:
    """Each symbolic template, the first `limit` circuits with their numbers, and an index."""
    started, run = time.perf_counter(), open_run(path)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise QanomError(f"{folder} exists and is not empty. Choose another folder.")
    experiments = [facts for facts in run.experiments if facts["circuit_json"]]
    if not experiments:
        raise QanomError(f"{path} holds no circuits: its shots are imported, or it took none.")
    folder.mkdir(parents=True, exist_ok=True)
    for facts in experiments:
        (folder / f"template-{facts['key']}.json").write_text(facts["circuit_json"])
    index = []
    circuits = (found for facts in experiments for found in _circuits(run, facts))
    for number, (circuit, origin) in enumerate(islice(circuits, limit)):
        name = f"circuit-{number:06}"
        cirq.to_json(circuit, folder / f"{name}.json")
        (folder / f"{name}.qasm").write_text(circuit.to_qasm(precision=15))
        index.append({"circuit": name, **origin})
    write_csv(pd.DataFrame(index), folder / "circuits.csv")
    return exported(folder, Cost(len(index)), started)


def _circuits(run: Run, facts: dict[str, Any]) -> Iterator[tuple[cirq.Circuit, dict[str, Any]]]:
    settings = dict(facts["feature_map"])
    named = registered(FeatureMap).get(settings.pop("name"))
    if named is None:  # only the user's own program can turn its angles into symbol values
        return
    template, feature_map = cirq.read_json(json_text=facts["circuit_json"]), named(**settings)
    for name in run.store.names("segments", f"{facts['key']}-"):
        batch = read_batch(run.store.get(name))
        plan, points = batch.plan, feature_map.parameters(batch.plan.points.angles)
        for item, setting in np.ndindex(
            len(plan.left) * (not batch.first_shot), len(plan.settings)
        ):
            sides = [points[side[item]] for side in (plan.left, plan.right) if side is not None]
            values = np.concatenate([*sides, batch.setting_values[setting]]).tolist()
            circuit = cirq.resolve_parameters(
                template, dict(zip(facts["symbols"], values, strict=True))
            )
            yield circuit, {"segment": name, "item": item, "setting": plan.settings[setting]}
