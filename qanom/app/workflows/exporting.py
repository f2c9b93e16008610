"""`qanom export`: a kernel, or the physics or the shots of states."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from qanom.app.runs.opening import Run, open_run
from qanom.app.runs.state_settings import OF_OVERLAPS
from qanom.app.workflows.destination import write_table
from qanom.app.workflows.subjects import kind_of
from qanom.errors import QanomError
from qanom.records import Cost
from qanom.store.atomic import replacing
from qanom.store.overwriting import KERNEL, OutputKind
from qanom.tables import write_csv

HDF5 = (".h5", ".hdf5", ".nc")
PHYSICS = OutputKind("physics", "a table of physics that qanom exported")


def export_kernel(
    path: Path, output: Path, given: Mapping[str, Any], component: int = 0
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    check_output(output, run, (*HDF5, ".npz", ".csv"))
    KERNEL.check(output)
    subject = kind_of(run).of_run(run, given, OF_OVERLAPS)
    with subject.reading(path):
        kernel, cost = subject.kernel(component)
    with KERNEL.writing(output) as temporary:
        if output.suffix.lower() == ".csv":
            write_csv(_long_form(kernel), temporary)
        else:
            _write(kernel, temporary, output.suffix)
    return exported(output, cost, started) | {"sizes": dict(kernel.sizes), **kernel.attrs}


def export_physics(
    path: Path, output: Path, given: Mapping[str, Any], paulis: str | None, target: Path | None
) -> dict[str, Any]:
    """A line for each state and quantity."""
    from qanom.app.workflows.quantities import quantities

    started, run, options = time.perf_counter(), open_run(path), dict(given)
    check_output(output, run, (".csv",))
    PHYSICS.check(output)
    subsets = options.pop("subsets", None)
    subject, shots, cost = _measured_states(run, path, options)
    frame = quantities(shots, subject.table, subsets, paulis, target)
    write_table(PHYSICS, frame, output)
    counts = {"values": len(frame), "unknown": int(frame["value"].isna().sum())}
    return exported(output, cost, started) | counts


def export_shadows(path: Path, output: Path) -> dict[str, Any]:
    """As a file that `qanom import` reads, with the columns that all states have."""
    from qanom.app.runs.imported import as_importable

    started, run = time.perf_counter(), open_run(path)
    check_output(output, run, (*HDF5, ".npz"))
    if output.exists():
        raise QanomError(f"{output} exists, and may hold other shots. Give -o another name.")
    spec = run.finished_spec if run.has_circuits else None  # an analysis may have taken fewer
    given = {"shots": spec.acquisition.shots} if spec else {}
    subject, shots, cost = _measured_states(run, path, given)
    shots = getattr(shots, "measurements", shots)
    dataset = as_importable(shots, subject.table, subject.source.positions)
    with replacing(output) as temporary:
        _write(dataset, temporary, output.suffix, np.savez_compressed)
    return exported(output, cost, started) | {"points": len(shots)}


def _measured_states(run: Run, path: Path, given: Mapping[str, Any]) -> tuple[Any, Any, Cost]:
    if not run.is_imported:
        raise QanomError(
            f"{path} holds no imported shots and no folder of circuits. The shadows that a "
            "StateDetector measured come from its method `measure`."
        )
    subject: Any = kind_of(run).of_run(run, given)
    with subject.reading(path):
        shots = subject.measured(detector := subject.detector(None, run.store))
    return subject, shots, subject.cost(detector, getattr(shots, "measurements", shots).cost)


def exported(output: Path, cost: Cost, started: float) -> dict[str, Any]:
    totals = {"circuits": cost.circuits, "shots": cost.shots, "new_circuits": 0}
    return {"output": str(output), **totals, "seconds": time.perf_counter() - started}


def check_output(output: Path, run: Run, suffixes: tuple[str, ...]) -> None:
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise QanomError(f"Give -o a file that ends in {' or '.join(suffixes)}.")
    place, home = output.resolve(), run.path.resolve()
    stored = place.is_relative_to(home) and (place.parent != home or place.name == "run.h5")
    if stored or (place.parent == home and place.name == "scores.csv"):
        raise QanomError(f"{output} belongs to the run itself. Give -o another file.")


def _write(dataset: xarray.Dataset, path: Path, suffix: str, save: Any = np.savez) -> None:
    if suffix.lower() != ".npz":
        dataset.to_netcdf(path, engine="h5netcdf")
        return
    with path.open("wb") as file:
        save(file, **{str(name): array.values for name, array in dataset.variables.items()})


def _long_form(kernel: xarray.Dataset) -> pd.DataFrame:
    blocks = {"train": ["value", "stderr"], "test": ["test_value", "test_stderr"]}
    frames = [
        kernel[names]
        .to_dataframe(dim_order=kernel[names[0]].dims)
        .reset_index()
        .set_axis(["row", "column", "value", "stderr"], axis="columns")
        .assign(block=block)
        for block, names in blocks.items()
        if names[0] in kernel
    ]
    return pd.concat(frames)
