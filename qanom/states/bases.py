"""The bases in which qanom measures a state. All states share them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qanom.core.identity import mix
from qanom.core.limits import MAX_SETTINGS
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.protocols.base import Request, SampledProtocol
from qanom.protocols.local_bases import LocalBasisProtocol, values_of_axes
from qanom.protocols.randomized.designs import ternary_vectors
from qanom.records import Estimate, Plan, Points, Template
from qanom.states.regions import Region, Regions
from qanom.store import Store

_MOST_GENERATORS = 7
# On more qubits, an array leaves few shots for its first setting, XX…X, which shows a GHZ state's
# sign. That setting then gets 1 / 32 of the shots more.
_WIDEST_EVEN = 32


@dataclass(eq=False, repr=False)
class StateBases(SampledProtocol):
    """How a state's circuit is measured. The shots are read as `Measurements`, and not here.

    Args:
        shots: Of a state, over all settings.
        measured_on: A device's qubits for each lane, on which circuits of all shapes then end.
    """

    mitigations = ("readout",)

    shots: int
    measured_on: tuple[tuple[str, ...], ...] | None = field(default=None, kw_only=True)

    def template(self, feature_map: FeatureMap, n_features: int) -> Template:
        return replace(super().template(feature_map, n_features), measured_on=self.measured_on)

    def estimate(self, request: Request) -> Estimate:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class PauliBases(StateBases, LocalBasisProtocol):
    """A state's shots, dealt as evenly as they can be over some settings.

    Args:
        code: An orthogonal array: for each qubit, its number among the vectors of a ternary space
            with `dimension` coordinates. A setting is a vector too, and their inner product is
            the qubit's basis. Without a code, every shot has random bases of its own.
        dimension: There are 3 to this many settings.
    """

    code: tuple[int, ...] = ()
    dimension: int = 0

    def __post_init__(self) -> None:
        self.name = "pauli"  # type: ignore[misc]  # on the class, it would be offered for rows

    @classmethod
    def for_kernel(cls, kernel: str, regions: Regions, shots: int) -> PauliBases:
        """The smallest array that shows every Pauli string of every region equally often.

        It also covers the default regions, so that a narrower choice needs no other shots.
        """
        wanted = regions.listed + Regions.of(regions.n_qubits).listed
        for dimension in range(1, _MOST_GENERATORS + 1) if kernel == "marginals" else ():
            if 3**dimension <= shots and (code := _code(wanted, regions.n_qubits, dimension)):
                return cls(shots, code, dimension)
        if shots > MAX_SETTINGS:
            raise QanomError(f"Here each shot is a circuit, so take at most {MAX_SETTINGS:,}.")
        return cls(shots)

    def others_in(self, store: Store, regions: Regions) -> list[PauliBases]:
        """The store's other designs that show every string of the regions, with as many shots."""
        stored = (store.description(n)["protocol"] for n in store.names("records", "experiment-"))
        found = {(tuple(p["code"]), p["dimension"]) for p in stored if p["name"] == "pauli-bases"}
        return [
            PauliBases(self.shots, code, dimension)
            for code, dimension in sorted(found - {(self.code, self.dimension)})
            if (len(code) == regions.n_qubits if code else self.shots <= MAX_SETTINGS)
            if not code or _code(regions.listed, len(code), dimension, code)
        ]

    def identity(self) -> dict[str, Any]:
        return {"name": "pauli-bases", "version": 1, "code": self.code, "dimension": self.dimension}

    @property
    def n_settings(self) -> int:
        return min(3**self.dimension, self.shots) if self.code else self.shots

    def plan(self, points: Points, left: np.ndarray, right: np.ndarray | None = None) -> Plan:
        spare = self.shots - self.n_settings if len(self.code) > _WIDEST_EVEN else 0
        extra = min(self.shots // _WIDEST_EVEN, spare)
        each, more = divmod(self.shots - extra, self.n_settings)
        shots = np.tile(each + (self.setting_numbers() < more), (len(left), 1))
        shots[:, 0] += extra
        return replace(super().plan(points, left), shots=shots if more or extra else each)

    def setting_values(self, n_qubits: int, count: int, seed: int) -> np.ndarray:
        if self.code:
            vectors = ternary_vectors(self.dimension)
            letters = vectors[:count] @ vectors[list(self.code)].T % 3
        else:
            letters = mix(mix(seed, np.arange(count))[:, None], np.arange(n_qubits)) % 3
        return values_of_axes(np.eye(3)[letters])


@dataclass(eq=False, repr=False)
class ZBasis(StateBases):
    """Measures every qubit of a circuit as it is."""

    def __post_init__(self) -> None:
        self.name = "bell, swap or inversion"  # type: ignore[misc]

    def identity(self) -> dict[str, Any]:
        return {"name": "z-basis", "version": 1}

    def _layout(self, feature_map: FeatureMap, n_features: int) -> tuple[Any, list[Any]]:
        import cirq

        qubits = cirq.LineQubit.range(feature_map.n_qubits(n_features))
        return feature_map.circuit(n_features), qubits


def _code(
    regions: list[Region], n_qubits: int, dimension: int, given: tuple[int, ...] = ()
) -> tuple[int, ...]:
    """Qubit by qubit, the first vector that leaves those of each region independent, if any.

    k vectors are independent if a share 3^-k of all vectors is orthogonal to each of them.
    With a `given` code, only its own vectors are tried.
    """
    vectors = ternary_vectors(dimension)
    orthogonal, code = (vectors @ vectors.T % 3 == 0).astype(np.float32), list[int]()
    for qubit in range(n_qubits):
        earlier = [()] + [sorted(region)[:-1] for region in regions if max(region) == qubit]
        so_far = np.array(
            [orthogonal[[code[q] for q in others]].prod(axis=0) for others in earlier]
        )
        fits = (3 * so_far @ orthogonal == so_far.sum(axis=1, keepdims=True)).all(axis=0)
        code.append(given[qubit] if given else int(fits.argmax()))
        if not fits[code[-1]]:
            return ()
    return tuple(code)
