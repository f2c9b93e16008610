"""Which axes each setting measures. Every design is unbiased, and can be extended later."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from qanom.core.limits import MAX_OVERLAP_QUBITS

DESIGNS = ("auto", "haar", "pauli", "orthogonal")

# An array has at most 3**6 settings. The next one takes a new frame.
_MOST_GENERATORS, _PERIOD = 6, 12
# Arrays are chosen for states in which changing one qubit's axis leaves this correlation between
# two settings' estimates. Those are strongly entangled, and the hardest.
_AXIS_CORRELATION = 1 / 3


@dataclass(frozen=True)
class Frames:
    """How settings depend on each other.

    A frame is three orthogonal axes for each qubit. Settings of different frames are independent.
    A setting measures qubit q along axis `words[setting, q]` of the frame `of_setting[setting]`.
    """

    of_setting: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, design: str, n_qubits: int, count: int) -> Frames:
        if design != "orthogonal":
            return cls(np.arange(count), np.zeros((count, n_qubits), int))
        generators = _generators(n_qubits)
        code = ternary_vectors(len(generators)) @ generators % 3
        frames, position = np.divmod(np.arange(count), len(code))
        return cls(frames, code[position])

    def on(self, qubits: list[int]) -> Frames:
        return Frames(self.of_setting, self.words[:, qubits])

    def covariances(self, correlations: np.ndarray) -> np.ndarray:
        """τ^h - m between settings of a frame that differ on h qubits, for each τ.

        m = ((1 + 2τ) / 3)^d is the mean of τ^h over all settings.
        """
        width, tau = self.words.shape[1], correlations[:, None, None]
        differing = np.rint(width * cdist(self.words, self.words, "hamming"))
        together = np.equal.outer(self.of_setting, self.of_setting)
        return together * (tau**differing - ((1 + 2 * tau) / 3) ** width)

    def variances_of_mean(self, correlations: np.ndarray) -> np.ndarray:
        """The mean of `covariances`. All frames but the last are alike."""
        sizes = np.bincount(self.of_setting)
        first, last = (
            Frames(self.of_setting[:size], self.words[:size])
            .covariances(correlations)
            .sum(axis=(1, 2))
            for size in (sizes[0], sizes[-1])
        )
        return np.maximum(first * (len(sizes) - 1) + last, 0) / len(self.of_setting) ** 2


def draw_axes(design: str, n_qubits: int, count: int, seed: int) -> np.ndarray:
    """Unit vectors (setting, qubit, 3)."""
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    if design == "pauli":
        return np.eye(3)[(3 * rng.random((count, n_qubits))).astype(int)]
    frames = Frames.of(design, n_qubits, count)
    quaternions = rng.standard_normal(((frames.of_setting[-1] + 1) * n_qubits, 4))
    axes = Rotation.from_quat(quaternions).as_matrix().reshape(-1, n_qubits, 3, 3)
    return axes[frames.of_setting[:, None], np.arange(n_qubits), frames.words]


def ternary_vectors(length: int) -> np.ndarray:
    """All vectors of 0, 1 and 2. The first 3**k are those that use only the first k coordinates."""
    return np.arange(3**length)[:, None] // 3 ** np.arange(length) % 3


@cache
def _generators(n_qubits: int) -> np.ndarray:
    """Generators of nested ternary codes, each with as little variance as a local search finds.

    The first k of them give the first 3**k settings.
    """
    if n_qubits > MAX_OVERLAP_QUBITS:  # only subsets are read, so a short code is repeated
        return _generators(_PERIOD)[:, np.arange(n_qubits) % _PERIOD]
    depth = min(n_qubits, _MOST_GENERATORS)
    # What each possible column adds to the weight of each codeword.
    columns = ternary_vectors(depth)
    factor = np.where(columns @ columns.T % 3, _AXIS_CORRELATION, 1.0)
    sizes = 3 ** np.arange(1, depth + 1)
    mean = ((1 + 2 * _AXIS_CORRELATION) / 3) ** n_qubits
    averaging = (np.arange(3**depth)[:, None] < sizes) / sizes

    def log_variance(products: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(products @ averaging - mean, 1e-9)).sum(axis=-1).round(6)

    best, least = np.zeros(n_qubits, int), np.inf
    for start in range(8):
        chosen = (np.arange(1, n_qubits + 1) ** 2 * (7 + 30 * start) + start) % 3**depth
        for qubit in list(range(n_qubits)) * 4:
            others = factor[np.delete(chosen, qubit)].prod(axis=0)
            scores = log_variance(factor * others)
            chosen[qubit] = np.argmin(scores)
        if scores.min() < least:
            best, least = chosen, scores.min()
    return columns[best].T
