"""Everything that is checked before a circuit runs or a file is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qanom.backends import Backend
from qanom.calibration.snapshot import Snapshot
from qanom.datasets import Split, load_split
from qanom.detectors.rounds import Rounds
from qanom.errors import MissingShotsError, QanomError
from qanom.identity import digest
from qanom.runs.opening import Run
from qanom.runs.rows import as_before_clocks, features_digest
from qanom.settings.building import for_split
from qanom.settings.combining import combined, command_line, refuse_fewer
from qanom.settings.parts import build_backend, build_detector
from qanom.spec import Spec
from qanom.store import Store


def rounds_of(spec: Spec, split: Split, backend: Backend | None, store: Store | None) -> Rounds:
    """It checks every setting, and writes nothing. `store` may spare it the import of Cirq."""
    detector, width = build_detector(spec, backend, store), width_of(spec, split)
    rounds = detector.plan(split.train.features, split.test.features, times=split.train.times)
    if rounds.first.states:
        rounds.kernel.lab.engine().check(rounds.kernel.feature_map_for(width).preparation(width))
    return rounds


def width_of(spec: Spec, split: Split) -> int:
    """The number of angles a view. It checks the settings against the table's shape."""
    detector = build_detector(spec, None, None)
    width, kernel = detector.width_for(len(split.train), split.shape[2]), detector.build_kernel()
    if width < (spec.acquisition.qubits or 0):
        raise QanomError(
            f"{spec.acquisition.qubits} qubits are more than the table's {width} feature "
            f"column(s). Take at most {width}."
        )
    # This refuses a subset of absent qubits.
    kernel.resolved_protocol().n_explicit_features(kernel.resolved_feature_map().n_qubits(width))
    return width


def settings_and_rows(run: Run | None, given: Mapping[str, Any]) -> tuple[Spec, Split]:
    """Of a new run, or of an existing one that the given settings agree with."""
    spec, split = _settings_and_rows(run, given)
    return spec if "training" in given else for_split(spec, split), split


def _settings_and_rows(run: Run | None, given: Mapping[str, Any]) -> tuple[Spec, Split]:
    if run is not None and run.is_imported:
        raise QanomError(f"{run.path} holds imported shots. Choose another folder.")
    stored = run.spec if run else None
    spec = combined(stored, given)
    if run is None or stored is None:
        return spec, load_split(spec.data, spec.acquisition.seed)
    if (finished := run.finished_spec) is not None:
        refuse_fewer(finished, spec, run.path)
    if run.split is not None and not given.keys() & {"table", "test"}:
        return spec, run.split
    if run.split is not None and run.split.train.predates_clocks:
        data = spec.data.model_copy(update={"time": "none"})
        split = as_before_clocks(load_split(data, spec.acquisition.seed), run.split)
    else:
        split = load_split(spec.data, spec.acquisition.seed)
    if run.split is not None and features_digest(split) != features_digest(run.split):
        raise QanomError(
            f"The run was made from other data than this table's rows: {stored.data.table} as it "
            f"was then.\nStart a new run, or score the rows with this one: "
            f"{command_line('score', run.path, spec.data.test or spec.data.table, '-o', 'new.csv')}"
        )
    return spec, split


def backend_for(spec: Spec, run: Run | None, given: Mapping[str, Any]) -> Backend | None:
    """None if only the run names a backend that imports code or reaches a service."""
    if ":" in spec.acquisition.backend and "backend" not in given:
        return None
    options = {}
    snapshots = run.store.records("snapshot") if run and spec.acquisition.snapshot else []
    if snapshots and "snapshot" not in given:  # the file may have stayed on another machine
        options["snapshot"] = Snapshot.model_validate(snapshots[0].description)
    backend = build_backend(spec, **options)
    earlier = [experiment["backend"] for experiment in run.experiments] if run else []
    if run and run.spec and earlier and digest(backend.identity()) not in map(digest, earlier):
        raise QanomError(
            f"The run was measured on the backend {earlier[0]}, and this one is "
            f"{backend.identity()}.\nFor another backend, start a new run."
        )
    return backend


@contextmanager
def naming_the_backend(spec: Spec) -> Iterator[None]:
    """Gives the remedy where `backend_for` gave None and shots are missing."""
    try:
        yield
    except MissingShotsError as error:
        words = command_line("--backend", spec.acquisition.backend).removeprefix("qanom ")
        error.remedy = (
            f"The run's backend is used only if you name it. If you trust it, add: {words}"
        )
        raise
