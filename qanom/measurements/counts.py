"""What is kept of shots when the estimator needs no more: their histogram, or a few sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from qanom.measurements.loops import bits_of_all_outcomes


@dataclass(frozen=True)
class Counts:
    """`data` is a histogram (item, setting, outcome), or the sums of a protocol's `tallied`.

    A histogram can be read as `Measurements` are. `counts` has each circuit's number of shots.
    """

    form: Literal["histogram", "tally"]
    data: np.ndarray
    counts: np.ndarray
    n_qubits: int

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.counts.nbytes

    def take(self, items: Any, settings: Any) -> Counts:
        return replace(
            self, data=self.data[items][:, settings], counts=self.counts[items][:, settings]
        )

    def histogram(self) -> np.ndarray:
        assert self.form == "histogram"
        return self.data

    def sums(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        table = function(bits_of_all_outcomes(self.n_qubits)).astype(float)
        totals = self.histogram().reshape(self.counts.size, -1) @ table
        return totals.reshape(*self.counts.shape, -1)

    def ones(self) -> np.ndarray:
        return self.sums(np.transpose)

    def n_within(self, weight: int) -> np.ndarray:
        return self.sums(lambda bits: bits.sum(axis=0)[:, None] <= weight)[..., 0]

    def subset(self, qubits: Sequence[int]) -> Counts:
        """The marginal histogram of some qubits, which must be listed in rising order."""
        if len(qubits) == self.n_qubits:
            return self
        others = tuple(2 + qubit for qubit in range(self.n_qubits) if qubit not in qubits)
        summed = self.histogram().reshape(*self.counts.shape, *[2] * self.n_qubits).sum(axis=others)
        return replace(self, data=summed.reshape(*self.counts.shape, -1), n_qubits=len(qubits))

    def sample(self, rng: np.random.Generator, counts: np.ndarray) -> Counts:
        """The counts of that many random shots of each circuit."""
        data = self.data.astype(np.int64)
        if self.form == "tally":
            flags = rng.hypergeometric(data, self.counts[..., None] - data, counts[..., None])
            return replace(self, data=flags.astype(self.data.dtype), counts=counts)
        others, to_draw, drawn = self.counts, counts, np.empty_like(self.data)
        for outcome in range(data.shape[-1]):
            others = others - data[..., outcome]
            drawn[..., outcome] = rng.hypergeometric(data[..., outcome], others, to_draw)
            to_draw = to_draw - drawn[..., outcome]
        return replace(self, data=drawn, counts=counts)
