"""Quantum Engine behind cirq-google's own classes, in place of their gRPC client. No socket."""

from datetime import UTC, datetime, timedelta
from types import MappingProxyType, SimpleNamespace

import cirq
import cirq_google
from cirq_google.api import v2
from cirq_google.cloud import quantum
from cirq_google.engine import engine_validator, util
from cirq_google.engine.engine_client import EngineClient
from cirq_google.engine.virtual_engine_factory import create_device_spec_from_processor_id
from google.api_core import exceptions

from tests.calibration.test_placement import engine_calibration
from tests.vendors.loopback import Fault, Queue

State = quantum.ExecutionStatus.State


class EngineMock(Queue):
    """`configs` has the calibration of each (run, configuration). Google publishes no prices."""

    name = "engine:lab/willow"
    prices = MappingProxyType({"price_per_job": 1.0, "price_per_second": 2.0})

    def __init__(self, monkeypatch):
        super().__init__()
        self.programs, self.sampler = {}, cirq.Simulator(seed=0)
        self.device = create_device_spec_from_processor_id("willow_pink")
        self.configs = {("nightly", "default"): engine_calibration()}
        monkeypatch.setattr(EngineClient, "grpc_client", self)

    def close(self):
        pass

    def __getattr__(self, method):
        if "quantum" not in method:
            raise AttributeError(method)
        answer = getattr(self, method.replace("_quantum", ""))

        async def call(request):
            try:
                return answer(request)
            except Fault as fault:
                raise exceptions.from_http_status(fault.status, fault.message) from None

        return call

    def get_processor(self, request):
        default = quantum.DeviceConfigKey(run="nightly", config_alias="default")
        return quantum.QuantumProcessor(name=request.name, default_device_config_key=default)

    def get_processor_config(self, request):
        *_, run, _, config = request.name.split("/")
        if (run, config) not in self.configs:
            raise Fault(404, "no such configuration")
        return quantum.QuantumProcessorConfig(
            name=request.name,
            device_specification=util.pack_any(self.device),
            characterization=util.pack_any(self.configs[run, config].to_proto()),
        )

    def create_program(self, request):
        return self.programs.setdefault(request.quantum_program.name, request.quantum_program)

    def create_job(self, request):
        if any(job.body.name == request.quantum_job.name for job in self.jobs):
            raise Fault(409, "the job exists")
        return self.accept(request.quantum_job).body

    def _named(self, name):
        return self.polled(next((job.id for job in self.jobs if job.body.name == name), None))

    def get_job(self, request):
        job = self._named(request.name)
        names = State.READY, State.RUNNING, State.FAILURE, State.SUCCESS, State.CANCELLED
        status = quantum.ExecutionStatus(state=self.state(job, *names))
        if job.share and job.stage != "queued":
            start = datetime(2026, 1, 1, tzinfo=UTC)
            end = start + timedelta(seconds=self.seconds(job))
            status.timing = {"started_time": start, "completed_time": end}
        if job.failure:
            status.failure = {"error_code": "SYSTEM_ERROR", "error_message": job.failure}
        return quantum.QuantumJob(name=request.name, execution_status=status)

    def cancel_job(self, request):
        self.cancel(self._named(request.name))

    def check(self, body):
        circuits, sweeps, shots = zip(*self.sweeps(SimpleNamespace(body=body)), strict=True)
        try:
            engine_validator.validate_for_engine(circuits, sweeps, shots)
        except RuntimeError as error:
            raise Fault(400, str(error)) from None

    def seconds(self, job):
        return job.share * sum(len(sweep) * shots for _, sweep, shots in self.sweeps(job)) / 5000

    def price(self, job):
        return 1.0 + 2.0 * self.seconds(job)

    def sweeps(self, job):
        """Each circuit of a job, with its sweep and its shots."""
        code = self.programs[job.body.name.partition("/jobs/")[0]].code
        program, serializer = (
            v2.program_pb2.Program.FromString(code.value),
            cirq_google.CIRCUIT_SERIALIZER,
        )
        if program.keyed_circuits:
            circuits = [circuit for *_, circuit in serializer.deserialize_multi_program(program)]
        else:
            circuits = [serializer.deserialize(program)]
        context = v2.run_context_pb2.RunContext.FromString(job.body.run_context.value)
        return [
            (circuit, v2.sweep_from_proto(part.sweep), part.repetitions)
            for circuit, part in zip(circuits, context.parameter_sweeps, strict=True)
        ]

    def get_result(self, request):
        result, device = v2.result_pb2.Result(), cirq_google.GridDevice.from_proto(self.device)
        for circuit, sweep, shots in self.sweeps(self._named(request.parent)):
            device.validate_circuit(circuit)
            trials = self.sampler.run_sweep(circuit, sweep, shots)
            v2.results_to_proto([trials], v2.find_measurements(circuit), out=result)
        return quantum.QuantumResult(result=util.pack_any(result))
