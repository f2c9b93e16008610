"""`qanom plan`: what a run would cost, beside what the other protocols would."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qanom.backends import Backend
from qanom.errors import QanomError
from qanom.limits import format_bytes
from qanom.plugins import registered
from qanom.protocols import SampledProtocol
from qanom.records import Cost
from qanom.report.wording import SHOT_RATE, circuit_figures, duration
from qanom.spec import Spec
from qanom.store import FolderStore
from qanom.workflows import preparing
from qanom.workflows.allocation import allocate
from qanom.workflows.building import PROTOCOL_SETTINGS, resolved
from qanom.workflows.runs import Run
from qanom.workflows.settings import AMOUNTS, as_flags, unused
from qanom.workflows.status import Holdings

log = logging.getLogger("qanom")


@dataclass(frozen=True)
class DeviceClock:
    shot_rate: float = SHOT_RATE
    circuit_seconds: float = 0.0

    def seconds(self, cost: Cost, lanes: int = 1) -> float:
        return (cost.shots / self.shot_rate + cost.circuits * self.circuit_seconds) / lanes


def plan(
    given: Mapping[str, Any],
    folder: Path | None,
    clock: DeviceClock,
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

    forecast = preparing.forecast(spec, split.shape, backend)
    held = Holdings.of(run.store).cost if run else Cost()
    try:
        forecast.check(spec, held, folder or Path.cwd())
    except QanomError as refusal:
        notes.append(f"The run would be refused. {refusal}")
    most = forecast
    if spec.analysis.all_pairs is False:
        most = preparing.forecast(spec.updated({"all_pairs": True}), split.shape, backend)
    others = _other_protocols(spec, split.shape, backend, clock)
    for note in notes:
        log.info("%s", note)
    return {
        "detector": spec.analysis.detector,
        "backend": spec.acquisition.backend,
        "training_rows": len(split.train),
        "scored_rows": len(split.test),
        "qubits": forecast.width,
        "settings": spec.acquisition.settings,
        "shots_a_circuit": spec.acquisition.shots,
        **chosen,
        **_figures(spec, forecast, clock),
        "shots_at_most": most.cost.shots if most.cost != forecast.cost else None,
        "stored_shots": held.shots if run else None,
        "shot_rate": clock.shot_rate,
        "circuit_seconds": clock.circuit_seconds,
        "other_protocols": others,
        "new_circuits": 0,
        "seconds": time.perf_counter() - started,
    }


def _figures(spec: Spec, forecast: preparing.Forecast, clock: DeviceClock) -> dict[str, Any]:
    runner = forecast.runner
    seconds = clock.seconds(forecast.cost, runner.backend.lanes if runner else 1)
    figures = {
        "protocol": spec.acquisition.protocol,
        "circuits": forecast.cost.circuits,
        "shots": forecast.cost.shots,
        "bytes": forecast.stored_bytes,
        "size": format_bytes(forecast.stored_bytes),
        "device_seconds": seconds,
        "device_time": duration(seconds),
    }
    circuit = runner.backend.forecast(runner.experiment.template) if runner else {}
    return figures | circuit_figures(circuit)


def _other_protocols(
    spec: Spec, shape: tuple[int, int, int], backend: Backend | None, clock: DeviceClock
) -> list[dict[str, Any]]:
    """Each at its own defaults, with this detector and backend, if they can go together."""
    rows, defaults = [], dict.fromkeys(PROTOCOL_SETTINGS) | {"mitigation": "auto"}
    for name in registered(SampledProtocol):
        if name == spec.acquisition.protocol:
            continue
        try:
            other = resolved(spec.updated(defaults | {"protocol": name}))
            figures = _figures(other, preparing.forecast(other, shape, backend), clock)
        except QanomError:
            continue
        if figures["shots"]:
            hidden = ("bytes", "device_seconds", "placement")
            rows.append({key: value for key, value in figures.items() if key not in hidden})
    return rows
