"""What a run keeps of later tables: where logs ended, updates, and requests for fresh shots."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from qanom.app.runs.opening import append_record
from qanom.core.identity import digest
from qanom.errors import QanomError
from qanom.store import Document, FolderStore, Store
from qanom.store.folder import now
from qanom.tables import Ending, Endings, Table

ENDING, UPDATE = "ending", "update"


def with_stored_endings(endings: Endings, store: Store) -> Endings:
    """A record's name tells its times, so only one that is continued is read."""
    for name in store.names("records", f"{ENDING}-"):
        end, start = struct.unpack(">2d", bytes.fromhex(name.split("-")[2]))
        endings.known[end, start] = partial(_ending, store, name)
    return endings


def _ending(store: Store, name: str) -> Ending:
    record = store.get(name)
    facts = record.description
    return Ending(facts["start"], record["time"], record["reading"], facts["evidence"])


def keep_ending(run: Path, ending: Ending) -> None:
    """Unless the run cannot be written to."""
    if not (run.is_dir() and os.access(run, os.W_OK)):
        return
    span = struct.pack(">2d", ending.times[-1], ending.start).hex()
    facts = {"start": ending.start, "evidence": ending.evidence}
    key = f"{span}-{digest(facts, ending.times, ending.readings)}"
    arrays = {"time": (("row",), ending.times), "reading": (("row", "column"), ending.readings)}
    with (store := FolderStore(run)).writing():
        names = store.names("records", f"{ENDING}-")
        if not any(key in name for name in [name for name in names if span in name][-1:]):
            store.put("records", f"{ENDING}-{len(names):06}-{key}", Document(facts, arrays))


def added_rows(store: Store, count: int | None = None) -> list[np.ndarray]:
    """The samples of each update, or of the first `count`."""
    names = store.names("records", f"{UPDATE}-")
    if count is not None and count not in range(len(names) + 1):
        raise QanomError(f"The run has {len(names)} update(s), so --updates is 0 to {len(names)}.")
    return [store.get(name)["added"] for name in names[: None if count is None else int(count)]]


def keep_update(store: Store, table: Table) -> None:
    arrays = {"added": (("row", "column"), table.features), "row": (("row",), table.rows)}
    append_record(store, UPDATE, Document({"time": now()}, arrays))


@dataclass(frozen=True)
class FreshShots:
    """The requests to measure the samples with that digest anew."""

    store: Store
    key: str

    def since(self, with_open: bool) -> str | None:
        """When the latest request that was served was made, or `with_open` one that is not yet."""
        asked, served = self._records("asked"), self._records("served")
        withdrawn = (self.store.get(name).description.get("withdrawn") for name in served)
        standing = [name for name, gone in zip(asked, withdrawn, strict=False) if not gone]
        standing += asked[len(served) :] * with_open
        return self.store.get(standing[-1]).description["since"] if standing else None

    @contextmanager
    def asking(self) -> Iterator[None]:
        """A request stands until it is served, so that its shots are not paid for twice.

        One that is refused before any job is sent is withdrawn.
        """
        count, jobs = len(self._records("asked")), self._jobs()
        if is_new := count == len(self._records("served")):
            self._put("asked", count, {"since": now()})
        try:
            yield
        except QanomError:
            if is_new and self._jobs() == jobs:
                self._put("served", count, {"withdrawn": True})
            raise

    def note_served(self) -> None:
        if (count := len(self._records("served"))) < len(self._records("asked")):
            self._put("served", count, {})

    def _jobs(self) -> list[str]:
        return self.store.names("segments") + self.store.names("pending")

    def _records(self, step: str) -> list[str]:
        return self.store.names("records", f"fresh-{self.key}-{step}-")

    def _put(self, step: str, number: int, facts: dict[str, object]) -> None:
        self.store.put("records", f"fresh-{self.key}-{step}-{number:06}", Document(facts))
