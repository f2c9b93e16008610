"""What a measurement cost, and what it gave."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np


@dataclass(frozen=True)
class Cost:
    """Circuits and shots."""

    circuits: int = 0
    shots: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.circuits + other.circuits, self.shots + other.shots)


@dataclass(frozen=True)
class Estimate:
    """Values with errors. Error bars and replicates are computed only when they are asked for."""

    value: np.ndarray
    stderr: Callable[[], np.ndarray]
    # Endless copies of `value`, each as another run of the same circuits might have given it.
    replicates: Callable[[np.random.Generator], Iterator[np.ndarray]]
    # Each row's purity and its error bar, where the protocol measures them.
    purity: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    # The purities alone, which spares their error bars where those are not wanted.
    purity_value: np.ndarray | None = None
    # What `shot_noise` gives, if `stderr` holds more than that.
    without_calibration: Callable[[], np.ndarray] | None = None

    def shot_noise(self) -> np.ndarray:
        """`stderr` without the error of the calibration, which the entries share."""
        return (self.without_calibration or self.stderr)()

    @classmethod
    def normal(cls, value: np.ndarray, variance: np.ndarray) -> Estimate:
        """Of values with independent, normal errors."""

        def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
            spread = np.sqrt(variance)
            while True:
                yield value + spread * rng.standard_normal(np.shape(value))

        return cls(value, lambda: np.sqrt(variance), replicates)

    @classmethod
    def exact(cls, value: np.ndarray) -> Estimate:
        """Of values without any error."""
        return cls(value, lambda: np.zeros_like(value), lambda rng: repeat(value))
