"""A machine without an adapter: circuits go out as files, and a person brings the counts back."""

from __future__ import annotations

import csv
import io
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import Receipt
from qanom.core.identity import new_id
from qanom.devices import compilation
from qanom.errors import JobCancelledError, JobRefusedError, QanomError
from qanom.measurements import Measurements
from qanom.records import Form, Job, Result, Template
from qanom.store import Document, FolderStore, Store
from qanom.store.overwriting import CIRCUITS

OUTBOX, INDEX = "outbox", "circuits.csv"


class ManualBackend(Backend):
    """Writes RUN/outbox/CIRCUIT.qasm and circuits.csv, and waits for `qanom import`.

    Args:
        store: The run folder. A kernel fills it in.

    Example:
        >>> ManualBackend().identity()
        {'name': 'manual'}
    """

    name = "manual"
    noisy = True
    reproducible = False
    wait_seconds = 0.0

    def __init__(self, store: Store | None = None) -> None:
        self.store = store
        self._cancelled: set[str] = set()

    def identity(self) -> dict[str, Any]:
        return {"name": self.name}

    def serving(self, store: Store) -> Backend:
        return ManualBackend(store)

    def check(self, template: Template, shots: int, form: Form) -> None:
        compilation.as_qasm(
            template.circuit, template.symbols, np.empty((0, len(template.symbols)))
        )

    def submit(self, job: Job) -> dict[str, Any]:
        if not isinstance(self.store, FolderStore):
            raise JobRefusedError("The manual backend needs a run folder: give the kernel a store.")
        layout = {"shape": list(job.shape), "bits": job.template.n_measured, "shots": job.shots}
        return {"manual": job.id, **layout}

    def find(self, job: Job) -> dict[str, Any]:
        return self.submit(job)

    def fetch(self, handle: dict[str, Any]) -> Result | None:
        assert self.store is not None
        circuit, *words, count = _received(self.store, handle["manual"])
        totals = np.bincount(circuit, count, np.prod(handle["shape"])).astype(np.int64)
        if not totals.all() and handle["manual"] not in self._cancelled:
            return None
        if not totals.any():
            raise JobCancelledError("The job was cancelled.")
        order = np.argsort(circuit, kind="stable")
        digits = np.column_stack(words).astype(">u8").view(np.uint8)
        bits = np.unpackbits(digits, axis=1)[order, -handle["bits"] :]
        shots = Measurements.of_rows(bits, totals.reshape(handle["shape"]), count[order])
        failure = None if totals.all() else "it was cancelled"
        return Result(shots, False, failure=failure, cancelled=bool(failure))

    def cancel(self, handle: dict[str, Any]) -> None:
        """The job ends, and the counts that were imported so far are its result."""
        self._cancelled.add(handle["manual"])

    def receipt(self, handle: dict[str, Any]) -> Receipt:
        assert self.store is not None
        return Receipt(circuits_run=len(np.unique(_received(self.store, handle["manual"])[0])))

    def left_waiting(self, jobs: Sequence[Job]) -> str:
        assert isinstance(self.store, FolderStore)
        outbox, open_ones = self.store.path / OUTBOX, open_circuits(self.store)
        outbox.mkdir(exist_ok=True)
        for job in jobs:
            texts = compilation.as_qasm(
                job.template.circuit, job.template.symbols, job.parameter_table()
            )
            for number, text in enumerate(texts):
                path = outbox / f"{_name(job.id, number)}.qasm"
                if path.stem in open_ones and not (path.exists() and path.stat().st_size):
                    path.write_text(text)
                    CIRCUITS.record(path)
        _write_index(self.store, open_ones)
        return (
            f"Run the {len(open_ones):,} circuits of {outbox / INDEX}, then: qanom import "
            f"counts.json -o {shlex.quote(str(self.store.path))} --bit-order big|little"
        )


