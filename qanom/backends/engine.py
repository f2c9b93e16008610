"""Google's Quantum Engine."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from qanom.backends.base import Backend
from qanom.backends.charges import Receipt
from qanom.backends.placed import checked_job_size
from qanom.backends.retries import http_status
from qanom.backends.service import CANCELLED, Rows, ServiceBackend, Submission
from qanom.backends.sweeps import bits_of
from qanom.devices import compilation
from qanom.errors import QanomError
from qanom.records import Form, Job, Template

if TYPE_CHECKING:
    import cirq
    from cirq_google.engine import AbstractEngine, AbstractProcessor


# A swept value travels as a float32 or a float64. The rest is room for the message's framing.
_BYTES_A_VALUE = 10
_LONGEST_CIRCUIT_MICROS = 40


class EngineBackend(ServiceBackend):
    """Runs each job as one Engine job, whose id follows from the job's, so none is sent twice.

    Args:
        processor: A processor, or its id on `engine`.
        engine: An engine, or the id of the Google Cloud project to connect to on first use.
        device_config_name: The processor's configuration to run on, if not its default.
        run_name: The automation run that the configuration is taken from, if not the default.
        snapshot_id: A snapshot to take it from instead.
        wait_seconds: How long to wait without any job coming back.
        retry_seconds: How long a call is repeated after transient errors.
        max_circuits: The most circuits in one job, where Engine's limits allow as many. By
            default 1,000, each with all its twirls.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`.

    Example:
        >>> EngineBackend("willow", "my-project", run_name="nightly").identity()
        {'name': 'engine', 'project': 'my-project', 'processor': 'willow', 'run_name': 'nightly'}
    """

    name = "engine"
    vendor = "Engine"
    job_key = "engine_job"
    packages = ("cirq_google",)
    takes_riders = takes_whole_calibrations = twirls_by_default = reports_usage = True

    CONFIGURATION = ("device_config_name", "run_name", "snapshot_id")

    def __init__(
        self,
        processor: AbstractProcessor | str,
        engine: AbstractEngine | str | None = None,
        *,
        device_config_name: str | None = None,
        run_name: str | None = None,
        snapshot_id: str | None = None,
        wait_seconds: float = Backend.wait_seconds,
        retry_seconds: float = Backend.retry_seconds,
        max_circuits: int | None = None,
        **placement: Any,
    ) -> None:
        super().__init__(**placement)
        if isinstance(processor, str) and engine is None:
            raise QanomError("A processor's id needs an engine, or the id of a project.")
        self._given_processor, self._given_engine = processor, engine
        self.processor_id: str = getattr(processor, "processor_id", processor)  # type: ignore[arg-type]
        chosen = zip(self.CONFIGURATION, (device_config_name, run_name, snapshot_id), strict=True)
        self._chosen = {name: value for name, value in chosen if value}
        self.wait_seconds, self.retry_seconds = wait_seconds, retry_seconds
        self.circuits_per_job = checked_job_size(max_circuits)

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        project, _, processor = argument.partition("/")
        if not project or not processor or "/" in processor:
            raise QanomError("Name Engine's backend as engine:PROJECT/PROCESSOR.")
        return cls.checked(processor, project, **options)

    def identity(self) -> dict[str, Any]:
        owner = self._given_engine or self._given_processor
        # A virtual engine has no project, so a rehearsal's shots are never taken for real ones.
        project = owner if isinstance(owner, str) else getattr(owner, "project_id", "virtual")
        where = {"name": self.name, "project": project, "processor": self.processor_id}
        return where | self._chosen | self._placement_identity()

    @cached_property
    def _processor(self) -> Any:
        """On a copy of the engine's context, which neither streams nor retries.

        A streamed job is cancelled when its client stops waiting. The client's own retries go on
        for two hours, and print the service's text.
        """
        import cirq_google

        processor: Any = self._given_processor
        if isinstance(processor, str):
            engine: Any = self._given_engine
            engine = cirq_google.Engine(engine) if isinstance(engine, str) else engine
            try:
                processor = engine.get_processor(self.processor_id)
            except KeyError:
                raise QanomError(f"The engine has no processor {self.processor_id!r}.") from None
        if isinstance(processor, cirq_google.EngineProcessor):
            processor = copy.copy(processor)
            context = processor.context = copy.copy(processor.context)
            context.enable_streaming, context.client = False, copy.copy(context.client)
            context.client.verbose, context.client.max_retry_delay_seconds = False, 0
        return processor

    @cached_property
    def _config(self) -> Any:
        """The configuration to run on. A virtual processor has none."""
        from cirq_google import Run, Snapshot

        if not hasattr(self._processor, "get_config"):
            return None
        name, run, snapshot = map(self._chosen.get, self.CONFIGURATION)
        revision = Snapshot(snapshot) if snapshot else Run(run) if run else None
        config = self._repeating(lambda: self._processor.get_config(revision, name or ""))
        if config is None and self._chosen:
            listed = ", ".join(f"{key} {value!r}" for key, value in self._chosen.items())
            raise QanomError(f"{self.processor_id} has no configuration with {listed}.")
        return config

    def _load_target(self) -> compilation.Target:
        if self._config is not None:
            device, calibration = self._config.effective_device, self._config.calibration
        else:
            device = self._repeating(self._processor.get_device)
            calibration = self._repeating(self._processor.get_current_calibration)
        return compilation.Target.of(self.processor_id, device, calibration=calibration)

    def check(self, template: Template, shots: int, form: Form) -> None:
        from cirq_google import CIRCUIT_SERIALIZER
        from cirq_google.engine import engine_validator

        circuit = self.program(template).circuit
        try:
            engine_validator.validate_for_engine([circuit], [None], 1)
            engine_validator.validate_program([circuit], [None], 1, CIRCUIT_SERIALIZER)
            if (micros := _micros(circuit, self.target)) > _LONGEST_CIRCUIT_MICROS:
                raise RuntimeError(
                    f"It takes {micros:.1f} µs, and the limit is {_LONGEST_CIRCUIT_MICROS}."
                )
        except RuntimeError as error:
            raise QanomError(
                f"Engine would refuse the circuit: {error} Use fewer qubits, layers or lanes."
            ) from None

    def max_shots_per_circuit(self) -> int:
        from cirq_google.engine.engine_validator import MAX_TOTAL_REPETITIONS

        return MAX_TOTAL_REPETITIONS

    def most_rows(self, template: Template, shots: int) -> int:
        from cirq_google.engine.engine_validator import MAX_MESSAGE_SIZE

        row_bytes = _BYTES_A_VALUE * len(self.program(template).swept_symbols)
        allowed = min(self.max_shots_per_circuit() // shots, MAX_MESSAGE_SIZE // row_bytes)
        return min(allowed, self.circuits_per_job or 1000 * template.n_shares)

    def _send(self, submission: Submission) -> str:
        from cirq_google.engine import EngineException

        sweeps, name = submission.sweeps, submission.name
        circuits, points = [s.program.circuit for s in sweeps], [s.points() for s in sweeps]
        selector = {"device_config_name": ""}
        if config := self._config:
            revision = {"run_name": config.run_name}
            if "snapshot_id" in self._chosen:
                revision = {"snapshot_id": config.snapshot_id}
            selector = {"device_config_name": config.config_name} | revision
        try:
            self._processor.run_sweep(
                circuits if len(sweeps) > 1 else circuits[0],
                program_id=name,
                job_id=name,
                params=points if len(sweeps) > 1 else points[0],
                repetitions=submission.shots,
                **selector,
            )
        except EngineException as error:
            if http_status(error) != 409:  # the job exists: only its first answer was lost
                raise
        return name

    def find(self, job: Job) -> dict[str, Any]:
        """Engine's id follows from the job's, so a job that is not found never arrived."""
        if (handle := super().find(job)) is None:
            raise self._refusal("it never arrived")
        return handle

    def _look_up(self, name: str) -> str | None:
        return None if self._job(name) is None else name

    def _job(self, name: str) -> Any:
        from cirq_google.engine import EngineException

        try:
            found = (self._processor.engine() or self._processor).get_program(name).get_job(name)
        except KeyError:
            return None
        try:
            found.execution_status()  # A real engine is asked only now.
        except EngineException as error:
            if http_status(error) == 404:
                return None
            raise
        return found

    def _cancel(self, ticket: str) -> bool:
        if (sent := self._job(ticket)) is None:
            return False
        if (status := sent.execution_status().name) in ("READY", "RUNNING"):
            sent.cancel()
        return status == "READY"

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt:
        from cirq_google import EngineProcessor

        if not isinstance(processor := self._processor, EngineProcessor):  # a virtual one
            return Receipt(circuits_run=0 if was_waiting else None)
        client = processor.context.client
        status = client.get_job(processor.project_id, ticket, ticket, False).execution_status
        started, ended = status.timing.started_time, status.timing.completed_time
        if started and ended:
            return Receipt((ended - started).total_seconds())
        never_ran = was_waiting and not started and status.state.name == "CANCELLED"
        return Receipt(circuits_run=0 if never_ran else None)

    def _collect(self, ticket: str, measured: Sequence[str]) -> Rows | str | None:
        from cirq_google.engine.simulated_local_job import SimulatedLocalJob

        if (sent := self._job(ticket)) is None:
            return "Engine no longer has it"
        status = sent.execution_status().name
        # The virtual engine runs a job only when it is asked for the results.
        if status == "SUCCESS" or (status == "READY" and isinstance(sent, SimulatedLocalJob)):
            try:
                return bits_of(sent.results())
            except Exception:
                if (status := sent.execution_status().name) != "FAILURE":
                    raise
        if status == "FAILURE":
            return ": ".join(sent.failure() or ["no reason is given"])
        return CANCELLED if status == "CANCELLED" else None


def _micros(circuit: cirq.Circuit, target: compilation.Target) -> float:
    """The length of the circuit with its readout. Older devices state no durations."""

    chip = target.snapshot
    if chip is None:
        return 0.0
    *moments, measurement = compilation.physical_moments(circuit)
    durations = getattr(getattr(target.device, "metadata", None), "gate_durations", None) or {}
    reading = [
        time.total_nanos() for kind, time in durations.items() if measurement.operations[0] in kind
    ]
    widths = (len(moment.operations[0].qubits) for moment in moments)
    nanos = sum(chip.one_qubit_nanos if width == 1 else chip.two_qubit_nanos for width in widths)
    return (nanos + max(reading, default=0)) / 1000
