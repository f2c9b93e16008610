"""Keeps spending within `max_shots`."""

from __future__ import annotations

import secrets
import tempfile
import weakref
from pathlib import Path
from typing import Any

import filelock

from qanom.errors import BudgetError
from qanom.store import Store


def check_budget(limit: int | None, spent: int, shots: int, paid: bool) -> None:
    if limit is None and paid and shots:
        raise BudgetError(
            f"This backend may cost money, and the job needs at least {shots:,} shots. "
            "Set a limit with --max-shots (max_shots in Python)."
        )
    if limit is not None and shots and spent + shots > limit:
        raise BudgetError(
            f"The job needs at least {shots:,} more shots, and {spent:,} of the {limit:,} allowed "
            f"are spent. Raise --max-shots (max_shots in Python) to {spent + shots:,} or more."
        )


def shots_of(facts: dict[str, Any]) -> int:
    """What a job counts for: the shots asked for, or those returned if they are more."""
    return max(facts["circuits"] * facts["requested_shots"], facts.get("shots", 0))


class StoredSpending:
    """Everything that a run holds or has under way counts, whichever process asked for it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: dict[str, tuple[str, int]] = {}

    def spent(self) -> int:
        store = self._store
        done = [*map(self._job, store.names("segments") + store.names("records", "readout-"))]
        # A crash can leave a job both stored and pending.
        returned = {job_id for job_id, _ in done}
        waiting = [job for job in map(self._job, store.names("pending")) if job[0] not in returned]
        return sum(shots for _, shots in done + waiting)

    def _job(self, name: str) -> tuple[str, int]:
        if name not in self._jobs:
            facts = self._store.get(name, ()).description
            self._jobs[name] = facts["job_id"], shots_of(facts)
        return self._jobs[name]

    def charge(self, limit: int, shots: int) -> None:
        """Raise unless `shots` more fit. The lock is held, and the store will list them."""
        check_budget(limit, self.spent(), shots, paid=True)


class SharedSpending:
    """Without a run folder, a kernel and its copies, in any process, count in one small file."""

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir()) / f"qanom-spent-{secrets.token_hex(16)}"
        self._last_seen = 0
        for path in (self._path, self._path.with_suffix(".lock")):
            weakref.finalize(self, path.unlink, missing_ok=True)

    def __getstate__(self) -> dict[str, object]:
        return {"_path": self._path, "_last_seen": self.spent()}

    def spent(self) -> int:
        charges = self._path.read_text().split() if self._path.exists() else []
        return max([self._last_seen, *map(int, charges)])

    def charge(self, limit: int, shots: int) -> None:
        with filelock.FileLock(self._path.with_suffix(".lock")):
            spent = self.spent()
            check_budget(limit, spent, shots, paid=True)
            with self._path.open("a") as file:
                file.write(f"{spent + shots}\n")
            self._last_seen = spent + shots
