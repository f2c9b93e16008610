"""Braket and S3 behind boto3, with devices that Braket's own emulator validates and runs."""

import json
import os
from types import MappingProxyType

import networkx as nx
import numpy as np
import pytest

from tests.vendors.loopback import KEY, Fault, Loopback, demand

PROGRAM, PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
NATIVE_GATES = {"iqm": ["cz", "prx"], "rigetti": ["rx", "rz", "cz"], "ionq": ["gpi", "gpi2", "zz"]}


def header(name, version="1"):
    return {"braketSchemaHeader": {"name": f"braket.{name}", "version": version}}


def rows_of(program_set):
    """Each program's sets of inputs."""
    return [
        [
            dict(zip(sent["inputs"], row, strict=True))
            for row in zip(*sent["inputs"].values(), strict=True)
        ]
        for sent in program_set["programs"]
    ]


def capabilities(maker):
    """A ring of eight qubits, numbered from 1, or eight ions. Only IQM's takes program sets."""
    ring = nx.cycle_graph(map(str, range(1, 9)))

    def fidelity(name, value):
        return {"fidelityType": {"name": name}, "fidelity": value}

    time = {"value": 4e-5, "unit": "S"}
    qubit = {
        "T1": time,
        "T2": time,
        "oneQubitFidelity": [
            fidelity("RANDOMIZED_BENCHMARKING", 0.9999),
            fidelity("READOUT", 0.99),
        ],
    }
    pairs = {
        f"{a}-{b}": {
            "twoQubitGateFidelity": [{"gateName": "CZ", **fidelity("IRB", 1 - int(a) / 2000)}]
        }
        for a, b in ring.edges
    }
    gates = ["h", "cnot", "rx", "rz", "zz"] + ["cz", "prx"] * (maker != "ionq")
    actions = {
        PROGRAM: {"supportedOperations": gates, "supportedResultTypes": [{"name": "Probability"}]}
    }
    if maker == "iqm":
        actions[PROGRAM_SET] = {"maximumExecutables": 100, "maximumTotalShots": 200_000}
    graph = {} if maker == "ionq" else nx.to_dict_of_lists(nx.DiGraph(list(ring.edges)))
    standardized = header("device_schema.standardized_gate_model_qpu_device_properties") | {
        "oneQubitProperties": dict.fromkeys(ring, qubit),
        "twoQubitProperties": pairs,
    }
    return (
        header(f"device_schema.{maker}.{maker}_device_capabilities")
        | {
            "service": {"executionWindows": [], "shotsRange": [10, 20_000]},
            "action": {
                name: {"actionType": name, "version": ["1"], **own} for name, own in actions.items()
            },
            "deviceParameters": {},
            "paradigm": {
                "qubitCount": 8,
                "nativeGateSet": NATIVE_GATES[maker],
                "connectivity": {"fullyConnected": not graph, "connectivityGraph": graph},
            },
        }
        | ({"standardized": standardized} if graph else {})
    )


