"""The run folder: immutable files, each named by its checksum."""

from __future__ import annotations

import datetime
import errno
import logging
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

import filelock

from qanom import __version__
from qanom.core.native import thread_count
from qanom.errors import DamagedRunError, QanomError
from qanom.store.atomic import PARTIAL, publish, write_file
from qanom.store.base import NAME, SHELVES, Listing, Store
from qanom.store.documents import Document, decode, encode
from qanom.store.formats import (
    FORMAT_VERSION,
    check_format_version,
    checked_features,
    checksum,
    matches_checksum,
)
from qanom.store.locking import LOCK, busy_message, lock_of
from qanom.store.overwriting import RECORD

log = logging.getLogger("qanom")

_MARKER, _MANIFEST = "run.h5", "manifest.txt"
_LISTED = ("records", "segments")
_MISSING = "is missing"
_QUIET_SECONDS = 2
_LIBRARIES = ("cirq-core", "cirq-google", "numpy", "numba", "scikit-learn", "h5py")


def now() -> str:
    return timestamp(datetime.datetime.now(datetime.UTC))


def timestamp(time: datetime.datetime | str) -> str:
    """In UTC, as text that sorts by time. A time without a zone is local."""
    try:
        time = datetime.datetime.fromisoformat(str(time))
    except ValueError:
        raise QanomError(f"{time!r} is not a time like 2026-05-01T14:30.") from None
    return time.astimezone(datetime.UTC).isoformat(timespec="milliseconds")


# Every block of shots needs its calibration. A file's name holds its checksum, so none goes stale.
_kept = lru_cache(64)(decode)
# While this process holds a run's lock, no other changes the run, so it is listed only once.
_listings: dict[filelock.BaseFileLock | None, Listing] = {}


