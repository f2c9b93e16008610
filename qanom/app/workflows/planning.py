"""`qanom plan`: what a run would cost, beside what the other protocols would."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qanom.app.report.wording import circuit_figures, duration
from qanom.app.runs.opening import Run
from qanom.app.runs.status import Holdings
from qanom.app.settings.building import PROTOCOL_SETTINGS, resolved
from qanom.app.settings.combining import AMOUNTS, as_flags
from qanom.app.workflows.allocation import allocate
from qanom.app.workflows.forecast import spread_over_noise
from qanom.app.workflows.subjects import Subject, TableSubject, kind_to_measure
from qanom.backends import Backend
from qanom.backends.charges import USUAL_SHOT_SECONDS, Charge, Estimated
from qanom.core.limits import check_disk, format_bytes
from qanom.core.plugins import registered
from qanom.core.spec import Spec
from qanom.detectors.rounds import Rounds
from qanom.errors import QanomError
from qanom.lab.forms import stored_bytes
from qanom.lab.prices import Bill, Tariff
from qanom.lab.schedule import least_bill
from qanom.protocols import SampledProtocol
from qanom.records import Cost
from qanom.store import FolderStore, MemoryStore, Store

log = logging.getLogger("qanom")

# Below it, more than a fifth of the variance of the measured entries is noise.
_CLEAR_OF_NOISE = 2
_DEVICE_COUNTS = ("circuits", "shots", "gates", "seconds")


def plan(
    given: Mapping[str, Any],
    folder: Path | None,
    *,
    budget: float | None = None,
    target_error: float | None = None,
) -> dict[str, Any]:
    started = time.perf_counter()
    run = None if folder is None else Run(FolderStore(folder, read_only=True))
    subject = kind_to_measure(run, given).to_plan(run, given)
    backend, fitted = subject.backend(), MemoryStore(run.store if run else None)
    notes, chosen = subject.notes(), {}
    if budget or target_error:
        if not isinstance(subject, TableSubject):
            option = "--budget" if budget else "--target-error"
            raise QanomError(f"{option} does not apply to these states. Give --shots.")
        aims, fixed = {"budget": budget, "target_error": target_error}, given.keys() & {*AMOUNTS}
        amounts, error = allocate(subject.spec, subject.split, fixed, **aims)
        subject = subject.updated(amounts)
        chosen = {"run_with": " ".join(as_flags(amounts)), "kernel_error": error}
    checked = subject.checked()
    spec, whole = checked.spec, checked.rounds(backend, fitted)
    most, tariff = whole, whole.kernel.lab.budget.tariff
    rest = checked.rounds(backend, run.store) if run else whole
    notes += _refusals(checked, rest)
    if whole.later.parts and spec.analysis.all_pairs is False:
        most = checked.updated({"all_pairs": True}).rounds(backend, fitted)
    if backend is None:
        notes.append(
            f"Device time and cost depend on the device. For those, add: {subject.backend_flag}"
        )
    priced, lacking = tariff.has_prices and backend is not None, rest.schedule.bill
    figures = _figures(spec, whole, whole.cost, whole.schedule.bill)
    result = {
        "detector": spec.analysis.detector,
        "backend": spec.acquisition.backend,
        **dict(zip(("training_rows", "scored_rows"), checked.shape, strict=False)),
        "qubits": spec.acquisition.qubits,
        **dict.fromkeys(["settings", "shots_a_circuit"]),  # of a table, as filled in below
        **chosen,
        **figures,
        "jobs": whole.schedule.n_jobs if backend else None,
        "shots_at_most": most.cost.shots if most.cost != whole.cost else None,
        "cost_at_most": tariff.cost(most.schedule.bill) if priced and most is not whole else None,
        "stored_shots": Holdings.of(run.store).cost.shots if run else None,
        "shots_to_send": lacking.shots if run else None,
        "cost_to_send": tariff.cost(lacking) if run and priced else None,
        **(_timing(whole.schedule.bill, tariff) if backend else {}),
    }
    if isinstance(subject, TableSubject):
        result |= _kernel_figures(subject, backend, fitted, figures, notes)
    for note in notes:
        log.info("%s", note)
    return result | {"new_circuits": 0, "seconds": time.perf_counter() - started}


def _refusals(subject: Subject, rounds: Rounds) -> list[str]:
    try:
        with subject.measuring():
            rounds.check()
        check_disk(rounds.schedule.stored_bytes, subject.run.path if subject.run else Path.cwd())
    except QanomError as refusal:
        return [f"The run would be refused. {refusal}"]
    return []


def _kernel_figures(
    subject: TableSubject,
    backend: Backend | None,
    store: Store,
    figures: dict[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    """How clear the kernel of a table will be, and what the other protocols would cost."""
    rows, fidelity = subject.split.train.features, figures.get("predicted_fidelity") or 1
    ratio = spread_over_noise(subject.detector(backend, store), rows, fidelity)
    if ratio is not None and ratio < _CLEAR_OF_NOISE:
        notes.append(
            f"The kernel's spread will be only about {ratio:.2g} times its shot noise. Take more "
            "shots, fewer qubits, another --scale, or --protocol projected."
        )
    return {
        "settings": subject.spec.acquisition.settings,
        "shots_a_circuit": subject.spec.acquisition.shots,
        "spread_over_shot_noise": ratio,
        "stands_above_noise": None if ratio is None else ratio >= _CLEAR_OF_NOISE,
        "other_protocols": _other_protocols(subject, backend, store),
    }


def _figures(spec: Spec, rounds: Rounds, cost: Cost, bill: Bill) -> dict[str, Any]:
    backend, needs = rounds.kernel.lab.backend, (rounds.first + rounds.later).parts
    tariff = rounds.kernel.lab.budget.tariff
    billed, twirls = tariff.figures(bill), needs[0].experiment.template.n_twirls if needs else 0
    seconds = billed["device_seconds"] if backend else None
    size = sum(stored_bytes(need.experiment, need.cost) for need in needs)
    figures = {
        "protocol": spec.acquisition.protocol,
        "rounds": rounds.count,
        "circuits": cost.circuits,
        "shots": cost.shots,
        "bytes": size,
        "size": format_bytes(size),
        "twirls": twirls if twirls > 1 else None,
        "device_circuits": bill.circuits,
        "device_shots": bill.shots,
        "device_gates": bill.total(_gates) if any(tariff.per_gate) and backend else None,
        "device_seconds": seconds,
        "device_time": None if seconds is None else duration(seconds),
        "cost": billed["cost"] if backend else None,
    }
    circuit = backend.forecast(needs[0].experiment.template) if backend and needs else {}
    return figures | circuit_figures(circuit)


def _gates(charge: Charge) -> int:
    gates = charge.estimated or Estimated()
    return gates.one_qubit_gates + gates.two_qubit_gates


def _timing(bill: Bill, tariff: Tariff) -> dict[str, Any]:
    """The figures behind the device time, over all jobs."""
    loading = bill.total(lambda charge: (charge.estimated or Estimated()).loading_seconds)
    running = bill.total(lambda charge: (charge.estimated or Estimated()).running_seconds)
    rate = tariff.shot_rate or (bill.shots / running if running else 1 / USUAL_SHOT_SECONDS)
    return {
        "shot_rate": round(rate, 3),
        "circuit_seconds": tariff.circuit_seconds,
        "job_seconds": loading / max(bill.jobs, 1),
    }


def _other_protocols(
    subject: TableSubject, backend: Backend | None, store: Store
) -> list[dict[str, Any]]:
    """Each at its own defaults, with this detector and backend, if they can go together.

    Calibrations are left out, and all lanes are taken to be full.
    """
    rows, defaults = [], dict.fromkeys(PROTOCOL_SETTINGS) | {"mitigation": "auto"}
    for name in registered(SampledProtocol):
        if name == subject.spec.acquisition.protocol:
            continue
        try:
            other = resolved(subject.spec.updated(defaults | {"protocol": name}))
            rounds = TableSubject(other, subject.split).rounds(backend, store)
            # Listing the jobs of a protocol that is not chosen could take longer than the run.
            needs = rounds.first + rounds.later
            figures = _figures(other, rounds, needs.cost, least_bill(needs))
        except QanomError:
            continue
        if figures["shots"]:
            hidden = ("bytes", "placement", *(f"device_{n}" for n in _DEVICE_COUNTS))
            rows.append({k: v for k, v in figures.items() if k not in hidden and v is not None})
    return rows
