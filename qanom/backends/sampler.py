"""Any `cirq.Sampler` as a backend."""

from __future__ import annotations

from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import Footprint
from qanom.backends.fingerprint import describe_sampler, qualified_name, sampler_marks
from qanom.backends.google import virtual_device_of
from qanom.backends.placed import PlacedBackend, checked_job_size
from qanom.backends.service import comes_from
from qanom.backends.sweeps import Layout, Sweep, bits_of, sweep_of
from qanom.core.identity import digest
from qanom.core.plugins import subclasses
from qanom.devices import compilation
from qanom.errors import QanomError
from qanom.measurements import Measurements
from qanom.records import Form, Job, Result, Template

if TYPE_CHECKING:
    import cirq
    import cirq_google


class SamplerBackend(PlacedBackend):
    """Sends each job to a `cirq.Sampler` as one bounded sweep.

    Args:
        sampler: Without a device or a gate set it receives the template as it is, or in CZ
            gates if that is twirled, folded or decoupled. Engine's, IQM's and Pasqal's samplers,
            and simulators with a virtual device's noise, bring their own device.
        device: Circuits are routed and placed on it, and must pass its validation.
        gateset: The gates to compile to. By default those of the device.
        calibration: Published metrics to place from.
        label: Names the sampler's shots in a store. By default its class and settings do.
        paid: Whether it needs `max_shots`. By default all but local simulators do.
        noisy: Whether the kernel's diagonal is measured. By default unless it is known to be ideal.
        calibrates: Whether readout is calibrated. By default if a device fixes the qubits.
        max_circuits: The most circuits in one call. By default 100, each with all its twirls. A
            sampler of IonQ, AQT or Pasqal gets one, since it drops all its results if one of its
            jobs fails.
        retry_seconds: How long a job is sent again after transient errors. Each time counts.
        placement: `exclude_qubits`, `pin_qubits`, `lanes` and `snapshot`.
    """

    reproducible = False

    def __init__(
        self,
        sampler: cirq.Sampler,
        *,
        device: cirq.Device | None = None,
        gateset: cirq.CompilationTargetGateset | None = None,
        calibration: cirq_google.Calibration | None = None,
        label: str | None = None,
        paid: bool | None = None,
        noisy: bool | None = None,
        calibrates: bool | None = None,
        max_circuits: int | None = None,
        retry_seconds: float = Backend.retry_seconds,
        **placement: Any,
    ) -> None:
        import cirq

        super().__init__(**placement)
        max_circuits = checked_job_size(max_circuits)
        _check_type("sampler", sampler, hasattr(sampler, "run_sweep"), "cirq.Sampler")
        _check_type("device", device, isinstance(device, cirq.Device | None), "cirq.Device")
        is_target = isinstance(gateset, cirq.CompilationTargetGateset | None)
        _check_type("gate set", gateset, is_target, "cirq.CompilationTargetGateset")
        noise = getattr(sampler, "noise", cirq.NO_NOISE)
        if device is None:
            device, published = virtual_device_of(noise) or (_own_device(sampler), None)
            calibration = published if calibration is None else calibration
        if gateset is None and comes_from(sampler, "cirq_ionq."):
            from cirq_ionq import IonQTargetGateset

            gateset = IonQTargetGateset()
        self.sampler, self.device, self.gateset = sampler, device, gateset
        self.calibration, self.retry_seconds = calibration, retry_seconds
        self.circuits_per_job = (
            1 if comes_from(sampler, "cirq_ionq.", "cirq_pasqal.") else max_circuits
        )
        self.packages = (type(sampler).__module__,)
        self.optimises = comes_from(sampler, "cirq_ionq.")
        on_engine = hasattr(getattr(sampler, "processor", None), "get_current_calibration")
        self._asks_processor = on_engine and device is None
        has_device = device is not None or on_engine
        if self._chooses_qubits and not has_device:
            raise QanomError("Qubits can be chosen only for a sampler that comes with its device.")
        self._compiles = has_device or gateset is not None
        local = isinstance(sampler, cirq.SimulatesSamples | cirq.ZerosSampler)
        self.paid = not local if paid is None else paid
        self.noisy = not (local and noise == cirq.NO_NOISE) if noisy is None else noisy
        self.calibrates = has_device if calibrates is None else calibrates
        self._identity = {"name": label} if label else self._fingerprint()
        self._marks = {} if label else sampler_marks(sampler)

    # Wrapped so that the class shows the parameters above.
    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, sampler: Any = None, **options: Any) -> SamplerBackend:
        for kind in subclasses(SamplerBackend) if cls is SamplerBackend else ():
            if comes_from(sampler, *vars(kind).get("samplers_of", ())):
                return super().__new__(kind)
        return super().__new__(cls)

    def identity(self) -> dict[str, Any]:
        return self._identity | self._placement_identity()

    def check(self, template: Template, shots: int, form: Form) -> None:
        if self._compiles_for(template):
            super().check(template, shots, form)

    def forecast(self, template: Template) -> dict[str, Any]:
        return super().forecast(template) if self._compiles else {}

    def n_lanes(self, template: Template) -> int:
        return super().n_lanes(template) if self._compiles else 1

    def placement(self, template: Template) -> dict[str, Any]:
        return super().placement(template) if self._compiles else {}

    def most_rows(self, template: Template, shots: int) -> int:
        return self.circuits_per_job or 100 * template.n_shares

    @property
    def twirls_by_default(self) -> bool:
        if self._asks_processor:  # Engine charges nothing for a circuit
            return self.noisy and self.calibrates
        return self._compiles and super().twirls_by_default and self.circuits_per_job != 1

    def footprint(self, template: Template) -> Footprint:
        if self._compiles_for(template):
            return super().footprint(template)
        return Backend.footprint(self, template)

    def compiled(self, template: Template) -> dict[str, Any] | None:
        return super().compiled(template) if self._compiles_for(template) else None

    def _compiles_for(self, template: Template) -> bool:
        return self._compiles or template.rewrites_native_gates

    def run(self, job: Job) -> Result:
        import cirq

        shots, *riders = map(self._shots, (job, *job.riders))
        ordered = type(self.sampler) in (cirq.Simulator, cirq.DensityMatrixSimulator)
        return Result(shots, ordered, self.placement(job.template), tuple(riders))

    def _shots(self, job: Job) -> Measurements:
        if self._compiles_for(job.template):
            program = self.program(job.template)
            layout = Layout.of(job, program.details()["measured"])
            return layout.shots(self._bits(Sweep.of(job, program), job.shots))
        sweep = sweep_of(job.template.symbols, job.parameter_table())
        results = self.sampler.run_sweep(job.template.circuit, sweep, job.shots)
        return Layout.of(job).shots(bits_of(results, sweep))

    def _bits(self, sweep: Sweep, shots: int) -> list[np.ndarray]:
        program, points = sweep.program, sweep.points()
        if program.finishing is None:
            return bits_of(self.sampler.run_sweep(program.circuit, points, shots), points)
        batches = self.sampler.run_batch(list(map(program.bound, sweep.table)), repetitions=shots)
        return bits_of([result for batch in batches for result in batch])

    def marks(self) -> dict[str, str]:
        return self._marks

    def _load_target(self) -> compilation.Target:
        device, calibration, name = self.device, self.calibration, self._identity["name"]
        if self._asks_processor:
            processor = self.sampler.processor  # type: ignore[attr-defined]
            name, device = processor.processor_id, processor.get_device()
            calibration = calibration or processor.get_current_calibration()
        return compilation.Target.of(name, device, self.gateset, calibration)

    def _fingerprint(self) -> dict[str, Any]:
        qubits = getattr(getattr(self.device, "metadata", None), "qubit_set", ())
        compiled_for = [type(self.gateset).__name__, sorted(map(str, qubits))]
        settings = digest([describe_sampler(self.sampler), compiled_for])
        return {"name": qualified_name(type(self.sampler)), "settings": settings}


def _own_device(sampler: Any) -> cirq.Device | None:
    if comes_from(sampler, "iqm.cirq_iqm."):
        return sampler.device
    return sampler._device if comes_from(sampler, "cirq_pasqal.") else None


def _check_type(role: str, value: Any, is_right: bool, expected: str) -> None:
    if not is_right:
        raise QanomError(f"The {role} must be a {expected}, not a {type(value).__name__}.")
