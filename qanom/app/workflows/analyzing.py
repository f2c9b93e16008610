"""`qanom analyze`: refit from stored shots. It has no backend, so it cannot measure."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qanom.app.runs.opening import open_run
from qanom.app.workflows.destination import Destination
from qanom.app.workflows.subjects import kind_of

log = logging.getLogger("qanom")


def analyze(
    path: Path, given: Mapping[str, Any], output: Path | None = None, *, report: bool = True
) -> dict[str, Any]:
    started, run = time.perf_counter(), open_run(path)
    subject = kind_of(run).of_run(run, given).checked()
    destination = Destination.checked(path, output)
    detector = subject.detector(None, run.store)
    with subject.reading(path):
        found = subject.analyse(detector)
    for name in filter(given.__contains__, ("table", "test")):
        log.info("An analysis uses the run's own rows, and not the spec's %s.", name)
    subject.announce()
    return destination.write(subject.outputs(detector, found, report, started), started)
