"""The work on one split, which one process does: cells that share their shots, or baselines."""

from __future__ import annotations

import inspect
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic_core import to_json, to_jsonable_python

from qanom.app.datasets import Split
from qanom.app.report.baselines import BASELINES, baseline_scores, tuned_scores
from qanom.app.report.control import control_scores
from qanom.app.report.evaluation import Scores, summarise
from qanom.app.report.probing import kernel_sample
from qanom.app.runs.opening import Run
from qanom.app.runs.rows import split_document
from qanom.app.settings.building import for_split, measuring_settings
from qanom.app.settings.declared import settings_of
from qanom.app.settings.parts import build_backend, feature_map_of, parts_of
from qanom.app.studies.validation import merit
from qanom.app.workflows.destination import REPORT, SCORES, SUMMARY, write_table
from qanom.app.workflows.running import record_end, record_start
from qanom.app.workflows.subjects import TableSubject
from qanom.core.identity import digest, mix, row_keys
from qanom.core.spec import TERMS, Acquisition, Data, Spec
from qanom.errors import QanomError
from qanom.kernels import QuantumKernel
from qanom.records import Cost
from qanom.store import FolderStore
from qanom.store.atomic import write_file
from qanom.store.overwriting import EARLIER, STUDY, has_record

Files = dict[str, bytes]
_OF_A_CELL = (SCORES, SUMMARY)
# The column of a cell's scores that has its control's.
CONTROL = "no_circuit"
_SAMPLE_ROWS = 40


@dataclass(frozen=True)
class Outcome:
    """Why each cell that failed did, by its result file, and what the others measured."""

    failures: dict[str, str] = field(default_factory=dict)
    new: Cost = field(default_factory=Cost)
    files: Files = field(default_factory=dict)


def split_key(split: Split) -> str:
    return split_document(split).description["digest"]


def run_name(spec: Spec, split_key: str, split: Callable[[], Split]) -> str:
    """Cells that differ only in analysis have the same."""
    measuring = {*Acquisition.model_fields, *measuring_settings(spec)} - {*TERMS}
    facts = [split_key, {k: v for k, v in _chosen(spec).items() if k in measuring}]
    if ":" in spec.acquisition.feature_map:  # its code or its weights may have changed
        facts.append(feature_map_of(spec).preparation_key(TableSubject(spec, split()).width))
    return f"runs/{_short(spec.acquisition.protocol)}-{digest(facts)}"


def result_name(spec: Spec, run: str) -> str:
    passing = {*Data.model_fields, *TERMS, "baseline"}
    key = digest({k: v for k, v in _chosen(spec).items() if k not in passing})
    return f"{run}/analyses/{_short(spec.analysis.detector)}-{key[:8]}/{SUMMARY}"


def _short(name: str | None) -> str:
    return str(name).rpartition(":")[2]


def _chosen(spec: Spec) -> dict[str, Any]:
    """The settings that are not at their defaults, so that a new setting renames no folder."""
    defaults = Spec().options()
    kinds: list[type] = [QuantumKernel, *(type(part) for _, part in parts_of(spec))]
    for kind in kinds:
        parameters = inspect.signature(kind).parameters
        defaults |= {name: parameters[own].default for name, own in settings_of(kind).items()}
    options = to_jsonable_python(spec.options() | {"metadata": None})
    return {
        name: value
        for name, value in options.items()
        if value not in (None, to_jsonable_python(defaults.get(name), fallback=repr))
    }


def check_unchanged(result: Path) -> None:
    """The study reads a cell's files back, and so cannot go on with ones that the user changed."""
    for path in map(result.with_name, _OF_A_CELL if has_record(result.parent) else ()):
        if not STUDY.is_replaceable(path):
            raise QanomError(
                f"{path} has been changed, and the study's results rest on it. Rename it: it is "
                "then made again from the stored shots."
            )


def is_done(path: Path, spec: Spec | None) -> bool:
    """Whether the result is there, and not from a release that had other defaults."""
    result = read_result(path) if path.with_name(SCORES).exists() else None
    if result is None or spec is None:
        return result is not None
    if "concentration" not in result:  # it lacks its control too
        return False
    now, then = to_jsonable_python(spec.options()), result.get("options", {})
    # The table is known by its content, and the last two follow from it.
    names = (now.keys() & then.keys()) - {*Data.model_fields, "qubits", "training", "baseline"}
    return all(now[name] == then[name] for name in names - {*TERMS})


class Bench(NamedTuple):
    """The baselines beyond the usual ones: the user's own, and the trials of each tuned one."""

    own: tuple[str, ...] = ()
    n_trials: int = 0


def baselines_name(seed: int, split_key: str, bench: Bench) -> str:
    return f"baselines/{seed}-{split_key}-{digest([BASELINES, bench])[:8]}/{SUMMARY}"


