"""From circuits and vectors to their shadows, through the plan and the store that serve rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from qanom.backends import Backend
from qanom.core.identity import digest
from qanom.core.limits import check_memory
from qanom.errors import QanomError
from qanom.lab.measuring import Lab
from qanom.lab.needs import Needs
from qanom.lab.samples import Samples
from qanom.measurements.packed import EIGENVALUES, Measurements, Mitigated, Readout, padded
from qanom.mitigation.base import combine_variants
from qanom.protocols.base import Request
from qanom.protocols.local_bases import axes_of_values
from qanom.records import Cost
from qanom.shots.joining import concatenate
from qanom.states.amplitudes import AmplitudeBackend
from qanom.states.bases import PauliBases, StateBases
from qanom.states.preparations import Preparation, Preparations
from qanom.states.shapes import JoinedShape, Shape
from qanom.store import Document


@dataclass(frozen=True)
class _Group:
    """The circuits of one shape, and their places among all."""

    lab: Lab
    samples: Samples
    places: np.ndarray

    def measurements(self, bases: StateBases) -> list[Measurements]:
        """For each variant of the circuits."""
        every = replace(self.samples, of_sample=np.arange(len(self.samples.points)))
        requests = self.lab.requests(bases, every, every)
        return [_measurements_of(request)[self.samples.of_sample] for request in requests]


class Round:
    """Circuits of all shapes, which are planned, checked and sent together.

    Args:
        items: For each circuit, the position of its state, or those of its two: (item, 1 or 2).
        joined: How a `JoinedShape` makes one circuit of two states.
    """

    def __init__(
        self,
        lab: Lab,
        bases: StateBases,
        states: Preparations,
        items: np.ndarray,
        joined: str | None = None,
    ) -> None:
        size, backend, holder = items.size * bases.shots, lab.backend, AmplitudeBackend()
        each = 80 + (1 if joined else 8 * states.n_qubits)
        check_memory(each * size, "Holding the shots", "Take fewer states at once.")
        lab.check(bases)
        _check_circuits(states, backend, joined)
        self.lab, self.bases, self.groups = lab, bases, list[_Group]()
        self.simulator = lab.with_backend(holder) if backend else replace(lab)
        self.names = states.names[0] if states.names and not joined else None

        # Circuits are grouped by shape. States without one are held by the amplitude simulator.
        kinds = np.array([state.shape.key if state.shape else "" for state in states])[items]
        kinds[(kinds == "").any(axis=1)] = ""  # in a pair, both states are held or neither
        # Cantor's numbering of pairs gives each pair of repetitions shots of its own.
        i, j = states.repetitions[items[:, [0, -1]]].T
        repetitions = (i + j - 2) * (i + j - 1) // 2 + j if joined else i
        _, first, group = np.unique(kinds, True, True, axis=0)
        for number in np.argsort(first):
            places, is_held = np.flatnonzero(group == number), not kinds[first[number], 0]
            sides = [[states.listed[index] for index in side] for side in items[places].T]
            if is_held:
                holder.states |= {tuple(s.hash): s.amplitudes for side in sides for s in side}
            shape, values = _template(sides, is_held, joined)
            samples = Samples.of(shape, values, repetitions[places])
            self.groups.append(_Group(self.simulator if is_held else lab, samples, places))
        shapes: list[Any] = [g.samples.feature_map for g in self.groups if g.lab is lab]
        self.qubits_key = _hold_to_one_set_of_qubits(lab, bases, shapes)
        self.circuits, self.arrays = map(self._needs, (lab, self.simulator))

    def _needs(self, lab: Lab) -> Needs:
        own = (group.samples for group in self.groups if group.lab is lab)
        return sum((lab.needs(self.bases, [(samples, samples)]) for samples in own), Needs())

    @property
    def cost(self) -> Cost:
        return self.lab.schedule(self.circuits).cost + self.simulator.schedule(self.arrays).cost

    @property
    def lacking(self) -> int:
        """The states' own circuits and shots that are neither stored nor on their way, added up."""
        extras = (extra.cost for extra in self.lab.schedule(self.circuits).calibrations)
        cost, beside = self.cost, sum(extras, Cost())
        return cost.circuits + cost.shots - beside.circuits - beside.shots

    def send(self) -> None:
        if self.qubits_key is not None:
            record = Document({"measured": list(map(list, self.bases.measured_on or ()))})
            self.lab.store.remember("qubits", self.qubits_key, lambda: record)
        self.lab.measure(self.circuits, later=self.arrays)
        self.simulator.measure(self.arrays)

    def measure(self) -> Measurements:
        self.send()
        order = np.argsort(np.concatenate([group.places for group in self.groups]))
        variants = zip(*(group.measurements(self.bases) for group in self.groups), strict=True)
        shots, *others = (
            replace(concatenate(parts)[order], names=self.names) for parts in variants
        )
        if not (techniques := self.lab.techniques(self.bases)):
            return shots
        combine = partial(combine_variants, techniques, with_bias=False)
        return replace(shots, mitigated=Mitigated(tuple(others), combine))


