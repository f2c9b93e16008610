"""What a training matrix says about its kernel, in numbers and in plain words."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist, squareform

# Below these, shot noise is most of the variance of a kernel's entries, or they are all alike.
LEAST_CONCENTRATION, LEAST_SPREAD = 1.0, 0.01

_RIDGES = (1e-5, 1e-4, 1e-3, 0.01, 0.025, 0.05, 0.1)
_MOST_TRAINING_ERROR = 0.045
_BANDWIDTHS = 2.0 ** np.arange(-2, 7)


def _eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With negative eigenvalues clipped, and the trace scaled to the number of rows."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    values = np.maximum(values, 0)
    return values * len(values) / max(values.sum(), 1e-300), vectors


def effective_rank(kernel: np.ndarray) -> float:
    """exp(-Σ pₖ ln pₖ), with pₖ the eigenvalues' shares: 1 if all rows are alike, n if none are."""
    shares = _eigen(kernel)[0] / len(kernel)
    return float(np.exp(-(shares * np.log(np.maximum(shares, 1e-300))).sum()))


def alignment(first: np.ndarray, second: np.ndarray) -> float:
    """⟨A, B⟩ / (‖A‖ ‖B‖) for the centred matrices: 1 if they differ only in scale."""
    a, b = (k - k.mean(axis=0) - k.mean(axis=1)[:, None] + k.mean() for k in (first, second))
    return float((a * b).sum() / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300))


def geometric_difference(quantum: np.ndarray, classical: np.ndarray) -> float:
    """g = √‖√Q √C (C + λ)⁻² √C √Q‖, for traces n (Huang et al., arXiv:2011.01938).

    λ is the largest of their ridges under which the classical kernel still fits the training rows:
    g_tra = λ √‖√Q (C + λ)⁻² √Q‖ < 0.045. If there is none, g is infinite.
    """
    return _geometric_difference(_eigen(quantum), classical)


def _geometric_difference(quantum: tuple[np.ndarray, np.ndarray], classical: np.ndarray) -> float:
    (q, q_vectors), (c, c_vectors) = quantum, _eigen(classical)
    root = c_vectors.T @ q_vectors * np.sqrt(q)

    def norm(gains: np.ndarray) -> float:
        factor = gains[:, None] * root
        return math.sqrt(np.linalg.eigvalsh(factor @ factor.T)[-1])

    n_allowed = bisect_left(_RIDGES, _MOST_TRAINING_ERROR, key=lambda r: norm(r / (c + r)))
    return norm(np.sqrt(c) / (c + _RIDGES[n_allowed - 1])) if n_allowed else math.inf


def least_geometric_difference(quantum: np.ndarray, rows: np.ndarray) -> float:
    """From the nearest of the linear kernel and RBF kernels of several widths, as they take it.

    Far below √n, a classical kernel can learn whatever the quantum one can.
    """
    usual, spectrum = rbf_kernel(rows), _eigen(quantum)
    suite = [rows @ rows.T, *(usual**factor for factor in _BANDWIDTHS)]
    return min(_geometric_difference(spectrum, classical) for classical in suite)


def rbf_kernel(rows: np.ndarray) -> np.ndarray:
    """With scikit-learn's `gamma="scale"`."""
    return np.exp(-squareform(pdist(rows, "sqeuclidean")) / max(rows.var() * rows.shape[1], 1e-300))


def rms_off_diagonal(matrix: np.ndarray) -> float:
    return float(np.sqrt(np.mean(matrix[np.triu_indices(len(matrix), 1)] ** 2)))


