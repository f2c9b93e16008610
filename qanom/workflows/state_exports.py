"""`qanom export` of imported states: their shadows, and their kernel."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from qanom.acquisition.forms import thin
from qanom.errors import QanomError
from qanom.kernels import as_dataset
from qanom.overlaps import overlaps_of
from qanom.protocols.local_bases import axes_of_unitaries, values_of_axes
from qanom.records import Cost
from qanom.runs.foreign import (
    COLUMNS,
    Foreign,
    ForeignShadows,
    described,
    joined,
    stored_parts,
)
from qanom.runs.opening import Run, open_run
from qanom.settings.combining import flag
from qanom.spec import Spec
from qanom.store.atomic import replacing
from qanom.workflows.state_options import ONLY_FOR_STATES, StateOptions

_FOR_IMPORTED = ("shots", "settings", "estimator", "subset", "gamma", "mitigation")
_OPTIONS = ("kernel", "locality", "subsets", "gamma")


def kernel_of_states(whole: Foreign, given: Mapping[str, Any]) -> xarray.Dataset:
    from qanom.states import state_kernel

    options = StateOptions.of(given, _OPTIONS)
    kernel = state_kernel(whole.states(), **options.reading(), gamma=options.gamma)
    kernel.attrs = options.model_dump(include=set(_OPTIONS))
    return kernel.assign_coords(row=whole.points, column=whole.points)


def imported_kernel(run: Run, given: Mapping[str, Any]) -> tuple[xarray.Dataset, Cost]:
    whole = joined(stored_parts(run.store))
    if isinstance(whole, ForeignShadows) or not given.keys().isdisjoint(ONLY_FOR_STATES):
        return kernel_of_states(whole, given), whole.cost
    if others := [name for name in given if name not in _FOR_IMPORTED]:
        raise QanomError(f"{flag(others[0])} does not apply to imported shots.")
    options = Spec().updated(given).options()
    shots, rng = whole.shots, np.random.default_rng(0)
    n_settings, n_shots = shots.counts.shape[1], int(shots.counts.min())
    if (options["settings"] or 0) > n_settings or not 2 <= (options["shots"] or 2) <= n_shots:
        raise QanomError(f"Take up to {n_settings} settings, and from 2 to {n_shots} shots.")
    settings = np.sort(rng.permutation(n_settings)[: options["settings"]])
    shots = shots.take(slice(None), settings)
    if options["shots"]:
        shots = thin(shots, options["shots"] / n_shots, rng)
    values = None
    if whole.unitaries is not None:
        values = values_of_axes(axes_of_unitaries(whole.unitaries[settings]))
    # Nobody prepared these states for us, so their being mixed is a finding and not an error.
    mitigation = "none" if options["mitigation"] == "auto" else options["mitigation"]
    reading = {
        "estimator": options["estimator"],
        "qubits": options["subset"],
        "gamma": options["gamma"],
    }
    estimate = overlaps_of(
        replace(shots, counts=shots.counts.astype(np.int64)),
        whole.n_qubits,
        setting_values=values,
        mitigation=mitigation,
        **{name: value for name, value in reading.items() if value is not None},
    )
    dataset = as_dataset(estimate).assign_coords(row=whole.points, column=whole.points)
    dataset.attrs = {"protocol": "randomized", "mitigation": mitigation}
    return dataset, Cost(shots.counts.size, int(shots.counts.sum()))


def export_shadows(path: Path, output: Path) -> dict[str, Any]:
    """As a file that `qanom import` reads, with the columns that all states have."""
    started, parts = time.perf_counter(), stored_parts(open_run(path).store)
    if not (parts and isinstance(whole := joined(parts), ForeignShadows)):
        raise QanomError(
            f"{path} holds no imported shadows. Those that a StateDetector measured come from "
            "its method `measure`."
        )
    if output.suffix.lower() not in (".npz", ".h5", ".hdf5", ".nc"):
        raise QanomError("Give -o a file that ends in .npz, .h5, .hdf5 or .nc.")
    if output.exists():
        raise QanomError(f"{output} exists, and may hold other shots. Give -o another name.")
    variables, table = whole.variables(), described(parts).dropna(axis="columns")
    for name in set(COLUMNS) & set(table):
        is_number = table[name].dtype.kind in "if"
        variables[name] = (
            ("item",),
            table[name].to_numpy(float) if is_number else table[name].astype(str).to_numpy(str),
        )
    with replacing(output) as temporary:
        if output.suffix.lower() == ".npz":
            arrays: dict[str, Any] = {name: array for name, (_, array) in variables.items()}
            with temporary.open("wb") as file:
                np.savez_compressed(file, **arrays)
        else:
            xarray.Dataset(variables).to_netcdf(temporary, engine="h5netcdf")
    totals = {"points": len(whole.points), "shots": whole.cost.shots, "new_circuits": 0}
    return {"output": str(output), **totals, "seconds": time.perf_counter() - started}
