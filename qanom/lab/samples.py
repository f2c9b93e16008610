"""What is measured. Rows become samples through a feature map, and circuits through their shape."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qanom.feature_maps import FeatureMap
from qanom.records import Points


class Repeated(NamedTuple):
    """Rows that are measured once more, in circuits of their own. Repetitions count from 1."""

    rows: np.ndarray
    repetitions: np.ndarray


@dataclass(frozen=True)
class Samples:
    """One symbolic circuit, and for each sample the point that gives it values.

    A point is known by its values and its repetition. Samples with the same point share its shots.
    """

    feature_map: FeatureMap
    points: Points
    of_sample: np.ndarray

    @classmethod
    def of(
        cls, feature_map: FeatureMap, values: np.ndarray, repetitions: np.ndarray | None = None
    ) -> Samples:
        return cls(feature_map, *Points.distinct(values, repetitions))

    def __len__(self) -> int:
        return len(self.of_sample)

    def __getitem__(self, which: slice | np.ndarray) -> Samples:
        return replace(self, of_sample=self.of_sample[which])

    @property
    def n_features(self) -> int:
        return self.points.angles.shape[1]

    @property
    def n_qubits(self) -> int:
        return self.feature_map.n_qubits(self.n_features)
