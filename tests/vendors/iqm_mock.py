"""IQM's server behind iqm-client, run on one of its fake devices."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from types import MappingProxyType

import pytest

from tests.vendors.loopback import KEY, Fault, Loopback, demand


class IQMMock(Loopback):
    """It bills the seconds of a job's execution, and takes no limit on them."""

    name = "iqm:apollo"
    prices = MappingProxyType({"price_per_second": 0.5, "shot_rate": 2500})

    def __init__(self, monkeypatch):
        pytest.importorskip("iqm.qiskit_iqm")
        from iqm.qiskit_iqm import IQMFakeApollo

        super().__init__()
        self.fake, self.uncalibrated, self.most_circuits = IQMFakeApollo(), (), 100
        monkeypatch.setenv("IQM_SERVER_URL", self.url)
        monkeypatch.setenv("IQM_TOKEN", KEY)
        monkeypatch.delenv("IQM_TOKENS_FILE", raising=False)

    def serve(self, method, path, query, body):
        kind, *path = path[2:]
        if kind == "quantum-computers":
            listed = {"id": str(uuid.uuid4()), "alias": "apollo", "display_name": "Apollo"}
            return {"quantum_computers": [listed]}
        if path[-1] == "dynamic-quantum-architecture":
            return self.architecture().model_dump_json()
        if kind == "calibration-sets":
            return self.observations(
                "quality-metric-set" if "metrics" in path else "calibration-set"
            )
        if path[-1] == "cancel":
            return self.cancel(self.job(path[0])) or {}
        if method == "POST":
            self.in_timeslot = query["use_timeslot"][0].lower() == "true"
            return self.described(self.accept(json.loads(body)))
        job = self.polled(path[0])
        if path[-1] == "payload":
            return job.body
        return self.measurements(job.body) if path[-1] == "measurements" else self.described(job)

    def architecture(self):
        """A qubit that failed its calibration is listed, and cannot be measured."""
        facts = self.fake.architecture.model_dump()
        for way in facts["gates"]["measure"]["implementations"].values():
            way["loci"] = [on for on in way["loci"] if on[0] not in self.uncalibrated]
        return type(self.fake.architecture).model_validate(facts)

    def check(self, body):
        from iqm.iqm_client.validation import validate_circuit_instructions
        from iqm.station_control.interface.models import CircuitJobDefinition

        demand(len(body["circuits"]) <= self.most_circuits, "too many circuits")
        try:
            circuits = CircuitJobDefinition.model_validate(body).circuits
            validate_circuit_instructions(self.architecture(), circuits)
        except Exception as error:
            raise Fault(400, str(error)) from None

    def seconds(self, job):
        return job.share * len(job.body["circuits"]) * job.body["shots"] / 2500

    def price(self, job):
        return 0.5 * self.seconds(job)

    def observations(self, kind):
        made = {"created_timestamp": "2026-01-01T00:00:00Z"}
        facts = made | {
            "observation_set_id": str(uuid.uuid4()),
            "dut_label": "chip",
            "end_timestamp": None,
        }
        pairs = enumerate(self.fake.architecture.gates["cz"].loci, 1)
        metrics = [
            made
            | {
                "dut_field": f"metrics.irb.cz.__fake.{a}__{b}.fidelity",
                "value": 1 - number / 1000,
                "unit": "",
                "observation_id": number,
                "modified_timestamp": made["created_timestamp"],
            }
            for number, (a, b) in pairs
        ]
        if kind == "calibration-set":
            return facts | {"observation_set_type": kind, "observations": []}
        described = facts | {"observation_set_type": "calibration-set", "observation_ids": []}
        return facts | {
            "observation_set_type": kind,
            "observations": metrics,
            "calibration_set": described,
        }

    def described(self, job):
        errors = [{"source": "iqm-server", "message": job.failure}] if job.failure else []
        status = self.state(job, "waiting", "processing", "failed", "completed", "cancelled")
        steps = {"created": 0}
        if job.share and status != "waiting":
            steps |= {"execution_started": 60, "execution_ended": 60 + self.seconds(job)}
        start = datetime(2026, 1, 1, tzinfo=UTC)
        timeline = [
            {"source": "iqm-server", "status": step, "timestamp": str(start + timedelta(0, after))}
            for step, after in steps.items()
        ]
        facts = {"id": job.id, "type": "circuit", "status": status, "errors": errors}
        return facts | {"timeline": timeline}

    def measurements(self, body):
        from qiskit import QuantumCircuit

        circuits, keys_of = [], []
        for sent in body["circuits"]:
            steps = sent["instructions"]
            keys_of.append(keys := [s["args"]["key"] for s in steps if s["name"] == "measure"])
            circuits.append(circuit := QuantumCircuit(self.fake.num_qubits, len(keys)))
            for step in steps:
                on, args = list(map(self.fake.qubit_name_to_index, step["locus"])), step["args"]
                if step["name"] == "prx":
                    circuit.r(args["angle"], args["phase"], *on)
                elif step["name"] == "cz":
                    circuit.cz(*on)
                elif step["name"] == "barrier":
                    circuit.barrier(*on)
                else:
                    circuit.measure(*on, keys.index(args["key"]))
        result, batch = self.fake.run(circuits, shots=body["shots"]).result(), []
        for number, keys in enumerate(keys_of):
            counts = result.get_counts(number)
            shots = [text[::-1] for text, count in counts.items() for _ in range(count)]
            batch.append({key: [[int(shot[n])] for shot in shots] for n, key in enumerate(keys)})
        return batch
