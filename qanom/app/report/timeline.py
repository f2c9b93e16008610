"""A log's scores against time. Its size does not grow with the number of rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from qanom.core.drawing import PALETTE, literal

_SLICES, _MOST_COLUMNS = 800, 4
_LINE, _EVENT = PALETTE[:2]
_RAISED = "#000000"


def log_figure(
    times: np.ndarray,
    score: np.ndarray,
    threshold: float,
    events: np.ndarray,
    columns: Sequence[tuple[str, np.ndarray]] = (),
    clock: str = "time",
) -> Figure:
    """`times` rise, and `events` has the positions (event, 3) where each began, rose and ended."""
    series = [("score", score), *columns[:_MOST_COLUMNS]]
    heights = [2.3] + [1.0] * (len(series) - 1)
    figure = Figure(figsize=(10, sum(heights) + 0.7), layout="constrained")
    panels = figure.subplots(len(series), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    elapsed = (times - times[0]).astype(float)
    slices = (elapsed / (elapsed[-1] or 1) * (_SLICES - 1)).round().astype(int)
    edges = np.linspace(-0.5, _SLICES - 0.5, _SLICES + 1) / (_SLICES - 1)
    edges = times[0] + (times[-1] - times[0]) * edges
    shaded = np.zeros(_SLICES + 1, bool)
    for start, _, end in slices[events]:
        shaded[start : end + 1] = True
    spans = edges[np.flatnonzero(np.diff(shaded, prepend=False))].reshape(-1, 2)
    for axes, (name, values) in zip(panels, series, strict=True):
        _draw(axes, times, values, slices, elapsed)
        if len(spans):
            bars = [(start, end - start) for start, end in spans]
            across, fill = axes.get_xaxis_transform(), (_EVENT, 0.25)
            axes.broken_barh(bars, (0, 1), transform=across, color=fill, lw=0.6, label="event")
        axes.set_title(literal(name, 90), loc="left", fontsize=9.5, pad=3)
        axes.margins(x=0.005)
    top = panels[0]
    top.axhline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    if len(raised := events[np.unique(slices[events[:, 1]], return_index=True)[1], 1]):
        marks = {"transform": top.get_xaxis_transform(), "clip_on": False, "markersize": 5}
        top.plot(times[raised], np.full(len(raised), 0.98), "v", c=_RAISED, label="raised", **marks)
    top.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0, borderpad=0.1)
    panels[-1].set_xlabel(literal(clock))
    if times.dtype.kind == "M":
        top.xaxis.set_major_locator(locator := AutoDateLocator())
        top.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure


def _draw(
    axes: Axes, times: np.ndarray, values: np.ndarray, slices: np.ndarray, elapsed: np.ndarray
) -> None:
    """Many rows are drawn as each slice's range and median, so that no spike is lost."""
    if len(values) > 2 * _SLICES:
        firsts = np.unique(slices, return_index=True)[1]
        summed = pd.Series(values).groupby(slices).agg(["min", "median", "max"]).to_numpy()
        times, elapsed, (low, values, high) = times[firsts], elapsed[firsts], summed.T
        axes.vlines(times, low, high, color=_LINE, alpha=0.3, linewidth=0.9, label="range")
    # No line is drawn across a long pause.
    steps = np.diff(elapsed)
    pauses = np.flatnonzero(
        steps > max(elapsed[-1] / 100, 5 * np.median(steps) if len(steps) else 0)
    )
    times, values = (
        np.insert(times, pauses + 1, times[pauses]),
        np.insert(values, pauses + 1, np.nan),
    )
    axes.plot(times, values, ".-", color=_LINE, linewidth=0.8, markersize=1.2)
