"""`qanom plan`: what a run would cost, beside what the other protocols would."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qanom.acquisition.forms import stored_bytes
from qanom.acquisition.prices import Bill, Tariff
from qanom.acquisition.schedule import least_bill
from qanom.backends import Backend
from qanom.backends.charges import USUAL_SHOT_SECONDS, Charge, Estimated
from qanom.datasets import Split
from qanom.detectors.rounds import Rounds
from qanom.errors import QanomError
from qanom.limits import check_disk, format_bytes
from qanom.plugins import registered
from qanom.protocols import SampledProtocol
from qanom.records import Cost
from qanom.report.wording import circuit_figures, duration
from qanom.runs.opening import Run
from qanom.runs.status import Holdings
from qanom.settings.building import PROTOCOL_SETTINGS, resolved
from qanom.settings.combining import AMOUNTS, as_flags, command_line, unused
from qanom.settings.parts import build_detector
from qanom.spec import Spec
from qanom.store import FolderStore, MemoryStore, Store
from qanom.workflows import preparing
from qanom.workflows.allocation import allocate
from qanom.workflows.forecast import spread_over_noise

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
    spec, split = preparing.settings_and_rows(run, given)
    backend = preparing.backend_for(spec, run, given)
    notes, chosen = [*split.notes, *unused(spec, given)], {}
    if budget or target_error:
        fixed = {name for name in AMOUNTS if name in given}
        amounts, error = allocate(spec, split, fixed, budget=budget, target_error=target_error)
        spec = spec.updated(amounts)
        chosen = {"run_with": " ".join(as_flags(amounts)), "kernel_error": error}

    fitted = MemoryStore(run.store if run else None)
    rounds_in = partial(preparing.rounds_of, spec, split, backend)
    whole, outstanding = _against_the_run(spec, rounds_in, fitted, run, notes)
    most, tariff = whole, whole.kernel.lab.budget.tariff
    if whole.later.parts and spec.analysis.all_pairs is False:
        most = preparing.rounds_of(spec.updated({"all_pairs": True}), split, backend, fitted)
    if backend is None:
        words = command_line("--backend", spec.acquisition.backend).removeprefix("qanom ")
        notes.append(f"Device time and cost depend on the device. For those, add: {words}")
    priced, bill = tariff.has_prices and backend is not None, whole.schedule.bill
    figures = _figures(spec, whole, whole.cost, bill)
    pilot = build_detector(spec, backend, fitted)
    ratio = spread_over_noise(pilot, split.train.features, figures.get("predicted_fidelity") or 1)
    if ratio is not None and ratio < _CLEAR_OF_NOISE:
        notes.append(
            f"The kernel's spread will be only about {ratio:.2g} times its shot noise. Take more "
            "shots, fewer qubits, another --scale, or --protocol projected."
        )
    others = _other_protocols(spec, split, backend, fitted)
    for note in notes:
        log.info("%s", note)
    return {
        "detector": spec.analysis.detector,
        "backend": spec.acquisition.backend,
        "training_rows": len(split.train),
        "scored_rows": len(split.test),
        "qubits": preparing.width_of(spec, split),
        "settings": spec.acquisition.settings,
        "shots_a_circuit": spec.acquisition.shots,
        **chosen,
        **figures,
        "spread_over_shot_noise": ratio,
        "stands_above_noise": None if ratio is None else ratio >= _CLEAR_OF_NOISE,
        "jobs": whole.schedule.n_jobs if backend else None,
        "shots_at_most": most.cost.shots if most.cost != whole.cost else None,
        "cost_at_most": tariff.cost(most.schedule.bill) if priced and most is not whole else None,
        **outstanding,
        "other_protocols": others,
        "new_circuits": 0,
        "seconds": time.perf_counter() - started,
    }


def plan_circuits(given: Mapping[str, Any], run: Run | None) -> dict[str, Any]:
    """The same for a folder of circuits."""
    from qanom.states.pairs import PAIRED
    from qanom.workflows.state_subject import StateSubject

    started, notes = time.perf_counter(), list[str]()
    subject = StateSubject.to_measure(run, given)
    if subject.settings.train_rows is None and subject.spec.acquisition.protocol not in PAIRED:
        # Each state costs the same, whether it trains or not.
        subject = StateSubject.to_measure(run, {**given, "train_rows": ":"})
    spec = (subject := subject.checked()).spec
    backend, fitted = (
        preparing.backend_for(spec, run, given),
        MemoryStore(run.store if run else None),
    )
    whole, outstanding = _against_the_run(
        spec, partial(subject.rounds, backend), fitted, run, notes
    )
    for note in notes:
        log.info("%s", note)
    return {
        "detector": spec.analysis.detector,
        "backend": spec.acquisition.backend,
        **dict(zip(("training_rows", "scored_rows"), subject.facts()["shape"], strict=True)),
        "qubits": spec.acquisition.qubits,
        **_figures(spec, whole, whole.cost, whole.schedule.bill),
        "jobs": whole.schedule.n_jobs if backend else None,
        **outstanding,
        "new_circuits": 0,
        "seconds": time.perf_counter() - started,
    }


def _against_the_run(
    spec: Spec,
    rounds_in: Callable[[Store], Rounds],
    fitted: Store,
    run: Run | None,
    notes: list[str],
) -> tuple[Rounds, dict[str, Any]]:
    """The whole job as for an empty folder, and what the run lacks. It notes a refusal."""
    whole = rounds_in(fitted)
    rest, lab = rounds_in(run.store) if run else whole, whole.kernel.lab
    try:
        with preparing.naming_the_backend(spec):
            rest.check()
        check_disk(rest.schedule.stored_bytes, run.path if run else Path.cwd())
    except QanomError as refusal:
        notes.append(f"The run would be refused. {refusal}")
    tariff, lacking = lab.budget.tariff, rest.schedule.bill
    return whole, {
        "stored_shots": Holdings.of(run.store).cost.shots if run else None,
        "shots_to_send": lacking.shots if run else None,
        "cost_to_send": tariff.cost(lacking) if run and tariff.has_prices and lab.backend else None,
        **(_timing(whole.schedule.bill, tariff) if lab.backend else {}),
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
    spec: Spec, split: Split, backend: Backend | None, store: Store
) -> list[dict[str, Any]]:
    """Each at its own defaults, with this detector and backend, if they can go together.

    Calibrations are left out, and all lanes are taken to be full.
    """
    rows, defaults = [], dict.fromkeys(PROTOCOL_SETTINGS) | {"mitigation": "auto"}
    for name in registered(SampledProtocol):
        if name == spec.acquisition.protocol:
            continue
        try:
            other = resolved(spec.updated(defaults | {"protocol": name}))
            rounds = preparing.rounds_of(other, split, backend, store)
            # Listing the jobs of a protocol that is not chosen could take longer than the run.
            needs = rounds.first + rounds.later
            figures = _figures(other, rounds, needs.cost, least_bill(needs))
        except QanomError:
            continue
        if figures["shots"]:
            hidden = ("bytes", "placement", *(f"device_{n}" for n in _DEVICE_COUNTS))
            rows.append({k: v for k, v in figures.items() if k not in hidden and v is not None})
    return rows
