"""IonQ's API v0.4, with the models of IonQ's own client, ionq-core, as its schema."""

import json
from types import MappingProxyType
from typing import get_args

import cirq
import numpy as np
import pytest

from tests.vendors.loopback import KEY, Fault, Loopback, demand

FIXED = {
    "x": cirq.X, "y": cirq.Y, "z": cirq.Z, "h": cirq.H, "s": cirq.S, "si": cirq.S**-1,
    "t": cirq.T, "ti": cirq.T**-1, "v": cirq.X**0.5, "vi": cirq.X**-0.5,
    "cnot": cirq.CNOT, "swap": cirq.SWAP,
}  # fmt: skip
TURNED = {"rx": cirq.X, "ry": cirq.Y, "rz": cirq.Z, "xx": cirq.XX, "yy": cirq.YY, "zz": cirq.ZZ}


def gate_of(step):
    import cirq_ionq

    name = step["gate"]
    if "rotation" in step:
        return TURNED[name] ** (step["rotation"] / np.pi)
    if name == "ms":
        return cirq_ionq.MSGate(phi0=step["phases"][0], phi1=step["phases"][1], theta=step["angle"])
    if name == "zz":
        return cirq_ionq.ZZGate(theta=step["angle"])
    native = {"gpi": cirq_ionq.GPIGate, "gpi2": cirq_ionq.GPI2Gate}
    return native[name](phi=step["phase"]) if name in native else FIXED[name]


class IonQMock(Loopback):
    """It bills each gate of each shot, with a minimum a job that debiasing raises."""

    name = "ionq:qpu.forte-1"
    prices = MappingProxyType({"price_per_gate": (0.0002, 0.001), "minimum_per_job": 0.5})
    timing = MappingProxyType({"1q": 1.3e-4, "2q": 9.7e-4, "readout": 3e-4, "reset": 5e-5})

    def __init__(self, monkeypatch):
        pytest.importorskip("cirq_ionq")
        self.models = pytest.importorskip("ionq_core.models")
        super().__init__()
        self.rng, self.runs_on = np.random.default_rng(0), None
        monkeypatch.setenv("CIRQ_IONQ_REMOTE_HOST", self.url)
        monkeypatch.setenv("CIRQ_IONQ_API_KEY", KEY)

    def serve(self, method, path, query, body):
        if method == "POST":
            return {"id": self.accept(json.loads(body)).id, "status": "submitted"}
        if path[1] == "backends":
            timing = self.models.CharacterizationTiming.from_dict(self.timing).to_dict()
            return {"characterizations": [{"timing": timing}]}
        if path == ["v0.4", "jobs"]:
            start, jobs = int(query.get("next", [0])[0]), self.listed()
            page = [self.described(job) for job in jobs[start : start + 2]]
            return {"jobs": page, "next": start + 2 if start + 2 < len(jobs) else None}
        if (method, path[3:]) == ("PUT", ["status", "cancel"]):
            return self.cancel(self.job(path[2])) or {"id": path[2], "status": "canceled"}
        if path[3:] == ["cost"]:
            amount = {"value": self.price(self.job(path[2])), "unit": "usd"}
            return self.models.GetJobCostResponse.from_dict(
                {"dry_run": False, "cost": amount}
            ).to_dict()
        job = self.polled(path[2])
        return self.probabilities(job.body) if "results" in path else self.described(job)

    def check(self, body):
        from ionq_core.models.get_backend_backend import GetBackendBackend

        try:
            self.models.CircuitJobCreationPayload.from_dict(body)
        except (KeyError, TypeError) as error:
            raise Fault(400, f"not in the schema: {error}") from None
        demand(body["backend"] in ("simulator", *get_args(GetBackendBackend)), "no such backend")
        demand(int(body["shots"]) >= 500 or not self.debiases(body), "too few shots to debias")
        for step in body["input"]["circuit"]:
            demand("phase" not in step or step["gate"] in ("gpi", "gpi2"), "phase is for gpi")

    def debiases(self, body):
        """By default from 500 shots, except with native gates."""
        usual = int(body["shots"]) >= 500 and body["input"]["gateset"] != "native"
        return body.get("settings", {}).get("error_mitigation", {}).get("debiasing", usual)

    def price(self, job):
        """A job that fails or is cancelled is not charged."""
        if job.failure or job.stage == "cancelled" or job.body["backend"] == "simulator":
            return 0
        pairs = [gate_of(step).num_qubits() == 2 for step in job.body["input"]["circuit"]]
        gates = int(job.body["shots"]) * sum(0.001 if pair else 0.0002 for pair in pairs)
        return max(gates, 4.0 if self.debiases(job.body) else 0.5)

    def described(self, job):
        status = self.state(job, "ready", "started", "failed", "completed", "canceled")
        failure = {"code": "QuantumComputerError", "message": job.failure}
        return {
            "id": job.id,
            "name": job.body.get("name"),
            "status": status,
            "started_at": "2026-01-01T00:00:00Z" if job.share and status != "ready" else None,
            "backend": self.runs_on or job.body["backend"],
            "metadata": job.body["metadata"],
            "stats": {"qubits": job.body["input"]["qubits"]},
            "failure": self.models.Failure.from_dict(failure).to_dict() if job.failure else None,
        }

    def probabilities(self, body):
        ions, circuit = cirq.LineQubit.range(body["input"]["qubits"]), cirq.Circuit()
        for step in body["input"]["circuit"]:
            on = step.get("targets") or [step[key] for key in ("control", "target") if key in step]
            circuit.append(gate_of(step).on(*(ions[ion] for ion in on)))
        state = circuit.final_state_vector(qubit_order=ions[::-1], dtype=np.complex128)
        chances = abs(state) ** 2
        if body["backend"] != "simulator":
            chances = self.rng.multinomial(int(body["shots"]), chances) / int(body["shots"])
        return {str(outcome): chance for outcome, chance in enumerate(chances) if chance > 1e-12}
