"""Quantum states as the subject of a command: imported shots, or a folder of circuits."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from qanom.acquisition.needs import Needs
from qanom.backends import Backend
from qanom.detectors.rounds import Rounds
from qanom.errors import PendingJobsError, QanomError
from qanom.identity import digest
from qanom.progress import progress_bar
from qanom.records import Cost
from qanom.runs.circuits import CircuitFiles
from qanom.runs.imported import ImportedShots
from qanom.runs.opening import Run, append_record
from qanom.runs.state_settings import StateSettings, check_given, state_detector
from qanom.settings.combining import as_flags, command_line, refuse_fewer
from qanom.settings.declared import settings_of
from qanom.settings.parts import backend_class
from qanom.shots import Measurements
from qanom.spec import DRIFTS, LIMITS, TERMS, Acquisition, Spec
from qanom.states import StateDetector, find_boundaries
from qanom.states.boundaries import Scan, check_sweep
from qanom.states.detector import check_training_size
from qanom.states.pairs import PAIRED
from qanom.states.preparations import Preparations
from qanom.store import FolderStore, Store
from qanom.workflows import outputs, preparing, state_outputs
from qanom.workflows.destination import Destination, latest_options
from qanom.workflows.state_matrices import kernel_of
from qanom.workflows.state_outputs import StateScores

log = logging.getLogger("qanom")

_OF_ANY_STATES = (*StateSettings.model_fields, "false_alarm_rate", "protocol")
# How a run's own shots are read.
_READING = ("shots", "mitigation", "twirls", "decoupling", "noise_factors", "extrapolation")
_OF_ROWS = ("feature_map", "qubits", "layers", "entanglement", "scale", "preprocessing")
_OF_ROWS += ("settings", "bases", "design", "destructive", "keep")  # type: ignore[assignment]
_MEASURING = tuple(name for name in Acquisition.model_fields if name not in _OF_ROWS)


@dataclass(frozen=True)
class StateSubject:
    """The settings and the states. `TableSubject` has the same methods."""

    spec: Spec
    source: ImportedShots | CircuitFiles
    # Of its report, unless that is the name of the folder that it goes to.
    title: str = ""

    @classmethod
    def of_run(cls, run: Run, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> StateSubject:
        """Options that are not given stay as in the latest analysis. `more` may be given too."""
        source = run.states
        names = _OF_ANY_STATES + _READING * isinstance(source, CircuitFiles)
        latest = {k: v for k, v in latest_options(run).items() if k in names}
        stored = (run.finished_spec or run.spec or Spec()).updated(latest)
        if "train_rows" in stored.extra.keys() | given.keys():  # else they are all there is to do
            stored = stored.updated({"boundaries": None})
        if isinstance(source, CircuitFiles):
            return cls(_combined(stored, given, more), source, run.path.resolve().name)
        check_given(given, names + more)
        return cls(stored.updated(given), source, run.path.resolve().name)

    @classmethod
    def to_measure(cls, run: Run | None, given: Mapping[str, Any]) -> StateSubject:
        """Of a new run, or of an existing one that the given settings and files agree with."""
        stored, files = run.spec if run else None, run.states if run and run.is_imported else None
        if run and (isinstance(files, ImportedShots) or (stored and not files)):
            raise QanomError(f"{run.path} holds other samples. Choose another folder.")
        spec = _combined(stored, given)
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
        return cls(spec, new)

    @staticmethod
    def settled(stored: Spec) -> Spec:
        return stored

    @cached_property
    def settings(self) -> StateSettings:
        return StateSettings.of(self.spec)

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.source.table()

    @cached_property
    def trained(self) -> np.ndarray:
        """Which states train. Boundaries need none."""
        if self.settings.train_rows is None and self.settings.boundaries:
            return np.zeros(len(self.table), bool)
        return _chosen_rows(self.settings.train_rows, len(self.table))

    def states(self, detector: StateDetector) -> Measurements | Preparations:
        if isinstance(self.source, ImportedShots):
            return self.source.measurements
        return self.source.states(to_measure=detector.backend is not None)

    def checked(self) -> StateSubject:
        """With every default written out, and the ends of the rows, so that later states never
        train unasked."""
        ends = np.flatnonzero(np.diff(self.trained, prepend=False, append=False)).reshape(-1, 2)
        if len(ends):
            check_training_size(self.trained.sum())
        if self.settings.boundaries:
            if self.spec.acquisition.protocol in PAIRED:
                raise QanomError("Boundaries need the protocol pauli or bell, and not pairs.")
            check_sweep(state_outputs.sweep_axis(self.table)[1], len(self.table))
        rows = ",".join(f"{start}:{stop}" for start, stop in ends) or None
        options = self.settings.model_dump() | {"train_rows": rows, "detector": "states"}
        if isinstance(self.source, CircuitFiles):
            options["qubits"] = self.source.states(to_measure=False).n_qubits
        return replace(self, spec=self.spec.updated(options))

    def rounds(self, backend: Backend | None, store: Store | None) -> Rounds:
        detector: Any = self.detector(backend, store)
        first = detector.first_round(*self._split(self.states(detector)))
        return Rounds(detector, first.circuits + first.arrays, Needs(), 1)

    def announce(self, given: Mapping[str, Any], notes: list[str]) -> None:
        if "label" in self.table and (count := self.table["label"][self.trained].sum()):
            log.warning("%d of the training states are labelled as anomalies.", count)

    def record(self, store: FolderStore) -> bool:
        assert isinstance(self.source, CircuitFiles)
        latest = Run(store).latest("circuits")
        if is_new := latest is None or latest.description["files"] != self.source.points:
            protocol = self.spec.acquisition.protocol or ""
            append_record(store, "circuits", self.source.document(protocol))
        return is_new

    def facts(self) -> dict[str, Any]:
        count = int(self.trained.sum())
        return {"shape": [count, len(self.table) - count or count]}

    def detector(self, backend: Any, store: Any, wait: bool = True) -> StateDetector:
        store = store if isinstance(self.source, CircuitFiles) else None
        return state_detector(self.spec, backend, store, self.source.positions).set_params(
            wait=wait
        )

    def later_detector(self, run: Run, given: Mapping[str, Any], wait: bool) -> StateDetector:
        """For further states. Only a folder that holds circuits can measure and keep more."""
        measures = run.has_circuits and run.path.is_dir()
        backend = preparing.backend_for(self.spec, run, given) if measures else None
        return self.detector(backend, FolderStore(run.path) if backend else run.store, wait)

    def fit(self, detector: StateDetector, with_others: bool) -> Measurements | Preparations:
        """It gives all the states. `with_others` sends the others in the same round."""
        states = self.states(detector)
        training, others = self._split(states)
        name, along = state_outputs.axis(self.table[self.trained])
        # A device's jobs are a log even without their times. A sweep is none.
        is_jobs = name == "row" and isinstance(states, Measurements) and states.bases is None
        times = along if name == "time" or is_jobs else None
        detector.fit(training, times=times, new=others if with_others else None)
        return states

    def scores(
        self, detector: StateDetector, n_circuits: int | None = None
    ) -> tuple[StateScores | None, Scan | None]:
        scores = sweep = None
        with progress_bar(n_circuits):
            if self.trained.any():
                scores = StateScores.of_states(detector, self.fit(detector, True), self.table)
            if self.settings.boundaries:
                along = state_outputs.sweep_axis(self.table)[1]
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

    def pending(self, error: PendingJobsError, detector: Any, started: float) -> dict[str, Any]:
        return outputs.pending(error, detector, started)

    def summary(self, detector: StateDetector, scores: StateScores | None, states: Any) -> Any:
        summary = state_outputs.summary_of(self.spec, detector, scores, states)
        options = self._options(_OF_ANY_STATES if isinstance(states, Measurements) else None)
        return summary | {"training_rows": int(self.trained.sum()) or None, "options": options}

    def _options(self, names: tuple[str, ...] | None) -> dict[str, Any]:
        options = {
            k: v for k, v in self.spec.options().items() if v is not None and k != "metadata"
        }
        return {k: v for k, v in options.items() if names is None or k in names}

    def write(
        self, to: Destination, detector: Any, found: Any, *, report: bool, started: float
    ) -> dict[str, Any]:
        every, sweep = found
        scored = ~self.trained | self.trained.all()
        scores = every and every.among(scored)
        summary = self.summary(detector, scores, self.states(detector))
        frame = scores.frame() if scores else self.table.reset_index(names="row")
        if sweep:
            summary |= {"rows": len(frame), **state_outputs.boundaries_of(sweep, self.table)}
            frame = frame.assign(phase=state_outputs.phases(sweep, self.table)[scored])
        page = None
        if report:
            own = (_READING + _MEASURING) * isinstance(self.source, CircuitFiles)
            shown = summary | {"options": self._options(_OF_ANY_STATES + own)}
            title, sources = self.title or to.folder.resolve().name, self.source.sources
            page = state_outputs.page(title, sources, shown, self.table, every, scored, sweep)
        name = f"{summary['detector']}-{digest([summary['options'], len(self.table)])[:8]}"
        return to.write(name, frame, summary, page, started)

    def kernel(
        self, store: Store, component: int, given: Mapping[str, Any]
    ) -> tuple[xarray.Dataset, Cost]:
        if component:
            raise QanomError("States have one kernel. Leave out --component.")
        spec = self.spec
        if isinstance(self.source, CircuitFiles):  # those were applied as the shots were read
            given = {name: value for name, value in given.items() if name not in _READING}
        else:  # any kernel can be had from imported shots, whatever their latest analysis took
            spec = Spec().updated(given)
        detector, names = self.detector(None, store), np.array(self.source.points)
        if detector.protocol not in PAIRED:
            regions = StateSettings.of(spec).regions(self.source.positions)
            kernel, cost = kernel_of(self.measured(detector), spec, regions, given)
            return kernel.assign_coords(row=names, column=names), self.cost(detector, cost)
        training, others = self._split(self.states(detector))
        own = names[self.trained]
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

    def _split(self, states: Any) -> tuple[Any, Any]:
        """The training states and the others."""
        if self.trained.all() or not self.trained.any():
            return states, None
        return states[self.trained], states[~self.trained]


def _combined(stored: Spec | None, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> Spec:
    """For circuits: the given settings over the stored ones. What would mix shots is refused."""
    defaults = {"protocol": StateDetector.protocol, "shots": StateDetector.shots}
    # Permission to spend is never inherited.
    spec = (stored or Spec().updated(defaults)).updated(dict.fromkeys(LIMITS) | dict(given))
    declared = settings_of(backend_class(spec) or object) if "backend" in given else ()
    check_given(
        given, (*_OF_ANY_STATES, *_READING, *_MEASURING, *declared, *more, "table", "metadata")
    )
    old, new = (stored or spec).options(), spec.options()
    fixed = set(_MEASURING) - {*TERMS, *DRIFTS, "shots", "snapshot"}
    if changed := {
        name: old[name] or "unset" for name in given if name in fixed and old[name] != new[name]
    }:
        raise QanomError(
            f"The run was made with {' '.join(as_flags(changed))}.\n"
            "For other settings, start a new run."
        )
    return spec


def _chosen_rows(text: str | None, count: int) -> np.ndarray:
    example = f"--train-rows 0:{max(count // 2, 1)}"
    if text is None:
        raise QanomError(
            f"Say which of the {count:,} states are normal, as in {example}, or ask for their "
            "--boundaries. For their kernel or their physics alone, use `qanom export`."
        )
    chosen = np.zeros(count, bool)
    for part in str(text).replace(" ", "").split(","):
        if not (part and (bounds := re.fullmatch(r"([0-9]{0,12})(?:(:)([0-9]{0,12}))?", part))):
            raise QanomError(f"{text!r} names no rows. Give ranges joined by commas: {example}.")
        start = int(bounds[1] or 0)
        stop = int(bounds[3] or count) if bounds[2] else start + 1
        if not start < stop <= count:
            raise QanomError(
                f"--train-rows {part} is empty or reaches past the {count:,} states. They count "
                "from 0, and a range leaves out its end."
            )
        chosen[start:stop] = True
    return chosen
