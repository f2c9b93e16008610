"""When the shots of some rows were taken, and which they still lack."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qanom.acquisition.pending import Pending
from qanom.acquisition.reader import look_up
from qanom.detectors.rounds import Blocks
from qanom.identity import point_keys
from qanom.kernels import QuantumKernel
from qanom.records import Plan
from qanom.samples import Repeated

# It sorts after every time.
NOT_YET = "later"


@dataclass(frozen=True)
class History:
    """Of the points in the rows of some blocks. A job that is under way counts as taken.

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
