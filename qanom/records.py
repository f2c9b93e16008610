"""The plain records that pass between layers. Work is arrays, never an object a circuit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qanom.core.estimates import Cost as Cost
from qanom.core.estimates import Estimate as Estimate
from qanom.core.identity import digest, mix, point_keys
from qanom.measurements import Counts, Measurements

if TYPE_CHECKING:
    import cirq

MEASUREMENT_KEY = "m"
UNITARY_DIMENSIONS = ("setting", "qubit", "matrix_row", "matrix_column")

Form = Literal["outcomes", "histogram", "tally"]
# What a rectangle of circuits gave.
Shots = Measurements | Counts


def symbol_names(slot: str, count: int) -> tuple[str, ...]:
    """Symbols of a slot: "x" is the left point, "y" the right point and "u" the setting."""
    return tuple(f"{slot}{index}" for index in range(count))


def slots_of(lanes: np.ndarray) -> np.ndarray:
    """Each item's turn on its lane. Items with the same turn run side by side."""
    order, sizes = np.argsort(lanes, kind="stable"), np.bincount(lanes)
    slots = np.empty(len(lanes), int)
    slots[order] = np.arange(len(lanes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return slots


@dataclass(frozen=True)
class Points:
    """Distinct rows of feature-map angles, sorted by key, and which repetition each one is."""

    angles: np.ndarray
    keys: np.ndarray
    repetitions: np.ndarray

    @classmethod
    def distinct(
        cls, angles: np.ndarray, repetitions: np.ndarray | None = None
    ) -> tuple[Points, np.ndarray]:
        """The distinct points among `angles`, and the point of each row."""
        repetitions = np.zeros(len(angles), int) if repetitions is None else repetitions
        keys, first, point_of_row = np.unique(
            point_keys(angles, repetitions), return_index=True, return_inverse=True
        )
        return cls(angles[first], keys, repetitions[first]), point_of_row

    def __getitem__(self, which: np.ndarray) -> Points:
        return Points(self.angles[which], self.keys[which], self.repetitions[which])

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Plan:
    """A rectangle of circuits: every item under every setting.

    An item is one point, or a pair of points when `right` is given. `left` and `right` index
    `points`. Protocols without settings have the one setting 0. `shots` is one number, or an
    array (item, setting) with each circuit's own.
    """

    points: Points
    left: np.ndarray
    right: np.ndarray | None
    settings: np.ndarray
    shots: int | np.ndarray

    @cached_property
    def keys(self) -> np.ndarray:
        keys = self.points.keys
        return keys[self.left] if self.right is None else mix(keys[self.left], keys[self.right])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.settings)

    @property
    def n_circuits(self) -> int:
        return len(self.left) * len(self.settings)

    def subset(
        self, items: np.ndarray | slice, settings: np.ndarray, shots: int | np.ndarray
    ) -> Plan:
        """The plan of some items, holding only the points that they use."""
        sides = [side[items] for side in (self.left, self.right) if side is not None]
        used = np.zeros(len(self.points), bool)
        for side in sides:
            used[side] = True
        position = np.cumsum(used) - 1
        right = position[sides[1]] if self.right is not None else None
        return Plan(self.points[used], position[sides[0]], right, settings, shots)


@dataclass(frozen=True, eq=False)
class Gate:
    """U(t) = Σₖ exp(iπ t turns[k]) parts[k], where t is a slot's symbol, or 0 without a slot."""

    qubits: tuple[int, ...]
    slot: str
    symbol: int
    turns: np.ndarray
    parts: np.ndarray


@dataclass(frozen=True, eq=False)
class GateList:
    """A template's circuit as plain arrays, which the fast simulator runs without Cirq."""

    n_qubits: int
    gates: tuple[Gate, ...]
    measured: tuple[int, ...]


@dataclass(frozen=True)
class Variant:
    """Another form of every circuit, such as a folded one. Its shots are stored on their own.

    `identity` tells it from the others, as JSON. It is empty for the circuit as it is. `rewrite`
    takes the symbolic circuit, and keeps its symbols and its measurement. `native` takes a
    device's compiled gates in their moments, and what it gives is run as it is.
    """

    identity: Mapping[str, Any] = field(default_factory=dict)
    rewrite: Callable[[cirq.Circuit], cirq.Circuit] | None = None
    native: Callable[[cirq.Circuit], cirq.Circuit] | None = None


@dataclass(frozen=True, eq=False)
class Template:
    """One symbolic circuit on `LineQubit.range(n_qubits)` that stands for all of a protocol's.

    It ends in one measurement of `n_measured` qubits under `MEASUREMENT_KEY`, whose first qubit
    is qubit 0 of its shots. Its symbols are `symbol_names(slot, n_symbols[slot])`.
    """

    key: str
    source: cirq.Circuit | Callable[[], cirq.Circuit]
    n_qubits: int
    n_measured: int
    n_symbols: Mapping[str, int]
    # For a readout calibration: the template whose measured qubits it must be placed on.
    placed_as: Template | None = None
    # How an ideal simulator may draw the protocol's tally without drawing each shot.
    law: FidelityLaw | None = None
    # The circuit's gates, where a run has stored them.
    lowered: GateList | None = None
    # How it differs from the protocol's own circuit.
    variants: tuple[Variant, ...] = ()
    # It comes from qanom's code alone, so its key says all about it.
    stock: bool = False
    # The device's qubits, by name and lane, on which its qubits must be measured.
    measured_on: tuple[tuple[str, ...], ...] | None = None

    @cached_property
    def circuit(self) -> cirq.Circuit:
        """Built on first use, because that imports Cirq."""
        return self.source() if callable(self.source) else self.source

    @property
    def n_twirls(self) -> int:
        """Setting s runs under twirl s modulo this."""
        return max((variant.identity.get("twirls", 1) for variant in self.variants), default=1)

    @property
    def n_shares(self) -> int:
        """The settings that stand for each of the protocol's own, and share its shots."""
        return 1 if any("dealt" in variant.identity for variant in self.variants) else self.n_twirls

    @property
    def rewrites_native_gates(self) -> bool:
        return any(variant.native for variant in self.variants)

    @property
    def keeps_gates(self) -> bool:
        """Whether it has gates that undo each other, which a vendor's compiler must leave in."""
        return any(variant.native and "twirls" not in variant.identity for variant in self.variants)

    def varied(self, variant: Variant) -> Template:
        if not variant.identity:
            return self
        return replace(
            self,
            key=digest([self.key, dict(variant.identity)]),
            source=partial(_rewritten, self, variant),
            law=None,
            lowered=None,
            stock=False,
            variants=(*self.variants, variant),
        )

    @property
    def symbols(self) -> tuple[str, ...]:
        return sum((symbol_names(slot, self.n_symbols.get(slot, 0)) for slot in "xyu"), ())


def _rewritten(template: Template, variant: Variant) -> cirq.Circuit:
    return variant.rewrite(template.circuit.copy()) if variant.rewrite else template.circuit


@dataclass(frozen=True)
class FidelityLaw:
    """On an ideal device, a pair's tally has probability `offset + slope * fidelity` a shot."""

    preparation: Template
    offset: float
    slope: float


@dataclass(frozen=True)
class Job:
    """One bounded request to a backend: a template swept over items and settings.

    `points` and `settings` hold rows of symbol values. Circuit (i, u) takes its "x" symbols from
    `points[left[i]]`, "y" from `points[right[i]]` and "u" from `settings[u]`. A simulator seeds it
    with `seeds[i, u]` and draws the shots numbered from `first_shot`.
    """

    template: Template
    points: np.ndarray
    left: np.ndarray
    right: np.ndarray | None
    settings: np.ndarray
    seeds: np.ndarray
    shots: int
    first_shot: int = 0
    # The form that will be kept. A backend may always answer with outcomes instead.
    form: Form = "outcomes"
    # Stored before the job is submitted, and never used for another.
    id: str = ""
    # Each circuit's twirl, which broadcasts to (item, setting). Twirl 0 changes nothing.
    twirls: np.ndarray | None = None
    # The lane of each item. By default item i runs on lane i modulo their number.
    lanes: np.ndarray | None = None
    # Calibration circuits with the same shots, which a placed backend runs along with these.
    riders: tuple[Job, ...] = ()
    # `Backend.placement` as it was when the job was sent. A later calibration may favour others.
    placed: Mapping[str, Any] | None = None
    # The device time after which the service is to end it, where it takes such a limit.
    allowed_seconds: float | None = None
    # The handle of the part that the service has accepted. Only the rest is to be sent.
    begun: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.settings)

    def lanes_among(self, n_lanes: int) -> np.ndarray:
        return np.arange(len(self.left)) % n_lanes if self.lanes is None else self.lanes

    def parameter_table(self) -> np.ndarray:
        """One row a circuit, item-major, with a column for each of `template.symbols`."""
        n_items, n_settings = self.shape
        sides = [side for side in (self.left, self.right) if side is not None]
        columns = [np.repeat(self.points[side], n_settings, axis=0) for side in sides]
        return np.hstack([*columns, np.tile(self.settings, (n_items, 1))])


