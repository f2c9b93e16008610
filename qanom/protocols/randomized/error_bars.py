"""The error of a mean over settings, such that mean ± 1.96 errors is a 95% interval."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.special import softmax, stdtrit

from qanom.protocols.randomized.designs import Frames

# In a pure product state, the relative variance of one qubit's factor in a setting's purity.
_VARIANCE_A_QUBIT = {"haar": 0.2, "orthogonal": 0.2, "pauli": 0.5}

# How much each further qubit shrinks the variance of an interaction between axes: 0.1 for pure
# product states, and 0.75 for random ones.
_DECAYS = np.geomspace(0.06, 1.2, 12)
_CORRELATIONS = (1 - _DECAYS) / (1 + 2 * _DECAYS)
# The settings' terms have long tails, so they count as at most this many normal samples in the fit.
_MOST_EVIDENCE = 30
_GROUPS = 12
_MOST_FITTED_SETTINGS = 729


def widening(skewness: np.ndarray, count: int, design: str, width: int) -> np.ndarray:
    """The factor on the standard error of `count` independent settings.

    A few settings give most of the sum. A sample that lacks them has both a low mean and a low
    spread, so its plain standard error covers too seldom. Beyond Student's factor this one grows
    with the sample's skewness and with the tail that the design can have. Its constants are fitted
    to simulations of 2 to 8 qubits and 10 to 243 settings.
    """
    tail = np.sqrt((1 + _VARIANCE_A_QUBIT[design]) ** width - 1)
    skewed = 60 * np.minimum((skewness**2 + 0.1) / count, 0.2) * tail / count**0.75
    return stdtrit(count - 1, 0.975) / 1.96 * (1 + np.minimum(skewed, 5))


class ArrayModel:
    """The error from choosing the settings of an orthogonal array.

    Two settings of a frame that differ on h qubits are taken to have covariance ∝ τ^h - m, where m
    is the mean of τ^h over all settings. One array cannot show the variance of its own mean, but
    the differences between its settings show τ and the scale. Both are fitted for each entry, and
    the variance is averaged over the likely values of τ.
    """

    def __init__(self, frames: Frames) -> None:
        self.n_fitted = min(len(frames.words), _MOST_FITTED_SETTINGS)
        fitted = Frames(frames.of_setting[: self.n_fitted], frames.words[: self.n_fitted])
        covariances = fitted.covariances(_CORRELATIONS)
        usual = covariances[len(covariances) // 2]
        centred = usual - usual.mean(axis=0) - usual.mean(axis=1)[:, None] + usual.mean()
        # The mean's direction comes first. For a whole code, the rest serve every τ exactly.
        values, vectors = np.linalg.eigh(centred - 1)
        self._contrasts, logarithms = vectors[:, 1:], np.log(np.maximum(values[1:], 1e-9))
        steps = (logarithms - logarithms[0]) / max(np.ptp(logarithms), 1e-6) * (_GROUPS - 1)
        groups = np.unique(np.rint(steps + 1e-3), return_inverse=True)[1]
        self._sizes = np.bincount(groups)
        self._averaging = np.eye(len(self._sizes))[groups] / self._sizes
        spectra = ((covariances @ self._contrasts) * self._contrasts).sum(axis=1)
        self._spectra = np.maximum(spectra @ self._averaging, 1e-9)
        self._of_mean = frames.variances_of_mean(_CORRELATIONS)

    @staticmethod
    @lru_cache(8)
    def of(n_qubits: int, count: int, qubits: tuple[int, ...]) -> ArrayModel:
        return ArrayModel(Frames.of("orthogonal", n_qubits, count).on(list(qubits)))

    def variance(self, terms: np.ndarray, shot_variance: np.ndarray) -> np.ndarray:
        """The mean's variance, from the first `n_fitted` terms and the shot variance of one."""
        power = (terms @ self._contrasts) ** 2 @ self._averaging
        total = power @ self._sizes / self._sizes.sum()
        # In units of the total, so that nothing underflows.
        unit = np.maximum(total + shot_variance, 1e-200)[..., None]
        power, noise = power / unit, shot_variance[..., None] / unit + 1e-12
        signal = np.maximum(total - shot_variance, 1e-3 * total)[..., None] / unit
        fits, variances = [], []
        for spectrum, of_mean in zip(self._spectra, self._of_mean, strict=True):
            scale = signal / np.average(spectrum, weights=self._sizes)
            for _ in range(2):  # Fisher scoring
                weights = self._sizes * spectrum / (scale * spectrum + noise) ** 2
                better = (weights * (power - noise)).sum(axis=-1) / (weights @ spectrum)
                scale = np.maximum(better[..., None], 1e-3 * scale)
            expected = scale * spectrum + noise
            fits.append(-(np.log(expected) + power / expected) @ self._sizes / 2)
            variances.append((scale * unit)[..., 0] * of_mean)
        evidence = min(1, _MOST_EVIDENCE / self.n_fitted) * np.stack(fits, axis=-1)
        belief = softmax(evidence + np.log(_DECAYS) / 8, axis=-1)
        return (belief * np.stack(variances, axis=-1)).sum(axis=-1)
