"""From a log's rows to samples: a cycle is subtracted, and windows of past rows are summarised."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from qanom.core.identity import row_keys
from qanom.errors import QanomError
from qanom.tables._cycles import Cycle
from qanom.tables._dates import DAY
from qanom.tables._names import NONE, ROWS
from qanom.tables._order import is_shuffled
from qanom.tables._table import Table
from qanom.tables._windows import Windows

# A step in time is a gap if it is this many times the ninth decile of the training rows' steps.
_GAP = 3
_FEWEST_WINDOWS, _FEWEST_CYCLES = 5, 2
_MOST_ENDINGS = 10_000
_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_PERIOD = rf"(\d+\.?\d*|\.\d+) ?({'|'.join(_SECONDS)})?"


@dataclass(frozen=True)
class Ending:
    """Where a table left its log, so that the next table's windows and events can go on from there.

    `start` is the table's first time, and `times` and `readings` are those of the last rows.
    """

    start: float
    times: np.ndarray
    readings: np.ndarray
    evidence: dict[str, Any] | None = None


@dataclass
class Endings:
    """Known by their tables' last and first times. A stored one is read when it is needed."""

    known: dict[tuple[float, float], Ending | Callable[[], Ending]] = field(default_factory=dict)

    def before(self, table: Table) -> Ending | None:
        if table.times is None or not table.has_times:
            return None
        return self.before_time(table.times.min())

    def before_time(self, first: float) -> Ending | None:
        """The latest one before that time. A table that is scored again gets the same one."""
        earlier = [span for span in list(self.known) if span[0] <= first and span[1] < first]
        return self._read(max(earlier)) if earlier else None

    def add(self, ending: Ending | None) -> None:
        if ending is None:
            return
        span = float(ending.times[-1]), ending.start
        if ending.evidence is None and span in self.known:
            ending = replace(ending, evidence=self._read(span).evidence)
        self.known[span] = ending
        if len(self.known) > _MOST_ENDINGS:
            del self.known[min(self.known)]

    def _read(self, span: tuple[float, float]) -> Ending:
        ending = self.known[span]
        return ending() if callable(ending) else ending


@dataclass(frozen=True)
class LogEncoding:
    """Fitted on the training rows, and then frozen. No window spans a step longer than `gap`."""

    gap: float
    windows: Windows | None = None
    cycle: Cycle | None = None

    @classmethod
    def fit(cls, train: Table, window: int | None, period: str | None) -> LogEncoding:
        order, times = in_sequence(train)
        readings, steps = train.features[order], np.diff(np.unique(times))
        log = cls(_GAP * float(np.quantile(steps, 0.9, method="lower")) if len(steps) else 0.0)
        if period is not None:
            cycle = Cycle.fit(readings, times, _in_clock_units(period, train))
            log, readings = replace(log, cycle=cycle), cycle.residuals(readings, times)
        if window is None:
            return log
        ages = log._ages(times)
        lengths = np.diff(np.flatnonzero(ages == 0), append=len(ages))
        # The longest window of which that many fit side by side.
        fitting = lengths[:, None] // np.arange(1, _FEWEST_WINDOWS + 1)
        most = np.sort(fitting, None)[-_FEWEST_WINDOWS]
        if window > most:
            gaps = f", with {len(lengths) - 1:,} gap(s) in time," * (len(lengths) > 1)
            raise QanomError(
                f"The {len(train):,} training rows{gaps} hold fewer than {_FEWEST_WINDOWS} windows "
                f"of {window:,} rows. Train on more, or give "
                + (f"--window {most} or less." if most > 1 else "no --window.")
            )
        return replace(log, windows=Windows.fit(readings, ages, window))

    @property
    def window(self) -> int:
        return 1 if self.windows is None else int(self.windows.length)

    def applied(self, table: Table, before: Ending | None = None) -> Table:
        """The table with the samples as its features. `before` has the rows that it may follow."""
        table = self._checked(table)
        order, times = in_sequence(table)
        samples = table.features[order]
        if before is not None:
            times = np.append(before.times, times)
            samples = np.vstack([before.readings, samples])
        if self.cycle is not None:
            samples = self.cycle.residuals(samples, times)
        if self.windows is not None:
            ages = np.arange(len(times)) if table.times is None else self._ages(times)
            samples = self.windows.features(samples, ages)
        features = np.empty((len(table), samples.shape[1]))
        features[order] = samples[len(samples) - len(table) :]
        return replace(table, features=features, readings=table.features)

    def _ages(self, times: np.ndarray) -> np.ndarray:
        """How many rows precede each one since the last gap in time."""
        positions, after_gap = np.arange(len(times)), np.diff(times, prepend=-np.inf) > self.gap
        return positions - np.maximum.accumulate(np.where(after_gap, positions, 0))

    def _checked(self, table: Table) -> Table:
        """These scores depend on the times, so a fault in a later table's clock is reported."""
        clock = table.schema.time
        if table.times is None and table.time_labels() is not None:
            fault = table.absent["--time", str(clock)].splitlines()[0]
            raise QanomError(f"{fault} Correct it, since the order of the rows decides a window.")
        if self.cycle is not None and table.times is None:
            raise QanomError(f"The table lacks the clock {clock!r}, which --period needs. Add it.")
        notes = []
        if table.times is None:
            notes.append(f"The table lacks the clock {clock!r}, so its lines begin a new log.")
        elif (
            is_shuffled(table.times[np.argsort(table.rows)])
            and (again := pd.Index(table.times).duplicated()).any()
        ):
            notes.append(
                f"The lines are not in order of time, and row {table.rows[again.argmax()]} repeats "
                "a time. Windows take the rows of one time in an arbitrary order."
            )
        return replace(table, notes=(*table.notes, *notes))


