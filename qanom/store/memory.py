"""A store that writes nothing, for a kernel without a run folder."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any

from qanom.store.base import Listing, Store
from qanom.store.documents import Document


class MemoryStore(Store):
    """Holds documents in memory. It takes fitted records from `parent`, if there is one."""

    persistent = False

    def __init__(self, parent: Store | None = None) -> None:
        super().__init__()
        self.parent = parent
        self.nbytes = 0
        self._documents: dict[str, Document] = {}
        self._listing = Listing()
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_listing": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _listing=Listing(state["_documents"]), _lock=threading.RLock())

    def copy(self) -> MemoryStore:
        other = MemoryStore(self.parent)
        other._documents = dict(self._documents)
        other._listing = Listing(other._documents)
        return other

    def names(self, shelf: str, prefix: str = "") -> list[str]:
        return self._listing.starting(f"{shelf}/{prefix}")

    def put(self, shelf: str, stem: str, document: Document) -> str:
        name = f"{shelf}/{stem}-{0:016}.h5"
        self._documents[name] = document
        self._listing.note(name, True)
        self.nbytes += sum(array.nbytes for _, array in document.variables.values())
        return name

    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        return self._documents[name]

    def finish(self, name: str) -> None:
        self._listing.note(name, False)
        del self._documents[name]

    def writing(self) -> AbstractContextManager[object]:
        return self._lock

    def remember(self, kind: str, key: str, compute: Callable[[], Document]) -> Document:
        if self.parent is not None and kind in ("encoding", "choice", "gates"):
            return self.parent.remember(kind, key, compute)
        return super().remember(kind, key, compute)
