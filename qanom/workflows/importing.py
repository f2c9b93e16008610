"""`qanom import`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any

from qanom.errors import QanomError
from qanom.runs.foreign import Foreign, ForeignShadows, stored_parts
from qanom.runs.foreign_files import same_bases
from qanom.runs.opening import append_record
from qanom.runs.state_files import read_states
from qanom.runs.status import Holdings
from qanom.store import FolderStore
from qanom.store.archive import ArchiveStore, is_archive
from qanom.store.base import NAME, SHELVES


def import_files(
    files: Sequence[Path],
    folder: Path,
    n_qubits: int | None,
    bit_order: str | None,
    same_settings: bool,
) -> dict[str, Any]:
    started, store = time.perf_counter(), FolderStore(folder)
    if missing := [path for path in files if not path.is_file()]:
        raise QanomError(f"There is no file {missing[0]}.")
    if len(files) == 1 and is_archive(files[0]):
        facts = _unpack(ArchiveStore(files[0]), store)
    else:
        facts = _add(
            [read_states(path, n_qubits, bit_order) for path in files], store, same_settings
        )
    held = Holdings.of(store).cost
    totals = {"circuits": held.circuits, "shots": held.shots, "new_circuits": 0}
    return {"run": str(folder), **facts, **totals, "seconds": time.perf_counter() - started}


def _unpack(archive: ArchiveStore, store: FolderStore) -> dict[str, Any]:
    """An unpacking that was cut short goes on: its folder has the archive's own header."""
    if store.exists and store.header() != archive.header():
        raise QanomError(f"{store.path} holds another run. Choose another folder.")
    names = [name for shelf in SHELVES for name in archive.names(shelf)]
    for name in names:
        archive.get(name, ())
    with store.writing(wait=False):
        store.restore_header(archive.header())
        seen = Counter[str]()  # segments may share a stem
        for name in names:
            parts = NAME.fullmatch(name)
            assert parts is not None
            seen[parts["stem"]] += 1
            if len(store.names(parts["shelf"], f"{parts['stem']}-")) < seen[parts["stem"]]:
                store.put(parts["shelf"], parts["stem"], archive.get(name))
    return {"files": len(names)}


def _add(parts: list[Foreign], store: FolderStore, same_settings: bool) -> dict[str, Any]:
    def new_parts() -> list[Foreign]:
        foreign = store.names("records", "imported-") + store.names("records", "analysis-")
        if len(store.names("records")) > len(foreign):
            raise QanomError(f"{store.path} holds qanom's own shots. Choose another folder.")
        stored = stored_parts(store)
        known = {part.key for part in stored}
        fresh = list({part.key: part for part in parts if part.key not in known}.values())
        for first, second in [*product(stored, fresh), *combinations(fresh, 2)]:
            check_together(first, second, vouched=same_settings)
        return fresh

    new_parts()  # a refusal makes no folder
    with store.writing(wait=False):
        for part in new_parts():
            append_record(store, "imported", part.document())
    first, *_ = stored = stored_parts(store)
    n_settings = None if isinstance(first, ForeignShadows) else first.shots.counts.shape[1]
    n_points = sum(len(part.points) for part in stored)
    return {"points": n_points, "settings": n_settings, "qubits": first.n_qubits}


def check_together(first: Foreign, second: Foreign, vouched: bool) -> None:
    both = f"{first.source} and {second.source}"
    if type(first) is not type(second):
        raise QanomError(f"Of {both}, only one holds shadows. They need separate runs.")
    if isinstance(first, ForeignShadows) or isinstance(second, ForeignShadows):
        if first.n_qubits != second.n_qubits:
            raise QanomError(f"{both} have {first.n_qubits} and {second.n_qubits} qubits.")
        return
    if (first.n_qubits, first.shots.counts.shape[1]) != (
        second.n_qubits,
        second.shots.counts.shape[1],
    ):
        raise QanomError(f"{both} differ in their number of qubits or settings.")
    if first.unitaries is not None and second.unitaries is not None:
        if not same_bases(first.unitaries, second.unitaries):
            raise QanomError(
                f"{both} were measured under different settings, so they have no overlap."
            )
    elif not vouched:
        raise QanomError(
            f"{both} cannot be shown to share their settings without unitaries in both. If they "
            "do share them, add --same-settings."
        )
