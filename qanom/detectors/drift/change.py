"""How a second measurement of some circuits differs from the first."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from qanom.mitigation.drift import Correction, Readings

# A steady device is taken for a drifting one at most this often.
FALSE_DRIFT_RATE = 0.003
# Dividing by less would only amplify shot noise.
_LEAST_GAIN = 0.1


@dataclass(frozen=True)
class Change:
    """What `compare` found. All sizes are root mean squares.

    Attributes:
        chance: The p-value: the chance that a steady device shows so large a change.
        size: The size of the change, with shot noise subtracted.
        noise: The shot noise in the difference of the two measurements.
        shift: Each column's mean change.
        shift_error: Its standard error.
        unexplained: The part of `size` that a shift and a change of contrast do not explain.
        correction: What undoes the part that they do explain.
    """

    chance: float
    size: float
    noise: float
    shift: np.ndarray
    shift_error: np.ndarray
    unexplained: float
    correction: Correction

    @property
    def is_real(self) -> bool:
        return self.chance < FALSE_DRIFT_RATE


def compare(
    first: Readings, again: Readings, centre: float | None = None, common: float = 0.0
) -> Change:
    """Tests for a shift of the columns, a change of contrast, and any other change.

    Args:
        first: The first measurement.
        again: The second.
        centre: The value that noise draws all others toward, if it is known and stays put.
            Otherwise each column may shift as a whole.
        common: The variance of an error that a column's values share, as from readout calibration.

    Example:
        >>> first = np.linspace(0, 1, 50)[:, None], np.full((50, 1), 1e-6)
        >>> change = compare(first, (0.9 * first[0], first[1]), centre=0)
        >>> change.is_real, round(change.correction.gain, 3)
        (True, 0.9)
    """
    (old, old_noise), (new, new_noise), count = first, again, len(first[0])
    noise, shift = old_noise + new_noise, (new - old).mean(axis=0)
    shift_variance = noise.mean(axis=0) / count + common
    shifts = centre is None
    centres = [v.mean(axis=0) if shifts else np.full(v.shape[1], centre) for v in (old, new)]
    a, b, kept = old - centres[0], new - centres[1], 1 - shifts / count

    # Shot noise in the first values would flatten a plain regression.
    signal = max((a**2).sum() - kept * old_noise.sum(), 1e-12)
    gain = (a * b).sum() / signal
    gain_variance = (a**2 * noise + old_noise**2).sum() / signal**2 + common
    statistics = [
        (len(shift), (shift**2 / shift_variance).sum()),
        (1, (gain - 1) ** 2 / gain_variance),
        (old.size, ((new - old) ** 2 / (noise + common)).sum()),
    ]
    chance = min(1.0, 3 * min(special.chdtrc(*statistic) for statistic in statistics))

    if statistics[1][1] < 4:
        gain, gain_variance = 1.0, 0.0
    gain = max(gain, _LEAST_GAIN)
    expected = new_noise + gain**2 * old_noise
    unexplained = max(((b - gain * a) ** 2).mean() / kept - expected.mean(), 0)
    doubt = np.sqrt(2 * (expected**2).mean() / (kept * old.size))
    # Outlying rows are distorted most, and they decide the alarms, so the residual variance is
    # doubled. Its root is taken as at least a fifth of the change that the fit explains, and as
    # at most half of that change unless the shots show more.
    explained = (shift**2).mean() + (gain - 1) ** 2 * signal / old.size
    left = min(2 * (unexplained + doubt), explained / 4 + 2 * max(unexplained - 2 * doubt, 0))
    left = max(left, explained / 25)
    of_fit = shifts * expected.mean() / count + gain_variance * signal / old.size
    amplified = max(new_noise.mean() / gain**2 - old_noise.mean(), 0)
    leftover = float(np.sqrt((left + of_fit) / gain**2 + amplified))
    return Change(
        chance=float(chance),
        size=float(np.sqrt(max(((new - old) ** 2).mean() - noise.mean(), 0))),
        noise=float(np.sqrt(noise.mean())),
        shift=shift,
        shift_error=np.sqrt(shift_variance),
        unexplained=float(np.sqrt(unexplained)),
        correction=Correction(centres[0], centres[1], float(gain), leftover),
    )
