"""Any `cirq.Sampler` as a backend."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from qanom.backends.base import Backend
from qanom.backends.fingerprint import describe_sampler, qualified_name
from qanom.backends.retries import RETRY_SECONDS, with_retries
from qanom.backends.sweeps import read_shots, sweep_of
from qanom.identity import digest
from qanom.records import Form, Job, Result, Template

if TYPE_CHECKING:
    import cirq


class SamplerBackend(Backend):
    """Sends each job to a `cirq.Sampler` as one bounded sweep."""

    reproducible = False

    def __init__(
        self,
        sampler: cirq.Sampler,
        *,
        device: cirq.Device | None = None,
        gateset: cirq.CompilationTargetGateset | None = None,
        label: str | None = None,
        paid: bool | None = None,
        noisy: bool | None = None,
        calibrates: bool | None = None,
        max_circuits: int = 100,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        import cirq

        local = isinstance(sampler, cirq.SimulatesSamples | cirq.ZerosSampler)
        ideal = local and getattr(sampler, "noise", cirq.NO_NOISE) == cirq.NO_NOISE
        self.sampler, self.label, self.retry_seconds = sampler, label, retry_seconds
        self.paid = not local if paid is None else paid
        self.noisy = not ideal if noisy is None else noisy
        self.calibrates = device is not None if calibrates is None else calibrates
        self.circuits_per_job = max_circuits

    @cached_property
    def _identity(self) -> dict[str, Any]:
        if self.label is not None:
            return {"name": self.label}
        name = qualified_name(type(self.sampler))
        return {"name": name, "settings": digest(describe_sampler(self.sampler))}

    def identity(self) -> dict[str, Any]:
        return dict(self._identity)

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        return min(self.circuits_per_job, super().max_circuits(template, shots, form))

    def run(self, job: Job) -> Result:
        sweep = sweep_of(job.template.symbols, job.parameter_table())
        results = with_retries(
            lambda: list(self.sampler.run_sweep(job.template.circuit, sweep, job.shots)),
            self.retry_seconds,
        )
        return Result(read_shots(results, sweep, job), ordered=False)
