"""Spreads work over Dask workers. They need no shared disk."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from qanom import __version__
from qanom.backends.base import Backend
from qanom.errors import QanomError
from qanom.records import Job

_CONNECT_SECONDS = 10


@contextmanager
def dask_client(jobs: int | None, scheduler: str | None) -> Iterator[Any]:
    """A client of the scheduler at an address, or of `jobs` local processes of one thread."""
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


@contextmanager
def on_cluster(backend: Backend, jobs: int | None, scheduler: str | None) -> Iterator[Backend]:
    """A copy of a simulator whose jobs run on workers, and give the same shots."""
    # Dask runs a task again when its worker dies.
    if backend.scarce or not backend.reproducible:
        raise QanomError("Dask runs qanom's own simulators only. Leave out --jobs and --scheduler.")
    with dask_client(jobs, scheduler) as client:
        spread = copy(backend)
        spread.cluster = _Cluster(client, backend)
        yield spread


@dataclass(frozen=True)
class _Cluster:
    client: Any
    simulator: Backend

    def submit(self, job: Job) -> Any:
        # A copy of the template leaves its cached circuit behind.
        bare = replace(job, template=replace(job.template))
        return self.client.submit(self.simulator.run, bare, pure=False)

    def max_in_flight(self) -> int:
        return most_in_flight(self.client)
