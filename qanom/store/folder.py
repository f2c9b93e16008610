"""The run folder: immutable files, each named by its checksum."""

from __future__ import annotations

import datetime
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import filelock

from qanom import __version__
from qanom.errors import DamagedRunError, QanomError
from qanom.store.atomic import PARTIAL, replacing
from qanom.store.base import NAME, SHELVES, Store
from qanom.store.documents import Document, decode, encode

log = logging.getLogger("qanom")

FORMAT_VERSION = 1

_MARKER, _MANIFEST, _LOCK = "run.h5", "manifest.txt", ".lock"
_LIBRARIES = ("cirq-core", "cirq-google", "numpy", "numba", "scikit-learn", "h5py")


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class FolderStore(Store):
    """A run folder. It is made at the first write, and never if `read_only`."""

    persistent = True

    def __init__(self, path: str | os.PathLike[str], read_only: bool = False) -> None:
        self.path = Path(path).expanduser().absolute()
        self.read_only = read_only
        self._verified: dict[str, tuple[int, int]] = {}
        if self.exists:
            version = self.header()["format_version"]
            if version > FORMAT_VERSION:
                raise QanomError(
                    f"{self.path} has format version {version}, and qanom {__version__} reads "
                    f"up to version {FORMAT_VERSION}. Upgrade qanom-cirq to open it."
                )
        elif self.path.exists() and not self._is_vacant():
            raise QanomError(f"{self.path} exists and is not a qanom run. Choose another folder.")

    @property
    def exists(self) -> bool:
        return (self.path / _MARKER).is_file()

    def _is_vacant(self) -> bool:
        # Another writer may have made the run since `exists` was asked.
        return self.path.is_dir() and (
            all(entry.name.startswith((_LOCK, PARTIAL)) for entry in self.path.iterdir())
            or self.exists
        )

    def header(self) -> dict:
        """The format version, and when and with which libraries the run was made."""
        try:
            header = decode(self.path / _MARKER).description
            int(header["format_version"])
        except (OSError, KeyError, ValueError) as error:
            raise DamagedRunError(f"{self.path / _MARKER} is damaged: restore a copy.") from error
        return header

    def _manifest(self) -> set[str]:
        path = self.path / _MANIFEST
        return set(path.read_text(errors="replace").split()) if path.exists() else set()

    def names(self, shelf: str, prefix: str = "") -> list[str]:
        # The manifest tells of lost files. A file that a crash kept out of it counts all the same.
        listed = self._manifest()
        present = {f"{shelf}/{path.name}" for path in (self.path / shelf).glob(f"{prefix}*.h5")}
        start = f"{shelf}/{prefix}"
        return sorted(n for n in listed | present if n.startswith(start) and NAME.fullmatch(n))

    @contextmanager
    def writing(self, wait: bool = True) -> Iterator[None]:
        if self.read_only:
            raise QanomError(f"{self.path} is open for analysis only.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / _LOCK, is_singleton=True)
            held = lock.acquire(blocking=wait)
        except filelock.Timeout:
            raise QanomError(
                f"Another process is writing to {self.path}. Try again later."
            ) from None
        except OSError as error:
            raise QanomError(
                f"Cannot write to {self.path}: {error.strerror}. Use a folder that can be written."
            ) from error
        with held:
            if lock.lock_counter == 1:
                self._prepare()
            yield

    def _prepare(self) -> None:
        for folder in ("", *SHELVES):
            for leftover in (self.path / folder).glob(f"{PARTIAL}*.h5"):
                leftover.unlink()
        if not self.exists:
            versions = {"qanom": __version__} | {n: metadata.version(n) for n in _LIBRARIES}
            header = {"format_version": FORMAT_VERSION, "created": now(), "versions": versions}
            self.restore_header(header)

    def restore_header(self, header: dict) -> None:
        with replacing(self.path / _MARKER) as temporary:
            temporary.write_bytes(encode(Document(header)))

    def put(self, shelf: str, stem: str, document: Document) -> str:
        content = encode(document)
        name = f"{shelf}/{stem}-{hashlib.sha256(content).hexdigest()[:16]}.h5"
        with self.writing():
            try:
                with replacing(self.path / name) as temporary:
                    temporary.write_bytes(content)
            except OSError as error:
                rescue = self._rescue(name, content) if document.description.get("paid") else ""
                raise QanomError(
                    f"Cannot write to {self.path}: {error.strerror}. Finished work is kept: "
                    f"make room and run again.{rescue}"
                ) from error
            self._verified[name] = self._stamp(name)
            if shelf != "pending":
                # A line cut short by a crash is no valid name, and the next starts afresh.
                with (self.path / _MANIFEST).open("a") as manifest:
                    manifest.write(f"\n{name}")
        return name

    def _rescue(self, name: str, content: memoryview) -> str:
        """Shots that were paid for are put wherever there is still room."""
        try:
            path = Path(tempfile.mkdtemp(prefix="qanom-")) / Path(name).name
            path.write_bytes(content)
        except OSError:
            return ""
        return f"\nFirst move the last job's shots, {path}, into {(self.path / name).parent}."

    def remember(self, kind: str, key: str, compute: Callable[[], Document]) -> Document:
        if self.read_only:
            return self.record(kind, key) or compute()
        return super().remember(kind, key, compute)

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_size, status.st_mtime_ns

    def fault(self, name: str) -> str | None:
        """What is wrong with a file, if anything. An unchanged file is read only once."""
        if not (self.path / name).is_file():
            return "is missing"
        stamp = self._stamp(name)
        if self._verified.get(name) != stamp:
            with (self.path / name).open("rb") as file:
                if not name.endswith(f"-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}.h5"):
                    return "is truncated or altered"
            self._verified[name] = stamp
        return None

    def get(self, name: str, variables: Collection[str] | None = None) -> Document:
        if fault := self.fault(name):
            raise DamagedRunError(
                f"{self.path / name} {fault}.\nRestore it from a copy, or set it aside and "
                f"measure again with: qanom run -o {self.path} --repair"
            )
        return decode(self.path / name, variables)

    def finish(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def faults(self) -> dict[str, str]:
        """Every damaged or lost file. This reads every checksum."""
        names = [name for shelf in SHELVES for name in self.names(shelf)]
        return {name: fault for name in names if (fault := self.fault(name))}

    def set_aside(self, name: str) -> None:
        """Move a damaged file to damaged/, so that what it held can be measured again."""
        with self.writing():
            if (self.path / name).exists():
                folder = self.path / "damaged"
                folder.mkdir(exist_ok=True)
                number = len(list(folder.iterdir()))
                (self.path / name).rename(folder / f"{number}-{Path(name).name}")
            with replacing(self.path / _MANIFEST) as temporary:
                temporary.write_text("\n".join(sorted(self._manifest() - {name})))
        log.warning("%s was damaged or lost. It is set aside, and will be measured again.", name)
