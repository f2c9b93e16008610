"""`qanom export` of imported shots: their kernel, and the shots themselves."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from qanom.errors import QanomError
from qanom.kernels import as_dataset
from qanom.limits import MAX_OVERLAP_QUBITS
from qanom.overlaps import overlaps_of
from qanom.records import Cost
from qanom.runs.imported import ImportedShots
from qanom.runs.opening import Run, open_run
from qanom.settings.combining import flag
from qanom.shots import Measurements
from qanom.shots.importers import COLUMNS
from qanom.spec import Spec
from qanom.store.atomic import replacing
from qanom.workflows.state_options import ONLY_FOR_STATES, StateOptions

_OF_OVERLAPS = ("shots", "settings", "estimator", "subset", "mitigation")
_OF_STATE_KERNELS = ("kernel", "locality", "subsets", "gamma")


def imported_kernel(run: Run, given: Mapping[str, Any]) -> tuple[xarray.Dataset, Cost]:
    """Unless the options choose, a few qubits' randomized measurements give overlaps."""
    imported = ImportedShots.of(run.store)
    shots = imported.measurements
    randomized = (
        shots.bases is None and shots.n_settings > 1 and shots.n_qubits <= MAX_OVERLAP_QUBITS
    )
    if given.keys().isdisjoint(ONLY_FOR_STATES) and (randomized or given.keys() & {*_OF_OVERLAPS}):
        kernel, shots = _overlaps(shots, given)
    else:
        from qanom.states import state_kernel

        options = StateOptions.of(given, _OF_STATE_KERNELS)
        kernel = state_kernel(shots, **options.reading(), gamma=options.gamma)
        kernel.attrs = options.model_dump(include=set(_OF_STATE_KERNELS))
    return kernel.assign_coords(row=imported.points, column=imported.points), shots.cost


def _overlaps(shots: Measurements, given: Mapping[str, Any]) -> tuple[xarray.Dataset, Measurements]:
    """With the shots that they rest on."""
    if others := [name for name in given if name not in (*_OF_OVERLAPS, "gamma")]:
        raise QanomError(f"{flag(others[0])} does not apply to imported shots.")
    options = Spec().updated(given).options()
    if options["settings"] or options["shots"]:
        shots = _fewer(shots, options["settings"], options["shots"])
    # Nobody prepared these states for us, so their being mixed is a finding and not an error.
    mitigation = "none" if options["mitigation"] == "auto" else options["mitigation"]
    reading = {name: options[name] for name in ("estimator", "gamma") if options[name] is not None}
    estimate = overlaps_of(shots, qubits=options["subset"], mitigation=mitigation, **reading)
    return as_dataset(estimate).assign_attrs(protocol="randomized", mitigation=mitigation), shots


def _fewer(shots: Measurements, n_settings: int | None, n_shots: int | None) -> Measurements:
    rng, least = shots.own_rng(), int(shots.counts.min())
    if least < 2:
        raise QanomError("--shots and --settings need several shots under every setting.")
    if (n_settings or 0) > shots.n_settings or not 2 <= (n_shots or 2) <= least:
        raise QanomError(f"Take up to {shots.n_settings} settings, and from 2 to {least} shots.")
    settings = np.sort(rng.permutation(shots.n_settings)[:n_settings])
    counts = np.rint(shots.counts * ((n_shots or least) / least)).astype(int)
    return shots.sample(rng, counts, settings)


def export_shadows(path: Path, output: Path) -> dict[str, Any]:
    """As a file that `qanom import` reads, with the columns that all states have."""
    started, imported = time.perf_counter(), ImportedShots.of(open_run(path).store)
    if not imported.files:
        raise QanomError(
            f"{path} holds no imported shadows. Those that a StateDetector measured come from "
            "its method `measure`."
        )
    if output.suffix.lower() not in (".npz", ".h5", ".hdf5", ".nc"):
        raise QanomError("Give -o a file that ends in .npz, .h5, .hdf5 or .nc.")
    if output.exists():
        raise QanomError(f"{output} exists, and may hold other shots. Give -o another name.")
    dataset = imported.dataset().drop_vars(["item", "outcomes"], errors="ignore")
    if "unitaries" in dataset:  # netCDF has no complex numbers
        turns = dataset["unitaries"]
        dataset = dataset.drop_vars("unitaries").assign(
            unitary_real=turns.real, unitary_imag=turns.imag
        )
    for name, column in imported.table().dropna(axis="columns").filter(COLUMNS).items():
        is_number = column.dtype.kind in "if"
        dataset[name] = (
            "item",
            column.to_numpy(float) if is_number else column.astype(str).to_numpy(str),
        )
    with replacing(output) as temporary:
        if output.suffix.lower() == ".npz":
            arrays: dict[Any, Any] = {name: array.values for name, array in dataset.items()}
            with temporary.open("wb") as file:
                np.savez_compressed(file, **arrays)
        else:
            dataset.to_netcdf(temporary, engine="h5netcdf")
    totals = {"points": len(imported.points), "shots": imported.measurements.cost.shots}
    return {
        "output": str(output),
        **totals,
        "new_circuits": 0,
        "seconds": time.perf_counter() - started,
    }
