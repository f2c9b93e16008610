"""A study's results: a tidy table, an xarray data set, and the report."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from qanom.app.report.bootstrap import RANKING_METRICS, Scored
from qanom.app.report.comparisons import Panel
from qanom.app.report.control import NO_CIRCUIT
from qanom.app.report.finding import Finding
from qanom.app.report.metrics import METRIC_NAMES, background_rejection, detection_metrics
from qanom.app.report.study import FILES, files_along, study_report
from qanom.app.studies import tasks
from qanom.app.studies.grid import Cell, Study
from qanom.app.studies.validation import merit, validation_rows
from qanom.app.workflows.destination import REPORT, SCORES, write_table
from qanom.store.overwriting import STUDY

_RESULTS = ("results.csv", "results.nc", "summary.csv", "differences.csv", REPORT, *FILES)
_COSTS = ("circuits", "total_shots", "train_shots", "test_shots", "train_seconds", "test_seconds")
_VALUES = [*METRIC_NAMES, "rejection", *_COSTS, "spread", "concentration"]
_NOTES = ["scores", "error", "control_of", "chosen"]
# What only the comparisons need to know of a cell. results.csv leaves it out.
_UNLISTED = ["split", "clock", "training_rows", "classical"]
_INTERVAL = ("seeds", "metric", "value", "low", "high")
# A plug-in may give a setting any name, also one that the results have.
_TAKEN = {*_VALUES, *_INTERVAL, "grid", "dataset", "model", "baseline", *_NOTES}
_TAKEN |= {"name", "against", "cell", *_UNLISTED}
# Grids with different axes multiply into a data set that is nearly all gaps.
_MOST_DENSE_ENTRIES = 2_000_000


@dataclass(frozen=True)
class Placed:
    """A cell, and where in the study its files lie."""

    cell: Cell
    run: str = ""
    result: str = ""
    split_key: str = ""
    failure: str = ""
    clock: str | None = None
    # A digest of them.
    training_rows: str = ""
    bench: tasks.Bench = field(default_factory=tasks.Bench)

    @property
    def baselines(self) -> str:
        return tasks.baselines_name(self.cell.spec.acquisition.seed, self.split_key, self.bench)

    def homes(self) -> list[tuple[str, str]]:
        """Each result that the cell needs, with the folder of the task that gives it."""
        return [(self.result, self.run), (self.baselines, self.baselines.rpartition("/")[0])]


def files_of(study: Study) -> list[str]:
    """All that `write_results` may replace."""
    axes = {_column(name) for cell in study.cells for name in cell.axes}
    return [*_RESULTS, *(name for axis in sorted(axes) for name in files_along(axis))]


def write_results(
    study: Study, placed: list[Placed], failures: dict[str, str], folder: Path
) -> dict[str, Any]:
    settings = {_column(name): name for entry in placed for name in entry.cell.axes}
    axes = list(settings)
    index = ["grid", "dataset", "model", *axes, "seed"]
    first_models = {cell.grid: cell.model for cell in reversed(study.cells)}
    rows = [
        row
        for entry in placed
        for row in _rows(entry, settings, failures, folder, first_models[entry.cell.grid])
    ]
    table = pd.DataFrame(rows, columns=[*index, "baseline", *_VALUES, *_NOTES, *_UNLISTED])
    table[_VALUES] = table[_VALUES].astype(float)
    for name in axes:  # an axis may mix numbers with words, such as "auto"
        if table[name].dtype.kind not in "if" or table[name].isna().any():
            table[name] = [_label(row[name]) for row in rows]
    table = table.drop_duplicates(index).reset_index(drop=True)
    panels = _compare(study, table, folder)
    table = table.drop(columns=_UNLISTED).assign(scores=table["scores"].mask(table["baseline"]))
    for name, listed in (("summary", Panel.summary), ("differences", Panel.differences)):
        frame = pd.DataFrame([record for panel in panels for record in listed(panel)])
        last = [column for column in _INTERVAL if column in frame]
        write_table(STUDY, frame[[*frame.drop(columns=last), *last]], folder / f"{name}.csv")
    counted = {name: "Int64" for name in _COSTS if not name.endswith("seconds")}
    # An axis keeps the name that the spec gives it.
    shown = {} if "shots" in axes else {"total_shots": "shots"}
    write_table(STUDY, table.astype(counted).rename(columns=shown), folder / "results.csv")
    with STUDY.writing(folder / "results.nc") as temporary:
        _dataset(table, index).rename_vars(shown).assign_attrs(title=study.title).to_netcdf(
            temporary, engine="h5netcdf"
        )
    html, pictures = study_report(study.title, table, axes, panels, _device_seconds(placed, folder))
    for name, content in {REPORT: html.encode(), **pictures}.items():
        STUDY.write(folder / name, content)
    for name in set(FILES) - pictures.keys():
        STUDY.remove(folder / name)
    cells = table[~table["baseline"]]
    return {
        "cells": len(cells),
        "failed": cells.loc[cells["error"].notna(), [*index, "error"]].to_dict("records"),
        "circuits": int(cells["circuits"].sum()),
        "shots": int(cells["total_shots"].sum()),
        "table": str(folder / "results.csv"),
        "differences": str(folder / "differences.csv"),
        "dataset": str(folder / "results.nc"),
        "report": str(folder / REPORT),
        "findings": [Finding.of(panel).facts() for panel in panels],
    }


def _device_seconds(placed: list[Placed], folder: Path) -> float | None:
    """Cells share runs, and each notes the time of all that its run has sent so far."""
    of_run: dict[str, float] = defaultdict(float)
    for entry in placed:
        result = None if entry.failure else tasks.read_result(folder / entry.result)
        if result and result["shots"]:
            if result.get("device_seconds") is None:  # from an earlier release
                return None
            of_run[entry.run] = max(of_run[entry.run], result["device_seconds"])
    return sum(of_run.values())


def _compare(study: Study, table: pd.DataFrame, folder: Path) -> list[Panel]:
    """Reads the scores of every cell, and gives each its metrics in `table`."""
    read = lru_cache(64)(lambda name: pd.read_csv(folder / name, float_precision="round_trip"))

    def all_scored(cell: Any) -> Scored:
        split = read(cell.split)
        keys, labels = split["key"].to_numpy(np.uint64), split["label"].to_numpy(int)
        if not cell.baseline:
            own = read(cell.scores)
            return Scored(keys, labels, own["score"].to_numpy(), own["anomaly"].to_numpy(bool))
        column = cell.model if pd.isna(cell.control_of) else tasks.CONTROL
        return Scored(keys, labels, read(cell.scores)[column].to_numpy())

    def scored(cell: Any) -> Scored:
        one = all_scored(cell)
        rows = ~validation_rows(one.keys, one.labels) if study.tune else slice(None)
        return Scored(*(None if part is None else part[rows] for part in vars(one).values()))  # type: ignore[arg-type]

    def metrics(cell: Any) -> dict[str, Any]:
        one = scored(cell)
        flagged = one.score > 0 if cell.baseline or one.flagged is None else one.flagged
        found: dict[str, Any] = detection_metrics(one.labels, one.score, flagged)
        found["rejection"] = background_rejection(one.labels, one.score, study.signal_efficiency)
        return {name: found[name] for name in RANKING_METRICS} if cell.baseline else found

    done = table[table["error"].isna()]
    alike = done.groupby(["scores", "model"], sort=False).ngroup().to_numpy()
    distinct = done.drop_duplicates(["scores", "model"]).itertuples()
    found = pd.DataFrame(list(map(metrics, distinct)), dtype=float)
    table.update(found.iloc[alike].set_axis(done.index))
    table["chosen"] = False
    if study.tune:
        own = done[~done["baseline"] & done["classical"].ne(True)]
        every = map(all_scored, own.itertuples())
        merits = pd.Series([merit(one.keys, one.labels, one.score) for one in every], own.index)
        table.loc[
            merits.groupby([own[n] for n in ("grid", "dataset", "split")]).idxmax(), "chosen"
        ] = True
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in study.cells:
        varied[cell.grid] |= dict.fromkeys(map(_column, cell.axes))
    return [
        Panel(cells, list(varied[grid]), scored, study.signal_efficiency, study.reference)
        for (grid, _), cells in table[table["error"].isna()].groupby(
            ["grid", "dataset"], sort=False
        )
    ]


def _column(setting: str) -> str:
    return f"{setting}_setting" if setting in _TAKEN else setting


def _label(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value)


def _rows(
    entry: Placed,
    settings: dict[str, str],
    failures: dict[str, str],
    folder: Path,
    first_model: str,
) -> list[dict[str, Any]]:
    """The cell's own row, its control's, then one for each classical baseline on its split."""
    cell, options = entry.cell, entry.cell.spec.options()
    place = {"grid": cell.grid, "dataset": cell.dataset, "seed": options["seed"]}
    place |= {column: options.get(name) for column, name in settings.items()}
    place |= {"clock": entry.clock, "training_rows": entry.training_rows}
    own = place | {"model": cell.model, "baseline": False}
    if failure := entry.failure or failures.get(entry.result) or failures.get(entry.baselines):
        return [own | {"error": failure}]
    result = tasks.read_result(folder / entry.result) or {}
    result["total_shots"] = result.get("shots")
    if result.get("spread") is not None and not result["shots"]:
        result["concentration"] = math.inf
    scores, split = (
        Path(name).with_name(SCORES).as_posix() for name in (entry.result, entry.baselines)
    )
    classical = place | {"baseline": True, "scores": split, "split": split}
    control = NO_CIRCUIT if cell.model == first_model else f"{NO_CIRCUIT} ({cell.model})"
    baselines = (tasks.read_result(folder / entry.baselines) or {}).get("baselines", ())
    own |= {name: result.get(name) for name in (*_VALUES, "classical")}
    controls = [] if own["classical"] else [{"model": control, "control_of": cell.model}]
    return [
        own | {"scores": scores, "split": split},
        *(classical | named | {"scores": scores} for named in controls),
        *(classical | {"model": name} for name in baselines),
    ]


def _dataset(table: pd.DataFrame, index: list[str]) -> xarray.Dataset:
    plain = table.astype({name: object for name in index if table[name].dtype.kind not in "if"})
    if math.prod(table[index].nunique()) > _MOST_DENSE_ENTRIES:
        return plain[[*index, *_VALUES]].rename_axis("cell").to_xarray().set_coords(index)
    return plain.set_index(index)[_VALUES].to_xarray()
