"""The part of `qanom export --what circuits` that says what a device was sent."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from qanom.app.runs.experiments import StoredExperiment
from qanom.app.runs.opening import Run
from qanom.app.runs.status import ids_of
from qanom.devices.compilation.sent import SentCircuit
from qanom.lab.journal import Flight
from qanom.lab.ledger import StoredLedger
from qanom.lab.session import Session
from qanom.store.segments import read_batch
from qanom.tables import write_csv

# The variables that say which circuits a job had.
_BATCH = ("key", "left", "right", "point_key", "angles", "repetition", "setting", "setting_values")


def export_compiled(run: Run, folder: Path, limit: int) -> int:
    """Each compiled template, a list of the jobs, and their first `limit` circuits with values."""
    records = (record.description for record in run.store.records("compiled"))
    templates = {facts["key"]: SentCircuit.from_json(facts) for facts in records}
    if not templates:
        return 0
    folder.mkdir(parents=True)
    files = {key: f"template-{n:03}.{templates[key].format}" for n, key in enumerate(templates)}
    for key, file in files.items():
        (folder / file).write_text(templates[key].text)
    entries, jobs, index = StoredLedger(run.store).entries(), [], list[dict[str, Any]]()
    for flight in _flights(run):
        facts = flight.facts
        jobs.append(
            {
                "job": flight.id,
                "service_ids": " ".join(ids_of(facts | entries.get(flight.id, {}))),
                "sent": facts["sent"],
                "device_circuits": facts["billed"]["circuits"],
                "shots": facts["requested_shots"],
                "templates": " ".join(files.get(key, "") for key in facts["compiled"]),
                "versions": " ".join(f"{name}=={v}" for name, v in facts["versions"].items()),
            }
        )
        if len(index) >= limit or not _has_values(flight):
            continue
        job = flight.job()
        for key, part in zip(facts["compiled"], (job, *job.riders), strict=True):
            if (template := templates.get(key)) is None or template.format == "txt":
                continue
            for values in template.values(part)[: limit - len(index)].tolist():
                name = f"circuit-{len(index):06}.{template.format}"
                (folder / name).write_text(template.bound(values))
                index.append({"file": name, "job": flight.id, "template": files[key]})
    write_csv(pd.DataFrame(jobs), folder / "jobs.csv")
    write_csv(pd.DataFrame(index, columns=["file", "job", "template"]), folder / "circuits.csv")
    return len(index)


def _has_values(flight: Flight) -> bool:
    experiment = flight.experiment
    assert isinstance(experiment, StoredExperiment)
    return experiment.has_map and (experiment.has_protocol or flight.extra is None)


def _flights(run: Run) -> Iterator[Flight]:
    """Each job that has returned or is under way, once. Those with rows come first."""
    store, session, seen = run.store, Session(None, run.store), set[str]()
    experiments = {facts["key"]: StoredExperiment(run, session, facts) for facts in run.experiments}
    names = store.names("segments") + store.names("pending")
    for name in names + store.names("records", "readout-") + store.names("records", "order-"):
        document = store.get(name, _BATCH)
        facts = document.description
        if not any(facts.get("compiled", ())) or facts["job_id"] in seen:
            continue
        seen.add(facts["job_id"])
        experiment = experiments[facts.get("experiment") or Path(name).name.partition("-")[0]]
        batch = read_batch(document) if "key" in document else None
        if batch is not None:
            experiment.n_features = batch.plan.points.angles.shape[1]
        yield Flight(experiment, batch, facts)
