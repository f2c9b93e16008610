"""Stops the jobs that are under way, and keeps whatever they have given."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from qanom.backends.retries import with_retries
from qanom.errors import JobFailedError, JobLostError, QanomError
from qanom.lab.journal import Flight, settle
from qanom.lab.session import Session
from qanom.store.formats import sent_at

log = logging.getLogger("qanom")

# How long a service may take to stop a job, and then to say what it used.
_PATIENCE_SECONDS = 30.0


def cancel_jobs(
    session: Session, flights: Sequence[Flight], can_store: Callable[[Flight], bool], force: bool
) -> dict[str, str]:
    """Gives each job that stays pending, with the reason. The run's lock must be held.

    With `force`, such a job is given up instead, and counts in full.
    """
    backend = session.backend
    assert backend is not None
    open_ones, faults = dict[str, Flight](), dict[str, str]()
    retry_seconds = patience = min(backend.retry_seconds, _PATIENCE_SECONDS)

    @contextmanager
    def asking_about(flight: Flight) -> Iterator[None]:
        """While the service is down, only the first job waits for retries."""
        nonlocal retry_seconds
        try:
            yield
            retry_seconds = patience
        except (QanomError, OSError) as error:
            faults[flight.id], retry_seconds = str(error), 0

    # The latest first, or each would start as the one ahead of it stops.
    for flight in sorted(flights, key=lambda flight: sent_at(flight.facts), reverse=True):
        open_ones[flight.id] = flight
        # A job that cannot be cancelled may have just finished, which `fetch` tells.
        with asking_about(flight):
            if flight.handle is not None or flight.recover(retry_seconds):
                with_retries(partial(backend.cancel, flight.handle), retry_seconds)
            else:
                del open_ones[flight.id]
    pauses, waited, retry_seconds = backend.pauses(), 0.0, patience
    while True:
        for flight in list(open_ones.values()):
            with asking_about(flight):
                if _has_ended(flight, can_store(flight), retry_seconds):
                    del open_ones[flight.id]
        stopping = open_ones.keys() - faults.keys()
        if not (settle(session) or stopping) or waited >= _PATIENCE_SECONDS:
            break
        if (pause := next(pauses, None)) is None:
            break
        waited += pause
        time.sleep(pause)
    for flight in open_ones.values() if force else ():
        flight.give_up("given up")
    return {} if force else {job: faults.get(job, "It has not stopped yet.") for job in open_ones}


def _has_ended(flight: Flight, can_store: bool, retry_seconds: float) -> bool:
    if flight.handle is None:  # the service could not be asked for it
        return False
    try:
        if (result := flight.fetch(retry_seconds)) is None:
            return False
        if not can_store:
            raise QanomError("It has results, which only the command that sent it can collect.")
        flight.commit(result)
    except JobLostError as error:
        log.warning("%s It is given up, and counts as charged.", error)
        flight.give_up("lost")
    except JobFailedError:
        pass
    return True
