"""A simple noise model, for studies of how results degrade."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.rehearsal import RehearsalBackend, misreading
from qanom.devices import compilation
from qanom.errors import QanomError
from qanom.records import Template

if TYPE_CHECKING:
    import cirq


Readout = float | Sequence[float]

# About the ratio of one-qubit to two-qubit gate errors on today's devices.
_PULSE_SHARE = 0.1


class NoisyBackend(RehearsalBackend):
    """Fully connected qubits with CZ gates, and the noise that you set.

    Args:
        depolarizing: The Pauli error of a two-qubit gate. A one-qubit pulse has a tenth of it.
        readout_error: One rate, or a pair: reading 1 for 0, and reading 0 for 1. A mapping from
            qubit numbers, or a list of pairs, gives each qubit its own and leaves the rest exact.
        over_rotation: The share by which every pulse and every CZ turns too far.
        idle_dephasing: The phase, in radians, that a qubit gathers in each layer of gates that it
            waits through. It is a steady detuning, the part of dephasing that an echo can undo.
        drift_phase: A phase, in radians, on both qubits after each CZ. Like real drift it leaves
            the backend's identity as it is, so it can set in between training and scoring.
        drift_tilt: A rotation about Y before readout, in radians. It too is drift.

    Example:
        >>> NoisyBackend(drift_phase=0.03).identity() == NoisyBackend().identity()
        True
    """

    name = "noisy"

    def __init__(
        self,
        depolarizing: float = 0.005,
        readout_error: Readout | Mapping[int, Readout] | Sequence[Sequence[float]] = 0.01,
        over_rotation: float = 0.0,
        idle_dephasing: float = 0.0,
        drift_phase: float = 0.0,
        drift_tilt: float = 0.0,
    ) -> None:
        super().__init__()
        self.over_rotation = _within("over_rotation", over_rotation, -1, 1)
        self.idle_dephasing = _within("idle_dephasing", idle_dephasing, -np.pi, np.pi)
        self.drift_phase = _within("drift_phase", drift_phase, -np.pi, np.pi)
        self.drift_tilt = _within("drift_tilt", drift_tilt, -np.pi, np.pi)
        self.depolarizing = _within("depolarizing", depolarizing, 0, 1)
        # A drifted device's shots have an age, so that they can be measured anew.
        self.reproducible = not (self.drift_phase or self.drift_tilt)
        listed = isinstance(readout_error, Sequence | np.ndarray) and not all(
            map(np.isscalar, readout_error)
        )
        own: Any = dict(enumerate(readout_error)) if listed else readout_error  # type: ignore[arg-type]
        self._readout, self._readout_of_qubit = (0.0, 0.0), {}
        if isinstance(own, Mapping):
            self._readout_of_qubit = {int(qubit): _pair(own[qubit]) for qubit in own}
        else:
            self._readout = _pair(own)

    def identity(self) -> dict[str, Any]:
        own = {str(qubit): list(pair) for qubit, pair in self._readout_of_qubit.items()}
        coherent = {"over_rotation": self.over_rotation, "idle_dephasing": self.idle_dephasing}
        return {
            "name": self.name,
            "depolarizing": self.depolarizing,
            "readout_error": own or list(self._readout),
        } | {name: value for name, value in coherent.items() if value}

    @property
    def twirls_by_default(self) -> bool:
        return bool(self.over_rotation or self.idle_dephasing)

    def forecast(self, template: Template) -> dict[str, Any]:
        program = self.program(template)
        gates = [self._gate_error(op) for op in program.gates.all_operations()]
        readout = [np.mean(self._readout_error(qubit)) for qubit in program.measured_qubits(0)]
        return program.forecast() | {"fidelity": float(np.prod(1 - np.array(gates + readout)))}

    def _load_target(self) -> compilation.Target:
        return compilation.Target()

    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        import cirq

        *moments, (measurement,) = circuit
        qubits, noisy = circuit.all_qubits(), []
        for moment in moments:
            for op in moment:
                noisy += [op] if compilation.is_virtual(op) else [op, *self._errors_of(op)]
            if self.idle_dephasing and not all(map(compilation.is_virtual, moment)):
                noisy += cirq.rz(self.idle_dephasing).on_each(sorted(qubits - moment.qubits))
        for qubit in measurement.qubits:
            if self.drift_tilt:
                noisy.append(cirq.ry(self.drift_tilt).on(qubit))
            noisy.append(misreading(*self._readout_error(qubit)).on(qubit))
        return cirq.Circuit(noisy, cirq.Moment(measurement))

    def _errors_of(self, op: cirq.Operation) -> Iterator[cirq.Operation]:
        import cirq

        if self.over_rotation and len(op.qubits) == 2:
            yield cirq.CZ(*op.qubits) ** self.over_rotation
        elif self.over_rotation:
            gate: Any = op.gate
            if not isinstance(gate, cirq.PhasedXZGate):
                gate = cirq.PhasedXZGate.from_matrix(cirq.unitary(op))
            # The axis as it lies after the gate's own turn about Z.
            axis = gate.axis_phase_exponent + gate.z_exponent
            excess = gate.x_exponent * self.over_rotation
            yield cirq.PhasedXPowGate(phase_exponent=axis, exponent=excess).on(*op.qubits)
        if self.drift_phase and len(op.qubits) == 2:
            yield from cirq.rz(self.drift_phase).on_each(op.qubits)
        if error := self._gate_error(op):
            yield cirq.depolarize(error, len(op.qubits)).on(*op.qubits)

    def _gate_error(self, op: cirq.Operation) -> float:
        share = 1.0 if len(op.qubits) == 2 else 0.0 if compilation.is_virtual(op) else _PULSE_SHARE
        return share * self.depolarizing

    def _readout_error(self, qubit: Any) -> tuple[float, float]:
        return self._readout_of_qubit.get(qubit.x, self._readout)


def _within(name: str, value: Any, least: float, most: float) -> float:
    if not (isinstance(value, numbers.Real) and least <= float(value) <= most):
        raise QanomError(f"{name} must be a number from {least:.3g} to {most:.3g}, not {value!r}.")
    return float(value)


def _pair(value: Any) -> tuple[float, float]:
    rates = [value] * 2 if np.isscalar(value) or value is None else list(value)
    if len(rates) != 2:
        raise QanomError(f"readout_error must be one rate or a pair of rates, not {value!r}.")
    return _within("readout_error", rates[0], 0, 1), _within("readout_error", rates[1], 0, 1)
