"""`qanom cancel`: stop a run's jobs, collect what has finished, and leave it ready to resume."""

from __future__ import annotations

import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

from qanom.app.runs.experiments import StoredExperiment
from qanom.app.runs.opening import Run, open_run
from qanom.app.runs.status import spending
from qanom.app.settings.combining import command_line
from qanom.app.settings.parts import backend_options
from qanom.backends import Backend
from qanom.backends.manual import OUTBOX, ManualBackend, withdraw
from qanom.backends.placed import PLACEMENT_OPTIONS
from qanom.backends.resolve import resolve_backend
from qanom.core.identity import digest
from qanom.core.plugins import names
from qanom.errors import QanomError
from qanom.lab.cancelling import cancel_jobs
from qanom.lab.extras import Calibration
from qanom.lab.journal import Flight
from qanom.lab.ledger import StoredLedger
from qanom.lab.session import Session
from qanom.store import FolderStore

_STATES = {"cancelled": "cancelled", "finished": "collected", "failed": "failed"}
# The parts of an identity that follow the colon in a backend's name.
_ADDRESS = ("project", "processor", "device", "target")


def cancel(run: str | os.PathLike[str], backend: Any = None, force: bool = False) -> dict[str, Any]:
    """Cancel the jobs of a run that have not finished, and collect the others.

    Args:
        run: The run folder.
        backend: The backend that has the jobs, as a name or an object. It is needed only if it is
            code of your own, or was given as an object.
        force: Give up the jobs that can be neither stopped nor collected. They count as charged.

    Example:
        >>> from qanom import QuantumKernel
        >>> from qanom.errors import PendingJobsError
        >>> try:
        ...     QuantumKernel(protocol="inversion", backend="manual", store="run")([[0.0], [1.0]])
        ... except PendingJobsError:
        ...     print(cancel("run")["cancelled_jobs"])
        1
    """
    started, opened = time.perf_counter(), open_run(run)
    if not isinstance(opened.store, FolderStore):
        raise QanomError(f"{run} is for analysis only. Cancel in the run's folder.")
    store, states, left = FolderStore(opened.path), Counter[str](), dict[str, str]()
    with store.writing(wait=False):
        waiting = [e for e in opened.experiments if store.names("pending", f"{e['key']}-")]
        by_backend: dict[str, list[dict[str, Any]]] = {}
        for facts in waiting:
            by_backend.setdefault(digest(facts["backend"]), []).append(facts)
        for alike in by_backend.values():
            session = Session(_backend_of(opened, alike[0]["backend"], backend, force), store)
            experiments = [StoredExperiment(opened, session, facts) for facts in alike]
            flights = [flight for one in experiments for flight in _flights_of(one)]
            left |= cancel_jobs(session, flights, _can_store, force)
            entries = StoredLedger(store).entries()
            ended = (entries.get(flight.id, {}) for flight in flights if flight.id not in left)
            states.update(_STATES.get(facts.get("state", ""), "given_up") for facts in ended)
            if isinstance(session.backend, ManualBackend):
                withdraw(store, [file.stem for file in (store.path / OUTBOX).glob("*-*.qasm")])
    return {
        "run": str(run),
        **{f"{state}_jobs": states[state] for state in (*_STATES.values(), "given_up")},
        "pending_jobs": len(left),
        "pending": [{"job": job, "reason": reason} for job, reason in left.items()],
        **spending(opened),
        "seconds": time.perf_counter() - started,
    }


def pending_message(run: Path, pending: list[dict[str, str]]) -> str:
    return (
        f"{len(pending):,} job(s) stay pending. {pending[0]['reason']} Try again, or give them up "
        f"and count them as charged: {command_line('cancel', run, '--force')}"
    )


def _flights_of(experiment: StoredExperiment) -> list[Flight]:
    flights = list(Flight.unfinished(experiment))
    if widths := [f.batch.plan.points.angles.shape[1] for f in flights if f.batch is not None]:
        experiment.n_features = widths[0]
    return flights


def _can_store(flight: Flight) -> bool:
    """The known row of a calibration on lanes is held against its ideal values."""
    experiment, extra = flight.experiment, flight.extra
    assert isinstance(experiment, StoredExperiment)
    known_row = isinstance(extra, Calibration) and extra.n_references
    return not known_row or (experiment.has_map and experiment.has_protocol)


def _backend_of(run: Run, identity: dict[str, Any], given: Any, force: bool) -> Backend:
    """Cancelling spends nothing, so an installed backend need not be named again."""
    spec = run.spec
    address = "/".join(identity[key] for key in _ADDRESS if key in identity)
    stored = spec.acquisition.backend if spec else f"{identity['name']}:{address}".rstrip(":")
    if given is None and stored.partition(":")[0] not in names(Backend):
        if force:
            return _OutOfReach(identity)
        raise QanomError(
            "The run's backend is code of someone's own, which is used only if you name it. If "
            f"you trust it, add: --backend {stored if spec else 'module:factory'}"
        )
    backend, options = stored if given is None else given, {}
    if spec and isinstance(backend, str):
        options = backend_options(spec.updated({"backend": backend}))
    made = resolve_backend(backend, **_unplaced(options))
    own = _unplaced(made.identity())
    if digest(own) != digest({key: identity.get(key) for key in own}):
        raise QanomError(
            f"The run's jobs are on the backend {identity}, and this one is {made.identity()}. "
            "Name the run's own with --backend."
        )
    return made


def _unplaced(options: dict[str, Any]) -> dict[str, Any]:
    """A job's handle says where it was placed."""
    return {name: value for name, value in options.items() if name not in PLACEMENT_OPTIONS}


class _OutOfReach(Backend):
    """Stands for a backend that was not named, so that its jobs can be given up."""

    queues = True

    def __init__(self, identity: dict[str, Any]) -> None:
        self._identity = identity

    def identity(self) -> dict[str, Any]:
        return self._identity

    def fetch(self, handle: Any) -> None:
        return None
