"""Which circuits a computation needs, each once. They are counted without being listed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from qanom.core.identity import mix
from qanom.lab.experiment import Experiment
from qanom.records import Cost, Plan, Points

_CIRCUITS_AT_ONCE = 1 << 20
# Multiples of the golden ratio spread more evenly than random numbers, and follow no sorting.
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Need:
    """A rectangle of one experiment's circuits. `plan()` lists them."""

    experiment: Experiment
    shape: tuple[int, int]
    shots: int | np.ndarray
    plan: Callable[[], Plan]

    @classmethod
    def of(cls, experiment: Experiment, plan: Plan) -> Need:
        return cls(experiment, plan.shape, plan.shots, lambda: plan)

    def listed(self) -> tuple[Plan, np.ndarray]:
        """Its plan, and the values of the settings by their numbers."""
        plan = self.plan()
        return plan, self.experiment.setting_values(int(plan.settings.max()) + 1)

    @property
    def cost(self) -> Cost:
        circuits = self.shape[0] * self.shape[1]
        if isinstance(self.shots, int):
            return Cost(circuits, circuits * self.shots)
        return Cost(int(np.count_nonzero(self.shots)), int(self.shots.sum()))


@dataclass(frozen=True)
class Needs:
    """Circuits that depend on no result, and so can be measured in one round.

    Those of different experiments can be added. `states` counts what is simulated exactly.
    """

    parts: tuple[Need, ...] = ()
    states: int = 0

    def __add__(self, other: Needs) -> Needs:
        return Needs(self.parts + other.parts, self.states + other.states)

    def __iter__(self) -> Iterator[Need]:
        return iter(self.parts)

    @property
    def cost(self) -> Cost:
        """Of all of them, stored or not, without readout calibration."""
        return sum((need.cost for need in self), Cost(self.states))


def needs_of(
    experiment: Experiment, points: Points, blocks: Sequence[tuple[np.ndarray, np.ndarray]]
) -> Needs:
    """For blocks of the kernel, each given by the positions in `points` of its rows and columns.

    Points keep the order in which they first appear, so that a block lies in few jobs. But a
    device may drift from job to job. There each block is spread evenly over all the jobs, so that
    the drift affects all blocks alike.
    """
    protocol, sides = experiment.protocol, [side for block in blocks for side in block]
    listed = np.concatenate(sides)
    first = np.sort(np.unique(listed, return_index=True)[1])
    if experiment.noisy:
        # By the row's place in its block, so that the views of one row stay together.
        places = np.concatenate([np.arange(len(side)) for side in sides])[first]
        first = first[np.argsort((places + 0.5) * _GOLDEN % 1, kind="stable")]
    in_order = listed[first]
    pairs = _Pairs(in_order, sides, experiment.noisy) if protocol.slots == "xy" else None
    count = len(in_order) if pairs is None else pairs.count

    def plan(start: int, stop: int) -> Plan:
        items: tuple[np.ndarray, np.ndarray | None] = in_order[start:stop], None
        if pairs is not None:
            numbers = _dealt(start, stop, count) if experiment.noisy else np.arange(start, stop)
            items = pairs.numbered(numbers)
        whole = protocol.plan(points, *items)
        return whole.subset(slice(None), whole.settings, whole.shots)

    def need(start: int, stop: int) -> Need:
        shape = stop - start, protocol.n_settings
        shots = usual if isinstance(usual, int) else np.broadcast_to(usual, shape)
        return Need(experiment, shape, shots, partial(plan, start, stop))

    usual = protocol.plan(points, in_order[:1], None if pairs is None else in_order[:1]).shots
    step = max(1, _CIRCUITS_AT_ONCE // protocol.n_settings)
    bounds = [(start, min(start + step, count)) for start in range(0, count, step)]
    return Needs(tuple(need(*bound) for bound in bounds))


def _dealt(start: int, stop: int, count: int) -> np.ndarray:
    """Part of a permutation of range(count), of which every stretch covers it evenly."""
    steps = itertools.count(round(count * _GOLDEN))
    step = next(step for step in steps if math.gcd(step, count) == 1)
    return (start * step % count + np.arange(stop - start) * step) % count


class _Pairs:
    """Numbers the distinct pairs in some blocks, and then the diagonal if it is measured.

    Points that stand on the same sides of the same blocks form a group. The pairs are then
    rectangles between groups and triangles within them, and these do not overlap.
    """

    def __init__(self, points: np.ndarray, sides: Sequence[np.ndarray], diagonal: bool) -> None:
        sides = [np.unique(side) for side in sides]
        signature = np.zeros(len(points), np.uint64)
        for number, side in enumerate(sides):
            signature[side] += mix(1, number)
        _, first, group, self._sizes = np.unique(signature, True, True, True)
        self._members = points[np.argsort(group[points], kind="stable")]
        self._starts = np.cumsum(self._sizes) - self._sizes
        listed = np.concatenate(sides), np.repeat(range(len(sides)), list(map(len, sides)))
        stands = sparse.csr_array((np.ones(len(listed[0]), bool), listed))[first]
        meet = stands[:, 0::2] @ stands[:, 1::2].T
        a, b = sparse.triu(meet + meet.T).nonzero()
        # The larger group varies slowest, which keeps each scored row's pairs together.
        self._a, self._b = np.where(self._sizes[a] >= self._sizes[b], (a, b), (b, a))
        n, m = self._sizes[self._a], self._sizes[self._b]
        self._ends = np.append(0, np.cumsum(np.where(a == b, n * (n - 1) // 2, n * m)))
        self.count = int(self._ends[-1]) + diagonal * len(points)

    def numbered(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs with those numbers, each with its lower point on the left."""
        n_pairs = self._ends[-1]
        left, right = np.empty((2, len(numbers)), self._members.dtype)
        alone = numbers >= n_pairs
        left[alone] = right[alone] = self._members[numbers[alone] - n_pairs]
        numbers = numbers[~alone]
        part = np.searchsorted(self._ends, numbers, side="right") - 1
        a, b, offset = self._a[part], self._b[part], numbers - self._ends[part]
        row = ((1 + np.sqrt(1 + 8.0 * offset)) / 2).astype(int)
        in_triangle = row, offset - row * (row - 1) // 2
        i, j = np.where(a == b, in_triangle, np.divmod(offset, self._sizes[b]))
        one, other = self._members[self._starts[a] + i], self._members[self._starts[b] + j]
        left[~alone], right[~alone] = np.minimum(one, other), np.maximum(one, other)
        return left, right
