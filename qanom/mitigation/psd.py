"""The repair of a training matrix that is not positive semidefinite."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qanom.core.limits import check_choice
from qanom.errors import QanomError

PSD_METHODS = ("clip", "shift", "flip", "none")


@dataclass(frozen=True)
class PSDRepair:
    """What a repair did. `change` is ‖K' - K‖ / ‖K‖ in the Frobenius norm."""

    method: str
    least_eigenvalue: float
    change: float


def repair_psd(matrix: np.ndarray, method: str = "clip") -> tuple[np.ndarray, PSDRepair]:
    """Make a training matrix positive semidefinite. A block of new rows is never repaired.

    With K = V Λ Vᵀ, "clip" takes max(Λ, 0), which is the nearest such matrix, "flip" takes |Λ|,
    and "shift" takes Λ - min(Λ).

    Args:
        matrix: The square matrix K.
        method: "clip", "shift", "flip" or "none".

    Returns:
        The repaired matrix, and what the repair did.

    Example:
        >>> repair_psd(np.array([[1.0, 1.2], [1.2, 1.0]]))[0].round(2)
        array([[1.1, 1.1],
               [1.1, 1.1]])
    """
    check_choice("psd", method, PSD_METHODS)
    matrix = np.asarray(matrix, float)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise QanomError("Only a square training matrix can be repaired.")
    if not np.isfinite(matrix).all():
        raise QanomError("A matrix with NaN or infinite entries cannot be repaired.")
    repaired = (matrix + matrix.T) / 2
    eigenvalues, vectors = np.linalg.eigh(repaired)
    least, negative = float(eigenvalues[0]), eigenvalues < 0
    if method == "shift":
        repaired -= min(least, 0.0) * np.eye(len(matrix))
    elif method != "none":
        roots = vectors[:, negative] * np.sqrt(-eigenvalues[negative])
        repaired += (1 if method == "clip" else 2) * (roots @ roots.T)
    change = np.linalg.norm(repaired - matrix) / max(float(np.linalg.norm(matrix)), 1e-300)
    return repaired, PSDRepair(method, least, float(change))
