"""IBM's processors, through qiskit-ibm-runtime's Sampler."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from functools import cached_property
from typing import Any

from qanom.backends.base import Backend
from qanom.backends.charges import Charge, Receipt
from qanom.backends.service import Rows, Submission, require
from qanom.backends.vendors.fakes import FakeDevice, fake_named
from qanom.backends.vendors.qiskit import QiskitBackend
from qanom.devices.calibration.snapshot import Snapshot, as_rate
from qanom.errors import QanomError
from qanom.records import MEASUREMENT_KEY, Form, Template

# From "Job limits" in IBM's guides. All are for a whole job.
_MOST_EXECUTIONS = 10_000_000
_MOST_GATES = {"rz": 30_000_000, "sx": 20_000_000} | dict.fromkeys(("cz", "ecr", "cx"), 5_000_000)
_MOST_INSTRUCTIONS_A_QUBIT = 26_800_000
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10}
_INSTRUCTIONS_OF_OTHERS, _INSTRUCTIONS_TO_START = 5, 50
# From "Workload usage" and "Maximum execution time".
_LOADING_SECONDS, _MOST_SECONDS = 2.0, 3 * 3600
# IBM calls its formula a baseline. A job that outruns its allowance is paid for and gives nothing.
_MARGIN = 1.1


class IBMBackend(QiskitBackend):
    """Sends each job as one parametrised circuit with an array of values, and collects it by id.

    Args:
        backend: A processor's name, which is looked up with the account that qiskit-ibm-runtime
            has saved, or its Qiskit backend.
        max_circuits: The most circuits in one job, where IBM's limits allow as many.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`.

    Example:
        >>> IBMBackend("ibm_fez", lanes="auto").identity()
        {'name': 'ibm', 'device': 'ibm_fez', 'lanes': 'auto'}
    """

    name = "ibm"
    vendor = "IBM"
    takes_riders = takes_whole_calibrations = twirls_by_default = reports_usage = True

    def __init__(self, backend: Any, *, max_circuits: int = 100_000, **placement: Any) -> None:
        super().__init__(backend, max_circuits=max_circuits, **placement)
        self.queues, self.packages = not self.is_simulator, ("qiskit", "qiskit_ibm_runtime")

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        if not argument:
            raise QanomError("Name IBM's backend as ibm:NAME, such as ibm:ibm_fez or ibm:fake_fez.")
        require("qiskit_ibm_runtime", "ibm")
        if not argument.startswith("fake_"):
            return cls.checked(argument, **options)
        fakes = vars(require("qiskit_ibm_runtime.fake_provider", "ibm")).values()
        named = {fake.backend_name: fake for fake in fakes if getattr(fake, "backend_name", None)}
        return FakeDevice(f"ibm:{argument}", cls.checked(fake_named(argument, named), **options))

    def _connect(self, name: str) -> Any:
        return require("qiskit_ibm_runtime", "ibm").QiskitRuntimeService().backend(name)

    @cached_property
    def _machine(self) -> dict[str, Any]:
        given = self._given_backend
        return {"name": self.name, "device": getattr(given, "name", given)}

    def _secrets(self) -> Sequence[str | None]:
        service = getattr(vars(self).get("backend"), "service", None)
        return [(service.active_account() or {}).get("token")] if service else []

    def _snapshot(self) -> Snapshot:
        """With the date and each qubit's two readout errors. The target has only their mean."""
        snapshot, properties = super()._snapshot(), self.backend.properties()
        if properties is None:
            return snapshot
        qubits = dict(snapshot.qubits)
        for name, qubit in qubits.items():
            known = properties.qubit_property(int(name))
            keys = [key for key in ("prob_meas1_prep0", "prob_meas0_prep1") if key in known]
            if len(keys) == 2:
                errors = tuple(as_rate(known[key][0]) for key in keys)
                qubits[name] = qubit.model_copy(update={"published_readout": errors})
        published = properties.last_update_date.astimezone(UTC)
        return snapshot.model_copy(update={"qubits": qubits, "published": published})

    def most_rows(self, template: Template, shots: int) -> int:
        circuit = self.transpiled(self.program(template))
        instructions: Counter[Any] = Counter()
        for step in circuit.data:
            weight = _INSTRUCTIONS.get(step.name, _INSTRUCTIONS_OF_OTHERS)
            instructions.update(dict.fromkeys(step.qubits, weight))
        gates = circuit.count_ops()
        return min(
            self.circuits_per_job or _MOST_EXECUTIONS,
            _MOST_EXECUTIONS // shots,
            int(_MOST_SECONDS / 2 / (shots * self.footprint(template).seconds)),
            _MOST_INSTRUCTIONS_A_QUBIT // (max(instructions.values()) + _INSTRUCTIONS_TO_START),
            *(most // gates[name] for name, most in _MOST_GATES.items() if name in gates),
        )

    def max_shots_per_circuit(self) -> int:
        return getattr(self.backend.configuration(), "max_shots", None) or _MOST_EXECUTIONS

    def check(self, template: Template, shots: int, form: Form) -> None:
        super().check(template, shots, form)
        if self.queues:
            _connection_of(self.backend)

    def _shot_seconds(self, length: float) -> float:
        """Each shot begins with a reset."""
        target = self.backend.target
        resets = target["reset"].values() if "reset" in target else ()
        reset = max((getattr(facts, "duration", None) or 0 for facts in resets), default=0)
        return _MARGIN * super()._shot_seconds(reset + length)

    def charge(self, parts: Sequence[tuple[Template, int]], shots: int, jobs: int = 1) -> Charge:
        """In whole seconds, as IBM bills them and takes a limit."""
        charge, loading = super().charge(parts, shots, jobs), jobs * _LOADING_SECONDS
        assert charge.estimated is not None
        running = math.ceil(charge.estimated.running_seconds)
        estimated = replace(charge.estimated, loading_seconds=loading, running_seconds=running)
        allowed = estimated.seconds if self.queues else None
        return replace(charge, estimated=estimated, allowed_seconds=allowed)

    def _send(self, submission: Submission) -> Any:
        sampler = require("qiskit_ibm_runtime", "ibm").SamplerV2(mode=self.backend)
        pubs, shots = list(map(self._arguments, submission.sweeps)), submission.shots
        if not self.queues:
            return sampler.run(pubs, shots=shots)
        # IBM would queue the job in either case, for as long as it takes.
        if not (status := self.backend.status()).operational:
            raise self._refusal(f"{self.backend.name} is not operational ({status.status_msg})")
        if self.backend.service.usage().get("usage_limit_reached"):
            raise self._refusal("the instance has reached its usage limit")
        sampler.options.environment.job_tags = [submission.name]
        if submission.allowed_seconds is not None:
            sampler.options.max_execution_time = int(min(submission.allowed_seconds, _MOST_SECONDS))
        with self._without_retries():
            return sampler.run(pubs, shots=shots).job_id()

    @contextmanager
    def _without_retries(self) -> Iterator[None]:
        """The client posts a job again after a gateway's error, though it may have arrived."""
        from requests.adapters import HTTPAdapter

        session, _ = _connection_of(self.backend)
        retrying = session.adapters
        session.adapters = type(retrying)((prefix, HTTPAdapter()) for prefix in retrying)
        try:
            yield
        finally:
            session.adapters = retrying

    def _look_up(self, name: str) -> str | None:
        _, instance = _connection_of(self.backend)
        jobs = self.backend.service.jobs(limit=1, job_tags=[name], instance=instance)
        return jobs[0].job_id() if jobs else None

    def _job(self, ticket: str) -> Any:
        return self.backend.service.job(ticket)

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt | None:
        """`job.usage()` gives 0 both for a job that did not run and while IBM is still counting."""
        usage = (job := self._job(ticket)).metrics().get("usage") or {}
        seconds = usage.get("qpu_charge_time_seconds")
        if usage.get("status", "pending") == "pending" or seconds is None:
            return None
        return Receipt(seconds, circuits_run=0 if not seconds and job.cancelled() else None)

    def _rows_of(self, result: Any) -> Rows:
        pubs = (pub.data[MEASUREMENT_KEY].to_bool_array(order="little") for pub in result)
        return [row for rows in pubs for row in rows]

    def _why_failed(self, job: Any) -> object:
        from qiskit_ibm_runtime.exceptions import RuntimeJobFailureError, RuntimeJobMaxTimeoutError

        try:
            job.result()
        except RuntimeJobMaxTimeoutError:
            return "it outran the device time that it was allowed, which a higher --max-cost raises"
        except RuntimeJobFailureError:
            pass
        return job.error_message()


def _connection_of(backend: Any) -> tuple[Any, str]:
    """Its HTTP session and its instance, for which the client has no public interface."""
    try:
        return backend._api_client._session, backend._instance
    except AttributeError:
        raise QanomError(
            "With this qiskit-ibm-runtime, qanom cannot keep a job from being sent twice. "
            "Install version 0.52, or upgrade qanom."
        ) from None
