"""What a kernel and its clones share: the backend, the store, the spending and the caches."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from qanom.acquisition.budget import SharedSpending, StoredSpending
from qanom.backends import Backend
from qanom.backends.resolve import resolve_backend
from qanom.records import Shots
from qanom.store import FolderStore, MemoryStore, Store
from qanom.store.catalog import Catalog

CACHE_BYTES = 200_000_000


class Session:
    def __init__(self, backend: Any, store: Any) -> None:
        self.given = backend, store
        self.backend: Backend | None = None if backend is None else resolve_backend(backend)
        self.store: Store
        if isinstance(store, Store):
            self.store = store
        elif store is None:
            self.store = MemoryStore()
        else:
            self.store = FolderStore(store, read_only=backend is None)
        self.spending = StoredSpending(self.store) if self.store.persistent else SharedSpending()
        self._forget()

    def _forget(self) -> None:
        self._catalogs: dict[str, Catalog] = {}
        self._cache: dict[Any, Shots] = {}
        self._cached_bytes = 0
        self._lock = threading.RLock()  # clones on several threads share the cache
        # For each experiment: its latest readout calibration, and the state of its template.
        self.calibrations: dict[str, Any] = {}
        self.templates: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("given", "backend", "store", "spending")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def successor(self, backend: Any, store: Any) -> Session:
        """For another backend or store. Without a run folder, what was spent still counts."""
        session = Session(backend, store)
        if not (session.store.persistent or self.store.persistent):
            session.spending = self.spending
        return session

    def serves(self, backend: Any, store: Any) -> bool:
        return all(
            new is old or (isinstance(new, str | os.PathLike) and new == old)
            for new, old in zip((backend, store), self.given, strict=True)
        )

    def catalog(self, experiment: str) -> Catalog:
        return self._catalogs.setdefault(experiment, Catalog(self.store, experiment))

    def cached(self, key: Any, load: Callable[[], Shots]) -> Shots:
        """Counts that were read or measured lately. The least recently used make room."""
        with self._lock:
            shots = self._cache.pop(key, None)
            if shots is None:
                shots = load()
                self._cached_bytes += shots.nbytes
            while self._cache and self._cached_bytes > CACHE_BYTES:
                self._cached_bytes -= self._cache.pop(next(iter(self._cache))).nbytes
            self._cache[key] = shots
        return shots
