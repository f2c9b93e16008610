"""Which kernel `qanom export` gives of measured states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from qanom.app.runs.state_settings import OF_OVERLAPS, ONLY_FOR_STATES, StateSettings, check_given
from qanom.core.limits import MAX_OVERLAP_QUBITS
from qanom.core.spec import Spec
from qanom.errors import QanomError
from qanom.kernels import as_dataset
from qanom.records import Cost
from qanom.shots import Measurements
from qanom.states import BellShots, state_kernel
from qanom.states.overlaps import overlaps_of

_OF_STATE_KERNELS = ("kernel", "locality", "subsets", "gamma")


def kernel_of(
    shots: Measurements, spec: Spec, regions: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[xarray.Dataset, Cost]:
    """Unless the `given` options choose, a few qubits' randomized measurements give overlaps."""
    if isinstance(shots, BellShots):
        raise QanomError(
            "Two copies of a state show no kernel between states. Take --what physics."
        )
    is_random = (
        shots.bases is None and shots.n_settings > 1 and shots.n_qubits <= MAX_OVERLAP_QUBITS
    )
    asked = given.keys() & {*OF_OVERLAPS} - {"gamma"}
    if given.keys().isdisjoint(ONLY_FOR_STATES) and (is_random or asked):
        kernel, shots = _overlaps(shots, given)
        return kernel, shots.cost
    check_given(given, _OF_STATE_KERNELS)
    settings, gamma = StateSettings.of(spec), spec.analysis.gamma or 1.0
    kernel = state_kernel(shots, kernel=settings.kernel, gamma=gamma, **regions)
    kernel.attrs = settings.model_dump(include=set(_OF_STATE_KERNELS)) | {"gamma": gamma}
    return kernel, shots.cost


def _overlaps(shots: Measurements, given: Mapping[str, Any]) -> tuple[xarray.Dataset, Measurements]:
    """With the shots that they rest on."""
    check_given(given, OF_OVERLAPS)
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
