"""A study's results: a tidy table, an xarray data set, and the report."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray

from qanom.report.metrics import METRIC_NAMES
from qanom.report.study import study_report
from qanom.store.atomic import replacing
from qanom.workflows import outputs
from qanom.workflows.studies import tasks
from qanom.workflows.studies.grid import Cell, Study

_COSTS = ("circuits", "shots", "train_shots", "test_shots", "train_seconds", "test_seconds")
_VALUES = [*METRIC_NAMES, *_COSTS]
# Grids with different axes multiply into a data set that is nearly all gaps.
_MOST_DENSE_ENTRIES = 2_000_000


@dataclass(frozen=True)
class Placed:
    """A cell, and where in the study its files lie."""

    cell: Cell
    split_key: str
    failure: str = ""

    @property
    def run(self) -> str:
        return tasks.run_name(self.cell.spec, self.split_key)

    @property
    def result(self) -> str:
        return tasks.result_name(self.cell.spec, self.run)

    @property
    def baselines(self) -> str:
        return tasks.baselines_name(self.cell.spec.acquisition.seed, self.split_key)

    def homes(self) -> list[tuple[str, str]]:
        """Each result that the cell needs, with the folder of the task that gives it."""
        return [(self.result, self.run), (self.baselines, self.baselines.rpartition("/")[0])]


def write_results(
    study: Study, placed: list[Placed], failures: dict[str, str], folder: Path
) -> dict[str, Any]:
    axes = list(dict.fromkeys(name for entry in placed for name in entry.cell.axes))
    index = ["grid", "dataset", "model", *axes, "seed"]
    rows = [row for entry in placed for row in _rows(entry, axes, failures, folder)]
    table = pd.DataFrame(rows, columns=[*index, "baseline", *_VALUES, "scores", "error"])
    table[_VALUES] = table[_VALUES].astype(float)
    for name in axes:  # an axis may mix numbers with words, such as "auto"
        if table[name].dtype.kind not in "if" or table[name].isna().any():
            table[name] = [_label(row[name]) for row in rows]
    table = table.drop_duplicates(index).reset_index(drop=True)
    counted = {name: "Int64" for name in _COSTS if not name.endswith("seconds")}
    outputs.write_table(table.astype(counted), folder / "results.csv")
    with replacing(folder / "results.nc") as temporary:
        _dataset(table, index).assign_attrs(title=study.title).to_netcdf(
            temporary, engine="h5netcdf"
        )
    varied = {entry.cell.grid: list(entry.cell.axes) for entry in placed}
    html, pictures = study_report(study.title, table, axes, varied)
    tasks.write_files(folder, {outputs.REPORT: html.encode(), **pictures})
    cells = table[~table["baseline"]]
    return {
        "cells": len(cells),
        "failed": cells.loc[cells["error"].notna(), [*index, "error"]].to_dict("records"),
        "circuits": int(cells["circuits"].sum()),
        "shots": int(cells["shots"].sum()),
        "table": str(folder / "results.csv"),
        "dataset": str(folder / "results.nc"),
        "report": str(folder / outputs.REPORT),
    }


def _label(value: Any) -> str:
    return (
        ",".join(map(str, value))
        if isinstance(value, tuple)
        else str(value).replace("None", "unset")
    )


def _rows(
    entry: Placed, axes: list[str], failures: dict[str, str], folder: Path
) -> list[dict[str, Any]]:
    """The cell's own row, then one for each classical baseline on its split."""
    cell, options = entry.cell, entry.cell.spec.options()
    place = {"grid": cell.grid, "dataset": cell.dataset, "seed": options["seed"]}
    place |= {name: options[name] for name in axes}
    own = place | {"model": cell.model, "baseline": False}
    if entry.result in failures:
        return [own | {"error": failures[entry.result]}]
    result = tasks.read_result(folder / entry.result) or {}
    scores = Path(entry.result).with_name(outputs.SCORES).as_posix()
    baselines = (tasks.read_result(folder / entry.baselines) or {}).get("baselines", {})
    return [
        own | {name: result.get(name) for name in _VALUES} | {"scores": scores},
        *(place | {"model": name, "baseline": True} | row for name, row in baselines.items()),
    ]


def _dataset(table: pd.DataFrame, index: list[str]) -> xarray.Dataset:
    plain = table.astype({name: object for name in index if table[name].dtype.kind not in "if"})
    if math.prod(table[index].nunique()) > _MOST_DENSE_ENTRIES:
        return plain[[*index, *_VALUES]].rename_axis("cell").to_xarray().set_coords(index)
    return plain.set_index(index)[_VALUES].to_xarray()
