"""What a run keeps of later tables: where each left its log, and the rows of each update."""

from __future__ import annotations

import os
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from qanom.datasets import Split
from qanom.errors import QanomError
from qanom.identity import digest
from qanom.runs.opening import append_record
from qanom.store import Document, FolderStore, Store
from qanom.store.folder import now
from qanom.tables import Ending, Endings, Table, ending_of

ENDING, UPDATE = "ending", "update"


def own_endings(split: Split, evidence: dict[str, object] | None = None) -> Endings:
    """Of the run's training rows and its scored rows, which left that evidence for an event."""
    endings = Endings()
    endings.add(ending_of(split.train, split.window, None))
    if scored := ending_of(split.test, split.window, endings.before(split.test)):
        endings.add(replace(scored, evidence=evidence))
    return endings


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
    if count is not None and not 0 <= count <= len(names):
        raise QanomError(f"The run has {len(names)} update(s), so --updates is 0 to {len(names)}.")
    return [store.get(name)["added"] for name in names[:count]]


def keep_update(store: Store, table: Table) -> None:
    arrays = {"added": (("row", "column"), table.features), "row": (("row",), table.rows)}
    append_record(store, UPDATE, Document({"time": now()}, arrays))
