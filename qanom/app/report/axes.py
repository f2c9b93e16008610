"""A study's metrics along one of its axes, with intervals and baselines, as a paper prints them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qanom.app.report.comparisons import Contender, Panel
from qanom.app.report.paper import BASELINE_DASHES
from qanom.app.report.wording import SHOT_RATE
from qanom.core.drawing import legend_label, literal

# Each with its column of results.csv, and how many of that make a second.
TIMES = {
    "training here (s)": ("train_seconds", 1),
    "testing here (s)": ("test_seconds", 1),
    "training at 5 kHz (s)": ("train_shots", SHOT_RATE),
    "testing at 5 kHz (s)": ("test_shots", SHOT_RATE),
}
_MARKERS = "osD^vP<>"
_MOST_LINES, _MOST_BASELINES, _MOST_LABELS = 6, 3, 8

Lines = dict[str, list[Contender]]


def figure_along(
    panels: Sequence[Panel], axis: str | None, quantities: Mapping[str, str]
) -> Figure:
    """A row for each panel, and a column for each quantity. With None, each panel's first axis."""
    figure = Figure(figsize=(2.7 * len(quantities), 2.75 * len(panels)), layout="constrained")
    for part, panel in zip(
        figure.subfigures(len(panels), squeeze=False)[:, 0], panels, strict=True
    ):
        along = axis or next(iter(panel.axes), "dataset")
        own, classical, held = _lines(panel, along)
        row = part.subplots(1, len(quantities), squeeze=False)[0]
        for axes, (quantity, label) in zip(row, quantities.items(), strict=True):
            _draw(axes, panel, along, quantity, own, classical)
            axes.set(xlabel=along.replace("_", " ") if panel.axes else "", ylabel=label)
        handles, labels = row[0].get_legend_handles_labels()
        part.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
        part.suptitle(literal(panel.title + held, 110), size=10)
    return figure


def _lines(panel: Panel, along: str) -> tuple[Lines, Lines, str]:
    """The other axes split the lines. Where those would crowd, they keep the best's values."""
    others, best = [axis for axis in panel.axes if axis != along], panel.best
    own = [variant for variant in panel.variants if not (variant.is_baseline or variant.is_chosen)]
    held: list[str] = []
    while True:
        kept = [v for v in own if all(v.at[axis] == best.at[axis] for axis in held)]
        if len(lines := _grouped(kept, others[len(held) :])) <= _MOST_LINES or held == others:
            break
        held.append(others[len(held)])
    lines = (
        dict(sorted(lines.items(), key=_merit)[: len(_MARKERS)])
        if len(lines) > len(_MARKERS)
        else lines
    )
    beside = [
        v for v in panel.variants if all(v.at.get(a, best.at[a]) == best.at[a] for a in others)
    ]
    classical = _grouped([v for v in beside if v.is_baseline and not v.control_of], [])
    control = _grouped([v for v in beside if v.control_of == best.model], [])
    words = "".join(f", {axis.replace('_', ' ')} {best.at[axis]}" for axis in held)
    return lines, control | dict(sorted(classical.items(), key=_merit)[:_MOST_BASELINES]), words


def _grouped(variants: Sequence[Contender], axes: Sequence[str]) -> Lines:
    lines = defaultdict(list)
    for variant in variants:
        lines[", ".join([variant.model, *(f"{a} {variant.at[a]}" for a in axes)])].append(variant)
    return lines


def _merit(line: tuple[str, list[Contender]]) -> float:
    return -max(variant.intervals["average_precision"].value for variant in line[1])


def _levels(values: pd.Series) -> list[Any]:
    levels = list(values.unique())
    try:
        return sorted(levels, key=float)
    except ValueError:
        return levels


def _draw(
    axes: Axes, panel: Panel, along: str, quantity: str, own: Lines, classical: Lines
) -> None:
    levels = _levels(panel.cells[along])
    step, names = (
        -(-len(levels) // _MOST_LABELS),
        [literal(str(level), 12) for level in levels],
    )
    crowded = sum(map(len, names[::step])) > 24
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    axes.set_xticks(range(0, len(levels), step), names[::step], **slant)
    axes.set_xlim(-0.5, len(levels) - 0.5)

    def points(line: list[Contender]) -> np.ndarray:
        """The value, the ends of its interval, and whether it is noise, at each level."""
        found = np.full((4, len(levels)), np.nan)
        for variant in line:
            where = [levels.index(variant.at[along])] if along in variant.at else slice(None)
            if quantity in TIMES:
                column, rate = TIMES[quantity]
                ends = [variant.cells[column].mean() / rate or np.nan] * 3
            else:
                interval = variant.intervals[quantity]
                ends = [interval.value, interval.low, interval.high]
            found[:, where] = np.c_[[*ends, variant.is_noise]]
        return found

    for index, (label, line) in enumerate(own.items()):
        # Lines stand a little apart, so that their error bars can be told from each other.
        x = np.arange(len(levels)) + 0.3 * ((index + 0.5) / len(own) - 0.5)
        (value, low, high, noise), colour = points(line), f"C{index}"
        axes.plot(
            x, value, color=colour, marker=_MARKERS[index], ms=4, lw=1.1, label=legend_label(label)
        )
        axes.vlines(x, low, high, colour, linewidth=0.6)
        hollow = noise == 1
        axes.plot(
            x[hollow], value[hollow], _MARKERS[index], color=colour, ms=4, mfc="white", zorder=3
        )
    x = np.arange(len(levels), dtype=float) if len(levels) > 1 else np.array([-0.4, 0.4])
    for (label, line), dashes in zip(classical.items(), BASELINE_DASHES, strict=False):
        colour = "black" if line[0].control_of else "0.55"
        if quantity not in TIMES:
            value = np.resize(points(line)[0], len(x))
            axes.plot(
                x, value, linestyle=dashes, color=colour, linewidth=1, label=legend_label(label)
            )
    if quantity not in (*TIMES, "rejection"):
        low, high = np.clip(axes.get_ylim(), 0, 1)
        axes.set_ylim(low, high + 0.04 * (high - low))  # room for a marker at 1
    elif any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
        axes.set_yscale("log")
        if quantity == "rejection":  # an interval from few anomalies may span many decades
            most = np.nanmax(np.concatenate([line.get_ydata() for line in axes.lines]))
            axes.set_ylim(1, max(min(axes.get_ylim()[1], 5 * most), 10))
