"""From a log's p-values to events, by a sequential test. It is the same for rows and states."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from qanom.core.limits import check_count
from qanom.tables import Ending, Table, in_sequence

DEFAULT_RUN_LENGTH = 5000
MOST_RUN_LENGTH = 10**12
_KAPPA = 0.3
# A reason is named if it is at least this common, beside the event's commonest.
_MOST_NAMED, _LEAST_SHARE = 3, 0.5
_MOMENTS = ("start", "raised", "end")
_COLUMNS = [f"{moment}_{what}" for what in ("row", "time") for moment in _MOMENTS]


@dataclass
class Evidence:
    """The test's state since it last stood at 0. A log's next table goes on from it."""

    level: float = 0.0
    peak_score: float | None = None
    # The time of each of `_MOMENTS` that has come, and how often each reason was given.
    times: dict[str, str | None] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    """`table` is events.csv. `evidence` is that after the last row, as JSON can hold it."""

    table: pd.DataFrame
    evidence: dict[str, Any]
    run_length: int
    spacing: int


def spacing_for(lag: int, n_training: int) -> int:
    """How far apart scores are independent, if samples resemble `lag` neighbours in time.

    A score is quadratic in its sample, so its correlation time is half as long. The whole lag is
    taken where the training samples span only ten lags, since their p-values are then rough.
    """
    return 1 + math.ceil(lag / 2 * min(1 + 10 * lag / n_training, 2))


def find_events(
    scores: pd.DataFrame,
    times: Any = None,
    *,
    run_length: int | None = None,
    spacing: int = 1,
    earlier: Mapping[str, Any] | None = None,
) -> Events:
    """The stretches of a log in which the p-values are too small for too long.

    With e = κ p^(κ - 1) and κ = 0.3, the evidence is S = max(0, S + log(e) / spacing). An event is
    raised when S reaches log(run_length / spacing), where it is then capped. It began just after S
    last stood at 0, and is over when S is back there. It ended when S was last at the cap.

    Args:
        scores: The `row`, `score`, `p_value` and `reason` of each sample, in order of time.
        times: Their times, as they are to be written.
        run_length: The least mean number of healthy rows between false events. By default 5,000.
        spacing: Rows that are this far apart count as independent.
        earlier: The `evidence` that the log's previous rows left. What happened in those has a
            time, but no row.

    Example:
        >>> p_value = [0.5] * 20 + [0.001] * 10 + [0.5] * 20
        >>> scores = pd.DataFrame({"row": range(50), "score": 1, "p_value": p_value, "reason": ""})
        >>> find_events(scores).table.loc[0, ["start_row", "raised_row", "end_row"]].tolist()
        [20, 22, 29]
    """
    run_length = DEFAULT_RUN_LENGTH if run_length is None else run_length
    check_count("run_length", run_length, 1, MOST_RUN_LENGTH)
    limit = math.log(max(run_length / spacing, 2))
    p_values = scores["p_value"].to_numpy(float)
    steps = (math.log(_KAPPA) + (_KAPPA - 1) * np.log(p_values)) / spacing
    stretches = _Stretches(scores, times, Evidence(**(earlier or {})))
    level, at = stretches.earlier.level, dict.fromkeys(stretches.earlier.times, -1)
    found = []
    for position, step in enumerate(steps.tolist()):
        level = min(level + step, limit)
        if level <= 0:
            if "raised" in at:
                found.append(stretches.event(at, ongoing=False))
            level, at = 0.0, {}
            continue
        at.setdefault("start", position)
        if level == limit:
            at.setdefault("raised", position)
            at["end"] = position
    if "raised" in at:
        found.append(stretches.event(at, ongoing=True))
    table = pd.DataFrame(found, columns=[*_COLUMNS, "ongoing", "peak_score", "reason"])
    table = table.astype(dict.fromkeys(_COLUMNS[:3], "Int64") | {"peak_score": float})
    left = stretches.evidence(at, len(scores) - 1, level) if at else Evidence()
    return Events(table, asdict(left), run_length, spacing)


class _Stretches:
    """Describes stretches by the positions of their moments, where -1 is in an earlier table."""

    def __init__(self, scores: pd.DataFrame, times: Any, earlier: Evidence) -> None:
        self.scores, self.earlier = scores, earlier
        self.times = None if times is None else pd.Series(times)

    def evidence(self, at: dict[str, int], last: int, level: float = 0.0) -> Evidence:
        before = self.earlier if at["start"] < 0 else Evidence()
        rows = self.scores.iloc[max(at["start"], 0) : last + 1]
        reasons = Counter(before.reasons)
        for text, count in rows["reason"].value_counts().items():
            reasons.update(dict.fromkeys(filter(None, str(text).split(";")), count))
        peaks = [rows["score"].max() if len(rows) else None, before.peak_score]
        times = {name: self._time(i) if i >= 0 else before.times[name] for name, i in at.items()}
        peak = max(float(peak) for peak in peaks if peak is not None)
        return Evidence(level, peak, times, dict(reasons))

    def event(self, at: dict[str, int], ongoing: bool) -> dict[str, Any]:
        found = self.evidence(at, at["end"])
        common = Counter(found.reasons).most_common(_MOST_NAMED)
        named = [name for name, count in common if count >= _LEAST_SHARE * common[0][1]]
        return {
            **{f"{name}_row": self.scores["row"].iloc[i] for name, i in at.items() if i >= 0},
            **{f"{name}_time": time for name, time in found.times.items()},
            "ongoing": int(ongoing),
            "peak_score": found.peak_score,
            "reason": ";".join(named),
        }

    def _time(self, position: int) -> str | None:
        return None if self.times is None else str(self.times.iloc[position])


def events_of(table: Table, scores: pd.DataFrame, before: Ending | None, **test: Any) -> Events:
    """`scores` has a line for each row of the table, and `test` the settings of `find_events`."""
    order, labels = in_sequence(table)[0], table.time_labels()
    scores = scores[["row", "score", "p_value", "reason"]].iloc[order]
    times = None if labels is None else labels.iloc[order]
    return find_events(scores, times, earlier=before.evidence if before else None, **test)
