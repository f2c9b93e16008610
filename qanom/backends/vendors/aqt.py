"""AQT's Cirq samplers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.charges import Footprint
from qanom.backends.placed import once_a_template
from qanom.backends.retries import one_line
from qanom.backends.sampler import SamplerBackend
from qanom.backends.service import require
from qanom.backends.sweeps import Sweep, bits_of
from qanom.devices import compilation
from qanom.errors import JobFailedError, QanomError
from qanom.records import Form, Template

if TYPE_CHECKING:
    import cirq

# From the schema of AQT's API.
_MOST_SHOTS, _MOST_GATES, _MOST_QUBITS = 2000, 2000, 31


class AQTBackend(SamplerBackend):
    """What `SamplerBackend` gives for AQT's sampler: its gates and angles, on its first ions.

    That sampler drops all results if one job fails, so it gets one circuit at a time.
    """

    samplers_of = ("cirq_aqt.",)
    # AQT charges for each circuit.
    twirls_by_default = False

    def __init__(self, sampler: Any, **options: Any) -> None:
        local = isinstance(sampler, require("cirq_aqt", "aqt").AQTSamplerLocalSimulator)
        noisy = not getattr(sampler, "simulate_ideal", False)
        gateset = require("cirq_aqt.aqt_target_gateset", "aqt").AQTTargetGateset()
        usual: dict[str, Any] = {"paid": not local, "noisy": noisy, "calibrates": noisy}
        own = {"device": None, "gateset": gateset, "max_circuits": 100 if local else 1}
        given = {name: value for name, value in options.items() if value is not None}
        super().__init__(sampler, **usual | given | own)
        self._identity |= {} if noisy else {"ideal": True}

    def check(self, template: Template, shots: int, form: Form) -> None:
        footprint = self.footprint(template)
        n_gates = footprint.one_qubit_gates + footprint.two_qubit_gates
        if n_gates >= _MOST_GATES or template.n_qubits > _MOST_QUBITS:
            raise QanomError(
                f"The circuit has {n_gates:,} gates on {template.n_qubits} qubits, and AQT takes "
                f"{_MOST_GATES:,} on {_MOST_QUBITS}. Use fewer qubits or layers."
            )

    @once_a_template
    def footprint(self, template: Template) -> Footprint:
        program = self.program(template)
        # At this value a swept XX takes the most gates.
        circuit = _native(program, np.full(len(program.swept_symbols), 0.7))
        return Footprint.of(len(gate.qubits) for gate in circuit.all_operations())

    def max_shots_per_circuit(self) -> int:
        return _MOST_SHOTS

    def _bits(self, sweep: Sweep, shots: int) -> list[np.ndarray]:
        circuits = [_native(sweep.program, values) for values in sweep.table]
        try:
            results = [self.sampler.run(circuit, repetitions=shots) for circuit in circuits]
        except RuntimeError as error:
            reason = one_line(error, [self.sampler.access_token])  # type: ignore[attr-defined]
            raise JobFailedError(
                f"The job failed at AQT: {reason}. Finished jobs are kept: run again to resume."
            ) from None
        ions = [qubit.x for qubit in sweep.program.measured_qubits(0)]  # type: ignore[attr-defined]
        return [bits[:, ions] for bits in bits_of(results)]


def _native(program: compilation.Program, values: np.ndarray) -> cirq.Circuit:
    """The gates, on all ions up to the last that is used. The sampler measures them all."""
    import cirq

    *gates, _ = program.bound(values).all_operations()
    ions = cirq.LineQubit.range(max(program.lanes[0]).x + 1)  # type: ignore[attr-defined]
    return cirq.Circuit((cirq.Z**0).on_each(ions), map(_within_range, gates))


def _within_range(op: cirq.Operation) -> Iterator[cirq.Operation]:
    """AQT takes pulses of 0 to 1 half turns about axes from 0 to 2, and XX up to the power 1/2."""
    import cirq

    gate: Any = op.gate
    turn = (gate.exponent + 1) % 2 - 1
    if isinstance(gate, cirq.ZPowGate):
        yield cirq.Z(*op.qubits) ** turn
    elif len(op.qubits) == 1:
        axis = getattr(gate, "phase_exponent", 0.5 * isinstance(gate, cirq.YPowGate))
        pulse = cirq.PhasedXPowGate(phase_exponent=0, exponent=abs(turn))
        # Cirq's constructor would bring the axis back to between -1 and 1.
        pulse._phase_exponent = (axis + (turn < 0)) % 2
        yield pulse.on(*op.qubits)
    else:
        if abs(turn) > 0.5:
            yield from cirq.PhasedXPowGate(phase_exponent=0).on_each(op.qubits)
            turn -= np.sign(turn)
        mirror = [cirq.Z(op.qubits[0])] if turn < 0 else []
        yield from (*mirror, cirq.XX(*op.qubits) ** abs(turn), *mirror)