class FolderStore(Store):
    """A run folder. It is made at the first write, and never if `read_only`."""

    def __init__(self, path: str | os.PathLike[str], read_only: bool = False) -> None:
        super().__init__()
        self.path = Path(path).expanduser().absolute()
        self.read_only = read_only
        self._verified: dict[str, tuple[int, int]] = {}
        self._reconciled = False
        self._existed = self.exists
        self._lock: filelock.BaseFileLock | None = None
        if self.exists:
            check_format_version(self.path, self.header())
        elif self.path.exists() and not self._is_vacant():
            if any(map(NAME.fullmatch, self._manifest())):
                raise self._header_error(_MISSING)
            raise QanomError(f"{self.path} exists and is not a qanom run. Choose another folder.")

    @property
    def exists(self) -> bool:
        return (self.path / _MARKER).is_file()

    def reader(self) -> FolderStore:
        """The same folder, for work that must leave it as it is."""
        reader = FolderStore(self.path, read_only=True)
        reader._drafts, reader._verified = self._drafts, self._verified
        return reader

    def __getstate__(self) -> dict[str, object]:
        forgotten: dict[str, object] = {"_drafts": {}, "_descriptions": {}, "_lock": None}
        return vars(self) | forgotten | {"_existed": self._existed or self.exists}

    def _check_in_place(self) -> None:
        """In a new folder every shot would be paid for again, and the limit would start at 0."""
        if self._existed and not self.exists:
            raise QanomError(
                f"The run folder {self.path} has been moved or deleted. Move it back, or give the "
                "kernel the new path as its store."
            )

    def _is_vacant(self) -> bool:
        # Another writer may have made the run since `exists` was asked.
        return self.path.is_dir() and (
            all(entry.name.startswith((LOCK, PARTIAL, RECORD)) for entry in self.path.iterdir())
            or self.exists
        )

    def header(self) -> dict:
        """The format version, and when and with which libraries the run was made."""
        try:
            header = decode(self.path / _MARKER).description
            return header | {"format_version": int(header["format_version"])}
        except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise self._header_error("is damaged, or not from qanom") from error

    def _header_error(self, fault: str) -> DamagedRunError:
        return DamagedRunError(
            f"{self.path / _MARKER} {fault}. It holds no shots: restore it from a copy, or take "
            "that of any run made by the same version of qanom."
        )

    def _manifest(self) -> set[str]:
        path = self.path / _MANIFEST
        return set(path.read_text(errors="replace").split()) if path.is_file() else set()

    def _list(self, name: str) -> None:
        # A line cut short by a crash is no valid name, and the next starts afresh.
        with (self.path / _MANIFEST).open("a") as manifest:
            manifest.write(f"\n{name}")

    def names(self, shelf: str, prefix: str = "") -> list[str]:
        if self._lock is None or not self._lock.is_locked:
            return sorted(self._on_disk(shelf, prefix))
        if self._lock not in _listings:
            _listings[self._lock] = Listing(n for each in SHELVES for n in self._on_disk(each))
        return _listings[self._lock].starting(f"{shelf}/{prefix}")

    def _on_disk(self, shelf: str, prefix: str = "") -> list[str]:
        # The manifest tells of lost files. A file that a crash kept out of it counts all the same.
        if not (listed := self._manifest()):
            self._check_in_place()
        present = {f"{shelf}/{path.name}" for path in (self.path / shelf).glob(f"{prefix}*.h5")}
        start = f"{shelf}/{prefix}"
        return [n for n in listed | present if n.startswith(start) and NAME.fullmatch(n)]

    @contextmanager
    def _changing(self, name: str, present: bool) -> Iterator[None]:
        """Keeps the listing true. After an error the run is listed anew."""
        with self.writing():
            listing = _listings.pop(self._lock, None)
            yield
            if listing is not None:
                listing.note(name, present)
                _listings[self._lock] = listing

    @contextmanager
    def writing(self, wait: bool = True) -> Iterator[None]:
        if self.read_only:
            raise QanomError(f"{self.path} is open for analysis only.")
        self._check_in_place()
        with self._explained():
            self.path.mkdir(parents=True, exist_ok=True)
            lock = self._lock = self._lock or lock_of(self.path)
            try:
                held = lock.acquire(timeout=_QUIET_SECONDS, blocking=wait)
            except filelock.Timeout:
                busy = busy_message(lock)
                if not wait:
                    raise QanomError(f"{busy} Try again later.") from None
                log.warning("%s Waiting for it.", busy)
                held = lock.acquire()
        with held, ExitStack() as leaving:
            if lock.lock_counter == 1:
                leaving.callback(_listings.pop, lock, None)
                with self._explained():
                    self._prepare()
            yield

    @contextmanager
    def _explained(self, rescue: Callable[[], str] = str) -> Iterator[None]:
        """Turns a failure to write into a message. `rescue` may add a sentence to it."""
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "make room and run again" if full else "use a folder that can be written"
            raise QanomError(
                f"Cannot write to {self.path}: {error.strerror}. Finished work is kept: "
                f"{remedy}.{rescue()}"
            ) from error

    def _prepare(self) -> None:
        """Clear up after a writer that was killed. Shots that it wrote in full are kept."""
        for shelf in ("", *SHELVES):
            for leftover in (self.path / shelf).glob(f"{PARTIAL}*"):
                name = leftover.name.removeprefix(PARTIAL).partition("-")[2]
                if shelf in _LISTED and matches_checksum(leftover):
                    publish(leftover, leftover.with_name(name))
                elif shelf or name in (_MARKER, _MANIFEST):
                    leftover.unlink()
        if not self._reconciled:
            present = {name for shelf in _LISTED for name in self._on_disk(shelf)}
            for name in sorted(present - self._manifest()):
                self._list(name)
            self._reconciled = True
        if not self.exists:
            versions = {"qanom": __version__} | {n: metadata.version(n) for n in _LIBRARIES}
            header = {"format_version": FORMAT_VERSION, "created": now(), "versions": versions}
            self.restore_header(header)
        self._existed = True

    def restore_header(self, header: dict) -> None:
        write_file(self.path / _MARKER, encode(Document(header)))

    def put(self, shelf: str, stem: str, document: Document) -> str:
        content = encode(document)
        name = f"{shelf}/{stem}-{checksum(document, content)}.h5"
        paid = document.description.get("paid")
        with self._changing(name, True):
            if "requires" in document.description:
                self._raise_version()
            with self._explained(lambda: self._rescue(name, content) if paid else ""):
                write_file(self.path / name, content)
            self._verified[name] = self._stamp(name)
            if shelf in _LISTED:
                with self._explained():
                    self._list(name)
        return name

    def _raise_version(self) -> None:
        """An older qanom ignores "requires", so the run's version must keep it out."""
        if (header := self.header())["format_version"] < FORMAT_VERSION:
            with self._explained():
                self.restore_header(header | {"format_version": FORMAT_VERSION})

    def _rescue(self, name: str, content: bytes) -> str:
        """Shots that were paid for are put wherever there is still room."""
        try:
            path = Path(tempfile.mkdtemp(prefix="qanom-")) / Path(name).name
            path.write_bytes(content)
        except OSError:
            return ""
        return f"\nFirst move the last job's shots, {path}, into {(self.path / name).parent}."

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_size, status.st_mtime_ns

    def fault(self, name: str) -> str | None:
        """What is wrong with a file, if anything. An unchanged file is read only once."""
        try:
            stamp = self._stamp(name)
            if self._verified.get(name) != stamp and not matches_checksum(self.path / name):
                return "is truncated or altered"
        except FileNotFoundError:
            return _MISSING
        self._verified[name] = stamp
        return None

    def verify(self, names: Collection[str]) -> None:
        if len(names) > 1:
            with suppress(OSError), ThreadPoolExecutor(thread_count()) as pool:  # `get` explains
                list(pool.map(self.fault, names))

    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        try:
            if not (fault := self.fault(name)):
                often = variables is None and name.startswith("records/readout-")
                document = _kept(self.path / name) if often else decode(self.path / name, variables)
                return checked_features(self.path, document)
        except PermissionError as error:
            raise QanomError(f"Cannot read {self.path / name}: {error.strerror}.") from error
        except (OSError, LookupError, ValueError):  # it decayed after it was verified
            self._verified.pop(name, None)
            if not (fault := self.fault(name)):
                raise
        raise DamagedRunError(
            f"{self.path / name} {fault}.\nRestore it from a copy, or set it aside and "
            f"measure again with: qanom run -o {self.path} --repair"
        )

    def finish(self, name: str) -> None:
        with self._changing(name, False):
            (self.path / name).unlink(missing_ok=True)

    def faults(self) -> dict[str, str]:
        """Every damaged or lost file. This reads every checksum."""
        names = [name for shelf in SHELVES for name in self.names(shelf)]
        self._verified.clear()
        faults = {name: fault for name in names if (fault := self.fault(name))}
        # A writer may have finished a pending job since it was listed.
        return {n: f for n, f in faults.items() if n.startswith(_LISTED) or f != _MISSING}

    def set_aside(self, name: str) -> None:
        """Move a damaged file to damaged/, so that what it held can be measured again."""
        with self._changing(name, False), self._explained():
            if (self.path / name).exists():
                folder = self.path / "damaged"
                folder.mkdir(exist_ok=True)
                number = len(list(folder.iterdir()))
                (self.path / name).rename(folder / f"{number}-{Path(name).name}")
            write_file(self.path / _MANIFEST, "\n".join(sorted(self._manifest() - {name})).encode())
        log.warning("%s was damaged or lost. It is set aside, and will be measured again.", name)
