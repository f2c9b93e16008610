"""Any Qiskit `BackendV2`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qanom.backends.charges import USUAL_SHOT_SECONDS, Footprint
from qanom.backends.fingerprint import qualified_name
from qanom.backends.placed import checked_job_size, once_a_template
from qanom.backends.service import CANCELLED, Rows, ServiceBackend, Submission, comes_from
from qanom.backends.sweeps import Sweep
from qanom.backends.vendors.qiskit_translation import faulty_qubits, snapshot_of, to_qiskit
from qanom.core.identity import digest
from qanom.core.limits import check_simulable
from qanom.devices import compilation
from qanom.devices.calibration.snapshot import Snapshot
from qanom.errors import BackendError, QanomError
from qanom.records import Form, Template

_SIMULATORS = (
    "qiskit_aer",
    "qiskit.providers.basic_provider",
    "qiskit.providers.fake_provider",
    "qiskit_ibm_runtime.fake_provider",
    "iqm.qiskit_iqm.fake_backends",
    "qiskit_aqt_provider._offline_sim",
)
_NO_GATES = ("measure", "barrier", "delay")


class QiskitBackend(ServiceBackend):
    """Translates and transpiles a template once, and binds a row of values for each circuit.

    Jobs outlive the process if the backend can retrieve them by id.

    Args:
        backend: A Qiskit `BackendV2`. Its target gives the couplers and the calibration.
        label: Names its shots in a store. By default its class and its name do, and for a
            simulator its noise.
        paid: Whether it needs `max_shots` or `max_cost`. By default all but local simulators do.
        max_circuits: The most circuits in one job, where the backend takes as many. By
            default 100, each with all its twirls.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`. A qubit's name is its
            index in Qiskit.

    Example:
        >>> from qiskit_aer import AerSimulator  # doctest: +SKIP
        >>> QiskitBackend(AerSimulator(), lanes=2).paid  # doctest: +SKIP
        False
    """

    vendor = "Qiskit's backend"

    def __init__(
        self,
        backend: Any,
        *,
        label: str | None = None,
        paid: bool | None = None,
        max_circuits: int | None = None,
        **placement: Any,
    ) -> None:
        super().__init__(**placement)
        self._given_backend, self.label = backend, label
        self.circuits_per_job = checked_job_size(max_circuits)
        self.is_simulator = comes_from(backend, *_SIMULATORS)
        self.paid = not self.is_simulator if paid is None else paid
        self.packages = ("qiskit", type(backend).__module__)
        self.queues = isinstance(backend, str) or any(
            hasattr(backend, method) for method in ("retrieve_job", "restore_job")
        )

    @cached_property
    def backend(self) -> Any:
        """Qiskit's object. One that was given by name is connected to on first use."""
        given = self._given_backend
        return self._repeating(lambda: self._connect(given)) if isinstance(given, str) else given

    def _connect(self, name: str) -> Any:
        raise QanomError(f"The backend must be a Qiskit BackendV2, not {name!r}.")

    def identity(self) -> dict[str, Any]:
        return ({"name": self.label} if self.label else self._machine) | self._placement_identity()

    @cached_property
    def _machine(self) -> dict[str, Any]:
        given = self._given_backend
        named = {"name": qualified_name(type(given)), "device": given.name}
        if not self.is_simulator:
            return named
        model = getattr(given, "noise_model", None) or getattr(given.options, "noise_model", None)
        # A fake device builds its model, from its calibration, only when it first runs.
        if model is None or hasattr(given, "sim"):
            chip = self._snapshot()
            return named | ({"noise": digest(chip.to_json())} if chip.has_metrics else {})
        errors = [repr(error | {"id": ""}) for error in model.to_dict(serializable=True)["errors"]]
        return named | {"noise": digest(errors)}

    def _snapshot(self) -> Snapshot:
        return snapshot_of(self.backend)

    def _load_target(self) -> compilation.Target:
        return compilation.Target(snapshot=self._repeating(self._snapshot), faulty=self._faulty())

    def _faulty(self) -> frozenset[str]:
        return faulty_qubits(self.backend.target)

    def _index_of(self, qubit: int) -> int:
        """Qiskit's number for one of qanom's."""
        return qubit

    @once_a_template
    def transpiled(self, program: compilation.Program) -> Any:
        """The circuit that the backend receives, with its parameters still free."""
        from qiskit import transpile
        from qiskit.transpiler import TranspilerError

        circuit = to_qiskit(program, self._index_of)
        try:
            # Level 1 merges one-qubit gates, and leaves the placement and the entanglers.
            return transpile(
                circuit,
                self.backend,
                initial_layout=list(range(circuit.num_qubits)),
                routing_method="none",
                optimization_level=1,
                seed_transpiler=0,
            )
        except TranspilerError as error:
            raise QanomError(f"{self.backend.name} cannot run the circuit: {error}") from None

    def check(self, template: Template, shots: int, form: Form) -> None:
        self.transpiled(self.program(template))
        if self.is_simulator:
            check_simulable(self.n_lanes(template) * template.n_qubits)

    def most_rows(self, template: Template, shots: int) -> int:
        most = self.circuits_per_job or 100 * template.n_shares
        return min(most, self.backend.max_circuits or most)

    @property
    def twirls_by_default(self) -> bool:
        """AQT charges for each circuit, and so may a provider that is not known."""
        return not (self.paid or comes_from(self._given_backend, "qiskit_aqt_provider"))

    @property
    def takes_riders(self) -> bool:  # type: ignore[override]
        """Not if circuits are paid for: a calibration in every job takes more of them."""
        return not self.paid

    @once_a_template
    def footprint(self, template: Template) -> Footprint:
        from qiskit import QiskitError

        circuit = self.transpiled(self.program(template))
        try:
            length = circuit.estimate_duration(self.backend.target)
        except QiskitError:  # the target states no durations
            length = 0.0
        gates = (step for step in circuit.data if step.name not in _NO_GATES)
        return Footprint.of((len(step.qubits) for step in gates), self._shot_seconds(length))

    def _shot_seconds(self, length: float) -> float:
        """The circuit's length plus the delay between shots, which IBM's devices state."""
        stated = self.backend.configuration() if comes_from(self.backend, "qiskit_ibm_") else None
        return length + getattr(stated, "default_rep_delay", USUAL_SHOT_SECONDS)

    def _as_sent(self, program: compilation.Program) -> compilation.SentCircuit:
        from qiskit import qasm3

        circuit = self.transpiled(program)
        columns = {f"_t_{symbol.index}_": symbol.index for symbol in circuit.parameters}
        # A gate of the provider's own, such as IQM's move, has no definition to write out.
        own = {step.name for step in circuit.data if not step.is_standard_gate()} - {*_NO_GATES}
        text = qasm3.dumps(circuit, basis_gates=["U", *sorted(own)])
        return compilation.SentCircuit.of_qasm(program, text, columns)

    def max_shots_per_circuit(self) -> int | None:
        limits = (getattr(self.backend, name, None) for name in ("max_shots", "MAX_SHOTS"))
        return next((limit for limit in limits if isinstance(limit, int)), None)

    def _arguments(self, sweep: Sweep) -> tuple[Any, np.ndarray]:
        """The transpiled circuit, and rows of angles in the order of its parameters."""
        circuit = self.transpiled(sweep.program)
        return circuit, np.pi * sweep.table[:, [symbol.index for symbol in circuit.parameters]]

    def _run_options(self) -> dict[str, Any]:
        return {}

    def _send(self, submission: Submission) -> Any:
        circuits = [
            circuit.assign_parameters(row)
            for circuit, rows in map(self._arguments, submission.sweeps)
            for row in rows
        ]
        job = self.backend.run(circuits, shots=submission.shots, **self._run_options())
        if hasattr(job, "persist"):  # AQT's provider restores a job only from its own files
            job.persist()
        return job.job_id() if self.queues else job

    def _job(self, ticket: str) -> Any:
        return (getattr(self.backend, "retrieve_job", None) or self.backend.restore_job)(ticket)

    def _cancel(self, ticket: str) -> bool:
        if (status := _status_of(job := self._job(ticket))) in ("DONE", "ERROR", "CANCELLED"):
            return False
        try:
            # IQM's client warns and answers False where others raise.
            with warnings.catch_warnings(action="ignore"):
                stopped = job.cancel()
        except NotImplementedError:
            raise QanomError(f"{self.backend.name} cannot cancel a job.") from None
        if stopped is False:
            raise BackendError(f"{self.vendor} did not cancel the job {ticket}.")
        return status == "QUEUED"

    def _collect(self, ticket: Any, measured: Sequence[str]) -> Rows | str | None:
        if not self.queues:
            return self._rows_of(ticket.result())
        status = _status_of(job := self._job(ticket))
        if status == "DONE":
            return self._rows_of(job.result())
        if status == "ERROR":
            return str(self._why_failed(job) or "no reason is given")
        return CANCELLED if status == "CANCELLED" else None

    def _rows_of(self, result: Any) -> Rows | str:
        rows = [
            _bits_of(result.get_counts(number)) if experiment.success else str(experiment.status)
            for number, experiment in enumerate(result.results)
        ]
        return rows or str(result.status)

    def _why_failed(self, job: Any) -> object:
        if hasattr(job, "error_message"):
            return job.error_message()
        try:
            return job.result().status
        except Exception as error:  # where a provider has no other way to tell
            return error


def _status_of(job: Any) -> str:
    """IBM's jobs give its name, and other providers' a `JobStatus`."""
    status = job.status()
    return getattr(status, "name", status)


def _bits_of(counts: dict[str, int]) -> np.ndarray:
    """Qiskit writes the first classical bit last."""
    outcomes = np.array([list(map(int, reversed(text))) for text in counts], np.uint8)
    return np.repeat(outcomes, list(counts.values()), axis=0)
