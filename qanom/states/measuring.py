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
from qanom.mitigation.base import combine_variants
from qanom.protocols.base import Request
from qanom.protocols.local_bases import axes_of_values
from qanom.records import Cost, Shots
from qanom.samples import Samples
from qanom.shots.joining import concatenate
from qanom.shots.measurements import Measurements, Mitigated, Readout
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
    """The one place where qanom's own shots, which are integers, become `Measurements`."""
    width, protocol = request.n_qubits, request.protocol
    assert isinstance(protocol, PauliBases)
    n_settings = protocol.n_settings
    eigenvalues, found = list[np.ndarray](), []
    for block in request.blocks:
        corrected = block.confusion is not None and "readout" in request.mitigations
        correction = invert_confusion(block.confusion) if corrected else np.eye(2)  # type: ignore[arg-type]
        item, setting, outcome = _single_shots(block.shots)
        circuit = block.items[item] * n_settings + block.settings[setting]
        found.append(np.stack([circuit, outcome.astype(int), np.full(len(item), len(eigenvalues))]))
        eigenvalues.append(np.broadcast_to(np.array([1.0, -1.0]) @ correction, (width, 2)))
    circuit, outcome, calibration = np.hstack(found)
    # Sorted outcomes make a state's key the same however its shots were batched and stored.
    order = np.lexsort([outcome, circuit])
    (point, setting), outcome = np.divmod(circuit[order], n_settings), outcome[order]
    counts = np.bincount(point)
    where = point, np.arange(len(point)) - (np.cumsum(counts) - counts)[point]
    outcomes, taken, settings, calibrations = np.zeros((4, len(counts), counts.max()), int)
    outcomes[where], taken[where] = outcome, 1
    settings[where], calibrations[where] = setting, calibration[order]
    letters = axes_of_values(request.measurements.settings(n_settings)).argmax(axis=2)
    is_corrected = (np.array(eigenvalues) != [1, -1]).any()
    return replace(
        Measurements.of_integers(outcomes[..., None], width),
        counts=taken,
        bases=letters.astype(np.uint8)[settings],
        readout=Readout(np.array(eigenvalues), calibrations.astype(np.int32))
        if is_corrected
        else None,
    )


def _single_shots(shots: Shots) -> tuple[np.ndarray, ...]:
    """The item, the setting and the outcome of each."""
    if shots.form == "histogram":
        return tuple(index.repeat(shots.data[shots.data > 0]) for index in np.nonzero(shots.data))
    taken = np.arange(shots.data.shape[2]) < shots.counts[..., None]
    return *np.nonzero(taken)[:2], shots.data[taken]
