"""`qanom export`: a kernel."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from qanom.errors import QanomError
from qanom.records import Cost
from qanom.runs.opening import Run, open_run
from qanom.settings.parts import build_detector
from qanom.store.overwriting import KERNEL
from qanom.tables import write_csv
from qanom.workflows.analyzing import naming_the_command, reanalysis
from qanom.workflows.state_exports import imported_kernel

HDF5 = (".h5", ".hdf5", ".nc")


def export_kernel(
    path: Path, output: Path, given: Mapping[str, Any], component: int = 0
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    check_output(output, run, (*HDF5, ".npz", ".csv"))
    KERNEL.check(output)
    if run.is_imported:
        kernel, cost = imported_kernel(run, given)
    else:
        kernel, cost = _measured_kernel(run, path, given, component)
    with KERNEL.writing(output) as temporary:
        if output.suffix.lower() == ".csv":
            write_csv(_long_form(kernel), temporary)
        elif output.suffix.lower() == ".npz":
            arrays: dict[Any, Any] = {
                name: array.values for name, array in kernel.variables.items()
            }
            with temporary.open("wb") as file:
                np.savez(file, **arrays)
        else:
            kernel.to_netcdf(temporary, engine="h5netcdf")
    return exported(output, cost, started) | {"sizes": dict(kernel.sizes), **kernel.attrs}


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


def _measured_kernel(
    run: Run, path: Path, given: Mapping[str, Any], component: int
) -> tuple[xarray.Dataset, Cost]:
    """The training matrix as estimated, before any repair, and the block of the scored rows."""
    spec, split = reanalysis(run, given)
    with naming_the_command(run, path, spec):
        detector = build_detector(spec, None, run.store).fit(
            split.train.features, times=split.train.times
        )
        blocks, kernel = detector.measured_blocks(), detector.kernel_
        if component >= len(blocks):
            raise QanomError(f"The detector has {len(blocks)} quantum kernel(s), counted from 0.")
        rows, reference, view = blocks[component]
        train, test = (detector.angles(part.features, view) for part in (split.train, split.test))
        dataset, ids = kernel.estimate(train[rows]), split.train.rows
        if len(reference):
            new, block = kernel.block(test, train[reference]), ("test_row", "reference")
            dataset = dataset.assign(
                test_value=(block, new.value), test_stderr=(block, new.stderr())
            )
            dataset = dataset.assign_coords(test_row=split.test.rows, reference=ids[reference])
    dataset = dataset.assign_coords(row=ids[rows], column=ids[rows])
    dataset.attrs = {"protocol": spec.acquisition.protocol, "mitigation": spec.analysis.mitigation}
    dataset.attrs |= {"component": component, "components": len(blocks)}
    return dataset, Cost(kernel.usage.circuits, kernel.usage.shots)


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
