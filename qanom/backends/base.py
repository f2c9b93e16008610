"""What every backend provides."""

from __future__ import annotations

import inspect
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self

from qanom.backends.charges import Charge, Estimated, Footprint, Receipt
from qanom.backends.retries import with_retries
from qanom.devices.simulation.ideal import IdealSimulator
from qanom.devices.simulation.stock import remembered
from qanom.errors import BackendError, QanomError
from qanom.measurements.packed import packed_size
from qanom.records import Form, Job, Result, Template
from qanom.store import Store

# Each file costs some 15 ms, and past 32 MB each buffer takes fresh pages from the system.
SEGMENT_BYTES = 24_000_000

_MOST_QUEUED = 10_000
_LONGEST_PAUSE = 30.0


class Backend(ABC):
    """Runs jobs. A subclass that sets `name` can be chosen by that name.

    One that can only block implements `run`. One with a queue implements `submit` and `fetch`,
    and `find`, `cancel` and `receipt` where its service can do those.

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
    # Its jobs outlive the process that submits them. A class that defines `submit` has it set.
    queues: bool = False
    # It runs lowered gates, so a run that stores them can be continued without Cirq.
    interprets: bool = False
    # It sends a job's riders in the same request, so calibration can travel with the rows.
    takes_riders: bool = False
    # Its service says what each job used, so jobs that have ended are fetched before more are sent.
    reports_usage: bool = False
    # How long to wait without any job coming back, and to try again after transient errors.
    wait_seconds: float = 24 * 3600.0
    retry_seconds: float = 600.0
    # The Dask workers that run its jobs, if they do not run in this process.
    cluster: Any = None

    def __init_subclass__(cls) -> None:
        if "submit" in vars(cls) and "queues" not in vars(cls):
            cls.queues = True

    @classmethod
    def create(cls, argument: str, **options: Any) -> Backend:
        """Build it for the name "NAME" or "NAME:argument"."""
        if argument:
            raise QanomError(f"The backend {_name_of(cls)} takes nothing after its name.")
        return cls.checked(**options)

    @classmethod
    def checked(cls, *arguments: Any, **options: Any) -> Self:
        """Build it from a user's options, or name those that it does not take."""
        if unknown := sorted(options.keys() - cls._option_names()):
            raise QanomError(f"The backend {_name_of(cls)} does not take {', '.join(unknown)}.")
        return cls(*arguments, **options)

    @classmethod
    def _option_names(cls) -> set[str]:
        return set(inspect.signature(cls).parameters)

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that changes the shots, as JSON with a "name". It is stored: no credentials."""

    def run(self, job: Job) -> Result:
        """Run one job and wait for it, or raise. Outcomes are in the template's logical order."""
        if not self.queues:
            raise NotImplementedError("A backend implements `run`, or `submit` and `fetch`.")
        return self.run_alone(job)[0]

    def run_alone(self, job: Job) -> tuple[Result, Receipt | None]:
        """Run a job that belongs to no run, and give its result and its receipt.

        Nobody could collect such a job later, so it is cancelled if the wait ends early.
        """
        if not self.queues:
            return self.run(job), None
        handle = None
        try:
            handle = self.submit(job)
            for pause in self.pauses():
                if result := with_retries(partial(self.fetch, handle), self.retry_seconds):
                    break
                time.sleep(pause)
            else:
                raise BackendError("The job did not come back in time. Try again later.")
        except BaseException as error:
            if handle := getattr(error, "handle", handle):
                with suppress(QanomError):
                    self.cancel(handle)
            raise
        with suppress(BackendError):
            return result, self.receipt(handle)
        return result, None

    def submit(self, job: Job) -> Any:
        """Hand a job to the service, once, and give the handle that `fetch` takes.

        The handle is stored: it is any JSON value but None, and holds no credential. Raise
        `JobRefusedError` if the job certainly was not accepted. After any other error it counts
        as charged.
        """
        if self.cluster is not None:
            return self.cluster.submit(job)
        # Without a queue, a handle is a future, which dies with the process.
        future: Future[Result] = Future()
        future.set_result(self.run(job))
        return future

    def fetch(self, handle: Any) -> Result | None:
        """The job's result, in any process, or None while it waits.

        Raise `JobFailedError` if it will never finish. After any other error it stays pending.
        """
        return handle.result()

    def find(self, job: Job) -> Any:
        """The handle of a job whose `submit` was cut off, looked up by `job.id`.

        With None it counts as charged, and its circuits are sent anew. Raise `JobRefusedError`
        if it certainly never arrived.
        """
        return None

    def cancel(self, handle: Any) -> None:
        """Ask the service to stop a job. `fetch` then tells how it ended, since it may finish."""
        raise QanomError(f"The backend {self.identity()['name']} cannot cancel a job.")

    def receipt(self, handle: Any) -> Receipt | None:
        """What the service bills for a job that has ended, or None until it has worked that out."""
        return Receipt()

    def footprint(self, template: Template) -> Footprint:
        """The gates and the device time of one shot."""
        if template.lowered is not None:
            return Footprint.of(len(gate.qubits) for gate in template.lowered.gates)

        def widths() -> list[int]:
            return [len(gate.qubits) for gate in template.circuit.all_operations()][:-1]

        return Footprint.of(remembered(template, "widths", widths))

    def charge(self, parts: Sequence[tuple[Template, int]], shots: int, jobs: int = 1) -> Charge:
        """The estimate for `jobs` requests that hold, in all, each part's number of circuits."""
        circuits = sum(count for _, count in parts)
        taken = [(self.footprint(template), count * shots) for template, count in parts]
        return Charge(jobs, circuits, circuits * shots, Estimated.of(taken, 0))

    def n_requests(self, template: Template, shots: int, circuits: int) -> int:
        """How many requests a calibration of that many circuits takes."""
        return math.ceil(circuits / self.max_circuits(template, shots, "outcomes"))

    def compiled(self, template: Template) -> dict[str, Any] | None:
        """The circuit as it is sent, as JSON for the run to keep, if that is not the template."""
        return None

    def versions(self) -> dict[str, str]:
        """The version of each package that its jobs go through."""
        return {}

    @property
    def can_draw_again(self) -> bool:
        """Whether it gives the same shots again, for nothing, so that they need not be kept."""
        return self.reproducible and not self.scarce

    @property
    def scarce(self) -> bool:
        """Whether its shots cost money or waiting. Then none is measured again unless asked."""
        return self.paid or self.queues

    @property
    def checks_bit_order(self) -> bool:
        """Whether known patterns are run first, to see that its bits come back in order."""
        return self.calibrates and not self.reproducible

    def n_lanes(self, template: Template) -> int:
        """How many circuits run side by side on the chip."""
        return 1

    def placement(self, template: Template) -> dict[str, Any]:
        """The qubits that it runs on, as JSON. It is stored, and comes back as `job.placed`."""
        return {}

    @property
    def twirls_by_default(self) -> bool:
        """True if its gates have coherent errors, and further circuits are known to be free."""
        return False

    def check_variants(self, template: Template) -> None:
        """Refuse twirls, folds or echoes that would not reach the qubits."""
        if template.rewrites_native_gates and self.noisy:
            raise QanomError(
                f"qanom does not compile for the backend {self.identity()['name']}, so it cannot "
                "twirl, decouple or fold its gates. Leave out --twirls, --decoupling and "
                "--noise-factors."
            )

    def max_in_flight(self) -> int:
        """The most jobs that are submitted and not yet fetched."""
        if self.cluster is not None:
            return self.cluster.max_in_flight()
        return _MOST_QUEUED if self.queues else 1

    def pauses(self) -> Iterator[float]:
        """Seconds to sleep between polls: a tenth of the wait so far. They end at the time-out."""
        waited = 0.0
        while waited < self.wait_seconds:
            pause = min(max(waited / 10, 0.02), _LONGEST_PAUSE)
            waited += pause
            yield pause

    def left_waiting(self, jobs: Sequence[Job]) -> str:
        """Called when a command stops with these jobs pending. It tells the user how to go on."""
        return "Run the same command again to collect them."

    def serving(self, store: Store) -> Backend:
        """The backend that works for that store: itself, unless it keeps files there."""
        return self

    def couplers(self, n_qubits: int) -> list[list[int]] | None:
        """The coupled pairs among that many good, connected qubits, if it has a chip."""
        return None

    def ideal_simulator(self) -> IdealSimulator:
        """What simulates a kernel that takes no shots."""
        return IdealSimulator()

    def marks(self) -> dict[str, str]:
        """Hashes of settings that its identity leaves out. A run refuses it if they change."""
        return {}

    def check(self, template: Template, shots: int, form: Form) -> None:  # noqa: B027
        """Refuse, before anything runs, a template that this backend cannot run."""

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        """The most circuits in one job, which is all that a crash can lose. Lanes count as one."""
        return max(1, SEGMENT_BYTES // (shots * packed_size(template.n_measured)))

    def max_shots_per_circuit(self) -> int | None:
        """The device's limit, if it has one. More shots are split over several jobs."""
        return None

    def snapshot(self) -> dict[str, Any] | None:
        """The device's calibration as JSON. It is stored, and each segment names it."""
        return None

    def forecast(self, template: Template) -> dict[str, Any]:
        """What `qanom plan` shows of a circuit: two_qubit_gates, depth, fidelity, qubits."""
        return {}


def _name_of(kind: type[Backend]) -> str:
    return getattr(kind, "name", "that was given")


def service_ids(handle: Any) -> list[str]:
    """What the service calls the job with that handle. It may have several ids, or none."""
    ticket = handle.get("ticket") if isinstance(handle, dict) else handle
    return ticket.split() if isinstance(ticket, str) else []
