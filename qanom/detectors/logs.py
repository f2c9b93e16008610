"""The events of a table that is a log."""

from __future__ import annotations

from typing import Any

import pandas as pd

from qanom.detectors.events import Events, find_events
from qanom.tables import Ending, Table, in_sequence


def events_of(table: Table, scores: pd.DataFrame, before: Ending | None, **test: Any) -> Events:
    """`scores` has a line for each row of the table, and `test` the settings of `find_events`."""
    order, labels = in_sequence(table)[0], table.time_labels()
    scores = scores[["row", "score", "p_value", "reason"]].iloc[order]
    times = None if labels is None else labels.iloc[order]
    return find_events(scores, times, earlier=before.evidence if before else None, **test)
