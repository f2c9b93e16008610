"""A table's rows as the subject of a command."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from qanom.app.datasets import Split, load_split, read_source
from qanom.app.report.evaluation import Scores, summarise
from qanom.app.runs.later import added_rows
from qanom.app.runs.opening import Run, append_record
from qanom.app.runs.rows import as_before_clocks, features_digest, split_document
from qanom.app.runs.state_settings import check_for_a_table
from qanom.app.settings.building import for_split
from qanom.app.settings.combining import (
    AMOUNTS,
    as_flags,
    combined,
    command_line,
    refuse_fewer,
    settled,
    unused,
)
from qanom.app.settings.parts import build_detector, feature_map_of
from qanom.app.workflows.destination import SUMMARY, Outputs, latest_options
from qanom.app.workflows.subjects.base import TAKING, Later, Subject
from qanom.backends import Backend
from qanom.core.identity import digest
from qanom.core.spec import Analysis, Spec
from qanom.detectors import Detector, JoinedViews
from qanom.detectors.rounds import Rounds
from qanom.errors import QanomError
from qanom.feature_maps.stored import describe_map
from qanom.lab.measuring import UsesLab
from qanom.records import Cost
from qanom.store import FolderStore, Store
from qanom.tables import Ending, Endings, FrameReader, ending_of, names_for, read_table

if TYPE_CHECKING:
    import xarray

log = logging.getLogger("qanom")

_MOST_NAMED_COLUMNS = 40
# With `missing`, the settings in which a later table may be read otherwise.
_LABELS = ("label", "anomaly_value", "normal_value")


@dataclass(frozen=True)
class TableSubject(Subject):
    """The rows that train, and those that are scored."""

    split: Split

    @classmethod
    def to_measure(cls, run: Run | None, given: Mapping[str, Any]) -> Self:
        check_for_a_table(given)
        if run and run.is_imported:
            raise QanomError(f"{run.path} holds imported shots. Choose another folder.")
        spec = combined(run.spec if run else None, given)
        if run and run.finished_spec:
            refuse_fewer(run.finished_spec, spec, run.path)
        split = _rows_to_measure(run, spec, given)
        spec = spec if "training" in given else for_split(spec, split)
        return cls(spec, split, run=run, given=given)

    @classmethod
    def of_run(cls, run: Run, given: Mapping[str, Any], more: tuple[str, ...] = ()) -> Self:
        stored, split = run.settings_and_rows()
        check_for_a_table(given)
        return cls(combined(stored, given), split, run=run, given=given)

    @classmethod
    def for_later(cls, run: Run, given: Mapping[str, Any]) -> Self:
        settings = {k: v for k, v in given.items() if k not in (*_LABELS, "missing", *TAKING)}
        return replace(cls.of_run(run, settings).checked(), given=given)

    @cached_property
    def width(self) -> int:
        """The number of angles a view. It checks the settings against the table's shape."""
        detector, asked = build_detector(self.spec, None, None), self.spec.acquisition.qubits
        width = detector.width_for(len(self.split.train), self.split.shape[2])
        if width < (asked or 0):
            raise QanomError(
                f"{asked} qubits are more than the table's {width} feature column(s). "
                f"Take at most {width}."
            )
        kernel = detector.build_kernel()
        n_qubits = kernel.resolved_feature_map().n_qubits(width)
        kernel.resolved_protocol().n_explicit_features(n_qubits)  # it refuses absent qubits
        return width

    def checked(self) -> Self:
        checked = self.updated({"qubits": self.width})
        if own := self.spec.analysis.baseline:
            from qanom.app.report.baselines import check_baselines

            check_baselines(self.split.train.features, own)
        return checked

    def announce(self) -> None:
        split, schema = self.split, self.split.train.schema
        names = [name + " (categories)" * (name in schema.categories) for name in schema.columns]
        if len(names) > _MOST_NAMED_COLUMNS:
            names[_MOST_NAMED_COLUMNS - 1 : -1] = [f"... (all are in {SUMMARY})"]
        for note in self.notes():
            log.info("%s", note)
        log.info("Using %d columns: %s.", len(schema.columns), ", ".join(names))
        log.info("Training on %s rows, and scoring %s.", *(f"{n:,}" for n in split.shape[:2]))

    def notes(self) -> list[str]:
        return [*self.split.notes, *unused(self.spec, self.given)]

    def rounds(self, backend: Backend | None, store: Store | None) -> Rounds:
        train, width = self.split.train, self.width
        detector = self.detector(backend, store)
        rounds = detector.plan(train.features, self.split.test.features, times=train.times)
        if rounds.first.states:
            preparation = rounds.kernel.feature_map_for(width).preparation(width)
            rounds.kernel.lab.ideal_simulator().check(preparation)
        return rounds

    def record(self, store: FolderStore) -> bool:
        latest, rows = Run(store).latest("data"), split_document(self.split)
        if latest is None or latest.description["digest"] != rows.description["digest"]:
            append_record(store, "data", rows)
        return False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.split.shape

    def facts(self) -> dict[str, Any]:
        own_map = describe_map(feature_map_of(self.spec), self.spec.acquisition.qubits or 0)
        return super().facts() | {"feature_map": own_map}

    def settled(self, stored: Spec) -> Spec:
        return settled(stored)

    def detector(self, backend: Backend | None, store: Store | None, wait: bool = True) -> Detector:
        return build_detector(self.spec, backend, store).set_params(kernel__wait=wait)

    def measurer(self, detector: Any) -> UsesLab:
        return getattr(detector, "kernel_", detector.kernel)

    def analyse(self, detector: Detector) -> Scores:
        train, test = self.split.train, self.split.test
        return Scores.of(detector.fit(train.features, times=train.times, new=test.features), test)

    def outputs(self, detector: Detector, found: Scores, report: bool, started: float) -> Outputs:
        scores = found.with_error_bars(detector)
        outputs = self._outputs(detector, scores, None)
        outputs.summary["seconds"] = time.perf_counter() - started
        if report:
            from qanom.app.report.run import report_of

            shown = self.spec, self.split, detector, scores, outputs.summary, outputs.events
            outputs.page, findings = report_of(*shown)
            outputs.summary |= findings
        return outputs

    def _outputs(self, detector: Detector, scores: Scores, before: Ending | None) -> Outputs:
        spec, frame = self.spec, scores.frame()
        options, names = spec.options(), (*Analysis.model_fields, *AMOUNTS, *sorted(spec.extra))
        key = digest([options[name] for name in names])
        summary, events = summarise(spec, detector, scores), scores.events(detector, frame, before)
        return Outputs(key, frame, summary, events)

    def kernel(self, component: int) -> tuple[xarray.Dataset, Cost]:
        """The training matrix as estimated, before any repair, and the block of the scored rows."""
        spec, split, detector = self.spec, self.split, self.detector(None, self.stored.store)
        detector.fit(split.train.features, times=split.train.times)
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
        dataset.attrs = {"protocol": spec.acquisition.protocol, "component": component}
        dataset.attrs |= {"mitigation": spec.analysis.mitigation, "components": len(blocks)}
        return dataset, Cost(kernel.usage.circuits, kernel.usage.shots)

    @cached_property
    def updates(self) -> list[np.ndarray]:
        """The rows of all of the run's updates, or of as many as were asked for."""
        return added_rows(self.stored.store, self.given.get("updates"))

    def fit(self, detector: Detector) -> None:
        remedy = " Or leave them out with --updates 0."
        learner = updatable(detector, remedy) if self.updates else None
        detector.fit(self.split.train.features, times=self.split.train.times)
        if learner:
            learner.partial_fit(np.vstack(self.updates))

    @property
    def _missing(self) -> Any:
        own = {name: self.given[name] for name in (*_LABELS, "missing") if name in self.given}
        return self.spec.updated(own).data.missing

    def read(self, path: Path) -> Later:
        labels: dict[str, Any] = {name: self.given.get(name) for name in _LABELS}
        table = read_table(path, **labels, missing=self._missing, like=self.split.train)
        before = self.endings.before(table)
        if self.split.log is not None:
            table = self.split.log.applied(table, before)
        ending = ending_of(table, self.split.window, before)
        return Later(table.features, table, digest([], table.features), before, ending)

    def score(self, detector: Detector, later: Later) -> Outputs:
        scores = Scores.of(detector, later.table).with_error_bars(detector)
        replace(self, split=Split(self.split.train, later.table, later.table.notes)).announce()
        self._note_other_analysis()
        outputs = self._outputs(detector, scores, later.before)
        outputs.summary["updates"] = len(self.updates) or None
        if outputs.summary["oldest_shots"]:  # of these rows, and not of those that trained
            outputs.summary["oldest_shots"] = min(detector.shot_times(later.samples), default=None)
        return outputs

    def _note_other_analysis(self) -> None:
        """If RUN/scores.csv came from other settings than these."""
        latest, own = latest_options(self.stored), self.spec.analysis.model_dump(mode="json")
        if other := {n: latest[n] for n in own if latest.get(n, own[n]) != own[n]}:
            flags = " ".join(as_flags(other))
            log.info("To score as the run's latest analysis did, add: %s", flags)

    def own_endings(self, evidence: dict[str, Any] | None) -> Endings:
        split, endings = self.split, Endings()
        endings.add(ending_of(split.train, split.window, None))
        if scored := ending_of(split.test, split.window, endings.before(split.test)):
            endings.add(replace(scored, evidence=evidence))
        return endings

    def for_user(self, detector: Detector) -> Detector:
        """From here on it gets the user's columns, and no longer the run's samples."""
        data = self.spec.data.model_copy(update={"missing": self._missing})
        reader = FrameReader(data.reading("window", "period"))
        train, own = self.split.train, {n: self.given[n] for n in _LABELS if n in self.given}
        if own.keys() - {"label"}:
            own = {"anomaly_value": (), "normal_value": ()} | own
        reader = reader.after(replace(train, schema=replace(train.schema, **own)), self.split.log)
        return detector.reading_with(replace(reader, endings=self.endings))


