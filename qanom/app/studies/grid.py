"""Reads a study's spec, and lists its cells."""

from __future__ import annotations

import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qanom.app.report.baselines import BASELINES, TUNED_BASELINES
from qanom.app.report.bootstrap import SIGNAL_EFFICIENCY
from qanom.app.report.comparisons import CHOSEN
from qanom.app.report.control import NO_CIRCUIT
from qanom.app.settings.building import check_known, resolved
from qanom.app.settings.parts import build_detector
from qanom.core.spec import LIST_SETTINGS, SECTION_OF, Spec, read_toml, section_options
from qanom.errors import QanomError, UnknownSettingError

MAX_CELLS = 200_000

# Settings whose one value is a list. As an axis they take a list of lists.
_LISTS = set(LIST_SETTINGS) - {"anomaly_value"}

Seeds = Annotated[int, Field(ge=1, le=MAX_CELLS)] | Annotated[list[int], Field(min_length=1)]
Named = dict[str, dict[str, Any]]


class _Grid(BaseModel):
    """Its other keys are settings, and those with a list of values are its axes."""

    model_config = ConfigDict(extra="allow")
    name: str = "grid"
    datasets: list[str] | None = None
    models: list[str] | None = None
    seeds: Seeds | None = None
    overrides: Named = {}


class _Layout(BaseModel):
    """Its other sections are those of a run's spec, and hold for every cell."""

    model_config = ConfigDict(extra="allow")
    title: str | None = None
    seeds: Seeds = 1
    reference: str | None = None
    tune: bool = False
    signal_efficiency: Annotated[float, Field(gt=0, le=1)] = SIGNAL_EFFICIENCY
    datasets: Named = {}
    models: Named = {}
    grid: Annotated[list[_Grid], Field(min_length=1)] = [_Grid()]


@dataclass(frozen=True)
class Cell:
    grid: str
    dataset: str
    model: str
    axes: tuple[str, ...]
    spec: Spec


@dataclass(frozen=True)
class Study:
    title: str
    source: Path
    cells: list[Cell]
    reference: str | None
    signal_efficiency: float
    tune: bool = False
    # The user's own, as "module:name".
    baselines: tuple[str, ...] = ()


def read_study(
    path: Path,
    tables: Sequence[str] = (),
    *,
    keep: str | None = None,
    n_seeds: int | None = None,
    max_qubits: int | None = None,
    baselines: Sequence[str] = (),
    tune: bool = False,
) -> Study:
    """Settings apply in this order: the spec's sections, data set, grid, model, overrides."""
    document = read_toml(path)
    # Modules are found from the spec's folder, as files are. Last, so that they hide no package.
    if (beside := str(path.resolve().parent)) not in sys.path:
        sys.path.append(beside)
    try:
        layout = _Layout.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise QanomError(
            f"{path}: {'.'.join(map(str, first['loc'][:3]))}: {first['msg']}."
        ) from None
    common = section_options(layout.model_extra or {}, path)
    datasets = {
        name: section_options({"data": data}, path) for name, data in layout.datasets.items()
    } or {_table_name(layout, common): {}}
    for entry in tables:
        name, _, file = entry.partition("=")
        if name not in datasets or not file:
            raise QanomError(f"Give --table as NAME=FILE, with a NAME from: {', '.join(datasets)}.")
        datasets[name] = datasets[name] | {"table": file}
    for settings in layout.models.values():
        _find_files(settings, path)
    cells: list[Cell] = []
    try:
        for grid in layout.grid:
            seeds = layout.seeds if grid.seeds is None else grid.seeds
            seeds = list(dict.fromkeys(range(seeds) if isinstance(seeds, int) else seeds))[:n_seeds]
            _find_files(grid.model_extra or {}, path)
            last = {"keep": keep} if keep else {}
            cells += _cells(grid, common, datasets, layout.models, seeds, last, len(cells))
    except QanomError as error:
        raise QanomError(f"{path}: {error}") from None
    cells = [
        cell for cell in cells if (cell.spec.acquisition.qubits or 0) <= (max_qubits or math.inf)
    ]
    if not cells:
        raise QanomError(f"{path} leaves no cell to run.")
    own = tuple(
        dict.fromkeys(
            [*(n for cell in cells for n in cell.spec.analysis.baseline or ()), *baselines]
        )
    )
    tune = tune or layout.tune
    classical = [NO_CIRCUIT, *BASELINES, *TUNED_BASELINES * tune, *own]
    if taken := layout.models.keys() & {*classical, CHOSEN}:
        raise QanomError(f"{path}: {min(taken)!r} is a baseline. Give the model another name.")
    if layout.reference not in (None, *layout.models, *classical):
        names = ", ".join([*layout.models, *classical])
        raise QanomError(f"{path}: reference must be one of {names}, not {layout.reference!r}.")
    title = layout.title or path.stem
    return Study(title, path, cells, layout.reference, layout.signal_efficiency, tune, own)


