"""Rehearses a vendor's device under the noise that its calibration states."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.charges import Charge
from qanom.backends.rehearsal import RehearsalBackend, misreading
from qanom.devices import compilation
from qanom.devices.calibration.snapshot import QubitMetrics, Snapshot, qubit_name
from qanom.errors import QanomError
from qanom.records import Form, Template

if TYPE_CHECKING:
    import cirq

    from qanom.backends.vendors.qiskit import QiskitBackend


class FakeDevice(RehearsalBackend):
    """Has the placement, the limits and so the jobs of a vendor's adapter, and simulates them.

    Each lane is simulated alone, since no simulator holds a full chip. As in the vendors' own
    models, a gate has its qubits' decay, and depolarizing noise up to its published error.
    """

    takes_riders = True
    checks_bit_order = True

    def __init__(self, label: str, adapter: QiskitBackend) -> None:
        super().__init__(
            exclude_qubits=adapter.exclude_qubits,
            pin_qubits=adapter.pin_qubits,
            lanes=adapter.lanes,
            snapshot=adapter.given_snapshot,
        )
        self.label, self.adapter, self.packages = label, adapter, adapter.packages

    def identity(self) -> dict[str, Any]:
        return {"name": self.label} | self._placement_identity()

    def _load_target(self) -> compilation.Target:
        return self.adapter._load_target()

    def program(
        self, template: Template, on: Sequence[cirq.Qid] | None = None
    ) -> compilation.Program:
        return self.adapter.program(template, on)

    def check(self, template: Template, shots: int, form: Form) -> None:
        super().check(template, shots, form)
        self.adapter.transpiled(self.program(template))

    @property
    def twirls_by_default(self) -> bool:
        return self.adapter.twirls_by_default

    def most_rows(self, template: Template, shots: int) -> int:
        return self.adapter.most_rows(template, shots)

    def n_requests(self, template: Template, shots: int, circuits: int) -> int:
        return self.adapter.n_requests(template, shots, circuits)

    def charge(self, parts: Sequence[tuple[Template, int]], shots: int, jobs: int = 1) -> Charge:
        return self.adapter.charge(parts, shots, jobs)

    def compiled(self, template: Template) -> dict[str, Any] | None:
        return self.adapter.compiled(template)

    def max_shots_per_circuit(self) -> int | None:
        return self.adapter.max_shots_per_circuit()

    @cached_property
    def _chip(self) -> Snapshot:
        """The device's own calibration: a snapshot of the user's only steers the placement."""
        snapshot = self._load_target().snapshot
        assert snapshot is not None
        return snapshot

    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        import cirq

        chip, noisy = self._chip, []
        pair_errors = {frozenset(coupler.qubits): coupler.gate_error for coupler in chip.couplers}
        *gates, measurement = circuit.all_operations()
        for op in gates:
            noisy.append(op)
            if compilation.is_virtual(op):
                continue
            names = list(map(qubit_name, op.qubits))
            qubits = [chip.qubits[name] for name in names]
            error, nanos = qubits[0].gate_error, chip.one_qubit_nanos
            if len(names) == 2:
                error, nanos = pair_errors[frozenset(names)], chip.two_qubit_nanos
            decays = [_decay(qubit, nanos) for qubit in qubits]
            noisy += [c.on(on) for on, (cs, _) in zip(op.qubits, decays, strict=True) for c in cs]
            kept = np.prod([fidelity for _, fidelity in decays])
            if (rest := 1 - (1 - (error or 0)) / kept) > 0:
                noisy.append(cirq.depolarize(rest, len(names)).on(*op.qubits))
        for qubit in measurement.qubits:
            errors = chip.qubits[qubit_name(qubit)].published_readout or (0, 0)
            noisy.append(misreading(*errors).on(qubit))
        return cirq.Circuit(noisy, cirq.Moment(measurement))


def _decay(qubit: QubitMetrics, nanos: float) -> tuple[list[cirq.Gate], float]:
    """The channels of T1 and T2 over that time, and their process fidelity."""
    import cirq

    population = np.exp(-nanos / (1000 * (qubit.t1_micros or np.inf)))
    coherence = min(np.exp(-nanos / (1000 * (qubit.t2_micros or np.inf))), np.sqrt(population))
    dephasing = max(1 - coherence**2 / population, 0)
    channels = [cirq.amplitude_damp(1 - population), cirq.phase_damp(dephasing)]
    return channels, (1 + population + 2 * coherence) / 4


def fake_named(name: str, fakes: Mapping[str, Callable[[], Any]]) -> Any:
    if name not in fakes:
        close = ", ".join(difflib.get_close_matches(name, fakes, n=5, cutoff=0))
        raise QanomError(f"There is no fake device {name!r}. The nearest names are {close}.")
    return fakes[name]()
