"""What a kernel and its clones share: the backend, the store, the ledger and the caches."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from qanom.backends import Backend
from qanom.backends.charges import Charge, Estimated
from qanom.backends.resolve import resolve_backend
from qanom.core.identity import digest
from qanom.devices.simulation import simulator
from qanom.lab.ledger import Ledger, SharedLedger, StoredLedger
from qanom.records import Shots, Template
from qanom.store import FolderStore, MemoryStore, Store
from qanom.store.catalog import Catalog

CACHE_BYTES = 200_000_000


@dataclass
class Calibrated:
    """A readout calibration, with when it was first used and for how many shots so far."""

    key: str
    begun: float = field(default_factory=time.monotonic)
    shots: int = 0


class Session:
    # Whether it is a temporary copy from `with_room`.
    passing = False

    def __init__(self, backend: Any, store: Any, placement: Mapping[str, Any] = {}) -> None:
        self.given = backend, store, repr(placement)
        self.backend = None if backend is None else resolve_backend(backend, **placement)
        self.store: Store
        if isinstance(store, Store):
            self.store = store
        elif store is None:
            self.store = MemoryStore()
        else:
            self.store = FolderStore(store, read_only=backend is None)
        self.backend = self.backend and self.backend.serving(self.store)
        self.ledger: Ledger = StoredLedger(self.store) if self.store.persistent else SharedLedger()
        self._forget()

    def _forget(self) -> None:
        self._catalogs: dict[str, Catalog] = {}
        cache: LRUCache[Any, Shots | np.ndarray] = LRUCache(CACHE_BYTES, attrgetter("nbytes"))
        # Clones on several threads share it.
        self._cached = cached(cache, lambda key, _: key, threading.Lock())(lambda _, load: load())
        # Each experiment's latest readout calibration, and the templates in use, by their keys.
        self.calibrations: dict[str, Calibrated] = {}
        self.templates: dict[str, Any] = {}
        if self.backend is not None:
            self.ledger.estimating = partial(_estimated, self.backend, self.templates)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("given", "backend", "store", "ledger")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def successor(self, backend: Any, store: Any, placement: Mapping[str, Any]) -> Session:
        """For another backend or store. Without a run folder, what was spent still counts."""
        session = Session(backend, store, placement)
        if not (session.store.persistent or self.store.persistent):
            session.ledger = self.ledger
        return session

    def serves(self, backend: Any, store: Any, placement: Mapping[str, Any]) -> bool:
        return all(
            new is old or (isinstance(new, str | os.PathLike) and new == old)
            for new, old in zip((backend, store, repr(placement)), self.given, strict=True)
        )

    @property
    def calibrates(self) -> bool:
        return self.backend is not None and self.backend.calibrates

    def twirls(self) -> list[int]:
        """The numbers of twirls of the circuits that are stored or in use."""
        store = self.store.parent or self.store
        stored = map(store.description, store.names("records", "experiment-"))
        counts = {each.get("twirls", 1) for facts in stored for each in facts.get("variants", ())}
        return sorted(counts.union(each.n_twirls for each in list(self.templates.values())) - {1})

    def catalog(self, experiment: str) -> Catalog:
        return self._catalogs.setdefault(experiment, Catalog(self.store, experiment))

    def cached(self, key: Any, load: Callable[[], Shots]) -> Shots:
        """Counts that were read or measured lately. The least recently used make room."""
        return self._cached(key, load)

    def states(self, preparation: Template, parameters: np.ndarray) -> np.ndarray:
        """Cached, since each block of scored rows needs the training rows' states again."""
        key = "states", digest(preparation.key, parameters)
        return self._cached(key, lambda: simulator.states(preparation, parameters))

    def with_room(self) -> Session:
        """Itself, or once memory is full a temporary copy, whose new shots are not kept.

        That is done only for a simulator, which can draw the same shots again.
        """
        store, backend = self.store, self.backend
        redraws = backend is not None and backend.can_draw_again
        if not (redraws and isinstance(store, MemoryStore) and store.nbytes > CACHE_BYTES):
            return self
        other = object.__new__(Session)
        vars(other).update(vars(self), store=store.copy(), passing=True)
        other._catalogs = {key: known.over(other.store) for key, known in self._catalogs.items()}
        return other


def _estimated(
    backend: Backend, templates: dict[str, Template], charge: Charge
) -> Estimated | None:
    """For a job that was stored without an estimate: as if it ran the longest circuit in use."""
    alike = (backend.charge([(t, 1)], charge.shots, charge.jobs) for t in templates.values())
    estimates = [one.estimated for one in alike if one.estimated]
    return max(estimates, key=lambda one: (one.seconds, one.two_qubit_gates), default=None)
