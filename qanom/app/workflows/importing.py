"""`qanom import`."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qanom.app.runs.imported import ImportedShots, document_of
from qanom.app.runs.opening import append_record
from qanom.app.runs.status import Holdings
from qanom.errors import QanomError
from qanom.shots import Measurements
from qanom.shots.importers import Imported, read_shots
from qanom.shots.joining import matched, states_settings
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
            [read_shots(path, n_qubits, bit_order) for path in files], store, same_settings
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


def _add(files: list[Imported], store: FolderStore, same_settings: bool) -> dict[str, Any]:
    def stored_and_new() -> tuple[Sequence[Imported], list[Imported]]:
        stored = ImportedShots.of(store).files
        if store.names("records") and not stored:
            raise QanomError(f"{store.path} holds qanom's own shots. Choose another folder.")
        new, examples = _unseen(files, stored), dict[Any, Imported]()
        # Files of one kind fit each other, so the first stands for them all.
        for number, file in enumerate((*stored, *new)):
            for example in examples.values() if number >= len(stored) else ():
                _check_together(example, file, same_settings)
            examples.setdefault(_kind_of(file.measurements), file)
        return stored, new

    stored_and_new()  # a refusal makes no folder
    with store.writing(wait=False):
        stored, new = stored_and_new()
        for file in new:
            append_record(store, "imported", document_of(file))
    shots = [file.measurements for file in (*stored, *new)]
    n_settings = shots[0].n_settings if shots[0].packed.shape[2] > 1 else None
    return {"points": sum(map(len, shots)), "settings": n_settings, "qubits": shots[0].n_qubits}


def _unseen(files: list[Imported], stored: Sequence[Imported]) -> list[Imported]:
    """The files, without the points that the run or an earlier one of them has."""
    every, holders = [*stored, *files], defaultdict[int, list[int]](list)
    new = []
    for number, file in enumerate(every):
        rest = file if number >= len(stored) else None
        for earlier in {n for key in file.keys for n in holders[key]} if rest else ():
            rest = rest and rest.without(every[earlier])
        new += [rest] if rest else []
        for key in set(file.keys):
            holders[key].append(number)
    return new


def _kind_of(shots: Measurements) -> tuple[Any, ...]:
    stated = shots.bases is None, shots.unitaries is None
    return *stated, shots.names, shots.shares_settings and shots.n_settings


def _check_together(first: Imported, second: Imported, same_settings: bool) -> None:
    both, known, shots = (
        f"{first.source} and {second.source}",
        first.measurements,
        second.measurements,
    )
    try:
        matched(shots, known, same_settings=True)
    except QanomError as error:
        raise QanomError(f"{both}: {error}") from None
    if not (same_settings or (states_settings(known) and states_settings(shots))):
        raise QanomError(
            f"{both} cannot be shown to share their settings without unitaries or bases in both. "
            "If they do share them, add --same-settings."
        )
