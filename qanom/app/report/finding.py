"""A referee's three questions, answered for one grid on one data set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qanom.app.report.bootstrap import Interval
from qanom.app.report.comparisons import Contender, Panel
from qanom.app.report.diagnostics import LEAST_CONCENTRATION, LEAST_SPREAD

_METRIC = "average_precision"


@dataclass(frozen=True)
class Answer:
    verdict: str
    evidence: str = ""


@dataclass(frozen=True)
class Finding:
    """Of the panel's leading model."""

    panel: Panel
    beats_classical: Answer
    circuit_matters: Answer
    concentrated: Answer

    @classmethod
    def of(cls, panel: Panel) -> Finding:
        leader, rivals = panel.leader, panel.rivals_of(panel.leader)
        best = max(panel.classical_beside(leader), key=lambda rival: rival.intervals[_METRIC].value)
        control = next((rival for rival in rivals if rival.control_of), None)
        circuit = Answer("No circuit ran")
        if control is not None and leader.is_quantum:
            circuit = _compared(leader, control, "Yes, it helped", "Yes, it did harm")
        return cls(
            panel, _compared(leader, best, "Yes", "No, it is behind"), circuit, _spread(panel)
        )

    def facts(self) -> dict[str, str]:
        """As the command prints them."""
        answers = {name: answer.verdict for name, answer in vars(self).items() if name != "panel"}
        return {"on": self.panel.title, **answers}


def _compared(leader: Contender, rival: Contender, ahead: str, behind: str) -> Answer:
    gap: Interval = leader.minus(rival)[_METRIC]
    verdict = (ahead if gap.value > 0 else behind) if gap.shows_a_difference else "Not shown"
    return Answer(
        verdict, f"{gap.text('+')} against {rival.name}, at {rival.intervals[_METRIC].value:.3f}"
    )


def _spread(panel: Panel) -> Answer:
    cells, every = panel.leader.cells, panel.cells[~panel.cells["baseline"]]
    if cells["spread"].isna().all():
        return Answer("No kernel among the training rows was measured")
    spread, ratio = (float(np.nanmedian(cells[name])) for name in ("spread", "concentration"))
    size = f"{ratio:.2g} times the shot noise" if np.isfinite(ratio) else "with no shot noise"
    n_noise = int((every["concentration"] < LEAST_CONCENTRATION).sum())
    others = f" {n_noise:,} of {len(every):,} cells are noise." if n_noise else ""
    verdict = "Yes" if ratio < LEAST_CONCENTRATION or spread < LEAST_SPREAD else "No"
    return Answer(verdict, f"Its entries spread by {spread:.2g}, {size}.{others}")
