"""A user's own feature map as a run remembers it, so that analysis does without its module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from qanom.core.identity import digest
from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap
from qanom.records import Points
from qanom.store import Document, Store


def is_built_in(feature_map: FeatureMap) -> bool:
    """Whether its name and settings are all that it takes to build it again."""
    kind = type(feature_map)
    return (
        kind.__module__.startswith("qanom.")
        and "name" in vars(kind)
        and not getattr(feature_map, "holds_own_parts", False)
    )


def describe_map(feature_map: FeatureMap, n_features: int) -> dict[str, Any] | None:
    """All that analysis asks of it at that width, as JSON. qanom's own maps need none."""
    if isinstance(feature_map, StoredFeatureMap):
        return feature_map.facts
    if is_built_in(feature_map):
        return None
    return {
        "identity": feature_map.identity(),
        "settings": list(feature_map.get_params(deep=False)),
        "scale": feature_map.scale,
        "n_features": n_features,
        "key": feature_map.preparation_key(n_features),
        "n_qubits": feature_map.n_qubits(n_features),
        "n_parameters": feature_map.n_parameters(n_features),
        "fixed_width": feature_map.fixed_width(),
        "sensitivity": float(feature_map.sensitivity()),
        "telling_bases": feature_map.telling_bases(),
        "needs_training": getattr(feature_map, "needs_training", False),
    }


@dataclass(eq=False, repr=False)
class StoredFeatureMap(FeatureMap):
    """It gives circuits the keys that the map itself would, but cannot build them."""

    facts: dict[str, Any]
    # As `--feature-map` takes it.
    import_name: str
    scale: float | str = 1.0

    @property
    def needs_training(self) -> bool:
        """If it does, the run's record of the weights describes the trained map."""
        return self.facts.get("needs_training", False)

    def refuse(self) -> NoReturn:
        raise QanomError(
            "This needs circuits of the run's own feature map, whose code is used only if you "
            f"name it. If you trust it, add: --feature-map {self.import_name}"
        )

    def identity(self) -> dict[str, Any]:
        return self.facts["identity"]

    def circuit(self, n_features: int, slot: str = "x") -> NoReturn:
        self.refuse()

    def parameters(self, angles: np.ndarray) -> NoReturn:
        self.refuse()

    def preparation_key(self, n_features: int) -> str:
        return self.facts["key"] if n_features == self.facts["n_features"] else self.refuse()

    def sensitivity(self) -> float:
        return self.facts["sensitivity"]

    def n_qubits(self, n_features: int) -> int:
        return self.facts["n_qubits"]

    def n_parameters(self, n_features: int) -> int:
        return self.facts["n_parameters"]

    def fixed_width(self) -> int | None:
        return self.facts["fixed_width"]

    def telling_bases(self) -> str:
        return self.facts["telling_bases"]


def symbol_values(feature_map: FeatureMap, points: Points, store: Store) -> np.ndarray:
    """For an exact kernel, which has no shots: a run keeps the values that a user's map gave."""
    if not isinstance(feature_map, StoredFeatureMap):
        values = feature_map.parameters(points.angles)
        if store.persistent and not is_built_in(feature_map):
            key = f"{feature_map.preparation_key(points.angles.shape[1])}-{digest([], points.keys)}"
            variables: Any = {
                "key": (("point",), points.keys),
                "value": (("point", "symbol"), values),
            }
            store.remember("values", key, lambda: Document({}, variables))
        return values
    values = np.full((len(points), feature_map.facts["n_parameters"]), np.nan)
    for record in store.records(f"values-{feature_map.facts['key']}"):
        _, wanted, held = np.intersect1d(points.keys, record["key"], True, return_indices=True)
        values[wanted] = record["value"][held]
    return feature_map.refuse() if np.isnan(values).any() else values