class BraketMock(Loopback):
    """It bills each task and each shot. S3 lets in only the key `reader`."""

    prices = MappingProxyType({"price_per_job": 0.3, "price_per_shot": 0.001})

    def __init__(self, monkeypatch, maker="iqm"):
        pytest.importorskip("braket.aws")
        import boto3

        super().__init__()
        self.maker, self.failing_circuits, self.reader = maker, {}, "mock"
        # Tasks that a search does not list yet.
        self.unlisted = 0
        self.arn = f"arn:aws:braket:eu-north-1::device/qpu/{maker}/Mock"
        self.name = f"braket:{self.arn}"
        for name in [name for name in os.environ if name.startswith(("AWS_", "AMZN_", "BRAKET_"))]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": self.url,
            "BRAKET_ENDPOINT": self.url,
            "AWS_ACCESS_KEY_ID": "mock",
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": "eu-north-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "AMZN_BRAKET_OUT_S3_BUCKET": "results",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)

    def serve(self, method, path, query, body):
        if path[0] == "device":
            return {
                "deviceArn": self.arn,
                "deviceName": "Mock",
                "deviceType": "QPU",
                "deviceStatus": "ONLINE",
                "providerName": self.maker,
                "deviceCapabilities": json.dumps(capabilities(self.maker)),
            }
        if path == ["quantum-task"]:
            sent = json.loads(body)
            same = (job for job in self.jobs if job.body["clientToken"] == sent["clientToken"])
            return {"quantumTaskArn": self.arn_of(next(same, None) or self.accept(sent))}
        if path == ["quantum-tasks"]:
            start, jobs = int(json.loads(body).get("nextToken", 0)), self.listed()
            jobs = jobs[: len(jobs) - self.unlisted]
            more = {"nextToken": str(start + 3)} if start + 3 < len(jobs) else {}
            return {"quantumTasks": list(map(self.described, jobs[start : start + 3])), **more}
        if path[-1] == "cancel":
            self.cancel(self.job(path[1].rpartition("/")[2]))
            return {"quantumTaskArn": path[1], "cancellationStatus": "CANCELLING"}
        if path[0] == "quantum-task":
            return self.described(self.polled(path[1].rpartition("/")[2]))
        if f"Credential={self.reader}/" not in self.headers["Authorization"]:
            raise Fault(403, "access denied")
        job = self.job(path[1])
        job.result = job.result or self.files(job)
        return job.result["/".join(path[2:])]

    def check(self, body):
        """As the SDK's emulator holds a program set against the device's limits."""
        action, device = json.loads(body["action"]), capabilities(self.maker)
        count = sum(map(len, rows_of(action))) if "programs" in action else 1
        least, most = device["service"]["shotsRange"]
        demand(body["shots"] % count == 0 and least <= body["shots"] // count <= most, "bad shots")
        if "programs" in action:
            limits = device["action"][PROGRAM_SET]
            demand(count <= limits["maximumExecutables"], "too many executables")
            demand(body["shots"] <= limits["maximumTotalShots"], "too many shots")

    def price(self, job):
        return 0.3 + 0.001 * job.share * job.body["shots"]

    def arn_of(self, job):
        return f"arn:aws:braket:eu-north-1:1:quantum-task/{job.id}"

    def described(self, job):
        partly = self.jobs.index(job) in self.failing_circuits
        status = self.state(job, "QUEUED", "RUNNING", "FAILED", "COMPLETED", "CANCELLED")
        ran = status in ("COMPLETED", "CANCELLED")
        return {
            "quantumTaskArn": self.arn_of(job),
            "status": "FAILED" if partly else status,
            "failureReason": job.failure or "",
            "numSuccessfulShots": int(ran * job.share * job.body["shots"]),
            "actionMetadata": {
                "actionType": json.loads(job.body["action"])["braketSchemaHeader"]["name"]
            },
            "outputS3Bucket": "results",
            "outputS3Directory": job.id,
            "tags": job.body["tags"],
        }

    def run(self, source, inputs, shots):
        """The qubits come back in falling order: a device may list them in any."""
        from braket.circuits import Circuit
        from braket.devices import LocalSimulator
        from braket.emulation.local_emulator import LocalEmulator

        circuit = Circuit.from_ir(source, inputs)
        if self.maker == "ionq":
            used = {step.operator.name.lower() for step in circuit.instructions} - {"measure"}
            assert used <= set(capabilities("ionq")["action"][PROGRAM]["supportedOperations"])
            device = LocalSimulator()
        else:
            device = LocalEmulator.from_json(json.dumps(capabilities(self.maker)))
        if self.maker == "rigetti":
            turns = [
                step.operator.angle for step in circuit.instructions if step.operator.name == "Rx"
            ]
            assert np.allclose(np.sin(2 * np.array(turns)), 0)
        result = device.run(circuit, shots=shots).result()
        return {
            "measurements": result.measurements[:, ::-1].tolist(),
            "measuredQubits": list(map(int, result.measured_qubits))[::-1],
        }

    def files(self, job):
        """A task's folder in S3. Each part of a program set's result is a file of its own."""
        action, shots = json.loads(job.body["action"]), job.body["shots"]
        task = {"id": job.id, "deviceId": self.arn}
        if "programs" not in action:
            result = header("task_result.gate_model_task_result") | {
                **self.run(action["source"], action["inputs"], shots),
                "taskMetadata": task | {"shots": shots},
                "additionalMetadata": {"action": action},
            }
            return {"results.json": result}
        inputs, failing = rows_of(action), self.failing_circuits.get(self.jobs.index(job), ())
        each, files = shots // sum(map(len, inputs)), {}
        lost = {"failureReason": "drift", "retryable": True, "category": "DEVICE"}
        for number, sent in enumerate(action["programs"]):
            folder, names = f"programs/{number}", []
            for n, row in enumerate(inputs[number][: int(job.share * len(inputs[number]))]):
                names.append(f"executables/{n}.json")
                kind, facts = "failure", {"failureMetadata": lost}
                if (number, n) not in failing:
                    kind, facts = "result", self.run(sent["source"], row, each)
                schema = header(f"task_result.program_set_executable_{kind}")
                files[f"{folder}/{names[-1]}"] = schema | {"inputsIndex": n, **facts}
            files[f"{folder}/source.json"] = sent
            files[f"{folder}/results.json"] = header("task_result.program_result") | {
                "source": "source.json",
                "additionalMetadata": {},
                "executableResults": names,
            }
        files["metadata.json"] = header("task_result.program_set_task_metadata") | {
            **task,
            "requestedShots": shots,
            "successfulShots": shots,
            "totalFailedExecutables": len(failing),
            "programMetadata": [{"executables": [{}] * len(rows)} for rows in inputs],
        }
        files["results.json"] = header("task_result.program_set_task_result") | {
            "programResults": [f"programs/{n}/results.json" for n in range(len(inputs))],
            "taskMetadata": "metadata.json",
            "s3Location": ["results", job.id],
        }
        return files
