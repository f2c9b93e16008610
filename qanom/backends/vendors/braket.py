"""Amazon Braket's devices, and its local simulators and emulators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import Footprint, Receipt
from qanom.backends.placed import once_a_template
from qanom.backends.service import CANCELLED, Rows, ServiceBackend, Submission, require
from qanom.backends.vendors.braket_results import downloaded, rows_of
from qanom.backends.vendors.braket_translation import target_of, to_braket
from qanom.core.identity import digest
from qanom.core.limits import check_simulable
from qanom.devices import compilation
from qanom.errors import QanomError
from qanom.records import Form, Template

_ARN = re.compile(r"arn:aws[\w-]*:braket:[\w-]*:\d*:device/(?P<kind>[\w-]+)/[\w.-]+/[\w.-]+")
_LOCAL = {"local": "braket_sv", "braket_sv": "braket_sv", "braket_dm": "braket_dm"}
_PROGRAM_SET = "braket.ir.openqasm.program_set"
_LOCAL_CIRCUITS = 100


class BraketBackend(ServiceBackend):
    """Sends a job as one task: a program set where the device takes them, or else one circuit.

    On a chip with CZ couplers, circuits are placed by its calibration and run verbatim. Other
    devices compile and place for themselves.

    Args:
        device: An ARN, which is looked up with the AWS profile that boto3 finds, or a Braket
            device: an `AwsDevice`, a `LocalSimulator` or an emulator.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`.

    Example:
        >>> BraketBackend("arn:aws:braket:eu-north-1::device/qpu/iqm/Garnet").paid
        True
    """

    name = "braket"
    vendor = "Braket"
    packages = ("braket",)
    idempotent = True
    # Braket charges for each task.
    twirls_by_default = False

    def __init__(self, device: Any, **placement: Any) -> None:
        super().__init__(**placement)
        self._given_device = device
        self.arn = device if isinstance(device, str) else getattr(device, "arn", None)
        self.paid = self.queues = self.arn is not None
        # Only the simulators are billed by time.
        self.reports_usage = "/quantum-simulator/" in (self.arn or "")
        if self.arn is None:
            self.noisy = getattr(device, "_noise_model", None) is not None
        elif found := _ARN.fullmatch(self.arn):
            self.noisy = found["kind"] == "qpu" or self._noise() is not None
        else:
            raise QanomError(
                "Name Braket's device as braket:ARN, such as "
                "braket:arn:aws:braket:eu-north-1::device/qpu/iqm/Garnet, or as braket:local."
            )

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        if argument in _LOCAL:
            simulator = require("braket.devices", "braket").LocalSimulator(_LOCAL[argument])
            return cls.checked(simulator, **options)
        backend = cls.checked(argument, **options)
        require("braket.aws", "braket")
        return backend

    @cached_property
    def device(self) -> Any:
        """Braket's object. One that was given by its ARN is connected to on first use."""
        if not isinstance(self._given_device, str):
            return self._given_device
        return self._repeating(lambda: require("braket.aws", "braket").AwsDevice(self.arn))

    @property
    def calibrates(self) -> bool:  # type: ignore[override]
        return self.noisy and (self.arn is None or self.target.snapshot is not None)

    @property
    def optimises(self) -> bool:  # type: ignore[override]
        return self.arn is not None and self.target.snapshot is None

    @property
    def takes_riders(self) -> bool:  # type: ignore[override]
        return self._program_sets is not None

    @property
    def _program_sets(self) -> Any:
        """The device's limits on program sets, or None if it takes none."""
        return self.device.properties.action.get(_PROGRAM_SET) if self.queues else None

    def _noise(self) -> str | None:
        model = getattr(self._given_device, "_noise_model", None)
        return model and digest(str(model))

    def identity(self) -> dict[str, Any]:
        noise = {"noise": noise} if (noise := self._noise()) else {}
        where = {"name": self.name, "device": self.arn or self.device.name}
        return where | noise | self._placement_identity()

    def _load_target(self) -> compilation.Target:
        return target_of(self.device)

    def check(self, template: Template, shots: int, form: Form) -> None:
        self._translated(self.program(template))
        properties, width = self.device.properties, self.n_lanes(template) * template.n_qubits
        if not self.queues:
            check_simulable(width)
        if width > (most := properties.paradigm.qubitCount):
            raise QanomError(f"The circuit has {width} qubits, and {self.device.name} has {most}.")
        if shots < (least := properties.service.shotsRange[0]):
            raise QanomError(
                f"{self.device.name} takes at least {least} shots a circuit, and this needs "
                f"{shots}. Raise --shots."
            )

    def most_rows(self, template: Template, shots: int) -> int:
        if not self.queues:
            return _LOCAL_CIRCUITS
        limits = self._program_sets
        return min(limits.maximumExecutables, limits.maximumTotalShots // shots) if limits else 1

    def max_shots_per_circuit(self) -> int | None:
        # The range that a local simulator states is not one that it keeps to.
        return self.device.properties.service.shotsRange[1] if self.queues else None

    @once_a_template
    def _translated(self, program: compilation.Program) -> Any:
        return to_braket(program, self.device, verbatim=self.target.snapshot is not None)

    @once_a_template
    def footprint(self, template: Template) -> Footprint:
        from braket.circuits import Gate

        steps = self._translated(self.program(template)).instructions
        return Footprint.of(len(step.target) for step in steps if isinstance(step.operator, Gate))

    def _as_sent(self, program: compilation.Program) -> compilation.SentCircuit:
        text = self._translated(program).to_ir("OPENQASM").source
        columns = {name: column for column, name in enumerate(program.swept_symbols)}
        return compilation.SentCircuit.of_qasm(program, text, columns)

    def _send(self, submission: Submission) -> Any:
        sweeps, shots, tags = submission.sweeps, submission.shots, {"qanom": submission.name}
        circuits = [self._translated(sweep.program) for sweep in sweeps]
        inputs = [
            [dict(zip(sweep.program.swept_symbols, row, strict=True)) for row in rows.tolist()]
            for sweep, rows in ((sweep, np.pi * sweep.table) for sweep in sweeps)
        ]
        if not self.queues:
            return [
                self.device.run(circuit, shots=shots, inputs=row).result()
                for circuit, rows in zip(circuits, inputs, strict=True)
                for row in rows
            ]
        self._client.meta.events.register(
            "provide-client-params.braket.CreateQuantumTask", _set_token, unique_id="qanom-token"
        )
        if self._program_sets is None:
            (circuit,), ((row,),), verbatim = circuits, inputs, self.target.snapshot is not None
            options = {"inputs": row, "disable_qubit_rewiring": verbatim, "tags": tags}
            return self.device.run(circuit, shots=shots, **options).id
        sets = require("braket.program_sets", "braket")
        programs = sets.ProgramSet(list(map(sets.CircuitBinding, circuits, inputs)), shots)
        return self.device.run(programs, shots=programs.total_shots, tags=tags).id

    @property
    def _client(self) -> Any:
        return self.device.aws_session.braket_client

    def _look_up(self, name: str) -> str | None:
        """Earlier releases gave all tasks of a job one name, and numbered them."""
        pages = self._client.get_paginator("search_quantum_tasks").paginate(
            filters=[{"name": "deviceArn", "operator": "EQUAL", "values": [self.arn]}]
        )
        tasks = (task for page in pages for task in page["quantumTasks"])
        named = [task for task in tasks if task.get("tags", {}).get("qanom") == name]
        named.sort(key=lambda task: int(task["tags"].get("qanom-part", 0)))
        return " ".join(task["quantumTaskArn"] for task in named) or None

    def _cancel(self, ticket: str) -> bool:
        status = self.device.aws_session.get_quantum_task(ticket)["status"]
        if status in ("CREATED", "QUEUED", "RUNNING"):
            self.device.aws_session.cancel_quantum_task(ticket)
        return status in ("CREATED", "QUEUED")

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt:
        if ticket in self._seconds:
            return Receipt(self._seconds.pop(ticket))
        task = self.device.aws_session.get_quantum_task(ticket)
        never_ran = was_waiting and task["status"] == "CANCELLED"
        return Receipt(circuits_run=0 if never_ran and not task.get("numSuccessfulShots") else None)

    @cached_property
    def _seconds(self) -> dict[str, float | None]:
        """The time of each task that was just collected. A simulator states it in the result."""
        return {}

    def _collect(self, ticket: Any, measured: Sequence[str]) -> Rows | str | None:
        if not self.queues:
            return rows_of(ticket, measured)
        task = self.device.aws_session.get_quantum_task(ticket)
        if (status := task["status"]) not in ("COMPLETED", "FAILED", "CANCELLED"):
            return None
        # A program set that failed or was cancelled may hold circuits that finished.
        is_set = task.get("actionMetadata", {}).get("actionType") == _PROGRAM_SET
        if status != "COMPLETED" and not (is_set and task.get("numSuccessfulShots")):
            reason = task.get("failureReason") or "no reason is given"
            return CANCELLED if status == "CANCELLED" else reason
        results, self._seconds[ticket] = downloaded(self.device.aws_session, task, is_set)
        return rows_of(results, measured)


def _set_token(params: dict[str, Any], **_: Any) -> None:
    """The SDK has no argument for the token under which Braket takes a task only once."""
    if name := params.get("tags", {}).get("qanom"):
        params["clientToken"] = name
