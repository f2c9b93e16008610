"""`qanom info`: what a run holds and what it lacks. It imports little, to answer quickly."""

from __future__ import annotations

import json
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qanom.app.runs.opening import Run, open_run
from qanom.backends.base import service_ids
from qanom.core.limits import format_bytes
from qanom.core.spec import TERMS, WINDOWING
from qanom.errors import DamagedRunError
from qanom.lab.ledger import StoredLedger, charge_of
from qanom.lab.prices import Bill, Tariff
from qanom.records import Cost
from qanom.store import FolderStore
from qanom.store.archive import ArchiveStore
from qanom.store.documents import decode


@dataclass
class Holdings:
    """The stored shots, counted from each file's description without reading them."""

    cost: Cost = field(default_factory=Cost)
    damaged: dict[str, str] = field(default_factory=dict)
    # The description of each job that has returned.
    jobs: dict[str | None, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, store: FolderStore | ArchiveStore) -> Holdings:
        holdings = cls()
        kinds = ("readout-", "order-", "imported-")
        records = [name for kind in kinds for name in store.names("records", kind)]
        for name in (*store.names("segments"), *records):
            if (facts := _unverified_description(store, name)) is None:
                holdings.damaged[name] = store.fault(name) or "cannot be read"
                continue
            circuits = 0 if facts.get("first_shot") else facts["circuits"]
            holdings.jobs[facts.get("job_id")] = facts
            holdings.cost += Cost(circuits, facts["shots"])
        return holdings


def _unverified_description(store: FolderStore | ArchiveStore, name: str) -> dict[str, Any] | None:
    try:
        in_folder = isinstance(store, FolderStore)
        return (decode(store.path / name, ()) if in_folder else store.get(name, ())).description
    except (OSError, KeyError, ValueError, RuntimeError):
        return None


def status(path: Path, verify: bool) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    store, holdings = run.store, Holdings.of(run.store)
    checked = [name for name in store.names("records") if "/data-" not in name]
    damaged = store.faults() if verify else {n: f for n in checked if (f := store.fault(n))}
    damaged |= holdings.damaged
    files = [file for file in (path, *path.rglob("[!.]*.h5")) if file.is_file()]
    size = sum(file.stat().st_size for file in files)
    result, entries = {"run": str(path), **store.header()}, StoredLedger(store).entries()
    pending, tariff = _pending(store, holdings), Tariff()
    try:
        result |= _description(run) | _shortfall(run, holdings.cost, bool(damaged))
        tariff = Tariff.of(result.get("options", {}))
    except DamagedRunError:
        if not damaged:
            raise
    return result | {
        "circuits": holdings.cost.circuits,
        "shots": holdings.cost.shots,
        "new_circuits": 0,
        "segments": len(store.names("segments")),
        "bytes": size,
        "size": format_bytes(size),
        "pending_jobs": len(pending),
        "pending": pending,
        "ended": _ended(entries, holdings, tariff, {job["job"] for job in pending}),
        "shots_sent": _bill(entries).shots or None,
        **(tariff.figures(_bill(entries)) if entries else {}),
        "verified": verify and not damaged,
        "analyses": _analyses(path, result.get("options", {})),
        "damaged": [{"file": name, "fault": fault} for name, fault in sorted(damaged.items())],
        "seconds": time.perf_counter() - started,
    }


def spending(run: Run) -> dict[str, Any]:
    """What the ledger holds, at the run's latest prices."""
    spec = run.latest("spec")
    tariff = Tariff.of(spec.description["options"] if spec else {})
    return tariff.figures(_bill(StoredLedger(run.store).entries()))


def _bill(entries: dict[str, dict[str, Any]]) -> Bill:
    return Bill.of(charge_of(facts).as_run() for facts in entries.values())


def ids_of(facts: dict[str, Any]) -> list[str]:
    """The service's ids, from any description of a job that has them."""
    details = facts.get("details", {})
    stored = facts.get("handle") or details.get("service_job") or details.get("engine_job")
    return facts.get("service_ids") or service_ids(stored)