def _hold_to_one_set_of_qubits(lab: Lab, bases: StateBases, shapes: list[Shape]) -> str | None:
    """Each qubit of a device has errors of its own, so all shapes run on those of a store's first.

    It sets `bases.measured_on`, and gives the key under which the store keeps them. That is None if
    the backend has no qubits to choose from.
    """
    if (backend := lab.backend) is None or not shapes:
        return None

    def qubits_of(shape: Shape) -> list[list[str]] | None:
        return backend.placement(bases.template(shape, shape.n_features)).get("measured")

    first, key = shapes[0], digest([backend.identity(), shapes[0].width])
    if record := lab.store.record("qubits", key):
        measured = record.description["measured"]
    else:
        # Later shapes may need couplers that the first does not, unless it has run already.
        experiment = lab.experiments(bases, first, first.n_features)[0]
        suits = first.is_connected or experiment.is_begun
        measured = qubits_of(first if suits else first.chain())
    if measured is None:
        return None
    bases.measured_on = tuple(map(tuple, measured))
    if any(qubits_of(shape) != measured for shape in shapes):
        raise QanomError(
            "This backend object has run such circuits on other qubits, for another store. "
            "Give the detector a backend of its own."
        )
    return key


def _check_circuits(states: Preparations, backend: Backend | None, joined: str | None) -> None:
    for state in (state for state in states if state.shape is None):
        is_array = isinstance(state.given, np.ndarray)
        what = "is given by its amplitudes" if is_array else "has a channel or a wide gate"
        if joined == "inversion":
            raise QanomError(
                f"{state.name} {what}, so the inversion test cannot undo it. Take the swap test."
            )
        if backend is not None and (backend.noisy or backend.scarce):
            raise QanomError(
                f"{state.name} {what}, so it needs a noiseless simulator. This backend takes "
                "circuits of unitary gates on up to three qubits each."
            )


def _template(
    sides: list[list[Preparation]], is_held: bool, joined: str | None
) -> tuple[Shape, np.ndarray]:
    """The shape that some states, or pairs of states, share, and the angles of each."""
    shapes = [(not is_held and side[0].shape) or Shape(side[0].width, ()) for side in sides]
    values = [np.array([s.hash if is_held else s.angles for s in side], float) for side in sides]
    if not joined:
        return shapes[0], values[0]
    shape = JoinedShape(joined, *shapes)
    return shape, shape.angles_of(*values)


def _measurements_of(request: Request) -> Measurements:
    """Every point's single shots, each with its bases and the calibration that it ran under."""
    protocol = request.protocol
    assert isinstance(protocol, StateBases)
    n_settings, plain = protocol.n_settings, np.tile(EIGENVALUES, (request.n_qubits, 1))
    eigenvalues, circuits, rows = [], [], []
    for block in request.blocks:
        shots, correction = block.shots, request.readout_correction(block)
        if shots.form != "outcomes":
            shots = Measurements.of_counts(shots)
        item, setting, _ = np.nonzero(shots.taken)
        circuits.append(block.items[item] * n_settings + block.settings[setting])
        rows.append(shots.packed[shots.taken])
        eigenvalues.append(plain if correction is None else EIGENVALUES @ correction)
    circuit, packed = np.concatenate(circuits), np.concatenate(rows)
    # Sorted outcomes make a state's key the same however its shots were batched and stored.
    order = np.lexsort([*packed.T[::-1], circuit])
    point, setting = np.divmod(circuit[order], n_settings)
    by_point = partial(padded, counts=np.bincount(point))
    bases = readout = None
    if isinstance(protocol, PauliBases):
        letters = axes_of_values(request.measurements.settings(n_settings)).argmax(axis=2)
        bases = letters.astype(np.uint8)[by_point(setting)]
    if (np.array(eigenvalues) != plain).any():
        block_of_shot = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
        readout = Readout(np.array(eigenvalues), by_point(block_of_shot[order]))
    packed, counts = by_point(packed[order])[:, :, None], by_point(np.ones(len(point), int))
    return Measurements(packed, request.n_qubits, counts, bases, readout=readout)
