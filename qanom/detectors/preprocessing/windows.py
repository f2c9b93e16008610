"""The encodings of a log's windows, whose features count unequally. docs/logs.md says why."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qanom.detectors.preprocessing.axes import Encoding
from qanom.detectors.preprocessing.columns import robust_moments
from qanom.detectors.preprocessing.views import ViewEncoding

# Of a level, a spread and a change. The last two are noisy, and most faults move a level.
_WEIGHTS = 1.0, 0.5, 0.5
# A level's weight falls to the last number as its autocorrelation rises through the given range.
# The lag is that share of the training rows.
_DRIFT_SHARE, _CORRELATIONS, _DRIFT_WEIGHT = 1 / 40, (0.55, 0.7), 0.05
# A slow column that covers this much of its range in each third of the rows is cycling instead.
_COVERED = 0.8
# A log that drifts has not settled, and its later scores run this much higher.
_DRIFT_MARGIN = 0.25
# The RMS of a coordinate, and where a feature is bent and overflows, in standard deviations.
_GAIN, _KNEE, _LIMIT = 1.0, 20.0, 40.0


def window_weights(features: np.ndarray, length: int) -> np.ndarray:
    """The weight of each feature: for each column its level, its log spread and its change.

    `features` are the training windows, of `length` rows each, in order of time.
    The training rows do not show the range of a column that drifts, so its level counts little.
    """
    level, spread = features[:, 0::3], np.exp(features[:, 1::3])
    lag = min(max(length, round(_DRIFT_SHARE * len(level))), len(level) - 1)
    lasting = level.var(axis=0) - ((level[lag:] - level[:-lag]) ** 2).mean(axis=0) / 2
    whole = level.var(axis=0) + (1 - 1 / length) * (spread**2).mean(axis=0) + 1e-300
    weights = np.tile(_WEIGHTS, (level.shape[1], 1))
    weights[:, 0] = np.interp(lasting / whole, _CORRELATIONS, (_WEIGHTS[0], _DRIFT_WEIGHT))
    shortest = np.min([np.ptp(part, axis=0) for part in np.array_split(level, 3)], axis=0)
    weights[shortest >= _COVERED * np.ptp(level, axis=0), 0] = _WEIGHTS[0]
    return weights.ravel()


def drift_margin(weights: np.ndarray | None) -> float:
    """The factor on the distances that set the threshold: 1 unless a column drifts."""
    return 1.0 if weights is None else 1 + _DRIFT_MARGIN * (1 - weights[0::3].min())


def for_windows(
    encoding: Encoding | ViewEncoding, X: np.ndarray, weights: np.ndarray, seed: int
) -> Encoding | ViewEncoding:
    """An encoding that was fitted on X, with its standardised features times their weights.

    Views get an even mixture of them. A lasting fault moves one feature far, which one qubit
    could not show, and overlapping windows are too few to tell thin directions by.
    """
    if isinstance(encoding, Encoding):
        bending = {name: getattr(encoding, name) * weights for name in ("knee", "offset")}
        return replace(encoding, spread=encoding.spread / weights, **bending)
    live, count, size = encoding.limit > 0, encoding.factor.size, len(weights)
    center, spread = robust_moments(X)
    normal = np.random.RandomState(seed).standard_normal((max(size, count), min(size, count)))
    mixing = np.linalg.qr(normal)[0].T if size <= count else normal
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    gain = _GAIN * np.sqrt(count / (np.sum(weights[live] ** 2) or 1))
    return replace(
        encoding,
        center=np.where(live, center, encoding.center),
        spread=np.where(live, spread / weights, encoding.spread),
        limit=_LIMIT * live,
        knee=np.full(size, _KNEE),
        offset=np.zeros(size),
        projection=gain * mixing,
        axes=np.zeros((size, 0)),
        residual=np.zeros(0),
    )