def _pending(store: FolderStore | ArchiveStore, holdings: Holdings) -> list[dict[str, Any]]:
    jobs: dict[str, dict[str, Any]] = {}
    for name in store.names("pending"):
        if (facts := _unverified_description(store, name)) is not None:
            jobs[facts["job_id"]] = jobs.get(facts["job_id"], {}) | facts
    return [
        {
            "job": job["job_id"],
            "service_id": " ".join(ids_of(job)) or None,
            "sent": job.get("sent"),
            "circuits": job["circuits"],
            "shots": charge_of(job).shots,
        }
        for job in sorted(jobs.values(), key=lambda job: job.get("sent", ""))
        if "circuits" in job and job["job_id"] not in holdings.jobs
    ]


def _ended(
    entries: dict[str, dict[str, Any]], holdings: Holdings, tariff: Tariff, pending: set[str]
) -> list[dict[str, Any]]:
    """The other jobs of the ledger: each one's estimate, beside what its service reports."""
    rows = []
    for job, facts in sorted(entries.items(), key=lambda entry: entry[1].get("time", "")):
        figures = tariff.figures(_bill({job: facts}))
        del figures["device_jobs"]
        row = {
            "job": job,
            "service_id": " ".join(ids_of(facts) or ids_of(holdings.jobs.get(job, {}))) or None,
            "state": facts.get("state", "finished" if job in holdings.jobs else "failed"),
        }
        if job not in pending:
            rows.append(row | {name: value for name, value in figures.items() if value is not None})
    return rows


def damage_message(path: Path, damaged: list[dict[str, str]]) -> str:
    others = f", and {len(damaged) - 1} more files are damaged" * (len(damaged) > 1)
    repair = f", or measure again with: qanom run -o {shlex.quote(str(path))} --repair"
    return (
        f"{damaged[0]['file']} {damaged[0]['fault']}{others}.\n"
        f"Restore a copy{repair if path.is_dir() else '.'}"
    )


def _description(run: Run) -> dict[str, Any]:
    if (record := run.latest("spec")) is None:
        experiments = [
            {"key": e["key"], "qubits": e["n_qubits"]}
            | {part: e[part]["name"] for part in ("protocol", "backend")}
            for e in run.experiments
        ]
        return {"imported": run.is_imported or None, "experiments": experiments}
    options = {k: v for k, v in record.description["options"].items() if v is not None}
    shown = ("table", "detector", "protocol", "backend", "qubits", "layers", "keep", "settings")
    return {
        **{name: options.get(name) for name in (*shown, *WINDOWING)},
        "shots_a_circuit": options.get("shots"),
        **dict(zip(("training_rows", "scored_rows"), record.description["shape"], strict=False)),
        "updates": len(run.store.names("records", "update-")) or None,
        "metadata": options.pop("metadata"),
        "options": options,
    }


def _shortfall(run: Run, held: Cost, damaged: bool) -> dict[str, Any]:
    """Exact for a run that once finished. Before that, it is measured against the forecast."""
    spec, end = run.latest("spec"), run.latest("finished")
    if spec is None:
        return {}
    ended = end is not None and end.description["spec"] == run.store.names("records", "spec-")[-1]
    needed = end.description if end and ended else spec.description["forecast"]
    sampled = bool(needed["shots"])
    circuits, shots = (
        max(needed["circuits"] - held.circuits, 0),
        max(needed["shots"] - held.shots, 0),
    )
    complete = ended and not shots and not damaged
    return {
        "complete": complete,
        "missing_circuits": circuits * sampled,
        "missing_shots": shots,
        "resume_with": None if complete else f"qanom run -o {shlex.quote(str(run.path))}",
    }


def _analyses(path: Path, options: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for file in sorted(path.glob("analyses/*/summary.json")):
        try:
            summary = json.loads(file.read_bytes())
        except ValueError:  # an analysis is disposable
            continue
        passing = ("table", "test", *TERMS)
        changed = {
            name: value
            for name, value in summary["options"].items()
            if options.get(name) != value and name not in passing
        }
        figures = {name: summary.get(name) for name in ("flagged", "average_precision", "f1")}
        rows.append({"folder": f"analyses/{file.parent.name}", **figures, "changed": changed})
    return rows