@dataclass(frozen=True)
class KernelSample:
    """Some training rows, their angles, and the kernel between them."""

    rows: np.ndarray
    angles: np.ndarray
    n_qubits: int
    value: np.ndarray
    stderr: np.ndarray
    purity: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def entries(self) -> np.ndarray:
        """Between rows that differ. Equal rows have 1 under any kernel."""
        return self.value[np.triu_indices(len(self.value), 1)][pdist(self.angles) > 0]

    @property
    def spread(self) -> float | None:
        return float(self.entries.std()) if self.entries.size else None

    @property
    def concentration(self) -> float | None:
        """The entries' own spread, without what their noise adds, over that noise."""
        if (spread := self.spread) is None:
            return None
        noise = rms_off_diagonal(self.stderr)
        return math.sqrt(max((spread / noise) ** 2 - 1, 0)) if noise else math.inf

    def figures(self) -> dict[str, float | None]:
        entries, classical = self.entries, rbf_kernel(self.angles)
        return {
            "rows": len(self.value),
            "mean_entry": float(entries.mean()) if entries.size else None,
            "spread": self.spread,
            "concentration": self.concentration,
            "noise": rms_off_diagonal(self.stderr),
            "effective_rank": effective_rank(self.value),
            "rbf_alignment": alignment(self.value, classical),
            "geometric_difference": least_geometric_difference(self.value, self.angles),
        }

    def warnings(
        self, per_entry_settings: bool, auto_scale: bool = False, shot_share: float | None = None
    ) -> list[str]:
        entries, noise = self.entries, rms_off_diagonal(self.stderr)
        if not entries.size:
            return [
                "The sampled training rows are all the same, so they show nothing of the kernel."
            ]
        (low, high), spread = np.quantile(entries, [0.05, 0.95]), float(entries.std())
        # A scale that was chosen from the rows has no number to raise or to lower.
        larger, smaller = (
            ("Give --scale a large number", "Give --scale a small number")
            if auto_scale
            else ("Raise --scale, or leave it at auto", "Lower --scale or leave it at auto")
        )
        if low > 0.97:
            return [
                f"The kernel has concentrated near 1: nearly all pairs of training rows are above "
                f"{low:.3f}, so it can hardly tell them apart. {larger}."
            ]
        # Unrelated states overlap by 1 / D on average, and by less than 3 / D in 95% of pairs.
        unrelated = min(max(4 * 0.5**self.n_qubits, 0.02), 0.25)
        if high < unrelated + 2 * min(noise, 0.05):
            return [
                f"The kernel has concentrated near 0: nearly all pairs of training rows are below "
                f"{high:.3f}, so it sees little likeness between any. {smaller}, or take "
                "fewer --qubits or --layers."
            ]
        if not math.isfinite(noise):
            return ["There are too few shots or settings to tell the kernel's spread from noise."]
        if spread**2 < 1.5 * noise**2:  # the noise is then most of the spread
            if not per_entry_settings and shot_share is not None and shot_share < 0.5:
                return [
                    f"The kernel's spread is lost in its error: its entries vary by {spread:.2g}, "
                    f"and their error is {noise:.2g}. Most of that is from correcting the device's "
                    "noise, so more shots help little. Take fewer --qubits or --layers."
                ]
            more = "--settings and --shots" if per_entry_settings else "--shots"
            return [
                f"The kernel's spread is lost in shot noise: its entries vary by {spread:.2g}, and "
                f"their error is {noise:.2g}. Run again with ten times the {more}, which tops the "
                "run up."
            ]
        return []


@dataclass(frozen=True)
class Convergence:
    """The RMS error bar of kernel entries with fewer shots, and with fewer settings."""

    by_shots: dict[int, float]
    by_settings: dict[int, float]

    def shot_share(self) -> float | None:
        """Of the variance a + b / shots, the second term's share at the full number."""
        if len(self.by_shots) < 2 or not all(map(math.isfinite, self.by_shots.values())):
            return None
        shots, errors = np.array(sorted(self.by_shots.items())[-3:]).T
        slope = np.polyfit(shots[-1] / shots, errors**2, 1)[0]
        return float(np.clip(slope / max(errors[-1] ** 2, 1e-300), 0, 1))

    def advice(self) -> str:
        share = self.shot_share()
        if share is None:
            return "There are too few shots or settings to tell how the error falls."
        halved = (
            f"Twice the shots would cut the kernel's error by {1 - math.sqrt(1 - share / 2):.0%}."
        )
        if not self.by_settings:
            return halved
        if share > 0.75:
            return f"Shot noise dominates, so more shots help as much as more settings. {halved}"
        return (
            f"Shot noise is {share:.0%} of the variance. More settings cut both that and the "
            f"error from their choice, so more settings help most. {halved}"
        )