def _table_name(layout: _Layout, common: dict[str, Any]) -> str:
    """For a spec that names no data sets."""
    parts = (*layout.models.values(), *(grid.model_extra or {} for grid in layout.grid))
    if any("table" in part for part in parts):
        return "data"
    return Path(str(common.get("table", Spec().data.table))).stem


def _find_files(settings: dict[str, Any], spec: Path) -> None:
    """From the spec's own folder, as those that its sections name."""

    def found(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [found(name, item) for item in value]
        return section_options({SECTION_OF[name]: {name: value}}, spec)[name]

    settings |= {name: found(name, settings[name]) for name in settings.keys() & SECTION_OF.keys()}


def _chosen(kind: str, names: list[str] | None, defined: Named) -> Named:
    if unknown := [name for name in names or () if name not in defined]:
        raise QanomError(f"There is no section [{kind}.{unknown[0]}].")
    return defined if names is None else {name: defined[name] for name in names}


def _cells(
    grid: _Grid,
    common: dict[str, Any],
    datasets: Named,
    models: Named,
    seeds: list[int],
    last: dict[str, Any],
    n_before: int,
) -> Iterator[Cell]:
    _chosen("models", list(grid.overrides), models)
    datasets = _chosen("datasets", grid.datasets, datasets)
    models = _chosen("models", grid.models, models) or {"": {}}
    settings = grid.model_extra or {}
    if any("seed" in part for part in (common, settings, *models.values())):
        raise QanomError("A study takes seeds, at its top or in a grid, and not seed.")
    axes = {
        name: values
        for name, values in settings.items()
        if isinstance(values, list) and (name not in _LISTS or list in map(type, values))
    }
    count = n_before + math.prod(map(len, (datasets, models, seeds, *axes.values())))
    if count > MAX_CELLS:
        raise QanomError(f"It has {count:,} cells or more, and a study takes {MAX_CELLS:,}.")
    refusals: dict[str, list[UnknownSettingError | None]] = defaultdict(list)
    for dataset, model, *values in itertools.product(datasets, models, *axes.values()):
        own = models[model] | grid.overrides.get(model, {})
        if clash := own.keys() & axes.keys():
            raise QanomError(f"The model {model} fixes {min(clash)}, which the grid varies.")
        options = common | datasets[dataset] | settings | dict(zip(axes, values, strict=True))
        spec = Spec().updated(options | own | last)
        # One plug-in's own setting passes the grid's other cells by.
        for name in list(spec.extra):
            refusals[name].append(refusal := _refusal(spec, name))
            spec = spec.updated({name: None}) if refusal else spec
        spec = resolved(spec)
        build_detector(spec, None, None).build_kernel().check()
        name = model or ("qanom" if axes.keys() & {"detector", "protocol"} else _usual_name(spec))
        for seed in seeds:
            yield Cell(grid.name, dataset, name, tuple(axes), spec.updated({"seed": seed}))
    for first, *others in refusals.values():
        if first and all(others):
            raise first


def _refusal(spec: Spec, name: str) -> UnknownSettingError | None:
    try:
        check_known(spec, [name])
    except UnknownSettingError as error:
        return error
    return None


def _usual_name(spec: Spec) -> str:
    return f"{spec.analysis.detector}, {spec.acquisition.protocol}"
