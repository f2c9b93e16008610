"""`qanom calibrate`: a dated snapshot of a device, and the qubits that it favours."""

from __future__ import annotations

import json
import logging
import re
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from qanom.app.report.chip import chip_figure
from qanom.app.report.wording import circuit_figures
from qanom.app.settings.parts import build_backend, build_detector
from qanom.backends import Backend
from qanom.backends.charges import Charge
from qanom.backends.placed import PlacedBackend
from qanom.backends.survey import ReadoutSurvey
from qanom.core.limits import MAX_QUBITS, check_count
from qanom.core.spec import Spec
from qanom.detectors.parameters import DEFAULT_QUBITS
from qanom.devices.calibration.snapshot import Snapshot
from qanom.devices.compilation import Program, compile_template
from qanom.errors import QanomError
from qanom.lab.prices import Bill, Budget
from qanom.protocols import SampledProtocol
from qanom.records import Shots, Template

log = logging.getLogger("qanom")

# Two circuits of this many shots stay within one Engine job.
MAX_SHOTS = 1_000_000


def calibrate(spec: Spec, folder: Path, shots: int) -> dict[str, Any]:
    """Measure each qubit's readout with `shots` a state, and place the spec's circuit by it."""
    check_count("shots", shots, 1, MAX_SHOTS)
    settings, backend = spec.acquisition, build_backend(spec)
    survey = ReadoutSurvey(backend, shots, settings.seed)
    assert isinstance(backend, PlacedBackend)
    # All that can be refused is refused before a shot is spent.
    published = backend.program(_template(spec, backend))
    budget = build_detector(spec, backend, None).build_kernel().lab.budget
    budget.check(Bill(), Bill.of(map(survey.charge, survey.jobs)), backend.paid)
    _check_writable(folder)
    log.info("Measuring readout with %s shots.", f"{survey.cost.shots:,}")
    results, spent = list[Shots](), list[Charge]()
    try:
        _measure(survey, backend, budget, results, spent)
    except (QanomError, KeyboardInterrupt):
        if results:
            path, groups = _write_new(survey.snapshot(results), folder), len(survey.jobs)
            log.warning("The first %d of %d groups are kept in %s.", len(results), groups, path)
        raise
    snapshot = survey.snapshot(results)
    program = _placed_by(snapshot, published, backend)
    chosen = tuple(map(tuple, program.details()["placement"]))
    path = _write_new(snapshot.model_copy(update={"chosen": chosen}), folder)
    chip_figure(snapshot, chosen).savefig(path.with_suffix(".png"), dpi=110)
    return {
        "device": snapshot.device,
        "snapshot": str(path),
        "picture": str(path.with_suffix(".png")),
        "circuits": survey.cost.circuits,
        "shots": survey.cost.shots,
        **(budget.tariff.figures(Bill.of(spent)) if backend.paid else {}),
        **circuit_figures(program.forecast()),
    }


def _measure(
    survey: ReadoutSurvey,
    backend: Backend,
    budget: Budget,
    results: list[Shots],
    spent: list[Charge],
) -> None:
    """One job at a time, each with its share of the limit. The lists grow as jobs come back."""
    charges = list(map(survey.charge, survey.jobs))
    for number, job in enumerate(survey.jobs):
        charge = budget.admit(Bill.of(spent), charges[number], Bill.of(charges[number + 1 :]))
        result, receipt = backend.run_alone(replace(job, allowed_seconds=charge.allowed_seconds))
        if not result.shots.counts.all():
            raise QanomError(
                f"A circuit of the calibration failed: {result.failure}. Run it again."
            )
        results.append(result.shots)
        spent.append(replace(charge, receipt=receipt))


def _template(spec: Spec, backend: PlacedBackend) -> Template:
    kernel = build_detector(spec, backend, None).build_kernel()
    kernel.check()
    width = spec.acquisition.qubits or DEFAULT_QUBITS
    check_count("qubits", width, 1, MAX_QUBITS)
    if not isinstance(protocol := kernel.resolved_protocol(), SampledProtocol):
        raise QanomError(f"The {protocol.name} protocol has no circuit to place.")
    return protocol.template(kernel.feature_map_for(width), width)


def _placed_by(snapshot: Snapshot, program: Program, backend: PlacedBackend) -> Program:
    return compile_template(
        program.template,
        replace(backend.target, snapshot=snapshot),
        exclude=backend.exclude_qubits,
        pin=backend.pin_qubits,
        lanes=backend.lanes,
    )


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise QanomError(f"Cannot write to the folder {folder}: {error.strerror}.") from None


def _write_new(snapshot: Snapshot, folder: Path) -> Path:
    stem = re.sub(r"[^\w-]", "_", snapshot.device) + f"-{snapshot.measured:%Y%m%dT%H%M%SZ}"
    for number in count(1):
        path = folder / (f"{stem}.json" if number == 1 else f"{stem}-{number}.json")
        if path.with_suffix(".png").exists():
            continue
        try:
            with path.open("x") as file:
                file.write(json.dumps(snapshot.to_json(), indent=1) + "\n")
        except FileExistsError:
            continue
        break
    return path
