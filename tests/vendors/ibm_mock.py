"""IBM's job API behind qiskit-ibm-runtime's own client, run on one of its fake devices."""

import json
import math
import time
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

from tests.vendors.loopback import KEY, Loopback, demand

INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/account:instance::"
OUT_OF_ORDER = {"name": "operational", "unit": "", "value": 0}


def documented_seconds(backend, circuits_and_executions):
    """The formula and the example of IBM's guide "Workload usage", for one job."""
    from qiskit.transpiler import generate_preset_pass_manager

    target, delay = backend.target, backend.configuration().default_rep_delay
    passes = generate_preset_pass_manager(0, target=target, scheduling_method="alap")
    reset = target["reset"][(0,)].duration if "reset" in target else 0
    return 2 + sum(
        executions * (delay + reset + passes.run(circuit).estimate_duration(target))
        for circuit, executions in circuits_and_executions
    )


class IBMMock(Loopback):
    """Jobs take `overrun` times the documented time. The next `counting` usages are not ready."""

    name = "ibm:ibm_nairobi"
    # In place of the fake, which cannot run a whole chip.
    simulator = None
    prices = MappingProxyType({"price_per_second": 1.6})

    def __init__(self, monkeypatch):
        runtime = pytest.importorskip("qiskit_ibm_runtime")
        pytest.importorskip("qiskit_aer")
        from qiskit_ibm_runtime.fake_provider import FakeNairobiV2

        super().__init__()
        self.fake, self.operational, self.usage = FakeNairobiV2(), True, {}
        self.overrun, self.counting, self.faulty = 1.0, 0, ()
        self._service_class = runtime.qiskit_runtime_service.QiskitRuntimeService
        monkeypatch.setenv("IAM_URL", self.url)
        # Otherwise the client inspects the whole call stack for each request.
        monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")
        monkeypatch.setattr(runtime, "QiskitRuntimeService", self.service)

    def service(self):
        """The constructor searches IBM Cloud for instances, so its findings are filled in."""
        from qiskit_ibm_runtime.api.client import RuntimeClient
        from qiskit_ibm_runtime.api.client_parameters import ClientParameters

        channel = "ibm_quantum_platform"
        parameters = ClientParameters(
            channel, KEY, self.url, INSTANCE, url_resolver=lambda *_: self.url
        )
        service, client = object.__new__(self._service_class), RuntimeClient(parameters)
        vars(service).update(
            _channel=channel,
            _account=SimpleNamespace(to_saved_format=lambda: {"token": KEY}),
            _active_api_client=client,
            _api_clients={INSTANCE: client},
            _backend_configs={},
            _backends_info_per_instance={},
            _backend_instance_groups=[],
            backend=lambda name: service._create_backend_obj(name, INSTANCE, False),
        )
        return service

    def complaint(self, fault):
        return {"errors": [{"message": fault.message, "code": 1234}]}

    def serve(self, method, path, query, body):
        if path[0] == "identity":
            import jwt

            times = {"iat": int(time.time()), "exp": int(time.time()) + 3600}
            return {"access_token": jwt.encode(times, "a" * 32), "refresh_token": ""}
        if path[0] == "instances":
            return self.usage
        if path[0] == "backends" and path[2] == "status":
            return {
                "state": self.operational,
                "status": "active" if self.operational else "offline",
            }
        if path[0] == "backends":
            file = (
                self.fake.conf_filename if path[2] == "configuration" else self.fake.props_filename
            )
            facts = json.loads(Path(self.fake.dirname, file).read_text())
            for qubit in self.faulty if "qubits" in facts else ():
                facts["qubits"][qubit].append(facts["qubits"][qubit][0] | OUT_OF_ORDER)
            return facts | {"backend_name": path[1]}
        if path[-1] == "cancel":
            return self.cancel(self.job(path[1])) or {}
        if path[-1] == "metrics":
            return self.metrics(self.job(path[1]))
        if method == "POST":
            job = self.accept(json.loads(body))
            return {"id": job.id, "backend": job.body["backend"]}
        if path == ["jobs"]:
            found = [self.described(j) for j in self.listed() if j.body["tags"] == query["tags"]]
            return {"jobs": found, "count": len(found)}
        job = self.polled(path[1])
        if "results" not in path:
            return self.described(job)
        return self.described(job)["state"]["reason"] or self.results(job)

    def described(self, job):
        status = self.state(job, "Queued", "Running", "Failed", "Completed", "Cancelled")
        state = {"status": status, "reason": job.failure}
        if status == "Completed" and self.needed(job) > self.used(job):
            state = {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}
        program = {"id": job.body["program_id"]}
        return {"id": job.id, "backend": job.body["backend"], "program": program, "state": state}

    def check(self, body):
        """The guides "Job limits" and "Maximum execution time", and the device's configuration."""
        from qiskit_ibm_runtime.utils.utils import is_isa_circuit

        program = self.program(SimpleNamespace(body=body))
        sizes = [(item.circuit, len(item.circuit_arguments)) for item in program.items]
        demand(program.shots <= self.fake.configuration().max_shots, "too many shots")
        demand(program.shots * sum(n for _, n in sizes) <= 10_000_000, "too many executions")
        demand(sum(n * c.num_nonlocal_gates() for c, n in sizes) <= 5_000_000, "too many gates")
        demand(type(body.get("cost", 1)) is int and 0 < body.get("cost", 1) <= 10_800, "bad cost")
        for circuit, _ in sizes:
            demand(not (objection := is_isa_circuit(circuit, self.fake.target)), objection)
            used = {circuit.find_bit(qubit).index for step in circuit.data for qubit in step.qubits}
            demand(not used & set(self.faulty), "a qubit is faulty")

    def accept(self, body):
        """The time is settled now, since the answer may be lost."""
        program = self.program(SimpleNamespace(body=body))
        runs = [(one.circuit, len(one.circuit_arguments) * program.shots) for one in program.items]
        body["needs"] = math.ceil(self.overrun * documented_seconds(self.fake, runs))
        return super().accept(body)

    def needed(self, job):
        return math.ceil(job.share * job.body["needs"])

    def used(self, job):
        return min(self.needed(job), job.body.get("cost", 10_800))

    def price(self, job):
        return 1.6 * self.used(job)

    def metrics(self, job):
        self.counting -= 1
        if self.counting >= 0 or self.stage(job) in ("queued", "running"):
            return {"usage": {"status": "pending", "qpu_charge_time_seconds": 0}}
        return {"usage": {"status": "completed", "qpu_charge_time_seconds": self.used(job)}}

    def program(self, job):
        from qiskit_ibm_runtime.quantum_program.params_converters import (
            QUANTUM_PROGRAM_PARAMS_CONVERTERS,
        )

        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[job.body["params"]["schema_version"]]
        return converter.decoder(converter.model.model_validate(job.body["params"]))[0]

    def results(self, job):
        from ibm_quantum_schemas.common import CompressedTensorModel

        program, data = self.program(job), []
        for item in program.items:
            circuits = [item.circuit.assign_parameters(row) for row in item.circuit_arguments]
            result = (
                (self.simulator or self.fake)
                .run(circuits, shots=program.shots, memory=True, seed_simulator=len(self.jobs))
                .result()
            )
            # The service's arrays hold classical bit i at index i.
            text = np.array([result.get_memory(number) for number in range(len(circuits))])
            bits = text.view("U1").reshape(*text.shape, -1)[..., ::-1] == "1"
            tensor = CompressedTensorModel.from_numpy(bits).model_dump(mode="json")
            data.append({"results": {item.circuit.cregs[0].name: tensor}, "metadata": {}})
        sent = job.body["params"]["quantum_program"]
        echoed = {key: sent[key] for key in ("passthrough_data", "semantic_role")}
        return {"schema_version": "v2.0", "data": data, "metadata": {"chunk_timing": []}, **echoed}
