"""The figures of a run's report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.metrics import precision_recall_curve, roc_curve

from qanom.app.report.bootstrap import SIGNAL_EFFICIENCY, Interval
from qanom.app.report.comparisons import EFFICIENCIES
from qanom.app.report.diagnostics import Convergence, KernelSample, rms_off_diagonal
from qanom.app.report.metrics import background_rejection
from qanom.app.report.paper import draw_rejection, frame_rejection
from qanom.core.drawing import PALETTE, literal, plain_decades

_NORMAL, _ANOMALY = PALETTE[:2]
_MOST_POINTS = 2000


def _new(**labels: object) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.9, 3.4))
    figure.subplots_adjust(left=0.15, right=0.96, bottom=0.14, top=0.96)
    return figure, figure.add_subplot(**labels)


def score_distribution(score: np.ndarray, threshold: float, labels: np.ndarray | None) -> Figure:
    figure, axes = _new(xlabel="score (higher is more anomalous)", ylabel="rows", yscale="log")
    low, high = min(score.min(), threshold), max(score.max(), threshold)
    bins = np.linspace(low, max(high, low + 1e-6 * (1 + abs(low))), 51)
    groups = {"all rows": score}
    if labels is not None:
        groups = {"normal": score[labels == 0], "anomaly": score[labels == 1]}
    for (name, values), colour in zip(groups.items(), PALETTE, strict=False):
        axes.stairs(
            np.histogram(values, bins)[0], bins, fill=True, alpha=0.65, color=colour, label=name
        )
    axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set_ylim(0.7, max(axes.get_ylim()[1] ** 1.25, 11))  # with room for the legend
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper right")
    return figure


def ranking_curves(labels: np.ndarray, scores: Mapping[str, np.ndarray]) -> tuple[Figure, Figure]:
    """Precision against recall, and the ROC curve. The first of `scores` stands out."""
    limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    first, precise = _new(xlabel="recall", ylabel="precision", **limits)
    second, receiver = _new(xlabel="false-alarm rate", ylabel="recall", **limits)
    for index, (name, score) in enumerate(scores.items()):
        width, order = (1.1, 2) if index else (2.4, 3)
        precision, recall, _ = precision_recall_curve(labels, score, drop_intermediate=True)
        precise.step(recall, precision, where="post", label=name, linewidth=width, zorder=order)
        receiver.plot(*roc_curve(labels, score)[:2], label=name, linewidth=width, zorder=order)
    precise.axhline(labels.mean(), color="grey", linestyle=":", label="chance")
    receiver.plot([0, 1], [0, 1], color="grey", linestyle=":", label="chance")
    receiver.legend(loc="lower right")
    return first, second


def rejection_curves(labels: np.ndarray, scores: Mapping[str, np.ndarray], own: Interval) -> Figure:
    """The ROC curve on a logarithmic axis. `own` is the interval of the first rejection."""
    figure, axes = _new()
    for index, (name, score) in enumerate(scores.items()):
        curve, (width, order) = (
            background_rejection(labels, score, EFFICIENCIES),
            (1.1, 2) if index else (2.4, 3),
        )
        bar = None if index else own
        draw_rejection(axes, name, curve, SIGNAL_EFFICIENCY, bar, linewidth=width, zorder=order)
    frame_rejection(axes)
    return figure


def heat_map(sample: KernelSample) -> Figure:
    figure, axes = _new(xlabel="training rows, similar ones together")
    order = leaves_list(linkage(sample.angles, "average", optimal_ordering=True))
    image = axes.imshow(sample.value[np.ix_(order, order)], vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, label="kernel value")
    return figure


def spectrum(sample: KernelSample) -> Figure:
    figure, axes = _new(xlabel="rank", ylabel="size of eigenvalue", yscale="log")
    values = np.linalg.eigvalsh(sample.value)[::-1]
    rank, visible = np.arange(1, len(values) + 1), np.abs(values) > 1e-12
    for name, shown in (("positive", values > 0), ("negative", values < 0)):
        if (shown := shown & visible).any():
            axes.plot(rank[shown], np.abs(values[shown]), ".", label=name)
    if 0 < (noise := rms_off_diagonal(sample.stderr)) < np.inf:
        floor = 2 * noise * np.sqrt(len(values))
        axes.axhline(floor, color="grey", linestyle=":", label="what independent errors would give")
    plain_decades(axes)
    axes.legend(loc="upper right")
    return figure


def purities(value: np.ndarray, stderr: np.ndarray) -> Figure:
    figure, axes = _new(xlabel="training rows, by purity", ylabel="purity ± standard error")
    order, bars = np.argsort(value), np.nan_to_num(stderr, posinf=0)
    axes.errorbar(np.arange(len(value)), value[order], bars[order], fmt=".", ecolor="#9ecae1")
    axes.axhline(1, color="grey", linestyle=":", label="pure state")
    axes.legend(loc="upper left")
    return figure


def convergence(curves: Convergence) -> Figure:
    figure, axes = _new(xlabel="share of the stored shots", ylabel="RMS error of a kernel entry")
    for name, errors in (("fewer shots", curves.by_shots), ("fewer settings", curves.by_settings)):
        if errors:
            counts, values = np.array(sorted(errors.items())).T
            axes.plot(counts / counts[-1], values, "o-", label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks([1 / 8, 1 / 4, 1 / 2, 1], ["1/8", "1/4", "1/2", "all"])
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure


def boundary(
    grid: tuple[np.ndarray, np.ndarray, np.ndarray],
    threshold: float,
    rows: np.ndarray,
    flagged: np.ndarray,
    names: Sequence[str],
) -> Figure:
    """`grid` holds x, y and the score at each point."""
    figure, axes = _new(xlabel=literal(names[0]), ylabel=literal(names[1]))
    shades = axes.contourf(*grid, levels=12, cmap="Greys", alpha=0.45)
    if grid[2].min() < threshold < grid[2].max():
        axes.contour(*grid, levels=[threshold], colors="black", linewidths=1.2, linestyles="solid")
    for name, chosen, colour in (("passed", ~flagged, _NORMAL), ("flagged", flagged, _ANOMALY)):
        x, y = rows[chosen][:_MOST_POINTS].T
        axes.scatter(x, y, s=9, color=colour, label=name)
    figure.colorbar(shades, label="score")
    axes.legend(loc="upper left")
    return figure


def drift(errors: np.ndarray) -> Figure:
    """`errors` is (calibration, measured qubit)."""
    figure, axes = _new(xlabel="readout calibration, in order of time", ylabel="readout error (%)")
    for qubit, series in enumerate(100 * errors.T):
        axes.plot(np.arange(1, len(series) + 1), series, "o-", markersize=4, label=f"bit {qubit}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(0, 1.4 * axes.get_ylim()[1])
    if errors.shape[1] <= len(PALETTE):
        axes.legend(ncols=4, loc="upper center", columnspacing=1)
    return figure
