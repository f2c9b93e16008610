"""The encoding along principal or random axes. docs/detectors.md explains the constants."""

from dataclasses import dataclass, replace

import numpy as np

from qanom.detectors.preprocessing.columns import ROUNDING, closed_gaps, moments, standardised
from qanom.detectors.preprocessing.encoding import BaseEncoding, array, row_product
from qanom.errors import QanomError

PREPROCESSINGS = ("auto", "paper", "paper-whitened", "none")

# The RMS length of a row's rotation. Typical rows then have fidelity near exp(-0.6² / 2) = 0.84.
_AUTO_SCALE = 0.6
# The largest rotation of a qubit. At π/2 the pair phases a_j a_k already begin to wrap.
_BOUND = 1.2
# Partial whitening shows broken correlations without blowing up directions that are only noise.
_WHITENING = 0.25
_NEGLIGIBLE = 1e-12


def compress(X: np.ndarray, center: np.ndarray, spread: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Standardised columns z, as k asinh(z / k) where the knee k is finite."""
    z = standardised(X, center, spread)
    bent = np.isfinite(knee)
    z[:, bent] = knee[bent] * np.arcsinh(z[:, bent] / knee[bent])
    return z


def project(y: np.ndarray, projection: np.ndarray, with_residual: bool) -> np.ndarray:
    """Coordinates along orthonormal axes, followed by the length of what they leave out."""
    kept = row_product(y, projection)
    if not with_residual:
        return kept
    rest = y - row_product(kept, projection.T)
    return np.column_stack([kept, np.sqrt(np.einsum("ij,ij->i", rest, rest))])


@dataclass(frozen=True)
class Encoding(BaseEncoding):
    """Columns are conditioned once. Each view then projects them onto the qubits.

    y = t + (t axes) gains axesᵀ, for t = compress(x) - offset, and a view's angles are
    bound tanh((project(y) - shift) factor / bound).
    """

    center: np.ndarray = array("column")
    spread: np.ndarray = array("column")
    knee: np.ndarray = array("column")
    offset: np.ndarray = array("column")
    axes: np.ndarray = array("column", "axis")
    gains: np.ndarray = array("axis")
    projection: np.ndarray = array("view", "column", "direction")
    shift: np.ndarray = array("view", "angle")
    factor: np.ndarray = array("view", "angle")
    bound: np.ndarray = array("view")
    # The lowest and highest angles that cannot have wrapped round, where there is no bound.
    span: np.ndarray = array("end", "span_angle", default_factory=lambda: np.zeros((2, 0)))

    def condition(self, X: np.ndarray) -> np.ndarray:
        t = compress(X, self.center, self.spread, self.knee) - self.offset
        return t + row_product(row_product(t, self.axes) * self.gains, self.axes.T)

    def angles(self, conditioned: np.ndarray, view: int = 0) -> np.ndarray:
        projection, bound = self.projection[view], self.bound[view]
        features = project(conditioned, projection, projection.shape[1] < self.width)
        angles = (features - self.shift[view]) * self.factor[view]
        return bound * np.tanh(angles / bound) if np.isfinite(bound) else angles

    def beyond_span(self, X: np.ndarray) -> np.ndarray:
        if not self.span.size:
            return super().beyond_span(X)
        angles = self.encode_all(X)
        return np.maximum(self.span[0] - angles, angles - self.span[1]).max(axis=1, initial=0)


def fit_encoding(
    X: np.ndarray,
    method: str,
    width: int,
    scale: float | str,
    sensitivity: float,
    n_rotations: int,
    seed: int,
) -> Encoding:
    """One view along the principal axes, or `n_rotations` views along random ones.

    `sensitivity` is how far the feature map turns a qubit for a unit of angle.
    """
    n_columns, robust = X.shape[1], method == "auto"
    if method == "none" and width != n_columns:
        raise QanomError(
            f'preprocessing="none" takes one qubit a column: {n_columns}, not {width}.'
        )
    center, spread, knee = _column_scales(X, method)
    t = compress(X, center, spread, knee)
    offset = t.mean(axis=0) * robust
    t -= offset
    axes, variances = _principal_axes(t)
    n_kept = width - 1 if robust and width < n_columns else width

    gains = np.zeros(0)
    if n_rotations:
        rng = np.random.default_rng([seed, n_columns])
        projections = [_haar_axes(rng, n_columns, n_kept) for _ in range(n_rotations)]
        if robust and (usual := variances.sum() / n_columns) > _NEGLIGIBLE:
            gains = (1 + _WHITENING / (1 - _WHITENING) * variances / usual) ** -0.5 - 1
            t += (t @ axes * gains) @ axes.T
    elif method == "none":
        projections = [np.eye(n_columns)]
    else:
        projections = [np.pad(axes, ((0, 0), (0, width)))[:, :n_kept]]

    size = _AUTO_SCALE / sensitivity if scale == "auto" else float(scale)
    shifts, factors = [], []
    for projection in projections:
        features = project(t, projection, n_kept < width)
        if robust and n_rotations:
            spreads = np.full(width, np.sqrt(width * np.mean(t**2)))
        else:
            spreads = _feature_scales(features, method, n_kept, scale == "auto")
        shifts.append(features.mean(axis=0) * robust)
        factors.append(size / np.where(spreads > 1e-6, spreads, 1.0))
    bound = np.full(len(projections), _BOUND / sensitivity if robust else np.inf)
    conditioning = center, spread, knee, offset, axes[:, : len(gains)], gains
    views = np.array(projections), np.array(shifts), np.array(factors), bound
    encoding = Encoding(*conditioning, *views)
    if robust:
        return encoding
    angles = np.hstack(encoding.views(t))
    # A quarter turn past every training row, a state begins to come back towards them.
    slack = np.pi / 2 / sensitivity
    return replace(encoding, span=np.array([angles.min(0) - slack, angles.max(0) + slack]))


def _column_scales(X: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    straight = np.full(X.shape[1], np.inf)
    if method == "none":
        return np.zeros(X.shape[1]), np.ones(X.shape[1]), straight
    X = closed_gaps(X) if method == "auto" else X
    center, spread = moments(X)
    constant = spread == 0
    if method != "auto":
        return center, np.where(constant, 1.0, spread), straight
    # A column that never moved in training is anomalous as soon as it does.
    spread[constant] = np.where(center == 0, 1e-6, 100 * ROUNDING * np.abs(center))[constant]
    # Heavy tails bend early, so that their normal rows do not outrank anomalies.
    kurtosis = np.mean(compress(X, center, spread, straight) ** 4, axis=0)
    return center, spread, np.where(constant, 1.0, np.maximum(1.0, 6 / np.maximum(kurtosis, 1.0)))


def _principal_axes(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes (column, axis) and their variances. Each axis's largest training score is positive."""
    scores, singular, axes = np.linalg.svd(t, full_matrices=False)
    signs = np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(len(singular))])
    return axes.T * signs, singular**2 / len(t)


def _haar_axes(rng: np.random.Generator, n_columns: int, count: int) -> np.ndarray:
    axes, triangle = np.linalg.qr(rng.standard_normal((n_columns, count)))
    return axes * np.sign(np.diag(triangle))


def _feature_scales(features: np.ndarray, method: str, n_kept: int, automatic: bool) -> np.ndarray:
    """What to divide each feature by, so that their variances sum to 1 where the method asks it."""
    spreads, width = features.std(axis=0), features.shape[1]
    if method == "paper-whitened":
        return spreads * np.sqrt(width)
    if method != "auto" and not automatic:
        return np.ones(width)
    typical = np.sqrt(np.mean(spreads[: n_kept or width] ** 2))
    scales = np.full(width, typical)
    # The residual weighs as much as a kept component, unless training rows have none.
    scales[n_kept:] = np.maximum(spreads[n_kept:], 0.01 * typical)
    return scales * np.sqrt(width)
