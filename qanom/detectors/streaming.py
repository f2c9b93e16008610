"""A linear one-class SVM trained on blocks of features, in time linear in the rows."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, repeat

import numpy as np
from sklearn.linear_model import SGDOneClassSVM

from qanom.detectors.blocks import each, row_blocks
from qanom.detectors.expansion import usable_nu

# Stochastic gradient steps to settle. Fewer rows than this are passed over several times.
_STEPS = 40_000
_KEPT_ENTRIES = 50_000_000


def streaming_order(n_rows: int, seed: int) -> np.ndarray:
    """Shuffled, since a table sorted by time or by kind would bias the last steps."""
    return np.random.default_rng(seed).permutation(n_rows)


def fit_linear_svm(
    features_of: Callable[[np.ndarray], np.ndarray],
    angles: np.ndarray,
    n_features: int,
    nu: float,
    seed: int,
) -> tuple[np.ndarray, float]:
    """The unit normal w of the boundary w·φ = ρ, and ρ: the ν-quantile of training scores."""
    nu = usable_nu(nu, len(angles))
    shuffled = angles[streaming_order(len(angles), seed)]
    blocks = row_blocks(shuffled, n_features)
    n_passes = -(-min(_STEPS, 200 * len(angles)) // len(angles))
    if len(angles) * n_features <= _KEPT_ENTRIES:
        stream = chain.from_iterable(repeat(list(each(features_of, blocks)), n_passes))
    else:
        stream = chain.from_iterable(each(features_of, blocks) for _ in range(n_passes))
    # Averaging over the later steps removes the jitter that the last few rows would leave.
    svm = SGDOneClassSVM(nu=nu, average=max(2, n_passes * len(angles) // 4), random_state=seed)
    for features in stream:
        svm.partial_fit(features)
    weights = svm.coef_ / max(float(np.linalg.norm(svm.coef_)), 1e-300)
    sample = row_blocks(shuffled[:5000], n_features)
    scores = np.concatenate([features @ weights for features in each(features_of, sample)])
    return weights, float(np.quantile(scores, nu))
