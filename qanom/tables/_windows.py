"""What the last rows of a log show of each column: its level, its spread and its change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

# A column's features stand side by side, in this order.
ASPECTS = ("level", "spread", "change")
# A spread is log(sd + this share of the usual sd), so a stuck sensor lies far below the rest.
_FLOOR = 0.03
_LARGEST = 1e100  # its square is still finite


@dataclass(frozen=True)
class Windows:
    """A row's features are the same to the last bit, wherever its log was cut into tables.

    `ages` always gives the number of rows before each one since the last gap in time.
    """

    length: np.ndarray
    floor: np.ndarray
    # (column, aspect)
    usual: np.ndarray
    # (octave, column): the sd of a full window's mean, divided by that of 1, 2, 4, ... rows.
    shrinking: np.ndarray

    @classmethod
    def fit(cls, readings: np.ndarray, ages: np.ndarray, length: int) -> Windows:
        readings, full = readings.clip(-_LARGEST, _LARGEST), ages >= length - 1
        aspects = _aspects(readings, length)[full]
        floor = np.maximum(_FLOOR * aspects[..., 1].mean(axis=0), 1e-300)
        aspects[..., 1] = np.log(aspects[..., 1] + floor)
        counts = [2**octave for octave in range((length - 1).bit_length())]
        scatter = np.array([_moments(readings, n)[0][full].std(axis=0) for n in counts])
        shrinking = np.minimum(aspects[..., 0].std(axis=0) + 1e-300, scatter + 1e-300)
        usual = np.median(aspects, axis=0)
        return cls(np.array(length), floor, usual, shrinking / (scatter + 1e-300))

    def features(self, readings: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """A window that is not yet full has only a level, scaled to be as noisy as a full one's."""
        readings, length = readings.clip(-_LARGEST, _LARGEST), int(self.length)
        aspects = _aspects(readings, length)
        aspects[..., 1] = np.log(aspects[..., 1] + self.floor)
        if len(young := np.flatnonzero(ages < length - 1)):
            offsets, counts = pd.DataFrame(readings[young] - self.usual[:, 0]), ages[young] + 1
            means = offsets.groupby(young - ages[young]).cumsum().to_numpy() / counts[:, None]
            knots = [*2 ** np.arange(len(self.shrinking)), length]
            factors = np.array([np.interp(counts, knots, [*own, 1]) for own in self.shrinking.T])
            aspects[young] = self.usual
            aspects[young, :, 0] += means * factors.T
        return aspects.reshape(len(readings), -1)

    def as_sd(self, spreads: np.ndarray, column: int) -> np.ndarray:
        shares = np.exp(spreads - np.log(self.floor[column])) - 1
        return np.where(shares > 1e-9, shares, 0) * self.floor[column]


def _aspects(readings: np.ndarray, length: int) -> np.ndarray:
    """(row, column, aspect): the mean, the sd, and the later half's mean less the earlier's."""
    aspects = np.empty((*readings.shape, len(ASPECTS)))
    for column, values in enumerate(readings.T):
        (mean, squares), half = _moments(values, length), _moments(values, length // 2)[0]
        change = half - _earlier(half, length - length // 2)
        aspects[:, column] = np.column_stack([mean, np.sqrt(squares / (length - 1)), change])
    return aspects


def _moments(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the squared deviations of the last `count` rows, in log(count) merges.

    A running sum's last bits would depend on where it began, and so make new circuits.
    """
    if count == 1:
        return values, np.zeros_like(values)
    n_late = count - 1 if count % 2 else count // 2
    mean, squares = _moments(values, n_late)
    early = _moments(values, 1) if count % 2 else (mean, squares)
    step, share = _earlier(early[0], n_late) - mean, 1 - n_late / count
    return mean + share * step, squares + _earlier(early[1], n_late) + n_late * share * step**2


def _earlier(values: np.ndarray, steps: int) -> np.ndarray:
    return values[np.maximum(np.arange(len(values)) - steps, 0)]
