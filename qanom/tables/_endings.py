"""Where the tables of a log ended, so that a later one can go on from there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qanom.tables._table import Table

_MOST_KEPT = 10_000


@dataclass(frozen=True)
class Ending:
    """A table's first time, the log's last rows up to its end, and the test for events there."""

    start: float
    times: np.ndarray
    readings: np.ndarray
    evidence: dict[str, Any] | None = None


@dataclass
class Endings:
    """By each table's last and first time. One that is stored is read when it is needed."""

    known: dict[tuple[float, float], Ending | Callable[[], Ending]] = field(default_factory=dict)

    def before(self, table: Table) -> Ending | None:
        if table.times is None or not table.has_times:
            return None
        return self.before_time(table.times.min())

    def before_time(self, first: float) -> Ending | None:
        """The latest that precedes it, so a table that is scored again meets the same one."""
        earlier = [span for span in list(self.known) if span[0] <= first and span[1] < first]
        return self._read(max(earlier)) if earlier else None

    def add(self, ending: Ending | None) -> None:
        if ending is None:
            return
        span = float(ending.times[-1]), ending.start
        if ending.evidence is None and span in self.known:
            ending = replace(ending, evidence=self._read(span).evidence)
        self.known[span] = ending
        if len(self.known) > _MOST_KEPT:
            del self.known[min(self.known)]

    def _read(self, span: tuple[float, float]) -> Ending:
        ending = self.known[span]
        return ending() if callable(ending) else ending
