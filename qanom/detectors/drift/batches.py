"""Which rows were measured at one time, and with which check circuits. A run keeps this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.core.identity import point_keys
from qanom.detectors.drift.checks import CheckCircuits
from qanom.detectors.rounds import Blocks
from qanom.kernels import QuantumKernel
from qanom.lab.pending import Pending
from qanom.lab.reader import look_up
from qanom.lab.samples import Repeated
from qanom.records import Plan
from qanom.store import Document
from qanom.store.formats import DEALT_BATCHES, REPETITIONS

# It sorts after every time.
NOT_YET = "later"
# The batch of shots that no record claims.
UNLISTED = ""


@dataclass(frozen=True)
class RowBatch:
    """Points whose circuits are dealt over the same jobs, from `time` on.

    This kind holds calibration rows and the rows measured with them, and needs no check circuits.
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
        first = CheckCircuits(document["first"], document.get("met"))
        again = CheckCircuits(document["again"], first.columns, document.get("repetition"))
        optional = {name: facts[name] for name in _OPTIONAL if name in facts}
        return LaterBatch(facts["time"], points, facts["seeded"], first, again, **optional)


_OPTIONAL = ("since", "fresh", "share", "in_arrears")


@dataclass(frozen=True)
class LaterBatch(RowBatch):
    """A batch with check circuits. `first` is their original measurement, and `again` its own.

    Attributes:
        seeded: Whether a simulator measured it.
        since: The time from which the shots of `first` count.
        fresh: Whether its rows were asked for anew, from a later time on.
        share: The share of its points' shots that it takes. The rest are older.
        in_arrears: Whether it checks shots that were taken earlier, without check circuits.
            Some of those rows' own circuits are then measured again too.
    """

    seeded: bool
    first: CheckCircuits
    again: CheckCircuits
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


@dataclass(frozen=True)
class History:
    """When the rows of some blocks got their shots, and which they lack. A sent job counts.

    Attributes:
        points: Their keys, in order.
        lacking: The share of each point's shots that no job has asked for.
        n_lacking: How many points, or pairs of points, lack shots.
        jobs: When each job went out, and the keys of the points that it serves.
        seeded: Whether a simulator takes all the shots, so that their time means nothing.
    """

    points: np.ndarray
    lacking: np.ndarray
    n_lacking: int
    jobs: list[tuple[str, np.ndarray]]
    seeded: bool

    @classmethod
    def of(cls, kernel: QuantumKernel, blocks: Blocks) -> History:
        points = _keys([rows for rows, _ in blocks])
        met = _keys([columns for _, columns in blocks if columns is not None])
        shots, lacking = np.zeros((2, len(points)))
        jobs, items, seeded = [], [points[:0]], True
        for need in kernel.needs(blocks):
            need.experiment.catalog.refresh()
            plan = need.plan()
            found = look_up(need.experiment, plan, Pending(need.experiment))
            sides = _served(plan, points, met)
            for share in found.shares:
                if (counts := share.taken.sum(axis=1)).any():
                    taken = _by_point(sides[:, share.match.items], counts, len(points))
                    shots += taken
                    jobs.append((share.match.header.sent, points[taken > 0]))
                    seeded &= bool(share.match.header.description.get("seeded"))
            for part in found.lacking:
                counts = np.full(len(part.items), part.shots * len(part.settings))
                lacking += _by_point(sides[:, part.positions], counts, len(points))
                items.append(plan.keys[part.positions])
        if lacking.any():
            jobs.append((NOT_YET, points[lacking > 0]))
            seeded &= kernel.lab.backend is None or kernel.lab.backend.reproducible
        n_lacking = len(np.unique(np.concatenate(items)))
        return cls(points, lacking / np.maximum(shots + lacking, 1), n_lacking, jobs, seeded)

    @property
    def unmeasured(self) -> np.ndarray:
        """The points that lack shots."""
        return self.points[self.lacking > 0]


def _keys(tables: list[np.ndarray]) -> np.ndarray:
    keys = (point_keys(*t) if isinstance(t, Repeated) else point_keys(t) for t in tables)
    return np.unique(np.concatenate([np.empty(0, np.uint64), *keys]))


def _served(plan: Plan, points: np.ndarray, met: np.ndarray) -> np.ndarray:
    """The positions (side, item) among `points` of each item's points, or -1.

    A pair of a new row and a training row that it meets belongs to the new row alone.
    """
    keys = plan.points.keys
    sides = np.array([side for side in (plan.left, plan.right) if side is not None])
    position = np.where(np.isin(keys, points), np.searchsorted(points, keys), -1)
    is_met = np.isin(keys, met)[sides]
    return np.where(is_met & ~is_met.all(axis=0), -1, position[sides])


def _by_point(sides: np.ndarray, counts: np.ndarray, n_points: int) -> np.ndarray:
    weights = np.broadcast_to(counts, sides.shape)
    return np.bincount(sides.ravel() + 1, weights.ravel(), n_points + 1)[1:]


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