def updatable(detector: Detector, remedy: str = "") -> JoinedViews:
    if not isinstance(detector, JoinedViews):
        raise QanomError(
            f"Only the views detector takes updates: {detector.name} would measure its training "
            f"rows again. Add the rows to its table, and start a new run.{remedy}"
        )
    return detector


def _rows_to_measure(run: Run | None, spec: Spec, given: Mapping[str, Any]) -> Split:
    """A run's own, unless a table is named. That must then give the same."""
    data, seed = spec.data, spec.acquisition.seed
    if run is None or run.spec is None or run.split is None:
        table = read_source(data)
        table = table and table.arranged(names_for(table, feature_map_of(spec).in_order))
        return load_split(data, seed, table)
    if not given.keys() & {"table", "test"}:
        return run.split
    if run.split.train.predates_clocks:
        unclocked = load_split(data.model_copy(update={"time": "none"}), seed)
        split = as_before_clocks(unclocked, run.split)
    else:
        table = read_source(data)
        split = load_split(data, seed, table and table.arranged(run.split.train.schema.columns))
    if features_digest(split) != features_digest(run.split):
        scoring = command_line("score", run.path, data.test or data.table, "-o", "new.csv")
        raise QanomError(
            f"The run was made from other data than this table's rows: {run.spec.data.table} as "
            f"it was then.\nStart a new run, or score the rows with this one: {scoring}"
        )
    return split
