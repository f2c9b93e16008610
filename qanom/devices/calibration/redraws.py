"""The error that a calibration's own shots leave in all the values that it corrects.

Each value is computed again under a few redraws of the calibration. A redraw moves every measured
rate by one standard error, up or down as a Hadamard matrix says. So to first order the mean
squared change is the variance, and values that share a calibration move together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np

from qanom.core.identity import mix
from qanom.records import Estimate

N_REDRAWS = 16


def redraw_signs(seed: int, redraw: int, n_lanes: int, count: int) -> np.ndarray:
    """±1 for `count` rates on each lane. Over the redraws, up to 16 rates' signs are orthogonal."""
    of_lane, rates = mix(seed, np.arange(n_lanes))[:, None], np.arange(count, dtype=np.uint64)
    columns = (of_lane >> 8) + rates & N_REDRAWS - 1
    return 1.0 - 2 * ((np.bitwise_count(columns & redraw) + mix(of_lane, rates) % 2) % 2)


def redrawn_confusion(confusion: np.ndarray, shots: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Each rate moved by ± its standard error.

    `shots` is (lane, prepared), and `signs` (lane, qubit, prepared).
    """
    shots = shots[:, None].astype(float)
    rate = (confusion[:, :, 1] * shots + 0.5) / (shots + 1)
    step = signs * np.sqrt(rate * (1 - rate) / shots)
    return confusion + np.stack([-step, step], axis=2)


def with_calibration_error(estimate: Estimate, redrawn: Callable[[int], Estimate]) -> Estimate:
    """The estimate with the calibration's error added. `redrawn` is called only on demand."""

    def estimates() -> Iterator[Estimate]:
        return map(redrawn, range(N_REDRAWS))

    def stderr() -> np.ndarray:
        return _widened(estimate.stderr(), (each.value - estimate.value for each in estimates()))

    @cache
    def shift(redraw: int) -> np.ndarray:
        return (redrawn(redraw).value - estimate.value).astype(np.float32)

    def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
        # In a fixed order, so that blocks under one calibration share its error.
        for number, replicate in zip(cycle(range(2 * N_REDRAWS)), estimate.replicates(rng)):
            yield replicate + (-1) ** (number // N_REDRAWS) * shift(number % N_REDRAWS)

    def purity() -> tuple[np.ndarray, np.ndarray]:
        assert estimate.purity is not None
        value, error = estimate.purity()
        return value, _widened(error, (_purities(each) - value for each in estimates()))

    return replace(
        estimate,
        stderr=stderr,
        replicates=replicates,
        purity=estimate.purity and purity,
        without_calibration=estimate.stderr,
    )


def _purities(estimate: Estimate) -> np.ndarray:
    assert estimate.purity is not None
    return estimate.purity()[0] if estimate.purity_value is None else estimate.purity_value


def _widened(stderr: np.ndarray, shifts: Iterable[np.ndarray]) -> np.ndarray:
    return np.sqrt(stderr**2 + sum(shift**2 for shift in shifts) / N_REDRAWS)
