"""The events of quantum states, whose scores come with no table that could be a log."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from qanom.detectors.events import Events, find_events, spacing_for
from qanom.tables import Ending, as_seconds


def events_of_states(
    scores: pd.DataFrame,
    summary: Mapping[str, Any],
    run_length: int | None = None,
    before: Ending | None = None,
) -> Events | None:
    """None unless the states have a time, or are a device's jobs in order, and are no sweep."""
    if summary.get("detector") != "states" or not len(scores):
        return None
    if "parameter" in scores and scores["parameter"].nunique() > 1:
        return None
    if span_of_states(scores):
        scores = scores.sort_values("time", kind="stable")
    elif summary.get("data") != "shots":
        return None
    return find_events(
        scores,
        scores.get("time"),
        run_length=run_length or summary["options"].get("run_length"),
        spacing=spacing_for(summary.get("lag") or 0, summary["training_rows"]),
        earlier=before.evidence if before else None,
    )


def span_of_states(scores: pd.DataFrame) -> tuple[float, float] | None:
    """Their first and last time, if all have one."""
    times = scores.get("time")
    if times is None or times.dtype.kind not in "fM" or times.isna().any():
        return None
    seconds = as_seconds(times.to_numpy())
    return float(seconds.min()), float(seconds.max())


def ending_of_states(span: tuple[float, float], evidence: dict[str, Any]) -> Ending:
    return Ending(span[0], np.array(span[1:]), np.zeros((1, 1)), evidence)
