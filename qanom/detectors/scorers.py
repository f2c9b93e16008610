"""From a row's squared distances to the reference rows, to one squared distance from them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from qanom.detectors.distances import Reference
from qanom.detectors.expansion import solve_svm

SCORERS = ("neighbours", "svm")

# Each row's squared score, and its derivatives by the row's squared distances.
Scored = tuple[np.ndarray, Callable[[], Any]]

_NEIGHBOURS = 4
_ABSENT = 1e12
_CROWD_SHARE, _CROWD_WEIGHT, _CROWD_ROWS = 0.03, 0.25, 1000


class Neighbours:
    """s² = min over Σ w = 1 of ‖x - Σ wⱼ xⱼ‖² + Σ wⱼ² ‖x - xⱼ‖², for the four nearest rows xⱼ.

    A row between its neighbours is more normal than one beside them, and their shot noise
    averages out.
    """

    # It has no boundary of its own.
    boundary: float | None = None

    def __init__(self, reference: Reference, used: np.ndarray) -> None:
        self.reference, self.used = reference, used

    def score(self, squares: np.ndarray) -> Scored:
        """An infinite distance leaves that reference row out. `squares` is overwritten."""
        squares[:, ~self.used] = np.inf
        count, rows = min(_NEIGHBOURS, squares.shape[1]), np.arange(len(squares))
        nearest, d = np.empty((len(rows), count), int), np.empty((len(rows), count))
        for rank in range(count):  # several times faster than a partition
            nearest[:, rank] = column = squares.argmin(axis=1)
            d[:, rank], squares[rows, column] = squares[rows, column], np.inf
        present = np.isfinite(d)
        d = np.where(present, d, _ABSENT)
        # Estimated distances can break the triangle inequality, which would allow s² < 0.
        most = np.sqrt(d[:, :, None] * d[:, None, :]) * (present[:, :, None] & present[:, None, :])
        inner = (d[:, :, None] + d[:, None, :] - self.reference.within(nearest)) / 2
        gram = np.clip(inner, -most / 2, most)
        gram[:, np.arange(count), np.arange(count)] = 2 * d + 1e-12
        w = np.linalg.solve(gram, np.ones((len(rows), count, 1)))[..., 0]
        value = 1 / w.sum(axis=1)
        w *= value[:, None]

        def derivatives() -> Any:
            starts = np.arange(0, w.size + 1, count)
            return csr_array(((w + w**2).ravel(), nearest.ravel(), starts), shape=squares.shape)

        return np.where(present[:, 0] & (d[:, 0] > 0), np.abs(value), 0.0), derivatives


class NeighboursInCrowd(Neighbours):
    """It adds a quarter of the squared distance within which 3% of the reference rows lie.

    Among unlabelled rows, a few anomalies would otherwise vouch for each other.
    """

    def score(self, squares: np.ndarray) -> Scored:
        crowd, rows = np.flatnonzero(self.used), np.arange(len(squares))
        crowd = crowd[:: -(-len(crowd) // _CROWD_ROWS)]
        rank = int(_CROWD_SHARE * len(crowd))
        edge = crowd[np.argpartition(squares[:, crowd], rank, axis=1)[:, rank]]
        weight = _CROWD_WEIGHT * np.isfinite(reach := squares[rows, edge])
        value, derivatives = super().score(squares)
        return (
            value + weight * np.where(weight, reach, 0),
            lambda: derivatives() + csr_array((weight, (rows, edge)), shape=squares.shape),
        )


class SupportVectors:
    """s² = -log(Σ αⱼ exp(-γ ‖x - xⱼ‖²)) / γ, with α from a one-class SVM and Σ α = 1.

    The logarithm keeps far rows apart where the kernel has fallen to zero.
    """

    def __init__(self, reference: Reference, used: np.ndarray, nu: float, gamma: float) -> None:
        rows = np.flatnonzero(used)
        self.gamma, self.weights = gamma, np.zeros(len(used))
        kernel = reference.among(rows)[:, rows]
        np.exp(np.multiply(kernel, -gamma, out=kernel), out=kernel)
        self.weights[rows], boundary = solve_svm(kernel, nu)
        self.boundary: float | None = float(-np.log(boundary) / gamma)

    def score(self, squares: np.ndarray) -> Scored:
        squares[:, self.weights == 0] = np.inf
        present = np.einsum("ij,j->i", np.isfinite(squares), self.weights)
        least = np.where(present > 0, squares.min(axis=1), 0)
        terms = np.exp(-self.gamma * (squares - least[:, None])) * self.weights
        total = np.maximum(np.einsum("ij->i", terms), 1e-300)
        value = least - np.log(total / np.maximum(present, 1e-300)) / self.gamma
        return np.maximum(value, 0), lambda: terms / total[:, None]
