"""Which rows were measured at one time, and with which references. A run keeps this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.detectors.drift.history import History
from qanom.detectors.drift.references import References
from qanom.store import Document
from qanom.store.formats import DEALT_BATCHES, REPETITIONS

# The batch of shots that no record claims.
UNLISTED = ""


@dataclass(frozen=True)
class RowBatch:
    """Points whose circuits are dealt over the same jobs, from `time` on.

    Without references they are calibration rows and the rows that are measured along with them.
    """

    time: str
    points: np.ndarray

    def document(self) -> Document:
        return Document({"time": self.time}, {"point_key": (("point",), self.points)})

    @staticmethod
    def of(document: Document) -> RowBatch:
        facts, points = document.description, document["point_key"]
        if "first" not in document:
            return RowBatch(facts["time"], points)
        first = References(document["first"], document.get("met"))
        again = References(document["again"], first.columns, document.get("repetition"))
        optional = {name: facts[name] for name in _OPTIONAL if name in facts}
        return LaterBatch(facts["time"], points, facts["seeded"], first, again, **optional)


_OPTIONAL = ("since", "fresh", "share", "in_arrears")


@dataclass(frozen=True)
class LaterBatch(RowBatch):
    """One with references: circuits that were measured as `first`, and with it as `again`.

    Attributes:
        since: The time from which the shots of `first` count.
        fresh: Whether its rows were asked for anew, from a later time on.
        share: The share of its points' shots that it takes. The rest are older.
        in_arrears: Whether it answers for shots that were taken before it, with no references.
            Some of those circuits are then among its references.
    """

    seeded: bool
    first: References
    again: References
    since: str | None = None
    fresh: bool = False
    share: float = 1.0
    in_arrears: bool = False

    def document(self) -> Document:
        angles = {"first": self.first.rows, "again": self.again.rows, "met": self.first.columns}
        variables: dict[str, Any] = {
            n: (("reference", "feature"), a) for n, a in angles.items() if a is not None
        }
        if self.again.repetitions is not None:
            variables["repetition"] = ("reference",), self.again.repetitions
        facts = {name: getattr(self, name) for name in ("time", "seeded", *_OPTIONAL)}
        return Document(
            facts | {"requires": [DEALT_BATCHES, REPETITIONS]},
            {**variables, **super().document().variables},
        )


def whose_shots(batches: Mapping[str, RowBatch], history: History) -> dict[str, np.ndarray]:
    """The points that have shots in each batch, from the oldest batch on.

    A shot belongs to the latest batch that lists its point and began before its job went out.
    """
    taking = [(name, b) for name, b in batches.items() if not getattr(b, "in_arrears", False)]
    taking.sort(key=lambda named: named[1].time)
    listed = {name: np.isin(history.points, batch.points) for name, batch in taking}
    newest_first = [(name, batch) for name, batch in reversed(taking) if listed[name].any()]
    found = defaultdict(list)
    for sent, points in history.jobs:
        places = np.searchsorted(history.points, points)
        for name, batch in newest_first:
            if batch.time <= sent and (own := listed[name][places]).any():
                found[name].append(places[own])
                places = places[~own]
        if len(places):
            found[UNLISTED].append(places)
    names = [name for name in (UNLISTED, *listed) if name in found]
    return {name: history.points[np.unique(np.concatenate(found[name]))] for name in names}
