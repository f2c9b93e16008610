"""The report of a study: means over seeds, and paired comparisons."""

from __future__ import annotations

import pandas as pd

from qanom.app.report import page, paper
from qanom.app.report.axes import TIMES, figure_along
from qanom.app.report.bootstrap import RANKING_METRICS
from qanom.app.report.comparisons import Panel
from qanom.app.report.diagnostics import LEAST_CONCENTRATION
from qanom.app.report.finding import Finding
from qanom.app.report.metrics import METRIC_NAMES
from qanom.core.drawing import saved, style

_RANKING = {
    "average_precision": "average precision",
    "roc_auc": "ROC AUC",
    "rejection": "background rejection",
    "f1": "F1",
}
_QUALITY = {name: METRIC_NAMES[name] for name in ("average_precision", "f1", "precision", "recall")}
# Those that come with the page, if any cell has a result.
FILES = ("roc.png", "quality.png", "time.png", "roc.pdf", "table.tex")


def files_along(axis: str) -> tuple[str, str]:
    return f"along-{axis}.png", f"along-{axis}.pdf"


def study_report(
    title: str,
    table: pd.DataFrame,
    axes: list[str],
    panels: list[Panel],
    device_seconds: float | None,
) -> tuple[str, dict[str, bytes]]:
    """The page, and the files of its figures and tables."""
    failed = table.loc[table["error"].notna(), ["grid", "dataset", "model", *axes, "seed", "error"]]
    figures, along, files = {}, {}, {}
    with style():
        if panels:
            figures["roc"] = paper.roc_figure(panels)
            figures["quality"] = figure_along(panels, None, _QUALITY)
            figures["time"] = figure_along(panels, None, {label: label for label in TIMES})
            files = {f"{name}.png": saved(figure, "png") for name, figure in figures.items()}
            files["roc.pdf"] = saved(figures["roc"], "pdf")
            for axis in axes:
                if varying := [panel for panel in panels if axis in panel.axes]:
                    along[axis] = figure_along(varying, axis, _RANKING)
                    files |= {name: saved(along[axis], name[-3:]) for name in files_along(axis)}
            files["table.tex"] = paper.latex_tables(title, panels).encode()
        html = page.render(
            "study.html",
            title=title,
            figures=figures,
            along=along,
            panels=panels,
            findings=list(map(Finding.of, panels)),
            least_concentration=LEAST_CONCENTRATION,
            ranking=RANKING_METRICS,
            cells=table[~table["baseline"]],
            failed=failed,
            device_seconds=device_seconds,
        )
    return html, files
