"""Where the files of an analysis go. They are disposable, and stand apart from the measurements."""

from __future__ import annotations

import filecmp
import json
import os
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic_core import to_json

from qanom.app.runs.opening import Run
from qanom.errors import QanomError
from qanom.store.atomic import PARTIAL
from qanom.store.overwriting import ANALYSIS, RECORD, OutputKind, has_record
from qanom.tables import write_csv

if TYPE_CHECKING:
    from qanom.detectors.events import Events

SCORES, EVENTS, SUMMARY, REPORT = _FILES = "scores.csv", "events.csv", "summary.json", "report.html"
ANALYSES = "analyses"


@dataclass
class Outputs:
    """What an analysis gives. `key` is a digest of its settings."""

    key: str
    scores: pd.DataFrame
    summary: dict[str, Any]
    events: Events | None
    page: str | None = None

    def write(self, scores: Path, events: Path, shown: Path) -> dict[str, Any]:
        """The two tables. It gives what they add to the summary, which names events as `shown`."""
        write_table(ANALYSIS, self.scores, scores)
        if self.events is None:
            ANALYSIS.remove(events)
            return {}
        write_table(ANALYSIS, table := self.events.table, events)
        return {
            "events": len(table),
            "run_length": self.events.run_length,
            "events_file": str(shown),
        }


@dataclass(frozen=True)
class Destination:
    """A folder of the user's choice, or the run, which also keeps each analysis in analyses/."""

    folder: Path
    is_run: bool

    @classmethod
    def checked(cls, run: Path, output: Path | None = None) -> Destination:
        """It refuses now what could not be written once the work is done."""
        if output is not None:
            _check_chosen_folder(output)
        elif not (run.is_dir() and os.access(run, os.W_OK)):
            raise QanomError(f"The analysis cannot be written into {run}. Name a folder with -o.")
        destination = cls(output or run, output is None)
        destination.check()
        return destination

    def write(self, outputs: Outputs, started: float) -> dict[str, Any]:
        """Give the summary as it is written."""
        self.clear()
        name = f"{outputs.summary['detector'].rpartition(':')[2]}-{outputs.key[:8]}"
        home, page = self._free_folder(name) if self.is_run else self.folder, outputs.page
        written = outputs.write(home / SCORES, home / EVENTS, self.folder / EVENTS)
        if page is None:
            ANALYSIS.remove(home / REPORT)
        else:
            ANALYSIS.write(home / REPORT, page.encode())
        summary = outputs.summary | written
        summary["seconds"] = time.perf_counter() - started
        summary |= {
            "scores": str(self.folder / SCORES),
            "report": page and str(self.folder / REPORT),
        }
        # The next `qanom score` goes on from it.
        left = {"evidence": outputs.events.evidence} if outputs.events else {}
        ANALYSIS.write(home / SUMMARY, to_json(summary | left, indent=1, inf_nan_mode="null"))
        for file in _FILES if self.is_run else ():
            if (home / file).exists():
                ANALYSIS.write(self.folder / file, (home / file).read_bytes())
        return summary

    def clear(self) -> None:
        """Take the latest analysis away, so that it cannot pass for the next."""
        self.check()
        for name in filter(self._has_copy, _FILES):
            (self.folder / name).unlink()
        ANALYSIS.make_room(self.folder, _FILES)

    def check(self) -> None:
        for name in _FILES:
            if not (self._has_copy(name) or self._is_unverifiable(name)):
                ANALYSIS.check(self.folder / name)

    def _is_unverifiable(self, name: str) -> bool:
        """An older release's file, with nothing to hold it against. It is kept in earlier/."""
        if has_record(self.folder):
            return False
        if not self.is_run:
            return summary_in(self.folder) is not None
        # The run's file was written after its copy, so a newer copy has been changed itself.
        times = [copy.stat().st_mtime for copy in self._copies(name)]
        path = self.folder / name
        return not times or (path.is_file() and max(times) > path.stat().st_mtime)

    def _copies(self, name: str) -> list[Path]:
        return list((self.folder / ANALYSES).glob(f"*/{name}"))

    def _has_copy(self, name: str) -> bool:
        """An unrecorded file may go if the run has its bytes: such a copy is never replaced."""
        path = self.folder / name
        if not self.is_run or not path.is_file() or ANALYSIS.is_replaceable(path):
            return False
        copies = (copy for copy in self._copies(name) if not path.samefile(copy))
        return any(filecmp.cmp(path, copy, shallow=False) for copy in copies)

    def _free_folder(self, name: str) -> Path:
        folders = (self.folder / ANALYSES / (name + f"-{n}" * (n > 1)) for n in count(1))
        return next(f for f in folders if all(ANALYSIS.is_replaceable(f / file) for file in _FILES))


def write_table(kind: OutputKind, frame: pd.DataFrame, path: Path) -> None:
    with kind.writing(path) as temporary:
        write_csv(frame, temporary)


def events_beside(scores: Path) -> Path:
    return scores.with_name(f"{scores.stem}.{EVENTS}")


def summary_in(folder: Path) -> dict[str, Any] | None:
    """Of the analysis in that folder, if there is one."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        return summary if "threshold" in summary and isinstance(summary["options"], dict) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def latest_options(run: Run) -> dict[str, Any]:
    """The settings of the run's latest analysis. Exported imported shots have a record of them."""
    if summary := summary_in(run.path):
        return summary["options"]
    record = run.latest("analysis")
    return record.description["options"] if record else {}


def _check_chosen_folder(folder: Path) -> None:
    others = [
        entry
        for entry in (folder.iterdir() if folder.is_dir() else ())
        if not entry.name.startswith((PARTIAL, RECORD))
        and not (entry.name in _FILES and ANALYSIS.is_replaceable(entry))
    ]
    if folder.is_file() or (folder / "run.h5").exists() or (others and not summary_in(folder)):
        raise QanomError(f"{folder} exists and holds other files. Choose another folder.")
