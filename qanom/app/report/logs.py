"""The part that leads a log's report: its timeline and its events."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from qanom.app.datasets import Split
from qanom.app.report.evaluation import Scores
from qanom.app.report.timeline import log_figure
from qanom.detectors.events import Events
from qanom.tables import category_key, in_sequence

_MOST_LISTED, _MOST_EXPLAINED_ROWS, _LEAST_SHARE = 20, 2000, 0.25


def log_section(split: Split, scores: Scores, events: Events | None) -> dict[str, Any]:
    table, found = split.test, np.empty((0, 3), int)
    order, times = in_sequence(table)
    if events is not None:
        rows = events.table[["start_row", "raised_row", "end_row"]].to_numpy(int)
        found = pd.Index(table.rows[order]).get_indexer(rows.ravel()).reshape(-1, 3)
    if unit := table.ticks_a_second:
        times = (times / unit * 1e3).astype("datetime64[ms]")
    blamed = np.zeros(len(order), bool)
    for start, _, end in found:
        blamed[start : end + 1] = True
    flagged = scores.flagged[order]
    blamed = order[blamed & flagged if (blamed & flagged).any() else flagged]
    columns = []
    if len(blamed):
        shares = scores.shares(blamed[:: -(-len(blamed) // _MOST_EXPLAINED_ROWS)]).mean(axis=0)
        firsts = np.unique(table.schema.sources, return_index=True)[1]
        for column in np.argsort(-shares)[: (shares >= _LEAST_SHARE * shares.max()).sum()]:
            name, is_number = table.schema.columns[column], column < table.schema.n_numbers
            values = (
                table.cells[order, firsts[column]] if is_number else _how_common(split, name)[order]
            )
            name += "" if is_number else ", as the share of training rows with its value"
            columns.append((f"{name} ({shares[column]:.0%} of what is unusual)", values))
    clock = str(table.schema.time) if table.has_times else "row"
    figure = log_figure(times, scores.score[order], scores.threshold, found, columns, clock)
    listed = None if events is None else events.table.nlargest(_MOST_LISTED, "peak_score")
    return {
        "figure": figure,
        "events": events,
        "listed": None if listed is None else listed.sort_index(),
    }


def _how_common(split: Split, name: str) -> np.ndarray:
    counts, cells = split.test.schema.categories[name], split.test.categories[name]
    known = {cell: counts.get(category_key(cell), 0) for cell in cells.unique()}
    return cells.map(known).to_numpy(float) / sum(counts.values())
