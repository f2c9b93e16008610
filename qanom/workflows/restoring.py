"""A run's detector, fitted again from its stored shots, and later tables as it reads them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qanom.datasets import Split
from qanom.detectors import Detector, JoinedViews
from qanom.errors import QanomError
from qanom.runs.later import added_rows, own_endings, with_stored_endings
from qanom.runs.opening import Run
from qanom.settings.parts import build_detector
from qanom.spec import Spec
from qanom.store import FolderStore, Store
from qanom.store.archive import ArchiveDraft
from qanom.tables import Ending, Endings, Table, read_table
from qanom.workflows import preparing
from qanom.workflows.analyzing import reanalysis
from qanom.workflows.destination import summary_in

# A later table may be read otherwise in these.
_READING = ("label", "anomaly_value", "normal_value", "missing")


@dataclass(frozen=True)
class Restored:
    run: Run
    spec: Spec
    split: Split
    given: Mapping[str, Any]

    @classmethod
    def of(cls, run: Run, given: Mapping[str, Any]) -> Restored:
        spec, split = reanalysis(run, {k: v for k, v in given.items() if k not in _READING})
        preparing.width_of(spec, split)
        return cls(run, spec, split, given)

    @property
    def missing(self) -> Any:
        own = {name: self.given[name] for name in _READING if name in self.given}
        return self.spec.updated(own).data.missing

    @cached_property
    def endings(self) -> Endings:
        evidence = (summary_in(self.run.path) or {}).get("evidence")
        return with_stored_endings(own_endings(self.split, evidence), self.run.store)

    def read(self, path: Path) -> tuple[Table, Ending | None]:
        """Its samples, and the ending of the table that it follows."""
        labels: dict[str, Any] = {name: self.given.get(name) for name in _READING[:3]}
        table = read_table(path, **labels, missing=self.missing, like=self.split.train)
        before = self.endings.before(table)
        return table if self.split.log is None else self.split.log.applied(table, before), before

    def detector(self, wait: bool, *, in_memory: bool = False) -> Detector:
        """Unfitted. With `in_memory`, a simulator serves a run that cannot be written to."""
        path, store = self.run.path, self.run.store
        backend = None
        if path.is_dir() or in_memory:
            backend = preparing.backend_for(self.spec, self.run, self.given)
        own: Store = FolderStore(path) if backend and path.is_dir() else store
        if backend and in_memory and not (path.is_dir() and os.access(path, os.W_OK)):
            backend, own = (None, store) if backend.paid else (backend, ArchiveDraft(store))
        return build_detector(self.spec, backend, own).set_params(kernel__wait=wait)

    def fit(self, detector: Detector, updates: int | None) -> int:
        """With all of the run's updates, or that many of the first. It gives their number."""
        added = added_rows(self.run.store, updates)
        learner = updatable(detector, " Or leave them out with --updates 0.") if added else None
        detector.fit(self.split.train.features, times=self.split.train.times)
        if learner:
            learner.partial_fit(np.vstack(added))
        return len(added)


def updatable(detector: Detector, remedy: str = "") -> JoinedViews:
    if not isinstance(detector, JoinedViews):
        raise QanomError(
            f"Only the views detector takes updates: {detector.name} would measure its training "
            f"rows again. Add the rows to its table, and start a new run.{remedy}"
        )
    return detector
