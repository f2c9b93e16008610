"""A comparison as a paper prints it: a LaTeX table, and ROC curves on a logarithmic axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qanom.app.report.bootstrap import RANKING_METRICS, Interval
from qanom.app.report.comparisons import EFFICIENCIES, Contender, Panel
from qanom.core.drawing import PALETTE, legend_label, literal, plain_decades

BASELINE_DASHES = (":", "--", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)))

_ESCAPED = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    # After \\ or a rule, these two would be read as its arguments.
    | {"[": "{[}", "*": "{*}"}
)


def latex_tables(title: str, panels: Sequence[Panel]) -> str:
    """One for each panel. They need the packages booktabs and graphicx."""
    titles = [title] if len(panels) == 1 else [f"{title}, {panel.title}" for panel in panels]
    return "\n".join(map(_latex_table, titles, panels))


def _latex_table(title: str, panel: Panel) -> str:
    lines, references = [], []
    for previous, variant in zip([None, *panel.variants], panel.variants, strict=False):
        if previous is None or previous.is_baseline != variant.is_baseline:
            lines.append(r"\midrule")
        cells = [variant.intervals[name].text(latex=True) for name in RANKING_METRICS]
        reference = panel.reference_of(variant)
        if reference is None or reference is variant:
            cells += ["--"] * len(RANKING_METRICS)
        else:
            references.append(reference)
            cells += [variant.minus(reference)[n].text("+", latex=True) for n in RANKING_METRICS]
        lines.append(" & ".join([variant.name.translate(_ESCAPED), *cells]) + r" \\")
    names = {r.name if len(set(references)) == 1 else r.model for r in references} or {"reference"}
    seeds = max(len(variant.cells) for variant in panel.variants)
    caption = (
        f"{title.translate(_ESCAPED)}: average precision (AP), ROC AUC and background "
        f"rejection at a signal efficiency of {panel.signal_efficiency:g}. Means over {seeds} "
        rf"seed{'s' * (seeds > 1)}, with 95\% intervals over seeds and test rows. "
        "Differences are paired."
    )
    against = rf"\multicolumn{{3}}{{c}}{{Against: {min(names).translate(_ESCAPED)}}}"
    head = [
        r"\begin{table*}",
        rf"\caption{{{caption}}}",
        r"\resizebox{\linewidth}{!}{\begin{tabular}{lcccccc}",
        r"\toprule",
        rf" & & & & {against} \\ \cmidrule(l){{5-7}}",
        r"Detector & AP & AUC & Rejection & $\Delta$AP & $\Delta$AUC & Rejection ratio \\",
    ]
    return "\n".join([*head, *lines, r"\bottomrule", r"\end{tabular}}", r"\end{table*}", ""])


def roc_figure(panels: Sequence[Panel]) -> Figure:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5.6 * columns, 4.9 * rows), layout="constrained")
    for index, panel in enumerate(panels):
        axes, shown = figure.add_subplot(rows, columns, index + 1), _drawn(panel)
        own = [variant for variant in shown if not variant.is_baseline]
        for n, variant in enumerate(own):
            style: dict[str, Any] = {"color": f"C{n % len(PALETTE)}", "linewidth": 1.5}
            style["linestyle"] = "-" if n < len(PALETTE) else "--"
            # The bars stand a little apart, so that they can be told from each other.
            at = panel.signal_efficiency + 0.004 * (n - (len(own) - 1) / 2)
            draw_rejection(
                axes, variant.name, variant.curve, at, variant.intervals["rejection"], **style
            )
        for variant, dashes in zip(shown[len(own) :], BASELINE_DASHES, strict=False):
            style = {"color": "0.45", "linestyle": dashes, "linewidth": 0.9, "zorder": 1}
            draw_rejection(axes, variant.name, variant.curve, **style)
        frame_rejection(axes)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)
        if len(panels) > 1:
            axes.set_title(literal(panel.title), size=10)
    return figure


def _drawn(panel: Panel) -> list[Contender]:
    """All of them while their colours differ, or else those at the last value of the first axis."""
    own = [v for v in panel.variants if not (v.is_baseline or v.is_chosen)]
    baselines = [v for v in panel.variants if v.is_baseline and not v.control_of]
    n_splits = len({tuple(v.at.values()) for v in baselines})
    baselines.sort(key=lambda variant: -variant.intervals["average_precision"].value)
    if panel.axes and (len(own) > len(PALETTE) or n_splits > 1):
        own = [variant for variant in own if variant.at[panel.axes[0]] == own[-1].at[panel.axes[0]]]
    return own[: 2 * len(PALETTE)] + [v for v in baselines if v.meets(own[-1])]


def draw_rejection(
    axes: Axes,
    name: str,
    curve: np.ndarray,
    at: float = 0.0,
    interval: Interval | None = None,
    **style: Any,
) -> None:
    """`curve` is the rejection at each of `EFFICIENCIES`, and `interval` that at one of them."""
    (line,) = axes.plot(EFFICIENCIES, curve, label=legend_label(name), **style)
    if interval is not None:
        axes.vlines(at, max(interval.low, 1), interval.high, line.get_color(), linewidth=1.2)
        axes.scatter(at, interval.value, 9, line.get_color(), zorder=4)


def frame_rejection(axes: Axes) -> None:
    drawn = np.vstack([line.get_xydata() for line in axes.lines])
    x, y = drawn[np.isfinite(drawn[:, 1])].T
    axes.set(
        xlim=(np.floor(10 * x.min(initial=0.5)) / 10, 1),
        yscale="log",
        xlabel="signal efficiency (recall)",
    )
    axes.set_ylabel("background rejection")
    axes.set_ylim(1, 2 * y.max(initial=5))
    plain_decades(axes)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
