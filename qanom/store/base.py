"""What a run folder and its stand-in in memory have in common."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any

from qanom.store.documents import Document

# Records describe a run, segments hold its shots, and a pending file is a paid job under way.
SHELVES = ("records", "segments", "pending")

# A document's name: its shelf, its stem, and its checksum.
NAME = re.compile(
    rf"(?P<shelf>{'|'.join(SHELVES)})/(?P<stem>[\w-]+)-(?P<digest>[0-9a-f]{{16}})\.h5"
)


class Listing:
    """Names in order, so that those of one job are found without going through all the others."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names, self._lock = sorted(names), threading.Lock()

    def _span(self, start: str) -> slice:
        return slice(bisect_left(self._names, start), bisect_left(self._names, f"{start}\uffff"))

    def starting(self, start: str) -> list[str]:
        with self._lock:
            return self._names[self._span(start)]

    def note(self, name: str, present: bool) -> None:
        with self._lock:
            self._names[self._span(name)] = [name] * present


class Store(ABC):
    """Immutable documents, each known by a name such as "segments/STEM-DIGEST.h5"."""

    persistent = True
    read_only = False
    # The run that a store in memory makes plans for.
    parent: Store | None = None

    def __init__(self) -> None:
        # Records that a reader had to compute, so that a writer need not compute them again.
        self._drafts: dict[tuple[str, str], Document] = {}
        self._descriptions: dict[str, dict[str, Any]] = {}

    @abstractmethod
    def names(self, shelf: str, prefix: str = "") -> list[str]:
        """The documents whose stem starts with `prefix`, in order, lost ones included."""

    @abstractmethod
    def put(self, shelf: str, stem: str, document: Document) -> str:
        """Add a document, whole or not at all, and give its name."""

    @abstractmethod
    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        """Read a document, or raise `DamagedRunError`."""

    @abstractmethod
    def finish(self, name: str) -> None:
        """Drop a pending document."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[object]:
        """Keeps other writers out."""

    def verify(self, names: Collection[str]) -> None:  # noqa: B027
        """Check the checksums of several documents at once, before they are read."""

    def description(self, name: str) -> dict[str, Any]:
        """Of a document. It is read only once."""
        if name not in self._descriptions:
            self._descriptions[name] = self.get(name, ()).description
        return self._descriptions[name]

    def has_record(self, kind: str, key: str) -> bool:
        return bool(self.names("records", f"{kind}-{key}-"))

    def record(self, kind: str, key: str) -> Document | None:
        names = self.names("records", f"{kind}-{key}-")
        return self.get(names[0]) if names else None

    def records(self, kind: str) -> list[Document]:
        return [self.get(name) for name in self.names("records", f"{kind}-")]

    def remember(self, kind: str, key: str, compute: Callable[[], Document]) -> Document:
        """The stored record, or else the computed one, which is stored from then on."""
        if (stored := self.record(kind, key)) is not None:
            return stored
        document = self._drafts.get((kind, key)) or compute()
        if self.read_only:
            return self._drafts.setdefault((kind, key), document)
        self._drafts.pop((kind, key), None)
        with self.writing():
            if (stored := self.record(kind, key)) is not None:
                return stored
            self.put("records", f"{kind}-{key}", document)
        return document
