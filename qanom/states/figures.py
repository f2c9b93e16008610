"""Scores along time or a parameter, and the qubits and pairs behind them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import dates
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from qanom.core.drawing import PALETTE, literal, style
from qanom.states.findings import Findings
from qanom.states.reasons import pair_parts, qubit_name, qubit_parts
from qanom.states.regions import Regions

_MOST_CELLS = 200
_MOST_NAMED = 16
# So that the heat map of a healthy run stays pale: one observable that is off by 4 errors.
_LEAST_FULL_SCALE = 8.0


@style()
def timeline(
    findings: Findings,
    regions: Regions,
    threshold: float,
    trained: np.ndarray,
    along: np.ndarray,
    name: str,
) -> Figure:
    """Every state's score, above each qubit's part in it. `along` holds numbers or dates."""
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    x = dates.date2num(along) if along.dtype.kind == "M" else along.astype(float)
    score, flagged = findings.score, ~trained & (findings.score > threshold)
    kinds = {
        "training": (trained, PALETTE[-1]),
        "passed": (~trained & ~flagged, PALETTE[0]),
        "flagged": (flagged, PALETTE[1]),
    }
    for label, (shown, colour) in kinds.items():
        if shown.any():
            points = x[shown], score[shown], findings.stderr[shown]
            bars = top.errorbar(*points, fmt=".", color=colour, label=label, ms=4, elinewidth=0.5)
            for artist in bars.get_children():
                artist.set_rasterized(len(x) > 1000)
            bars.lines[2][0].set_alpha(0.4)
    top.axhline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    if score.min() >= 0 and 0 < 8 * threshold < score.max():
        top.set_yscale("log")
        top.set_ylim(bottom=max(0.8 * score.min(), threshold / 8))
        top.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        top.yaxis.set_major_formatter("{x:g}")
        top.yaxis.set_minor_formatter(NullFormatter())
    top.set_ylabel("score ± standard error")
    top.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))

    edges, cells = _cells(x, qubit_parts(findings.parts, regions))
    scale = PowerNorm(0.5, 0, max(np.nanquantile(cells.max(axis=0), 0.98), _LEAST_FULL_SCALE))
    rows = np.arange(regions.n_qubits + 1) - 0.5
    mesh = bottom.pcolormesh(edges, rows, cells, cmap="Oranges", norm=scale, rasterized=True)
    figure.colorbar(mesh, ax=bottom, label="part in the alarm", pad=0.01, extend="max")
    bottom.set(xlabel=literal(name), ylabel="qubit", ylim=rows[[-1, 0]])
    bottom.yaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    if along.dtype.kind == "M":
        bottom.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        bottom.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return figure


def pairs(parts: np.ndarray, regions: Regions) -> Figure:
    """The mean share of each qubit and pair in the alarms, whose `parts` are (state, region)."""
    figure = Figure(figsize=(4.9, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="qubit", ylabel="qubit")
    shares = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)
    matrix = 100 * pair_parts(shares.mean(axis=0), regions)
    image = axes.imshow(matrix, cmap="Oranges", vmin=0, interpolation="none")
    figure.colorbar(image, label="share in the alarms (%)")
    for axis in (axes.xaxis, axes.yaxis):
        if (qubits := range(regions.n_qubits)).stop <= _MOST_NAMED:
            axis.set_ticks(qubits, list(map(qubit_name, qubits)), fontsize=8)
    return figure


@style()
def rates(
    points: np.ndarray,
    curves: Mapping[str, Sequence[np.ndarray]],
    boundaries: Sequence[Sequence[float]],
    name: str,
) -> Figure:
    """Each curve is squares between the points, and their errors (replicate, gap)."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel=literal(name), ylabel="rate of change ± 2 errors")
    gaps = (points[1:] + points[:-1]) / 2
    for label, (square, errors) in curves.items():
        low, rate, high = (np.sqrt((square + z * errors.std(axis=0)).clip(0)) for z in (-2, 0, 2))
        (line,) = axes.plot(gaps, rate, ".-", label=label, ms=4, linewidth=1)
        axes.fill_between(gaps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    for number, (value, start, stop, _) in enumerate(boundaries):
        label = "" if number else "boundary, and its interval"
        axes.axvspan(start, stop, color=PALETTE[-1], alpha=0.25, linewidth=0, zorder=0)
        axes.axvline(value, color="black", linestyle="--", linewidth=1, label=label)
    axes.set_ylim(bottom=0)
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def _cells(x: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of cells along x, and the mean (column, cell) of the values in each."""
    distinct = np.unique(x)
    step = np.ptp(x) / max(min(len(distinct), _MOST_CELLS) - 1, 1) or 1.0
    cell = np.rint((x - distinct[0]) / step).astype(int)
    sums, counts = np.zeros((cell.max() + 1, values.shape[1])), np.bincount(cell)
    np.add.at(sums, cell, values)
    edges = distinct[0] + step * (np.arange(len(sums) + 1) - 0.5)
    return edges, sums.T / np.where(counts, counts, np.nan)