@dataclass(frozen=True)
class Task:
    """Without specs it scores the classical baselines. Paths are relative to the study."""

    folder: str
    split: Split
    seed: int
    specs: dict[str, Spec | None]
    bench: Bench

    def run(self, root: Path) -> Outcome:
        failures, new = {}, Cost()
        for name, spec in self.specs.items():
            try:
                result = self._cell(root, name, spec) if spec else self._baselines(root / name)
                STUDY.write(root / name, to_json(result, indent=1, inf_nan_mode="null"))
                new += Cost(result.get("new_circuits", 0), result.get("new_shots", 0))
            except Exception as error:  # whatever it was, the other cells go on
                known = isinstance(error, QanomError)
                failures[name] = " ".join((str(error) if known else repr(error)).split())
        return Outcome(failures, new)

    def run_elsewhere(self, files: Files) -> Outcome:
        """In a temporary folder that starts with `files`. What it adds travels back."""
        with tempfile.TemporaryDirectory(prefix="qanom-") as temporary:
            write_files(Path(temporary), files)
            outcome = self.run(Path(temporary))
            added = {n: b for n, b in self.files(Path(temporary)).items() if files.get(n) != b}
        return Outcome(outcome.failures, outcome.new, added)

    def files(self, root: Path) -> Files:
        """The run's measurements, and the results of this task's own cells."""
        results = {(root / name).parent for name in self.specs}
        return {
            path.relative_to(root).as_posix(): path.read_bytes()
            for path in (root / self.folder).rglob("[!.]*")
            if path.is_file()
            and path.parent.name != EARLIER
            and (path.name not in (*_OF_A_CELL, REPORT) or path.parent in results)
        }

    def make_room(self, root: Path) -> None:
        for result in (root / name for name in self.specs):
            check_unchanged(result)
            STUDY.make_room(result.parent, _OF_A_CELL)

    def _baselines(self, path: Path) -> dict[str, Any]:
        train, test = self.split.train, self.split.test
        assert test.labels is not None
        # Generated data gives each seed other rows under the same numbers.
        keys, rows = mix(row_keys(test.features), test.rows), (train.features, test.features)
        scores = baseline_scores(*rows, self.seed, own=self.bench.own)
        if self.bench.n_trials:
            judge = partial(merit, keys, test.labels)
            scores |= tuned_scores(*rows, self.seed, self.bench.n_trials, judge)
        frame = pd.DataFrame({"row": test.rows, "key": keys, "label": test.labels, **scores})
        write_table(STUDY, frame, path.with_name(SCORES))
        return {"baselines": list(scores)}

    def _cell(self, root: Path, name: str, spec: Spec) -> dict[str, Any]:
        split, backend, store = self.split, build_backend(spec), FolderStore(root / self.folder)
        if backend.paid:
            raise QanomError("A study runs on simulators only: no limit would cover all its runs.")
        subject = TableSubject(for_split(spec, split), split)
        subject = subject.updated({"qubits": subject.width})
        spec, rounds = subject.spec, subject.rounds(backend, store)
        rounds.check()
        with store.writing():
            # The folder is an ordinary run, whose own settings are those of its first cell.
            if Run(store).spec is None:
                record_start(store, subject, rounds.cost)
            detector, started = subject.detector(backend, store), time.perf_counter()
            detector.fit(split.train.features, times=split.train.times)
            trained, train_shots = time.perf_counter(), detector.kernel_.usage.shots
            scores = Scores.of(detector, split.test)
            tested = time.perf_counter()
            record_end(store)
        frame = scores.frame().assign(**{CONTROL: control_scores(detector, split)})
        write_table(STUDY, frame, (root / name).with_name(SCORES))
        summary = summarise(spec, detector, scores)
        sample = kernel_sample(detector, split.train.features, _SAMPLE_ROWS)
        return summary | {
            "classical": detector.classical,
            "spread": sample and sample.spread,
            # JSON has no infinity, which a kernel without shots has.
            "concentration": sample and sample.concentration if summary["shots"] else None,
            "device_seconds": detector.kernel_.spending()["device_seconds"],
            "train_shots": train_shots,
            "test_shots": summary["shots"] - train_shots,
            "train_seconds": trained - started,
            "test_seconds": tested - trained,
        }


def write_files(root: Path, files: Files) -> None:
    """In an order in which a crash leaves a sound run: its header first, results last."""
    rank = {"run.h5": -1, "manifest.txt": 1, SUMMARY: 2}
    for name in sorted(files, key=lambda name: rank.get(Path(name).name, 0)):
        if not (root / name).resolve().is_relative_to(root.resolve()):
            raise QanomError(f"A worker returned the file {name}, which is outside the study.")
        (STUDY.write if Path(name).name in _OF_A_CELL else write_file)(root / name, files[name])


def read_result(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