def is_manual(folder: Path) -> bool:
    """Whether a run there hands its circuits out."""
    records = FolderStore(folder).records("experiment") if (folder / "run.h5").exists() else []
    return any(record.description["backend"]["name"] == "manual" for record in records)


def take_counts(store: FolderStore, counts: Mapping[str, Mapping[int, int]], bit_order: str) -> int:
    """Store open circuits' counts, by outcome in qanom's bit order, and give how many remain.

    `bit_order` is the one that their file was read in. Rows that are read in two orders look
    like two kinds of row, so a run keeps to one.
    """
    earlier = (store.get(name, ()).description for name in store.names("records", "counts-"))
    if others := {facts.get("bit_order") for facts in earlier} - {None, bit_order}:
        raise QanomError(
            f"The run's earlier counts were imported with --bit-order {others.pop()}, and one "
            "machine has one order. Give that again, or start a new run if it was wrong. Nothing "
            "was imported."
        )
    by_job: dict[str, list[tuple[int, ...]]] = {}
    handles = open_circuits(store)
    for name, tally in counts.items():
        job_id, number = name.split("-")
        shifts = range((handles[name]["bits"] - 1) // 64 * 64, -1, -64)
        by_job.setdefault(job_id, []).extend(
            (int(number), *(outcome >> shift & 2**64 - 1 for shift in shifts), count)
            for outcome, count in tally.items()
        )
    # One record, so that a crash keeps the whole file or none of it.
    variables: dict[str, Any] = {
        f"job_{job_id}": ((f"entry_{job_id}", f"column_{job_id}"), np.array(rows, np.uint64))
        for job_id, rows in by_job.items()
    }
    facts = {"circuits": len(counts), "bit_order": bit_order}
    store.put("records", f"counts-{new_id()}", Document(facts, variables))
    return withdraw(store, counts)


def withdraw(store: FolderStore, names: Iterable[str]) -> int:
    """Remove the named circuits from the outbox unless they are open, and count the open ones."""
    _write_index(store, open_ones := open_circuits(store))
    CIRCUITS.make_room(store.path / OUTBOX, [f"{n}.qasm" for n in names if n not in open_ones])
    return len(open_ones)


def open_circuits(store: Store, wanted: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Each circuit without counts, with its job's handle. Any other in `wanted` is refused."""
    handles = (store.get(name).description["handle"] for name in store.names("pending", "handle-"))
    found = {
        _name(handle["manual"], number): handle
        for handle in handles
        for number in np.setdiff1d(
            range(np.prod(handle["shape"])), _received(store, handle["manual"])[0]
        )
    }
    for name in wanted:
        if name not in found:
            job_id, _, number = name.partition("-")
            known = job_id.isalnum() and number.isdecimal() and len(number) < 12
            given = known and int(number) in _received(store, job_id)[0]
            fault = "has its counts already" if given else f"is not in {OUTBOX}/{INDEX}"
            raise QanomError(f"The circuit {name[:60]!r} {fault}. Nothing was imported.")
    return found


def _name(job_id: str, number: int) -> str:
    return f"{job_id}-{number:05}"


def _received(store: Store, job_id: str) -> np.ndarray:
    """Of every entry imported for a job: the circuit, the outcome's 64-bit words, and the count."""
    key = f"job_{job_id}"
    records = (store.get(name, (key,)) for name in store.names("records", "counts-"))
    parts = [record[key] for record in records if key in record]
    return np.vstack(parts or [np.empty((0, 3), np.uint64)]).astype(np.int64).T


def _write_index(store: FolderStore, open_ones: Mapping[str, Mapping[str, Any]]) -> None:
    text = io.StringIO()
    rows = [(name, handle["shots"]) for name, handle in open_ones.items()]
    csv.writer(text, lineterminator="\n").writerows([("circuit", "shots"), *rows])
    CIRCUITS.make_room(store.path / OUTBOX, [INDEX])
    CIRCUITS.write(store.path / OUTBOX / INDEX, text.getvalue().encode())
