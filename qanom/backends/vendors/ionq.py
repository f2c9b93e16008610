"""IonQ's processors and cloud simulator, by job id."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import USUAL_SHOT_SECONDS, Footprint, Receipt
from qanom.backends.placed import once_a_template
from qanom.backends.retries import is_transient
from qanom.backends.service import CANCELLED, Rows, ServiceBackend, Submission, require
from qanom.core.identity import digest
from qanom.devices import compilation
from qanom.errors import BackendError, JobRefusedError, QanomError
from qanom.records import Form, Template

if TYPE_CHECKING:
    import cirq

_TIMEOUT_SECONDS = 60
_PAGE = 100
_FEWEST_DEBIASED_SHOTS = 500


class IonQBackend(ServiceBackend):
    """Sends each circuit as a job of its own, so that one failure costs one circuit.

    It takes the address, the key and the job settings from cirq-ionq's `Service`, but makes its
    requests itself: that client repeats a submission after any outage, and never times out.
    IonQ chooses the ions, so there is no placement and no readout calibration. Debiasing raises a
    job's minimum price, so it is turned off unless the job settings ask for it.

    Args:
        target: "simulator", or a processor such as "qpu.forte-1". IonQ lists no plain "qpu".
        service: A `cirq_ionq.Service`. By default one that reads `IONQ_API_KEY`.
        gateset: By default `IonQTargetGateset`, which IonQ compiles further. A native gate set
            runs as it is.
        lanes: Only 1, or "auto", which is the same.

    Example:
        >>> IonQBackend("qpu.forte-1").paid
        True
    """

    name = "ionq"
    vendor = "IonQ"
    calibrates = False
    optimises = reports_usage = True
    packages = ("cirq_ionq",)

    def __init__(
        self,
        target: str,
        service: Any = None,
        *,
        gateset: cirq.CompilationTargetGateset | None = None,
        lanes: int | str = 1,
    ) -> None:
        super().__init__()
        if not re.fullmatch(r"simulator|qpu(\.[\w.-]+)?", target or ""):
            raise QanomError(
                "Name IonQ's target as ionq:simulator or a processor such as ionq:qpu.forte-1, "
                f"not {target!r}."
            )
        if lanes not in (1, "auto"):
            raise QanomError("IonQ chooses the ions itself, so it runs one lane.")
        self.machine, self._given_service, self.gateset = target, service, gateset
        self.noisy = target != "simulator"

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        backend = cls.checked(argument, **options)
        require("cirq_ionq", "ionq")
        return backend

    @cached_property
    def _service(self) -> Any:
        try:
            return self._given_service or require("cirq_ionq", "ionq").Service()
        except OSError:
            raise QanomError("IonQ needs an API key. Set IONQ_API_KEY.") from None

    def identity(self) -> dict[str, Any]:
        settings = getattr(self._given_service, "job_settings", None)
        native = self.gateset and "Native" in type(self.gateset).__name__
        own = {"settings": settings and digest(settings), "gates": native and "native"}
        return {"name": self.name, "target": self.machine} | {k: v for k, v in own.items() if v}

    def _secrets(self) -> Sequence[str | None]:
        return [getattr(vars(self).get("_service"), "api_key", None)]

    def _load_target(self) -> compilation.Target:
        return compilation.Target(self.gateset or require("cirq_ionq", "ionq").IonQTargetGateset())

    def check(self, template: Template, shots: int, form: Form) -> None:
        self.footprint(template)
        debiased = self._settings.get("error_mitigation", {}).get("debiasing")
        if debiased and shots < _FEWEST_DEBIASED_SHOTS:
            raise QanomError(
                f"IonQ debiases from {_FEWEST_DEBIASED_SHOTS} shots a circuit, and this needs "
                f"{shots}. Raise --shots, or leave debiasing out of the job settings."
            )

    @property
    def _settings(self) -> dict[str, Any]:
        """What every job is sent with. It raises if there is no API key."""
        settings = dict(self._service.job_settings or {})
        if self.noisy:
            asked = settings.get("error_mitigation") or {}
            settings["error_mitigation"] = {"debiasing": False} | asked
        return settings

    @once_a_template
    def footprint(self, template: Template) -> Footprint:
        """IonQ runs one gate at a time."""
        circuit = self.program(template).example()
        try:
            steps = _serialized(circuit).input["circuit"]
        except ValueError as error:
            raise QanomError(f"IonQ would refuse the circuit: {error}") from None
        gates = Footprint.of(len(step.get("targets", [0])) + ("control" in step) for step in steps)
        counts = {
            "1q": gates.one_qubit_gates,
            "2q": gates.two_qubit_gates,
            "readout": 1,
            "reset": 1,
        }
        seconds = sum(count * (self._timing.get(name) or 0) for name, count in counts.items())
        return replace(gates, seconds=seconds or USUAL_SHOT_SECONDS)

    @cached_property
    def _timing(self) -> dict[str, float]:
        """Seconds, from the processor's latest characterization. Not every account may read it."""
        if not self.machine.startswith("qpu."):
            return {}
        try:
            with self._asking():
                path = f"backends/{self.machine}/characterizations"
                return self._ask("GET", path, params={"limit": 1})["characterizations"][0]["timing"]
        except QanomError:
            return {}

    def most_rows(self, template: Template, shots: int) -> int:
        return 1

    def _send(self, submission: Submission) -> str:
        (sweep,), shots = submission.sweeps, str(submission.shots)
        serialized = _serialized(sweep.program.bound(sweep.table[0]))
        job = {
            "type": "ionq.circuit.v1",
            "lang": "json",
            "backend": self.machine,
            "name": submission.name,
            "shots": shots,
            "input": serialized.input,
            "metadata": serialized.metadata | {"shots": shots},
        }
        job |= {"settings": self._settings} if self._settings else {}
        return self._ask("POST", "jobs", json=job)["id"]

    def _refusal(self, reason: str, status: int | None = None) -> JobRefusedError:
        if self.machine == "qpu" and status in (400, 404, 422):
            reason = f"{reason}. IonQ lists no plain qpu: name one, such as ionq:qpu.forte-1"
        return super()._refusal(reason, status)

    def _cancel(self, ticket: str) -> bool:
        status = self._ask("GET", path := _path_of(ticket))["status"]
        if status in ("submitted", "ready", "started"):
            self._ask("PUT", f"{path}/status/cancel")
        return status in ("submitted", "ready")

    def _receipt(self, ticket: str, was_waiting: bool) -> Receipt | None:
        job = self._ask("GET", path := _path_of(ticket))
        if job["status"] == "canceled" and not job.get("started_at", not was_waiting):
            return Receipt(circuits_run=0)
        micros = (job.get("stats") or {}).get("billed_quantum_compute_time_us")
        try:
            with self._asking():
                priced = self._ask("GET", f"{path}/cost")
        except BackendError as error:
            if is_transient(error):
                raise
            priced = {}  # not every account may read it
        if job["status"] == "completed" and "estimated_cost" in priced and "cost" not in priced:
            return None
        return Receipt(micros and micros / 1e6, (priced.get("cost") or {}).get("value"))

    def _look_up(self, name: str) -> str | None:
        query = {"limit": _PAGE}
        while True:
            page = self._ask("GET", "jobs", params=query)
            if found := [job["id"] for job in page["jobs"] if job.get("name") == name]:
                return found[0]
            if not page.get("next"):
                return None
            query["next"] = page["next"]

    def _collect(self, ticket: str, measured: Sequence[str]) -> Rows | str | None:
        job = self._ask("GET", path := _path_of(ticket))
        if job["status"] == "canceled":
            return CANCELLED
        if job["status"] in ("failed", "deleted"):
            failure = job.get("failure") or {}
            said = [failure[key] for key in ("code", "error", "message") if failure.get(key)]
            return ": ".join(map(str, said)) or f"it was {job['status']}"
        if job["status"] != "completed":
            return None
        if not job["backend"].startswith(self.machine):
            return f"it ran on {job['backend']}, not on {self.machine}"
        chances = self._ask("GET", f"{path}/results/probabilities")
        shots, weights = int(job["metadata"]["shots"]), np.array(list(chances.values()), float)
        weights /= weights.sum()
        if self.noisy:
            # Debiasing leaves shares that are no whole counts. Rounding their sums keeps the total.
            counts = np.diff(np.rint(shots * weights.cumsum()).astype(int), prepend=0)
        else:
            counts = np.random.default_rng(int(digest(ticket), 16)).multinomial(shots, weights)
        # Qubit 0 is an outcome's least significant bit, and all qubits are read.
        ions = require("cirq_ionq", "ionq").Job(None, job).measurement_dict()
        bits = [
            [int(outcome) >> ion & 1 for ion in next(iter(ions.values()))] for outcome in chances
        ]
        return [np.repeat(np.array(bits, np.uint8), counts, axis=0)]

    @cached_property
    def _connection(self) -> Any:
        import requests

        return requests.Session()

    def _ask(self, method: str, path: str, **request: Any) -> Any:
        import requests

        address = urlsplit(self._service.remote_host)
        answer = self._connection.request(
            method,
            f"{address.scheme}://{address.netloc}/v0.4/{path}",
            headers={"Authorization": f"apiKey {self._service.api_key}"},
            timeout=_TIMEOUT_SECONDS,
            **request,
        )
        if not answer.ok:
            raise requests.HTTPError(_message_in(answer), response=answer)
        return answer.json()


def _path_of(ticket: str) -> str:
    return f"jobs/{quote(ticket, safe='')}"


def _serialized(circuit: cirq.Circuit) -> Any:
    serialized = require("cirq_ionq", "ionq").Serializer().serialize_single_circuit(circuit)
    # cirq-ionq gives a native ZZ a "phase". IonQ's schema keeps that for GPI and GPI2.
    for step in serialized.input["circuit"]:
        if step["gate"] == "zz" and "phase" in step:
            step["angle"] = step.pop("phase")
    return serialized


def _message_in(answer: Any) -> str:
    try:
        body = answer.json()
        return str(body.get("message") or body["error"])
    except (ValueError, KeyError, AttributeError):
        return answer.reason