def with_clock(table: Table, time: str | None) -> Table:
    """A training table that is to be a log. `time` is the setting that it was read with."""
    if table.times is not None:
        return table
    if time is not None and time.lower() == NONE:
        raise QanomError("--window and --period need a clock. Name one with --time, or give rows.")
    note = "No clock was found, so the lines count as in order of time. Or name one with --time."
    notes = (*(other for other in table.notes if "--time rows" not in other), note)
    schema = replace(table.schema, time=ROWS)
    return replace(table, times=table.rows.astype(float), schema=schema, notes=notes)


def window_hint(train: Table, window: int | None) -> list[str]:
    if window or train.times is None or len(train) < 10 * _FEWEST_WINDOWS:
        return []
    return [
        "Each row of this log is judged alone. --window 10 would also show a stuck sensor or a "
        "small, lasting shift."
    ]


def in_sequence(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Positions in order of time, and their times. Lines decide within a time, unless shuffled."""
    order = np.argsort(table.rows)
    if table.times is None:
        return order, table.rows[order].astype(float)
    if is_shuffled(table.times[order]):
        order = np.argsort(row_keys(table.cells), kind="stable")
    elif np.sign(np.diff(table.times[order])).sum() < 0:
        order = order[::-1]
    order = order[np.argsort(table.times[order], kind="stable")]
    return order, table.times[order]


def ending_of(table: Table, window: int, before: Ending | None) -> Ending | None:
    """None for a table without times, since nothing shows which table comes next."""
    if not table.has_times:
        return None
    order, times = in_sequence(table)
    count = max(window - 1, 1)
    last, readings = times[-count:], table.cells[order[-count:]]
    if before is not None:
        last, readings = np.append(before.times, last), np.vstack([before.readings, readings])
    return Ending(float(times[0]), last[-count:], readings[-count:])


def _in_clock_units(period: str, train: Table) -> float:
    assert train.times is not None
    if not (parts := re.fullmatch(_PERIOD, period.strip())) or not float(parts[1]):
        raise QanomError(
            f"--period is a time such as 1d, in {', '.join(_SECONDS)}, or a number in the clock's "
            f"own units, not {period!r}."
        )
    length, labels = float(parts[1]), train.time_labels()
    if parts[2]:
        # Dates and times of day were read as seconds.
        written = labels is not None and pd.isna(pd.to_numeric(labels[:1], errors="coerce")).all()
        if not (unit := train.ticks_a_second or written):
            raise QanomError(
                f"The clock {train.schema.time!r} holds no dates, so --period {period} is not "
                "known in its units. Give a plain number in those."
            )
        length *= _SECONDS[parts[2]] * unit
    if (cycles := np.ptp(train.times) / length) < 0.95 * _FEWEST_CYCLES:
        raise QanomError(
            f"The training rows cover {cycles:.2g} periods of {period}, and {_FEWEST_CYCLES} are "
            "needed. Train on a longer time, or leave out --period."
        )
    if len(np.unique(train.times)) < 2 * cycles:
        raise QanomError(
            f"A period of {period} holds fewer than two training rows. Give a longer one, such as "
            "1d for a day."
        )
    return length
