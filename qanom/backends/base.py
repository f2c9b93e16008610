"""What every backend provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from qanom.errors import QanomError
from qanom.records import Form, Job, Result, Template, outcome_dtype

SEGMENT_BYTES = 16_000_000


class Backend(ABC):
    """Runs jobs. A subclass that sets `name` can be chosen by that name.

    Modules of this package import Cirq inside functions: analysis imports them without it.
    """

    # It may cost money: it needs `max_shots`, and its jobs are recorded before they are sent.
    paid: bool = False
    # States are not pure or readout is not perfect, so the kernel's diagonal is measured.
    noisy: bool = False
    # Its shots depend only on each circuit's seed, so running one again gives the same ones.
    reproducible: bool = True
    # The measured qubits are known, so readout calibration circuits run between its jobs.
    calibrates: bool = False
    # It runs lowered gates, so a run that stores them can be continued without Cirq.
    interprets: bool = False
    # Disjoint placements that run at once. Item i of a job runs on lane i % lanes.
    lanes: int = 1

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        """Build it for the name "NAME" or "NAME:argument"."""
        if argument or options:
            given = ", ".join(options) or repr(argument)
            raise QanomError(f"The {getattr(cls, 'name', '')} backend does not take {given}.")
        return cls()

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that changes the shots, as JSON with a "name". It is stored: no credentials."""

    @abstractmethod
    def run(self, job: Job) -> Result:
        """Run one job, or raise. Outcomes are in the template's logical order."""

    def run_all(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """One result a job, in order. Each is stored before the next is asked for."""
        return map(self.run, jobs)

    def has_job(self, job_id: str) -> bool:
        """Whether a paid job that an earlier process recorded may have arrived.

        If so it is run with `resumed` set, to collect its shots. If not it is planned anew.
        """
        return True

    def check(self, template: Template, shots: int, form: Form) -> None:  # noqa: B027
        """Refuse, before anything runs, a template that this backend cannot run."""

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        """The most circuits in one job, which is also the most that a crash can lose."""
        return max(1, SEGMENT_BYTES // (shots * outcome_dtype(template.n_measured).itemsize))

    def max_shots_per_circuit(self) -> int | None:
        """Larger requests are split into several jobs."""
        return None

    def snapshot(self) -> dict[str, Any] | None:
        """The device's calibration as JSON. It is stored, and each segment names it."""
        return None

    def forecast(self, template: Template) -> dict[str, Any]:
        """What `qanom plan` shows of a circuit: two_qubit_gates, depth, fidelity, qubits."""
        return {}
