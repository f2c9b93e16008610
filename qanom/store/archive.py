"""A whole run as one HDF5 file: a group for each document."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import h5py
import numpy as np

from qanom.core.limits import check_memory
from qanom.errors import DamagedRunError, QanomError
from qanom.store.base import NAME, SHELVES, Store
from qanom.store.documents import Document, encode, read_group, write_group
from qanom.store.folder import FolderStore
from qanom.store.formats import check_format_version, checked_features, checksum

_UNREADABLE = (OSError, KeyError, ValueError, RuntimeError, TypeError, IndexError)


def _digest(document: Document) -> str:
    """HDF5's own checksums leave out text, and so the description."""
    sha = hashlib.sha256(json.dumps(document.description, default=str).encode())
    for name in sorted(document.variables):
        sha.update(np.ascontiguousarray(document[name]).tobytes())
    return sha.hexdigest()


def write_archive(store: FolderStore | ArchiveStore, path: Path) -> None:
    checksums = {}
    with h5py.File(path, "w", track_order=True) as file:
        for name in (name for shelf in SHELVES for name in store.names(shelf)):
            document = store.get(name)
            write_group(file.create_group(name.removesuffix(".h5"), track_order=True), document)
            checksums[name] = _digest(document)
        file.attrs["comment"] = "A qanom run. xarray.open_datatree shows its groups."
        write_group(file, Document({"header": store.header(), "documents": checksums}))


def is_archive(path: Path) -> bool:
    try:
        return "documents" in _read(path, "/", ()).description
    except _UNREADABLE:
        return False


def array_names(path: Path) -> set[str]:
    """The names at the top level of an HDF5 file. There are none if it is not one."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return set(file)
    except _UNREADABLE:
        return set()


def read_arrays(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    """Those of the named arrays that are in an HDF5 file, which need not be from qanom."""
    with h5py.File(path, "r", locking=False) as file:
        found = {name: file[name] for name in names if isinstance(file.get(name), h5py.Dataset)}
        check_memory(3 * sum(array.nbytes for array in found.values()), "Reading it", "Split it.")
        return {name: array[...] for name, array in found.items()}


def _read(path: Path, group: str, variables: Collection[str] | None) -> Document:
    with h5py.File(path, "r", locking=False) as file:
        return read_group(file[group], variables)


class ArchiveStore(Store):
    """Reads such a file in place."""

    read_only = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path.absolute()
        if not is_archive(path):
            raise QanomError(
                f"{path} is neither a run folder nor a whole file from `qanom export --what run`."
            )
        index = _read(path, "/", ()).description
        self._header, self._checksums = index["header"], index["documents"]
        self._names = set(filter(NAME.fullmatch, self._checksums))
        self._sound: set[str] = set()
        check_format_version(path, self._header)

    def header(self) -> dict:
        return self._header

    def names(self, shelf: str, prefix: str = "") -> list[str]:
        return sorted(name for name in self._names if name.startswith(f"{shelf}/{prefix}"))

    def fault(self, name: str) -> str | None:
        try:
            if name not in self._sound and _digest(self._group(name)) != self._checksums[name]:
                return "is altered"
        except _UNREADABLE:
            return "cannot be read"
        self._sound.add(name)
        return None

    def faults(self) -> dict[str, str]:
        return {name: fault for name in self._checksums if (fault := self.fault(name))}

    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        if fault := self.fault(name):
            raise DamagedRunError(f"{name} in {self.path} {fault}. Copy or export it again.")
        return checked_features(self.path, self._group(name, variables))

    def _group(self, name: str, variables: Collection[str] | None = None) -> Document:
        return _read(self.path, name.removesuffix(".h5"), variables)

    def writing(self) -> AbstractContextManager[object]:
        raise self._read_only()

    def put(self, shelf: str, stem: str, document: Document) -> str:
        raise self._read_only()

    def finish(self, name: str) -> None:
        raise self._read_only()

    def _read_only(self) -> QanomError:
        return QanomError(f"{self.path} is for analysis only. `qanom import` makes it a folder.")


class ArchiveDraft(ArchiveStore):
    """A run as it is to be exported. Changes stay in memory, and the run stays as it is.

    Attributes:
        read: The names of the documents that were asked for.
    """

    read_only = False

    def __init__(self, source: FolderStore | ArchiveStore) -> None:
        Store.__init__(self)
        self.path, self.read, self._source = source.path, set[str](), source
        self._header = source.header()
        # Listed once, so that what another process stores meanwhile cannot slip in unexamined.
        self._names = {name for shelf in SHELVES for name in source.names(shelf)}
        self._changed: dict[str, Document] = {}

    def fault(self, name: str) -> str | None:
        return None if name in self._changed else self._source.fault(name)

    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        self.read.add(name)
        return self._changed.get(name) or self._source.get(name, variables)

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def put(self, shelf: str, stem: str, document: Document) -> str:
        """Under the name that it will have once it is unpacked."""
        name = f"{shelf}/{stem}-{checksum(document, encode(document))}.h5"
        self.change(name, document)
        return name

    def change(self, name: str, document: Document) -> None:
        self._names.add(name)
        self._changed[name], self._descriptions[name] = document, document.description

    def leave_out(self, names: Iterable[str]) -> None:
        self._names.difference_update(names)
