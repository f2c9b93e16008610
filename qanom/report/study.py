"""The report of a study: means over seeds, and paired comparisons."""

from __future__ import annotations

import io
import warnings
from collections import defaultdict
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qanom.report import page, paper
from qanom.report.bootstrap import RANKING_METRICS
from qanom.report.comparisons import Contender, Panel
from qanom.report.metrics import METRIC_NAMES
from qanom.report.wording import SHOT_RATE

_QUALITY = {name: METRIC_NAMES[name] for name in ("average_precision", "f1", "precision", "recall")}
# Each with its column of results.csv, and how many of that make a second.
_TIME = {
    "training here (s)": ("train_seconds", 1),
    "testing here (s)": ("test_seconds", 1),
    "training at 5 kHz (s)": ("train_shots", SHOT_RATE),
    "testing at 5 kHz (s)": ("test_shots", SHOT_RATE),
}
_MARKERS = "osD^vP<>"
# Those that come with the page, if any cell has a result.
FILES = ("roc.png", "quality.png", "time.png", "roc.pdf", "table.tex")


def study_report(
    title: str,
    table: pd.DataFrame,
    axes: list[str],
    panels: list[Panel],
    device_seconds: float | None,
) -> tuple[str, dict[str, bytes]]:
    """The page, and the files of its figures and tables."""
    failed = table.loc[table["error"].notna(), ["grid", "dataset", "model", *axes, "seed", "error"]]
    figures, files = {}, {}
    # Publishers ask for fonts that are embedded as TrueType.
    with page.style(), matplotlib.rc_context({"pdf.fonttype": 42}):
        if panels:
            figures["roc"] = paper.roc_figure(panels)
            figures["quality"] = _figure(panels, {v: k for k, v in _QUALITY.items()})
            figures["time"] = _figure(panels, {label: label for label in _TIME})
            files = {f"{name}.png": _saved(figure, "png") for name, figure in figures.items()}
            files["roc.pdf"] = _saved(figures["roc"], "pdf", metadata={"CreationDate": None})
            files["table.tex"] = paper.latex_tables(title, panels).encode()
        html = page.render(
            "study.html",
            title=title,
            figures=figures,
            panels=panels,
            ranking=RANKING_METRICS,
            cells=table[~table["baseline"]],
            failed=failed,
            device_seconds=device_seconds,
        )
    return html, files


def _lines(panel: Panel, baselines: bool = False) -> dict[str, list[Contender]]:
    """The first axis runs along x, and the others split the lines."""
    lines = defaultdict(list)
    for variant in panel.variants:
        if variant.is_baseline == baselines:
            others = (f"{axis} {variant.at[axis]}" for axis in panel.axes[1:] if axis in variant.at)
            lines[", ".join([variant.model, *others])].append(variant)
    return lines


def _levels(values: pd.Series) -> list[Any]:
    levels = list(values.unique())
    try:
        return sorted(levels, key=float)
    except ValueError:
        return levels


def _figure(panels: list[Panel], quantities: dict[str, str]) -> Figure:
    names = list(dict.fromkeys(name for panel in panels for name in _lines(panel)))
    figure = Figure(
        figsize=(max(3.5 * len(panels), 7), 2.3 * len(quantities) + 1), layout="constrained"
    )
    grid = figure.subplots(len(quantities), len(panels), squeeze=False, sharex="col", sharey="row")
    for column, panel in zip(grid.T, panels, strict=True):
        for axes, (label, quantity) in zip(column, quantities.items(), strict=True):
            _draw(axes, panel, quantity, names)
            axes.set_ylabel(label if panel is panels[0] else "")
        column[0].set_title(page.literal(panel.title), size=10)
        column[-1].set_xlabel(panel.axes[0].replace("_", " ") if panel.axes else "")
    for axes, quantity in zip(grid[:, 0], quantities.values(), strict=True):
        if quantity not in _TIME:
            axes.set_ylim(*np.clip(axes.get_ylim(), 0, 1.001))
    entries = {
        k: v for axes in grid.flat for v, k in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=max(2, min(len(panels), 3))
    )
    return figure


def _draw(axes: Axes, panel: Panel, quantity: str, names: list[str]) -> None:
    along = panel.axes[0] if panel.axes else "dataset"
    levels = _levels(panel.cells[along])
    axes.set_xticks(range(len(levels)), [page.literal(str(level), 12) for level in levels])
    axes.set_xlim(-0.5, len(levels) - 0.5)

    def points(line: list[Contender]) -> np.ndarray:
        """The mean and the half-width of its interval, at each level."""
        found = np.full((2, len(levels)), np.nan)
        for variant in line:
            where = levels.index(variant.at[along]) if along in variant.at else slice(None)
            if quantity in _TIME:
                column, rate = _TIME[quantity]
                found[0, where] = variant.cells[column].mean() / rate
            else:
                interval = variant.intervals[quantity]
                found[0, where], found[1, where] = interval.value, interval.high - interval.value
        return found

    for label, line in _lines(panel).items():
        index, (mean, half) = names.index(label), points(line)
        if quantity in _TIME and not (mean > 0).any():
            continue
        # Lines stand a little apart, so that their error bars can be told from each other.
        x = np.arange(len(levels)) + 0.4 * ((index + 0.5) / len(names) - 0.5)
        style: dict[str, Any] = {"marker": _MARKERS[index % 7], "color": f"C{index % 8}"}
        style |= {"markersize": 3.5, "linewidth": 1.1, "elinewidth": 0.6}
        axes.errorbar(x, mean, np.nan_to_num(half), label=page.literal(label, 60), **style)
    baselines = _lines(panel, baselines=True) if quantity == "average_precision" else {}
    for (label, line), dashes in zip(baselines.items(), paper.BASELINE_DASHES, strict=False):
        x = np.arange(len(levels), dtype=float) if len(levels) > 1 else np.array([-0.4, 0.4])
        style = {"linestyle": dashes, "color": "grey", "linewidth": 1}
        axes.plot(x, np.resize(points(line)[0], len(x)), label=page.literal(label, 60), **style)
    if quantity in _TIME and axes.has_data():
        axes.set_yscale("log")


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # report.html shows such letters
        figure.savefig(buffer, format=kind, dpi=150, **options)
    return buffer.getvalue()