@dataclass(frozen=True)
class Result:
    """A backend's answer to a job."""

    shots: Shots
    # Whether outcomes stand in the order in which they were taken. Some samplers sort them.
    ordered: bool
    # JSON-able facts that are stored with the shots, such as the placement.
    details: Mapping[str, Any] = field(default_factory=dict)
    # The shots of each of the job's riders.
    riders: tuple[Shots, ...] = ()
    # Why some circuits have no shots, if only part of the job failed.
    failure: str | None = None
    # Whether that is because it was cancelled.
    cancelled: bool = False


@dataclass(frozen=True)
class Block:
    """Shots for some of a plan's circuits, by position in the plan, under one calibration."""

    items: np.ndarray
    settings: np.ndarray
    shots: Shots
    # (measured qubit, read, prepared) probabilities, where readout was calibrated.
    confusion: np.ndarray | None = None
    # Where there were several lanes: this one's outcomes (1, setting, shot) for a row of zeros.
    reference: Measurements | None = None
    # From those, for a projected kernel: the scale (qubit) and the offset (setting, qubit) that
    # this lane's gates give to ⟨Z⟩.
    response: tuple[np.ndarray, np.ndarray] | None = None
    # In a redraw of the calibration: the standard errors by which to move what `reference` shows.
    reference_error: float = 0.0
