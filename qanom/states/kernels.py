"""Kernels between measured states."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import xarray

from qanom.core.limits import check_choice, check_memory
from qanom.errors import QanomError
from qanom.protocols.projected import check_gamma
from qanom.protocols.randomized.protocol import check_overlap_width
from qanom.shots import Measurements, Shadows
from qanom.shots.joining import concatenate, matched, states_settings
from qanom.shots.paulis import Parities
from qanom.shots.physics import dataset
from qanom.shots.products import N_GROUPS, OVERLAP, mean_products, shadow_factors
from qanom.shots.shadows import as_measurements, has_two_copies
from qanom.states.marginals import STRINGS, Marginals
from qanom.states.overlaps import overlaps_of
from qanom.states.regions import Regions

KERNELS = ("marginals", "shadow", "overlap")


def state_kernel(
    X: Shadows | Measurements,
    Y: Shadows | Measurements | None = None,
    kernel: str = "marginals",
    *,
    locality: int = 3,
    subsets: Any = "auto",
    gamma: float = 1.0,
) -> xarray.Dataset:
    """`value` and `stderr` (row, column) of a kernel between measured states.

    A state has 1 with its own shots. On n qubits, with sums that shot noise does not bias:

    - "marginals" is exp(-γ / n Σ w (⟨P⟩ - ⟨P⟩')²), over the Pauli strings P within the subsets.
      On k qubits, w = 3^(1-k) min(1, n / m), where m counts the near, or far, subsets of k.
      A string counts if two shots of each state show it. An entry without any is NaN.
    - "shadow" is that of Huang et al. (arXiv:2106.12627) at τ = 1, divided by √(Kᵢᵢ Kⱼⱼ):
      exp(mᵢⱼ - (mᵢᵢ + mⱼⱼ) / 2), with m the mean of exp(γ / n Σ tr(σ σ')) over pairs of shots.
    - "overlap" is tr(ρ ρ') / √(tr ρ² tr ρ'²).

    Noise can take an entry above 1. `qanom.repair_psd` repairs a training matrix.

    Args:
        X: `Shadows` or `Measurements`.
        Y: The columns' states, of the same kind. By default X.
        kernel: "marginals", "shadow" or "overlap".
        locality: The most qubits in a marginal.
        subsets: "neighbours" along a ring, "all", "auto" for the neighbours and all pairs, or a
            list of tuples of qubits.
        gamma: γ.

    Example:
        >>> up, down = np.zeros((30, 1)), np.ones((30, 1))
        >>> state_kernel(Shadows([up, down], np.full((30, 1), 2)))["value"].values.round(3)
        array([[1.   , 0.018],
               [0.018, 1.   ]])
    """
    check_choice("kernel", kernel, KERNELS)
    check_gamma(gamma)
    if has_two_copies(X) or has_two_copies(Y):
        raise QanomError("Two copies of one state show no kernel between states. Take single ones.")
    rows, columns = as_measurements(X), as_measurements(Y)
    if rows is None or (columns is None and Y is not None):
        raise QanomError("A kernel takes measured states. `StateDetector.measure` gives them.")
    columns = rows if columns is None else matched(columns, rows)
    check_memory(400 * len(rows) * len(columns), "That kernel", "Take fewer states at once.")
    if kernel == "marginals":
        regions = Regions.of(rows.n_qubits, locality, subsets)
        squares, error = _marginal_distances(rows, columns, regions)
        value = np.exp(-gamma / rows.n_qubits * squares)
        stderr = gamma / rows.n_qubits * value * error
    else:
        squares, *replicates = whole_state_distances(rows, columns, kernel, gamma)
        error = back = np.std(replicates, axis=0)
        if rows.bases is not None:  # the replicates hold the noise of the rows alone
            if columns is not rows:
                back = whole_state_distances(columns, rows, kernel, gamma)[1:].std(axis=0)
            error = np.hypot(error, back.T)
        value = np.exp(-squares / 2) if kernel == "shadow" else 1 - squares / 2
        stderr = error / 2 * (value if kernel == "shadow" else 1)
    same = rows.keys()[:, None] == columns.keys()
    return dataset(np.where(same, 1.0, value), np.where(same, 0, stderr), ("row", "column"))


def _marginal_distances(
    X: Measurements, Y: Measurements, regions: Regions
) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances, and their errors as if the observables' errors were independent."""
    marginals = Marginals(regions, STRINGS if states_settings(X) else partial(Parities, like=X))
    sides = []
    for seen in map(marginals.observe, [X] if Y is X else [X, Y]):
        shown = seen.shots > 1
        weights = shown * marginals.weights
        sides.append((shown.astype(float), seen.mean * np.sqrt(weights), seen.noise * weights))
    # Each side's mask, weighted values and their variances.
    (m, x, u), (n, y, v) = sides[0], sides[-1]
    squares = (x**2 - u) @ n.T + m @ (y**2 - v).T - 2 * x @ y.T
    linear = (u * x**2) @ n.T - 2 * (u * x) @ y.T + u @ (y**2).T
    linear += m @ (v * y**2).T - 2 * x @ (v * y).T + x**2 @ v.T
    quadratic = 2 * (u**2 @ n.T + m @ (v**2).T + 2 * u @ v.T)
    # The measured differences hold the noise already, so the linear part counts it twice.
    variance = np.maximum(4 * linear - quadratic, quadratic)
    return np.where(m @ n.T > 0, squares, np.nan), np.sqrt(variance)


def whole_state_distances(
    X: Measurements, Y: Measurements, kernel: str, gamma: float = 1.0
) -> np.ndarray:
    """-2 log K for the shadow kernel and 2 - 2 K for overlaps, then replicates: (1 + n, X, Y)."""
    if X.mitigated or Y.mitigated:
        raise QanomError(f"The {kernel} kernel takes no mitigation. That of marginals does.")
    if X.bases is None:
        if kernel == "shadow":
            raise QanomError("The shadow kernel needs shadows. These shots share their settings.")
        # A stuck qubit gives an impossible purity, and is to be scored for it.
        both = overlaps_of(X if Y is X else concatenate([X, Y]), mitigation="purity", checked=False)
        blocks = both.value, *islice(both.replicates(np.random.default_rng(0)), N_GROUPS)
        return 2 - 2 * np.array([block[: len(X), -len(Y) :] for block in blocks])
    if kernel == "shadow":
        between, rows, columns = mean_products(X, Y, shadow_factors(X.n_qubits, gamma))
        return rows[:, :, None] + columns - 2 * between
    check_overlap_width(X.n_qubits)
    return 2 - 2 * mean_products(X, Y, OVERLAP).normalised(X.n_qubits)
