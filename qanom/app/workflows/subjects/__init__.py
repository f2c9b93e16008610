"""What a command works on: a table's rows, or quantum states. Each command is written once."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qanom.app.runs.opening import Run
from qanom.app.workflows.subjects.base import Subject
from qanom.app.workflows.subjects.table import TableSubject

__all__ = ["Subject", "TableSubject", "kind_of", "kind_to_measure"]


def kind_of(run: Run) -> type[Subject]:
    return _states() if run.is_imported else TableSubject


def kind_to_measure(run: Run | None, given: Mapping[str, Any]) -> type[Subject]:
    """For `run` and `plan`, which take a folder of circuits in place of a table."""
    return _states() if (run and run.has_circuits) or _names_circuits(given) else TableSubject


def _names_circuits(given: Mapping[str, Any]) -> bool:
    if "table" not in given or (folder := Path(given["table"])).is_file():
        return False
    if "train_rows" in given or not folder.is_dir():
        return "train_rows" in given
    from qanom.app.runs.circuits import holds_circuits

    return holds_circuits(folder)


def _states() -> type[Subject]:
    """Imported late, since a table's commands start sooner without it."""
    from qanom.app.workflows.subjects.states import StateSubject

    return StateSubject
