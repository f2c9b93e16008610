"""IonQ's API v0.4, as cirq-ionq uses it."""

import json

import cirq
import numpy as np
import pytest

from tests.vendors.loopback import KEY, Loopback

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
        return cirq_ionq.ZZGate(theta=step.get("angle") or step["phase"])
    native = {"gpi": cirq_ionq.GPIGate, "gpi2": cirq_ionq.GPI2Gate}
    return native[name](phi=step["phase"]) if name in native else FIXED[name]


class IonQMock(Loopback):
    name = "ionq:qpu.forte-1"

    def __init__(self, monkeypatch):
        pytest.importorskip("cirq_ionq")
        super().__init__()
        self.rng, self.runs_on = np.random.default_rng(0), None
        monkeypatch.setenv("CIRQ_IONQ_REMOTE_HOST", self.url)
        monkeypatch.setenv("CIRQ_IONQ_API_KEY", KEY)

    def serve(self, method, path, query, body):
        if method == "POST":
            return {"id": self.accept(json.loads(body)).id, "status": "submitted"}
        if path == ["v0.4", "jobs"]:
            start = int(query.get("next", [0])[0])
            page = [self.described(job) for job in self.jobs[start : start + 2]]
            return {"jobs": page, "next": start + 2 if start + 2 < len(self.jobs) else None}
        job = self.polled(path[2])
        return self.probabilities(job.body) if "results" in path else self.described(job)

    def described(self, job):
        return {
            "id": job.id,
            "name": job.body.get("name"),
            "status": self.state(job, "ready", "failed", "completed"),
            "backend": self.runs_on or job.body["backend"],
            "metadata": job.body["metadata"],
            "stats": {"qubits": job.body["input"]["qubits"]},
        } | ({"failure": {"code": "DeviceError", "error": job.failure}} if job.failure else {})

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
