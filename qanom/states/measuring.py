"""From circuits and vectors to their shadows, through the plan and the store that serve rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qanom.acquisition.needs import Needs
from qanom.calibration.readout import invert_confusion
from qanom.errors import QanomError
from qanom.lab import Lab
from qanom.limits import check_memory
from qanom.measurements.packed import Measurements, Mitigated, Readout, padded
from qanom.mitigation.base import combine_variants
from qanom.protocols.base import Request
from qanom.protocols.local_bases import axes_of_values
from qanom.records import Cost
from qanom.samples import Samples
from qanom.shots.joining import concatenate
from qanom.states.amplitudes import AmplitudeBackend, simulated
from qanom.states.bases import PauliBases
from qanom.states.device_qubits import DeviceQubits
from qanom.states.preparations import Preparations
from qanom.states.shapes import Shape, shape_of


@dataclass(frozen=True)
class _Group:
    """The states of one shape, and their places among all."""

    lab: Lab
    samples: Samples
    places: list[int]

    def measurements(self, bases: PauliBases) -> list[Measurements]:
        """For each variant of the circuits."""
        every = replace(self.samples, of_sample=np.arange(len(self.samples.points)))
        requests = self.lab.requests(bases, every, every)
        return [_measurements_of(request)[self.samples.of_sample] for request in requests]


class Round:
    """Some states, whose circuits of all shapes are planned, checked and sent together."""

    def __init__(self, lab: Lab, bases: PauliBases, states: Preparations) -> None:
        size, backend, holder = len(states) * bases.shots, lab.backend, AmplitudeBackend()
        check_memory(8 * size * (states.n_qubits + 10), "Holding the shots", "Take fewer at once.")
        lab.check(bases)
        self.lab, self.bases, amplitudes = lab, bases, Shape(states.n_qubits, ())
        self.simulator = lab.with_backend(holder) if backend else replace(lab)
        found: dict[str, tuple[Shape, dict[int, list[float]]]] = {}
        for place, state in enumerate(states.states):
            is_array = isinstance(state, np.ndarray)
            if not is_array and (shaped := shape_of(state)):
                shape, values = shaped
            elif backend is not None and (backend.noisy or backend.scarce):
                what = "is given by its amplitudes" if is_array else "has a channel or a wide gate"
                raise QanomError(
                    f"State {place} {what}, so it needs a noiseless simulator. This backend takes "
                    "circuits of unitary gates on up to three qubits each."
                )
            else:
                shape, values = amplitudes, holder.hold(state if is_array else simulated(state))
            found.setdefault("" if shape is amplitudes else shape.key, (shape, {}))[1][place] = (
                values
            )
        self.names = states.names[0] if states.names else None
        self.groups = [
            _Group(
                lab if key else self.simulator,
                Samples.each_alone(shape, np.array(list(values.values()), float)),
                list(values),
            )
            for key, (shape, values) in found.items()
        ]
        shapes = [shape for key, (shape, _) in found.items() if key]
        self.device_qubits = DeviceQubits.chosen(lab, bases, shapes)
        self.circuits, self.arrays = map(self._needs, (lab, self.simulator))

    def _needs(self, lab: Lab) -> Needs:
        own = (group.samples for group in self.groups if group.lab is lab)
        return sum((lab.needs(self.bases, [(samples, samples)]) for samples in own), Needs())

    @property
    def cost(self) -> Cost:
        return self.lab.schedule(self.circuits).cost + self.simulator.schedule(self.arrays).cost

    def measure(self) -> Measurements:
        if self.device_qubits is not None:
            self.device_qubits.keep(self.lab.store)
        self.lab.measure(self.circuits, later=self.arrays)
        self.simulator.measure(self.arrays)
        order = np.argsort(np.concatenate([group.places for group in self.groups]))
        variants = zip(*(group.measurements(self.bases) for group in self.groups), strict=True)
        shots, *others = (
            replace(concatenate(parts)[order], names=self.names) for parts in variants
        )
        if not (techniques := self.lab.techniques(self.bases)):
            return shots
        combine = partial(combine_variants, techniques, with_bias=False)
        return replace(shots, mitigated=Mitigated(tuple(others), combine))


def _measurements_of(request: Request) -> Measurements:
    """Every point's shots as shadows, each with its bases and the calibration that it ran under."""
    width, protocol = request.n_qubits, request.protocol
    assert isinstance(protocol, PauliBases)
    n_settings = protocol.n_settings
    eigenvalues, circuits, rows = list[np.ndarray](), [], []
    for block in request.blocks:
        corrected = block.confusion is not None and "readout" in request.mitigations
        correction = invert_confusion(block.confusion) if corrected else np.eye(2)  # type: ignore[arg-type]
        shots = (
            block.shots if block.shots.form == "outcomes" else Measurements.of_counts(block.shots)
        )
        item, setting, _ = np.nonzero(shots.taken)
        circuits.append(block.items[item] * n_settings + block.settings[setting])
        rows.append(shots.packed[shots.taken])
        eigenvalues.append(np.broadcast_to(np.array([1.0, -1.0]) @ correction, (width, 2)))
    circuit, packed = np.concatenate(circuits), np.concatenate(rows)
    calibration = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    # Sorted outcomes make a state's key the same however its shots were batched and stored.
    order = np.lexsort([*packed.T[::-1], circuit])
    point, setting = np.divmod(circuit[order], n_settings)
    by_point = partial(padded, counts=np.bincount(point))
    letters = axes_of_values(request.measurements.settings(n_settings)).argmax(axis=2)
    is_corrected = (np.array(eigenvalues) != [1, -1]).any()
    return Measurements(
        by_point(packed[order])[:, :, None],
        width,
        by_point(np.ones(len(point), int)),
        letters.astype(np.uint8)[by_point(setting)],
        readout=Readout(np.array(eigenvalues), by_point(calibration[order]))
        if is_corrected
        else None,
    )
