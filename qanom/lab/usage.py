"""Counts the circuits and shots that a result rests on, each once."""

from __future__ import annotations

import numpy as np

from qanom.records import Cost


class Usage:
    """`circuits` and `shots` are all that was used. `new` is what was run for it."""

    def __init__(self) -> None:
        self.new = Cost()
        # The most weight that a simulated state has lost to truncation.
        self.discarded_weight = 0.0
        self.measured: set[str] = set()
        # When each job of a device was stored, in UTC.
        self.times: set[str] = set()
        self._used: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._states: list[np.ndarray] = []

    def __setstate__(self, state: dict[str, object]) -> None:
        # joblib may hand the arrays back as read-only memory maps.
        vars(self).update(state)
        self._used = {name: (np.array(a), np.array(b)) for name, (a, b) in self._used.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._used

    def add_shots(
        self,
        name: str,
        shape: tuple[int, ...],
        where: tuple[np.ndarray, ...] | slice,
        shots: np.ndarray,
        first: np.ndarray | bool,
    ) -> int:
        """Count shots from a stored file, and give the number of circuits not seen before.

        `first` marks the circuits that no earlier file holds.
        """
        if name not in self._used:
            self._used[name] = np.zeros(shape, np.uint32), np.zeros(shape, bool)
        most, counted = self._used[name]
        before = most[where]
        unseen = np.count_nonzero(before == 0)
        most[where] = np.maximum(before, shots)
        counted[where] |= first
        return int(unseen)

    def add_states(self, keys: np.ndarray) -> None:
        """States that were simulated exactly. Each counts as a circuit without shots."""
        if sum(map(len, self._states[1:])) > sum(map(len, self._states[:1])):
            self._states = [self._distinct_states()]
        self._states.append(keys)

    def add_discarded(self, weight: float) -> None:
        self.discarded_weight = max(self.discarded_weight, weight)

    def _distinct_states(self) -> np.ndarray:
        return np.unique(np.concatenate([np.empty(0, np.uint64), *self._states]))

    @property
    def circuits(self) -> int:
        measured = sum(int(counted.sum()) for _, counted in self._used.values())
        return measured + len(self._distinct_states())

    @property
    def shots(self) -> int:
        return sum(int(most.sum(dtype=np.int64)) for most, _ in self._used.values())

    @property
    def new_circuits(self) -> int:
        return self.new.circuits

    def __repr__(self) -> str:
        return f"Usage(circuits={self.circuits}, shots={self.shots}, new={self.new})"
