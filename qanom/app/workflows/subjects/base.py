"""The steps that commands take with any kind of sample."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from qanom.app.runs.later import with_stored_endings
from qanom.app.runs.opening import Run
from qanom.app.runs.state_settings import ONLY_FOR_STATES
from qanom.app.settings.combining import AMOUNTS, as_flags, command_line
from qanom.app.settings.parts import build_backend
from qanom.app.workflows.destination import Outputs, summary_in
from qanom.backends import Backend
from qanom.core.identity import digest
from qanom.core.progress import progress_bar
from qanom.core.spec import Analysis, Spec
from qanom.detectors.rounds import Rounds
from qanom.devices.calibration.snapshot import Snapshot
from qanom.errors import MissingShotsError, PendingJobsError, QanomError
from qanom.lab.measuring import UsesLab
from qanom.records import Cost
from qanom.store import FolderStore, Store
from qanom.store.archive import ArchiveDraft
from qanom.tables import Ending, Endings

if TYPE_CHECKING:
    import xarray

# The options of `qanom score` that say which shots to take, and are no settings of the run.
TAKING = ("no_wait", "fresh", "since", "updates")


class Later(NamedTuple):
    """The samples of a file that is scored against a run."""

    # As the detector takes them, and what the file says of each.
    samples: Any
    table: Any
    # A digest of the samples, if they can be measured anew.
    key: str
    # In a log: where the file before it ended, and where it ends itself.
    before: Ending | None
    ending: Ending | None


@dataclass(frozen=True)
class Subject(ABC):
    """Samples with their settings. `given` are those settings that the user has just named."""

    spec: Spec
    _: KW_ONLY
    run: Run | None = None
    given: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def to_measure(cls, run: Run | None, given: Mapping[str, Any]) -> Self:
        """Of a new run, or of an existing one that the given settings and files agree with."""

    @classmethod
    def to_plan(cls, run: Run | None, given: Mapping[str, Any]) -> Self:
        return cls.to_measure(run, given)

    @classmethod
    @abstractmethod
    def of_run(cls, run: Run, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> Self:
        """A run's own samples, to be read from stored shots. `more` may be given too."""

    @classmethod
    @abstractmethod
    def for_later(cls, run: Run, given: Mapping[str, Any]) -> Self:
        """The same, checked, as the training samples for later ones."""

    @abstractmethod
    def checked(self) -> Self:
        """With its width, once the settings are seen to suit the samples."""

    def notes(self) -> list[str]:
        """What the user should know of how the samples and the settings were taken."""
        return []

    @abstractmethod
    def announce(self) -> None:
        """Log those, and what is about to be scored."""

    @abstractmethod
    def rounds(self, backend: Backend | None, store: Store | None) -> Rounds:
        """It checks every setting, and writes nothing. `store` may spare it the import of Cirq."""

    @abstractmethod
    def record(self, store: FolderStore) -> bool:
        """Store the samples, unless the run has them. True if it has gained some to measure."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """How many samples train, and how many are scored."""

    def facts(self) -> dict[str, Any]:
        """What a run's record says beside the settings."""
        return {"shape": self.shape}

    def settled(self, stored: Spec) -> Spec:
        """Stored settings, as they would be written today."""
        return stored

    @abstractmethod
    def detector(self, backend: Backend | None, store: Store | None, wait: bool = True) -> Any:
        """Unfitted."""

    def measurer(self, detector: Any) -> UsesLab:
        """The part of the detector that takes the shots."""
        return detector

    @abstractmethod
    def analyse(self, detector: Any) -> Any:
        """Fit and score the subject's own samples, and give what `outputs` takes."""

    @abstractmethod
    def outputs(self, detector: Any, found: Any, report: bool, started: float) -> Outputs: ...

    @abstractmethod
    def kernel(self, component: int) -> tuple[xarray.Dataset, Cost]:
        """As `qanom export` writes it, with the shots that it rests on."""

    @abstractmethod
    def fit(self, detector: Any) -> None:
        """As the run's detector stands for later samples."""

    @abstractmethod
    def read(self, path: Path) -> Later: ...

    @abstractmethod
    def score(self, detector: Any, later: Later) -> Outputs: ...

    @abstractmethod
    def own_endings(self, evidence: dict[str, Any] | None) -> Endings:
        """Where the run's own log ended, with that evidence for an event."""

    def for_user(self, detector: Any) -> Any:
        """The fitted detector, as `qanom.load` hands it out."""
        return detector

    @property
    def can_measure(self) -> bool:
        return True

    @property
    def stored(self) -> Run:
        """The run of a subject that must have one."""
        assert self.run is not None
        return self.run

    @cached_property
    def endings(self) -> Endings:
        evidence = (summary_in(self.stored.path) or {}).get("evidence")
        return with_stored_endings(self.own_endings(evidence), self.stored.store)

    def updated(self, options: Mapping[str, Any]) -> Self:
        return replace(self, spec=self.spec.updated(options))

    def backend(self) -> Backend | None:
        """None if only the run names a backend that imports code or reaches a service."""
        spec, run, options = self.spec, self.run, {}
        if ":" in spec.acquisition.backend and "backend" not in self.given:
            return None
        snapshots = run.store.records("snapshot") if run and spec.acquisition.snapshot else []
        if snapshots and "snapshot" not in self.given:  # the file may be on another machine
            options["snapshot"] = Snapshot.model_validate(snapshots[0].description)
        backend = build_backend(spec, **options)
        earlier = [experiment["backend"] for experiment in run.experiments] if run else []
        if run and run.spec and earlier and digest(backend.identity()) not in map(digest, earlier):
            raise QanomError(
                f"The run was measured on the backend {earlier[0]}, and this one is "
                f"{backend.identity()}.\nFor another backend, start a new run."
            )
        return backend

    def later_detector(self, wait: bool, *, in_memory: bool = False) -> Any:
        """Unfitted. With `in_memory`, a simulator serves a run that cannot be written to."""
        path, store = self.stored.path, self.stored.store
        backend = self.backend() if self.can_measure and (path.is_dir() or in_memory) else None
        if backend is None:
            return self.detector(None, store, wait)
        if path.is_dir() and (not in_memory or os.access(path, os.W_OK)):
            return self.detector(backend, FolderStore(path), wait)
        if backend.paid:
            return self.detector(None, store, wait)
        return self.detector(backend, ArchiveDraft(store), wait)

    @property
    def backend_flag(self) -> str:
        return command_line("--backend", self.spec.acquisition.backend).removeprefix("qanom ")

    @contextmanager
    def measuring(self, n_circuits: int | None = None) -> Iterator[None]:
        """Shows progress, and gives the remedy where shots are missing for want of a backend."""
        try:
            with progress_bar(n_circuits):
                yield
        except MissingShotsError as error:
            error.remedy = (
                "The run's backend is used only if you name it. If you trust it, add: "
                + self.backend_flag
            )
            raise

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """The same without a backend. The remedy is the command that measures what is missing."""
        try:
            with progress_bar():
                yield
        except MissingShotsError as error:
            command = command_line("run", "-o", path, *as_flags(self._to_add()))
            error.remedy = f"\nTo measure them: {command}"
            raise

    def _to_add(self) -> dict[str, Any]:
        """The settings with which `qanom run` would take the shots that these need."""
        run, spec = self.stored, self.spec
        assert run.spec is not None
        old, new, done = (s.options() for s in (run.spec, spec, run.finished_spec or run.spec))
        wanted = new | {name: max(new[name], done[name]) for name in AMOUNTS if new[name]}
        names = (*Analysis.model_fields, *AMOUNTS, *ONLY_FOR_STATES)
        flags = {name: wanted.get(name) for name in names if wanted.get(name) != old.get(name)}
        # Fewer shots give other support vectors than `qanom run` would find with all of them.
        if wanted != new:
            flags["all_pairs"] = new["all_pairs"] is not None
        if ":" in spec.acquisition.backend:
            flags |= {"backend": spec.acquisition.backend, "max_shots": "N"}
        return flags

    def pending(self, error: PendingJobsError, detector: Any) -> dict[str, Any]:
        """What a command prints when it leaves jobs in a queue. After a time-out it is an error."""
        lab = self.measurer(detector).lab
        assert lab.backend is not None
        if lab.wait and lab.backend.wait_seconds:
            raise error
        totals = {"pending_circuits": error.circuits, "pending_shots": error.shots}
        return {"pending_jobs": error.jobs, **totals, "next": error.advice}
