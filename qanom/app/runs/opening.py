"""A stored run, opened for reading. Nothing here imports Cirq or runs what a run names."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qanom.core.spec import Spec
from qanom.errors import QanomError
from qanom.store import Document, FolderStore, Store
from qanom.store.archive import ArchiveStore
from qanom.store.formats import upgraded_spec

if TYPE_CHECKING:
    import xarray

    from qanom.app.datasets import Split
    from qanom.app.runs.circuits import CircuitFiles
    from qanom.app.runs.imported import ImportedShots
    from qanom.shots import Measurements, Shadows


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder, or a file from `qanom export --what run`.

    Args:
        path: The folder or the file.

    Example:
        >>> from qanom import QuantumKernel
        >>> _ = QuantumKernel(protocol="inversion", store="run")([[0.0], [0.5], [1.0]])
        >>> dict(open_run("run").shots.sizes)
        {'item': 3, 'feature': 1, 'setting': 1, 'shot': 1000}
    """
    path = Path(path).expanduser()
    if path.is_file():
        return Run(ArchiveStore(path))
    if not any((path / name).exists() for name in ("run.h5", "manifest.txt")):
        raise QanomError(f"There is no qanom run at {path}. Make one with: qanom run -o {path}")
    return Run(FolderStore(path, read_only=True))


class Run:
    """`store` can be given to a `QuantumKernel` or to `make_detector`."""

    def __init__(self, store: FolderStore | ArchiveStore) -> None:
        self.store, self.path = store, store.path

    def latest(self, kind: str) -> Document | None:
        """Of the records that a later command may supersede."""
        names = self.store.names("records", f"{kind}-")
        return self.store.get(names[-1]) if names else None

    @property
    def spec(self) -> Spec | None:
        """The settings of the latest `qanom run`. A store that Python filled has none."""
        record = self.latest("spec")
        return spec_of(record.description) if record else None

    @property
    def finished_spec(self) -> Spec | None:
        """Those of the latest `qanom run` that measured all that it needed."""
        name = self.finished_record
        return None if name is None else spec_of(self.store.get(name).description)

    @property
    def finished_record(self) -> str | None:
        """The name of that `spec` record. A copy in another encoding has another checksum."""
        if (end := self.latest("finished")) is None:
            return None
        named = without_checksum(end.description["spec"])
        return next(
            (n for n in self.store.names("records", "spec-") if without_checksum(n) == named), None
        )

    @property
    def metadata(self) -> dict[str, Any]:
        """The [metadata] section of the spec."""
        return spec.metadata if (spec := self.spec) else {}

    @cached_property
    def split(self) -> Split | None:
        """The rows that trained and those that were scored."""
        from qanom.app.runs.rows import split_from

        record = self.latest("data")
        return split_from(record) if record else None

    @property
    def experiments(self) -> list[dict[str, Any]]:
        """What was measured: each template with its backend and seed."""
        return [record.description for record in self.store.records("experiment")]

    @property
    def has_circuits(self) -> bool:
        return bool(self.store.names("records", "circuits-"))

    @property
    def is_imported(self) -> bool:
        """Whether its samples are states from files, of shots or of circuits, and not rows."""
        return self.has_circuits or bool(self.store.names("records", "imported-"))

    @cached_property
    def states(self) -> ImportedShots | CircuitFiles:
        """Those files."""
        from qanom.app.runs.circuits import CircuitFiles
        from qanom.app.runs.imported import ImportedShots

        if not self.is_imported:
            raise QanomError(f"{self.path} holds no imported shots. Read its own from `shots`.")
        record = self.latest("circuits")
        return CircuitFiles.of(record) if record else ImportedShots.of(self.store)

    @cached_property
    def shots(self) -> xarray.Dataset:
        """The raw outcomes (item, setting, shot), read only as far as they are indexed."""
        if self.is_imported and not self.has_circuits:
            from qanom.app.runs.imported import unpacked

            return unpacked(self.measurements).assign_coords(item=self.states.points)
        keys = [experiment["key"] for experiment in self.experiments]
        if len(keys) > 1:
            raise QanomError(f"The run has several experiments. Call shots_of with one of {keys}.")
        return self.shots_of(keys[0] if keys else "")

    @cached_property
    def measurements(self) -> Measurements:
        """Of a run of imported shots, or of a folder of circuits."""
        from qanom.app.runs.imported import ImportedShots

        if isinstance(self.states, ImportedShots):
            return self.states.measurements
        return self.shadows.measurements

    @property
    def shadows(self) -> Shadows:
        """The same, for their physics. Where two copies were measured, they are `BellShots`."""
        from qanom.app.runs.circuits import CircuitFiles
        from qanom.app.runs.state_settings import state_detector
        from qanom.shots import Shadows

        if not isinstance(self.states, CircuitFiles):
            return Shadows.of(self.measurements)
        detector = state_detector(self.finished_spec or self.spec or Spec(), None, self.store)
        return detector.measure(self.states.states(to_measure=False))

    def shots_of(self, experiment: str) -> xarray.Dataset:
        from qanom.store.lazy import lazy_shots

        return lazy_shots(self.store, experiment)

    def settings_and_rows(self) -> tuple[Spec, Split]:
        """What refitting needs. A top-up that was cut short does not stand in its way."""
        spec, split = self.finished_spec or self.spec, self.split
        if spec is not None and split is not None:
            return spec, split
        if self.is_imported:
            raise QanomError(
                f"{self.path} holds states, and no table to score. Get their kernel "
                f"with: qanom export {self.path} -o kernel.h5"
            )
        raise QanomError(
            f"{self.path} holds no table: `qanom run` did not make it, or was stopped at its "
            "start. Run that again, or read its shots with QuantumKernel(store=...)."
        )


def spec_of(facts: dict[str, Any]) -> Spec:
    """From the description of a `spec` record of any version."""
    return Spec.of_run(upgraded_spec(facts))


def without_checksum(name: str) -> str:
    return name.rpartition("-")[0]


def append_record(store: Store, kind: str, document: Document) -> None:
    names = store.names("records", f"{kind}-")
    number = int(names[-1].split("-")[1]) + 1 if names else 0
    store.put("records", f"{kind}-{number:06}", document)
