"""A command replaces or deletes a file only if its bytes are those that qanom recorded writing.

The record is a hidden file beside the output, so it travels with its folder. A second one, in the
user's cache folder, knows an output that was moved alone. Losing either can only lead to a refusal.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

from qanom.errors import QanomError
from qanom.store.atomic import replacing

log = logging.getLogger("qanom")

RECORD, EARLIER = ".qanom-written", "earlier"


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that qanom writes. A file only ever replaces one of its own kind.

    Attributes:
        name: Its word in the records.
        what: Such a file, for messages.
        moves_alone: Whether the user's cache records it too. Kinds with thousands of files do not.
    """

    name: str
    what: str
    moves_alone: bool = True

    def is_replaceable(self, path: Path) -> bool:
        """Whether the file is absent, empty, or just as qanom wrote it."""
        if not path.is_file():
            return not path.exists()
        if not path.stat().st_size:
            return True
        entry = self._entry(path)
        return any(entry in _entries(record) for record in self._records(path))

    def check(self, path: Path) -> None:
        if not self.is_replaceable(path):
            raise QanomError(
                f"This would overwrite {path}, which is not {self.what}, or has been changed "
                "since. Rename it, or delete it if you do not need it."
            )

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Gives a temporary path, which takes the place of `path` when the block ends."""
        with replacing(path) as temporary:
            yield temporary
            self.check(path)  # it may have been changed while the command ran
            self.record(temporary)

    def write(self, path: Path, content: bytes) -> None:
        with self.writing(path) as temporary:
            temporary.write_bytes(content)

    def record(self, path: Path) -> None:
        """Note that qanom wrote these bytes."""
        line = f"\n{self._entry(path)}"  # a line that a crash cut short spoils no other
        for record in self._records(path):
            with suppress(OSError):
                record.parent.mkdir(parents=True, exist_ok=True)
                with record.open("a") as file:
                    file.write(line)

    def remove(self, path: Path) -> None:
        self.check(path)
        path.unlink(missing_ok=True)

    def make_room(self, folder: Path, names: Iterable[str]) -> None:
        """Delete those files that qanom wrote, and move the others to earlier/."""
        moved = []
        for path in (folder / name for name in names):
            if self.is_replaceable(path):
                path.unlink(missing_ok=True)
                continue
            places = (folder / EARLIER / (f"{n}-" * (n > 1) + path.name) for n in count(1))
            (folder / EARLIER).mkdir(exist_ok=True)
            moved.append(path.rename(next(place for place in places if not place.exists())))
        if moved:
            log.info(
                "%d file(s) that you may have changed are kept in %s.", len(moved), folder / EARLIER
            )

    def _entry(self, path: Path) -> str:
        with path.open("rb") as file:
            return f"{self.name}:{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"

    def _records(self, path: Path) -> Iterator[Path]:
        yield path.with_name(RECORD)
        if self.moves_alone:
            import platformdirs

            yield platformdirs.user_cache_path("qanom") / "written"


ANALYSIS = OutputKind("analysis", "a result of qanom's scoring")
KERNEL = OutputKind("kernel", "a kernel that qanom exported")
ARCHIVE = OutputKind("archive", "an earlier export of this run")
STUDY = OutputKind("study", "a result that the study wrote", moves_alone=False)
CIRCUITS = OutputKind("circuits", "a file of circuits that qanom wrote", moves_alone=False)


def has_record(folder: Path) -> bool:
    """False for a folder of an older release, whose files may or may not have been changed."""
    return (folder / RECORD).exists()


def _entries(record: Path) -> frozenset[str]:
    try:
        status = record.stat()
        return _read(record.absolute(), status.st_size, status.st_mtime_ns)
    except OSError:
        return frozenset()


@lru_cache(4)
def _read(record: Path, *stamp: int) -> frozenset[str]:
    return frozenset(record.read_text(errors="replace").split())
