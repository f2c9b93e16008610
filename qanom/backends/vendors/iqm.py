"""IQM's processors, through iqm-client's Qiskit backend."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from uuid import UUID

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import Receipt
from qanom.backends.service import require
from qanom.backends.vendors.fakes import FakeDevice, fake_named
from qanom.backends.vendors.qiskit import QiskitBackend
from qanom.devices import compilation
from qanom.devices.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot, as_rate
from qanom.errors import QanomError

_FAKES = ("adonis", "aphrodite", "apollo", "deneb", "garnet")
_NAME = re.compile(r"QB[1-9]\d*")


class IQMBackend(QiskitBackend):
    """Sends each job as one batch of circuits, and collects it by id.

    Args:
        backend: A processor's name on the server that `IQM_SERVER_URL` gives, or its Qiskit
            backend. One made with `use_metrics=True` brings the calibration to place by.
        max_circuits: The most circuits in one job. IQM's client states no limit.
        use_timeslot: Whether jobs wait for time that you have booked, and not in the open queue.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`. Qubit "0" is QB1, and
            may be called that, whichever qubits are calibrated today.

    Example:
        >>> IQMBackend("garnet").identity()
        {'name': 'iqm', 'device': 'garnet'}
    """

    name = "iqm"
    vendor = "IQM"
    takes_riders = reports_usage = True
    # Each twirl is a circuit of its own to send and load, so jobs would multiply.
    twirls_by_default = False

    def __init__(
        self, backend: Any, *, max_circuits: int = 100, use_timeslot: bool = False, **placement: Any
    ) -> None:
        super().__init__(backend, max_circuits=max_circuits, **placement)
        self.use_timeslot, self.packages = use_timeslot, ("qiskit", "iqm")
        self.exclude_qubits, self.pin_qubits = map(
            _numbered, (self.exclude_qubits, self.pin_qubits)
        )

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        if not argument:
            raise QanomError(
                "Name IQM's backend as iqm:NAME, such as iqm:garnet or iqm:fake_garnet."
            )
        require("iqm.qiskit_iqm", "iqm")
        if not argument.startswith("fake_"):
            return cls.checked(argument, **options)
        named = {f"fake_{name}": partial(_fake, name) for name in _FAKES}
        return FakeDevice(f"iqm:{argument}", cls.checked(fake_named(argument, named), **options))

    def _connect(self, name: str) -> Any:
        provider = require("iqm.qiskit_iqm", "iqm").IQMProvider(quantum_computer=name)
        return provider.get_backend(use_metrics=True)

    @cached_property
    def _machine(self) -> dict[str, Any]:
        given = self._given_backend
        # A facade has the name of a processor, and simulates.
        if self.is_simulator or type(given).__name__ == "IQMFacadeBackend":
            return super()._machine
        return {"name": self.name, "device": getattr(given, "name", given)}

    def _status(self, error: Exception) -> int | None:
        """The client turns each status into a class of its own."""
        errors = require("exa.common.errors.iqm_error", "iqm")
        statuses = {
            errors.AuthenticationError: 401,
            errors.ForbiddenError: 403,
            errors.NotFoundError: 404,
            errors.ConflictError: 409,
            errors.DataSizeError: 413,
            errors.InvalidOperationError: 400,
            errors.ValidationError: 422,
            errors.RateLimitError: 429,
            errors.BadGatewayError: 502,
            errors.SystemUnavailableError: 503,
            errors.OperationTimeoutError: 504,
            errors.InternalSystemError: 500,
        }
        known = (status for kind, status in statuses.items() if isinstance(error, kind))
        return next(known, None) or super()._status(error)

    def _snapshot(self) -> Snapshot:
        snapshot = super()._snapshot()
        profile = getattr(self.backend, "error_profile", None)
        if profile is not None:
            snapshot = _with_profile(snapshot, profile, self.backend)
        ours = {str(index): str(number) for number, index in self._indices.items()}
        qubits = {ours[name]: metrics for name, metrics in snapshot.qubits.items()}
        qubits |= dict.fromkeys(self._faulty(), QubitMetrics())
        couplers = tuple(
            coupler.model_copy(update={"qubits": tuple(map(ours.get, coupler.qubits))})
            for coupler in snapshot.couplers
        )
        in_order = {name: qubits[name] for name in sorted(qubits, key=int)}
        return snapshot.model_copy(update={"qubits": in_order, "couplers": couplers})

    @cached_property
    def _indices(self) -> dict[int, int]:
        """Qiskit's number for each of qanom's. The client numbers only the calibrated qubits."""
        names = [self.backend.index_to_qubit_name(n) for n in range(self.backend.num_qubits)]
        if not all(map(_NAME.fullmatch, names)):
            return {index: index for index in range(len(names))}
        return {int(name[2:]) - 1: index for index, name in enumerate(names)}

    def _index_of(self, qubit: int) -> int:
        return self._indices[qubit]

    def _faulty(self) -> frozenset[str]:
        """The qubits that the client has dropped. An excluded one may be beyond its last."""
        numbers = {
            *range(max(self._indices)),
            *map(int, filter(str.isdecimal, self.exclude_qubits)),
        }
        return frozenset(map(str, numbers - self._indices.keys()))

    def _as_sent(self, program: compilation.Program) -> compilation.SentCircuit:
        sent, backend = super()._as_sent(program), self.backend
        names = ", ".join(f"${n} {name}" for n, name in enumerate(backend.physical_qubits))
        return replace(sent, text=f"{sent.text}// {names}\n")

    def _run_options(self) -> dict[str, Any]:
        return {"use_timeslot": True} if self.use_timeslot and self.queues else {}

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt:
        job = self.backend.client.get_job(UUID(ticket)).job_data
        times = {entry.status: entry.timestamp for entry in job.timeline}
        if "execution_started" not in times:
            return Receipt(circuits_run=0 if was_waiting and job.status == "cancelled" else None)
        ended = times.get("execution_ended") or max(times.values())
        return Receipt((ended - times["execution_started"]).total_seconds())


def _fake(name: str) -> Any:
    module = require(f"iqm.qiskit_iqm.fake_backends.fake_{name}", "iqm")
    return getattr(module, f"IQMFake{name.title()}")()


def _numbered(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        sorted({str(int(name[2:]) - 1) if _NAME.fullmatch(name) else name for name in names})
    )


def _with_profile(snapshot: Snapshot, profile: Any, backend: Any) -> Snapshot:
    """A fake device keeps its errors out of its target: depolarizing noise on top of decay."""
    pulse_nanos = profile.single_qubit_gate_durations["prx"]
    pair_errors = profile.two_qubit_gate_depolarizing_error_parameters

    def fidelity(depolarizing: float, nanos: float, *names: str) -> float:
        kept = [
            1 + np.exp(-nanos / profile.t1s[n]) + 2 * np.exp(-nanos / profile.t2s[n]) for n in names
        ]
        return (1 - depolarizing) * np.prod(np.divide(kept, 4)) + depolarizing / 4 ** len(names)

    def of_qubit(name: str) -> QubitMetrics:
        depolarizing = profile.single_qubit_gate_depolarizing_error_parameters["prx"][name]
        return QubitMetrics(
            gate_error=as_rate(1 - fidelity(depolarizing, pulse_nanos, name)),
            t1_micros=profile.t1s[name] / 1000,
            t2_micros=profile.t2s[name] / 1000,
            published_readout=(
                profile.readout_errors[name]["0"],
                profile.readout_errors[name]["1"],
            ),
        )

    def of_gate(gate: str, *names: str) -> float:
        errors = pair_errors[gate]
        error = errors[names] if names in errors else errors[names[::-1]]
        return fidelity(error, profile.two_qubit_gate_durations[gate], *names)

    def of_coupler(coupler: CouplerMetrics) -> CouplerMetrics:
        a, b = (backend.index_to_qubit_name(int(number)) for number in coupler.qubits)
        if "move" in pair_errors:  # one of the two goes into the resonator, and comes back
            (resonator,) = backend.architecture.computational_resonators
            kept = of_gate("move", a, resonator) ** 2 * of_gate("cz", b, resonator)
        else:
            kept = of_gate("cz", a, b)
        return CouplerMetrics(qubits=coupler.qubits, gate_error=as_rate(1 - kept))

    return snapshot.model_copy(
        update={
            "one_qubit_nanos": pulse_nanos,
            "two_qubit_nanos": profile.two_qubit_gate_durations["cz"],
            "qubits": {n: of_qubit(backend.index_to_qubit_name(int(n))) for n in snapshot.qubits},
            "couplers": tuple(map(of_coupler, snapshot.couplers)),
        }
    )
