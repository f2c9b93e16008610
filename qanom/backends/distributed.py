"""Spreads work over Dask workers. They need no shared disk."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from typing import Any

from qanom import __version__
from qanom.backends.base import Backend
from qanom.backends.charges import Charge
from qanom.errors import QanomError
from qanom.records import Form, Job, Result, Template

_CONNECT_SECONDS = 10


@contextmanager
def dask_client(jobs: int | None, scheduler: str | None) -> Iterator[Any]:
    """Of the scheduler at an address, or of `jobs` local processes with one thread each."""
    if jobs and scheduler:
        raise QanomError("Give --jobs or --scheduler, not both.")
    try:
        from distributed import Client
    except ImportError:
        raise QanomError(
            "--jobs and --scheduler need Dask. Install it with: pip install 'dask[distributed]'"
        ) from None
    if scheduler is None:
        client = Client(
            n_workers=jobs,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # qanom checks memory itself, and Dask would kill a large cell
            silence_logs=logging.ERROR,
        )
    else:
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError):
            raise QanomError(f"No Dask scheduler answers at {scheduler}.") from None
    with client:
        _check_workers(client)
        yield client


def _check_workers(client: Any) -> None:
    if not client.nthreads():
        logging.getLogger("qanom").info("Waiting for the scheduler's first worker.")
        client.wait_for_workers(1)
    for worker, found in client.run(metadata.version, "qanom-cirq", on_error="return").items():
        if found != __version__:
            raise QanomError(
                f"The worker {worker} lacks qanom-cirq {__version__}. Install it there."
            )


def most_in_flight(client: Any) -> int:
    """Enough tasks to keep every thread busy, and no more results than that in memory."""
    return 2 * max(1, sum(client.nthreads().values()))


def check_simulator(backend: Backend) -> None:
    # Dask runs a task again when its worker dies.
    if backend.scarce or not backend.reproducible:
        raise QanomError("Dask runs qanom's own simulators only. Leave out --jobs and --scheduler.")


@contextmanager
def on_cluster(backend: Backend, jobs: int | None, scheduler: str | None) -> Iterator[Backend]:
    check_simulator(backend)
    with dask_client(jobs, scheduler) as client:
        yield _DistributedBackend(backend, client)


def _run(backend: Backend, job: Job) -> Result:
    return backend.run(job)


class _DistributedBackend(Backend):
    """A simulator whose jobs run on workers. Its shots are those of the simulator itself."""

    def __init__(self, backend: Backend, client: Any) -> None:
        self._backend, self._client = backend, client
        self.noisy, self.calibrates = backend.noisy, backend.calibrates
        self.interprets, self.takes_riders = backend.interprets, backend.takes_riders

    def identity(self) -> dict[str, Any]:
        return self._backend.identity()

    def run(self, job: Job) -> Result:
        return self._backend.run(job)

    @property
    def checks_bit_order(self) -> bool:
        return self._backend.checks_bit_order

    @property
    def twirls_by_default(self) -> bool:
        return self._backend.twirls_by_default

    def check_variants(self, template: Template) -> None:
        self._backend.check_variants(template)

    def n_lanes(self, template: Template) -> int:
        return self._backend.n_lanes(template)

    def charge(self, parts: Sequence[tuple[Template, int]], shots: int, jobs: int = 1) -> Charge:
        return self._backend.charge(parts, shots, jobs)

    def compiled(self, template: Template) -> dict[str, Any] | None:
        return self._backend.compiled(template)

    def max_in_flight(self) -> int:
        return most_in_flight(self._client)

    def _start(self, job: Job) -> Any:
        # A copy of the template leaves its cached circuit behind.
        bare = replace(job, template=replace(job.template))
        return self._client.submit(_run, self._backend, bare, pure=False)

    def check(self, template: Template, shots: int, form: Form) -> None:
        self._backend.check(template, shots, form)

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        return self._backend.max_circuits(template, shots, form)

    def snapshot(self) -> dict[str, Any] | None:
        return self._backend.snapshot()
