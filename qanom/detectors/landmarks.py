"""Chooses landmarks from the rows' angles alone, so that all circuits are known before any shot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

from qanom.detectors.base import Detector
from qanom.identity import digest
from qanom.store import Document

LANDMARK_RULES = ("uniform", "kmeans", "disc")

# DISC clusters this share of the rows, and draws them half by distance and half evenly.
_CORESET_SHARE, _BY_DISTANCE = 0.1, 0.5
_MOST_CLUSTERED = 20_000


def remembered(
    detector: Detector, X: np.ndarray, facts: dict[str, Any], choose: Callable[..., dict[str, Any]]
) -> Document:
    """What `choose` makes of the training rows' angles and a generator.

    A run keeps it, since k-means may end elsewhere on another machine.
    """
    rows, facts = X[detector.training_rows_], facts | {"seed": int(detector.random_state)}

    def document() -> Document:
        rng = np.random.default_rng([detector.random_state, 3])
        return Document(facts, choose(detector._view_of(rows, 0), rng))

    key = digest([facts, detector._encoding_key()], rows)
    return detector.kernel_.lab.store.remember("choice", key, document)


def centroids(angles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of k-means. There are fewer where the rows have fewer distinct values."""
    from sklearn.cluster import KMeans

    angles = rng.permutation(angles)[: max(_MOST_CLUSTERED, 3 * count)]
    if len(distinct := np.unique(angles, axis=0)) <= count:
        return distinct
    return KMeans(count, random_state=rng.integers(2**32)).fit(angles).cluster_centers_


def disc_coreset(
    angles: np.ndarray, drawn: np.ndarray, n_centroids: int, rng: np.random.Generator
) -> np.ndarray:
    """Distance-based importance sampling (Hajibabaee et al., IEEE Access 9, 83579, 2021).

    The chance of each other row grows with its distance from the nearest of the `drawn` rows.
    """
    others = np.delete(angles, drawn, axis=0)
    distance = pairwise_distances_argmin_min(others, angles[drawn])[1] + 1e-300
    chance = (1 - _BY_DISTANCE) / len(others) + _BY_DISTANCE * distance / distance.sum()
    # At least two rows a centroid, which a tenth of a small table would not give.
    size = min(max(round(_CORESET_SHARE * len(angles)), 2 * n_centroids), len(others))
    return others[rng.choice(len(others), size, replace=False, p=chance)]
