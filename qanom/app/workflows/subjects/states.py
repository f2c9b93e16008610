"""Quantum states as the subject of a command: imported shots, or a folder of circuits."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray

from qanom.app.report import states as shown
from qanom.app.report.states import StateScores
from qanom.app.runs.circuits import CircuitFiles
from qanom.app.runs.imported import ImportedShots
from qanom.app.runs.opening import Run, append_record
from qanom.app.runs.state_settings import (
    MEASURING,
    OF_ANY_STATES,
    OF_OWN_SHOTS,
    StateSettings,
    check_given,
    combined_for_circuits,
    state_detector,
)
from qanom.app.settings.combining import command_line, refuse_fewer
from qanom.app.workflows.destination import Outputs, latest_options
from qanom.app.workflows.subjects.base import Later, Subject
from qanom.app.workflows.subjects.state_kernels import kernel_of
from qanom.backends import Backend
from qanom.core.identity import digest
from qanom.core.spec import Spec
from qanom.detectors.events import Events, find_events, spacing_for
from qanom.detectors.rounds import Rounds
from qanom.errors import QanomError
from qanom.lab.needs import Needs
from qanom.records import Cost
from qanom.shots import Measurements
from qanom.states import StateDetector, find_boundaries
from qanom.states.boundaries import Scan, check_sweep
from qanom.states.detector import check_training_size
from qanom.states.pairs import PAIRED
from qanom.states.preparations import Preparations
from qanom.store import FolderStore, Store
from qanom.tables import Ending, Endings, as_seconds

log = logging.getLogger("qanom")

States = Measurements | Preparations


@dataclass(frozen=True)
class StateSubject(Subject):
    source: ImportedShots | CircuitFiles

    @classmethod
    def to_measure(cls, run: Run | None, given: Mapping[str, Any]) -> Self:
        stored, files = run.spec if run else None, run.states if run and run.is_imported else None
        if run and (isinstance(files, ImportedShots) or (stored and not files)):
            raise QanomError(f"{run.path} holds other samples. Choose another folder.")
        spec = combined_for_circuits(stored, given)
        if run and run.finished_spec:
            refuse_fewer(run.finished_spec, spec, run.path)
        new = CircuitFiles.read(Path(given["table"])) if "table" in given else files
        assert isinstance(new, CircuitFiles)
        if run and isinstance(files, CircuitFiles) and new.texts[: len(files.texts)] != files.texts:
            scoring = command_line("score", run.path, given["table"], "-o", "new.csv")
            raise QanomError(
                "The run was made from other circuits, and a folder may only gain files at its "
                f"end.\nStart a new run, or score these with this one: {scoring}"
            )
        return cls(spec, new, run=run, given=given)

    @classmethod
    def to_plan(cls, run: Run | None, given: Mapping[str, Any]) -> Self:
        """Outside pairs, each state costs the same whether it trains or not."""
        subject = cls.to_measure(run, given)
        is_open = subject.settings.train_rows is None and not subject.settings.boundaries
        if is_open and subject.spec.acquisition.protocol not in PAIRED:
            return subject.updated({"train_rows": ":"})
        return subject

    @classmethod
    def of_run(cls, run: Run, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> Self:
        """Options that are not given stay as in the latest analysis."""
        names = OF_ANY_STATES + OF_OWN_SHOTS * run.has_circuits
        latest = {k: v for k, v in latest_options(run).items() if k in names}
        stored = (run.finished_spec or run.spec or Spec()).updated(latest)
        if "train_rows" in stored.extra.keys() | given.keys():  # else they are all there is to do
            stored = stored.updated({"boundaries": None})
        if run.has_circuits:
            spec = combined_for_circuits(stored, given, more)
        else:
            check_given(given, names + more)
            spec = stored.updated(given)
        return cls(spec, run.states, run=run, given=given)

    @classmethod
    def for_later(cls, run: Run, given: Mapping[str, Any]) -> Self:
        own = ("no_wait", "fresh", "since") if run.has_circuits else ("bit_order",)
        settings = {k: v for k, v in given.items() if k not in own} | {"boundaries": None}
        return replace(cls.of_run(run, settings).checked(), given=given)

    @property
    def can_measure(self) -> bool:
        return isinstance(self.source, CircuitFiles)

    @cached_property
    def settings(self) -> StateSettings:
        return StateSettings.of(self.spec)

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.source.table()

    @cached_property
    def trained(self) -> np.ndarray:
        return self.settings.trained(len(self.table))

    @property
    def scored(self) -> np.ndarray:
        return ~self.trained | self.trained.all()

    @property
    def _is_jobs(self) -> bool:
        """A device's jobs, whose bases are not given, are a log even without their times."""
        return isinstance(self.source, ImportedShots) and self.source.measurements.bases is None

    def states(self, detector: StateDetector) -> States:
        if isinstance(self.source, ImportedShots):
            return self.source.measurements
        return self.source.states(to_measure=detector.backend is not None)

    def checked(self) -> Self:
        """The ends of the training rows are written out, so later states never train unasked."""
        ends = np.flatnonzero(np.diff(self.trained, prepend=False, append=False)).reshape(-1, 2)
        if len(ends):
            check_training_size(self.trained.sum())
        if self.settings.boundaries:
            if self.spec.acquisition.protocol in PAIRED:
                raise QanomError("Boundaries need the protocol pauli or bell, and not pairs.")
            check_sweep(shown.sweep_axis(self.table)[1], len(self.table))
        rows = ",".join(f"{start}:{stop}" for start, stop in ends) or None
        options = self.settings.model_dump() | {"train_rows": rows, "detector": "states"}
        if isinstance(self.source, CircuitFiles):
            options["qubits"] = self.source.states(to_measure=False).n_qubits
        return self.updated(options)

    def announce(self) -> None:
        if "label" in self.table and (count := self.table["label"][self.trained].sum()):
            log.warning("%d of the training states are labelled as anomalies.", count)

    def rounds(self, backend: Backend | None, store: Store | None) -> Rounds:
        detector: Any = self.detector(backend, store)
        first = detector.first_round(*self._split(detector))
        return Rounds(detector, first.circuits + first.arrays, Needs(), 1)

    def record(self, store: FolderStore) -> bool:
        assert isinstance(self.source, CircuitFiles)
        latest = Run(store).latest("circuits")
        if is_new := latest is None or latest.description["files"] != self.source.points:
            protocol = self.spec.acquisition.protocol or ""
            append_record(store, "circuits", self.source.document(protocol))
        return is_new

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.trained.sum()), int(self.scored.sum())

    def detector(self, backend: Any, store: Any, wait: bool = True) -> StateDetector:
        store, positions = store if self.can_measure else None, self.source.positions
        return state_detector(self.spec, backend, store, positions).set_params(wait=wait)

    def fit(self, detector: StateDetector, with_others: bool = False) -> None:
        """`with_others` sends the other states in the same round."""
        training, others = self._split(detector)
        name, along = shown.axis(self.table[self.trained])
        times = along if name == "time" or (name == "row" and self._is_jobs) else None
        detector.fit(training, times=times, new=others if with_others else None)

    def analyse(self, detector: StateDetector) -> tuple[StateScores | None, Scan | None]:
        scores = sweep = None
        if self.trained.any():
            self.fit(detector, with_others=True)
            scores = StateScores.of_states(detector, self.states(detector), self.table)
        if self.settings.boundaries:
            along = shown.sweep_axis(self.table)[1]
            regions = self.settings.regions(self.source.positions)
            sweep = find_boundaries(self.measured(detector), along, **regions)
        return scores, sweep

    def measured(self, detector: StateDetector) -> Any:
        """`BellShots`, or else `Measurements` with their settings as they were taken."""
        states = self.states(detector)
        if detector.protocol == "bell":
            return detector.measure(states)
        is_given = isinstance(states, Measurements) and detector.protocol == "pauli"
        return states if is_given else detector.measure(states).measurements

    def outputs(self, detector: StateDetector, found: Any, report: bool, started: float) -> Outputs:
        (every, sweep), table, scored = found, self.table, self.scored
        scores = every and every.among(scored)
        outputs = self._outputs(detector, scores, self.states(detector), None)
        if sweep:
            outputs.summary |= {"rows": len(outputs.scores), **shown.boundaries_of(sweep, table)}
            outputs.scores["phase"] = shown.phases(sweep, table)[scored]
        if report:
            options = self._options(OF_ANY_STATES + (OF_OWN_SHOTS + MEASURING) * self.can_measure)
            title, summary = self.stored.path.resolve().name, outputs.summary | {"options": options}
            sources = self.source.sources
            outputs.page = shown.page(title, sources, summary, table, every, scored, sweep)
        return outputs

    def _outputs(
        self,
        detector: StateDetector,
        scores: StateScores | None,
        states: States,
        before: Ending | None,
    ) -> Outputs:
        options = self._options(None if self.can_measure else OF_ANY_STATES)
        summary = shown.summary_of(self.spec, detector, scores, states)
        summary |= {"training_rows": int(self.trained.sum()) or None, "options": options}
        frame = scores.frame() if scores else self.table.reset_index(names="row")
        events = self._events(detector, frame, before) if scores else None
        return Outputs(digest([options, len(self.table)]), frame, summary, events)

    def _options(self, names: tuple[str, ...] | None) -> dict[str, Any]:
        options = self.spec.chosen()
        return {k: v for k, v in options.items() if names is None or k in names}

    def _events(
        self, detector: StateDetector, scores: pd.DataFrame, before: Ending | None
    ) -> Events | None:
        if _ending_of(scores):
            scores = scores.sort_values("time", kind="stable")
        elif _is_sweep(scores) or not self._is_jobs:
            return None
        return find_events(
            scores,
            scores.get("time"),
            run_length=self.spec.analysis.run_length,
            spacing=spacing_for(detector.lag_, int(self.trained.sum())),
            earlier=before.evidence if before else None,
        )

    def kernel(self, component: int) -> tuple[xarray.Dataset, Cost]:
        if component:
            raise QanomError("States have one kernel. Leave out --component.")
        spec, given = self.spec, self.given
        if self.can_measure:  # those were applied as the shots were read
            given = {name: value for name, value in given.items() if name not in OF_OWN_SHOTS}
        else:  # any kernel can be had from imported shots, whatever their latest analysis took
            spec = Spec().updated(given)
        detector, names = self.detector(None, self.stored.store), np.array(self.source.points)
        if detector.protocol not in PAIRED:
            regions = StateSettings.of(spec).regions(self.source.positions)
            kernel, cost = kernel_of(self.measured(detector), spec, regions, given)
            return kernel.assign_coords(row=names, column=names), self.cost(detector, cost)
        (training, others), own = self._split(detector), names[self.trained]
        kernel = detector.overlaps(training).assign_coords(row=own, column=own)
        if others is not None:
            block = detector.overlaps(others, training).assign_coords(row=names[~self.trained])
            renamed = {"value": "test_value", "stderr": "test_stderr", "row": "test_row"}
            kernel.update(block.assign_coords(column=own).rename(renamed | {"column": "reference"}))
        return kernel.assign_attrs(protocol=detector.protocol), self.cost(detector, Cost())

    def cost(self, detector: StateDetector, imported: Cost) -> Cost:
        """What a result rests on."""
        usage = detector.usage
        return Cost(usage.circuits, usage.shots) if usage.shots else imported

    def read(self, path: Path) -> Later:
        """The states are not added to the run, though the shots of circuits are kept."""
        states: States
        if isinstance(self.source, ImportedShots):
            (table, states), key = self.source.later(path, self.given.get("bit_order")), ""
        else:
            table, states = (files := CircuitFiles.read(path)).table(), files.circuits
            key = digest([], states.keys())
        ending = _ending_of(table)
        before = self.endings.before_time(ending.start) if ending else None
        return Later(states, table, key, before, ending)

    def score(self, detector: StateDetector, later: Later) -> Outputs:
        self.announce()
        detector.usage.times.clear()  # the summary gives the age of the later shots alone
        scores = StateScores.of_states(detector, later.samples, later.table)
        return self._outputs(detector, scores, later.samples, later.before)

    def own_endings(self, evidence: dict[str, Any] | None) -> Endings:
        endings = Endings()
        if ending := _ending_of(self.table[self.scored]):
            endings.add(replace(ending, evidence=evidence))
        return endings

    def _split(self, detector: StateDetector) -> tuple[Any, Any]:
        """The training states and the others."""
        states = self.states(detector)
        if self.trained.all() or not self.trained.any():
            return states, None
        return states[self.trained], states[~self.trained]


def _is_sweep(table: pd.DataFrame) -> bool:
    return "parameter" in table and table["parameter"].nunique() > 1


def _ending_of(table: pd.DataFrame) -> Ending | None:
    """None unless all the states have a time, and are no sweep."""
    times = table.get("time")
    if times is None or times.dtype.kind not in "fM" or times.isna().any() or _is_sweep(table):
        return None
    seconds = as_seconds(times.to_numpy())
    return Ending(float(seconds.min()), np.array([seconds.max()], float), np.zeros((1, 1)))
