"""`qanom.load`: a run as a fitted detector."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from typing import Any

from qanom.runs.opening import Run, open_run
from qanom.tables import FrameReader
from qanom.workflows import preparing
from qanom.workflows.restoring import Restored

log = logging.getLogger("qanom")


def load(
    run: str | os.PathLike[str], *, updates: int | None = None, wait: bool = True, **options: Any
) -> Any:
    """The detector of a run, fitted from its stored shots. Its verdicts are those of `qanom score`.

    Nothing is unpickled, and no code is imported that only the run names. A service's backend is
    used only if `options` name it, and the run's limits on spending are not inherited. A run of
    quantum states gives a `StateDetector`.

    Args:
        run: A run folder, or a file from `qanom export`.
        updates: Use only the run's first so many updates. By default all.
        wait: With False, scoring submits its jobs and raises `PendingJobsError`.
        options: The settings of `qanom score`, such as `backend=` with `max_shots=`.

    Example:
        >>> from qanom.cli import main
        >>> words = "run synthetic --train-size 100 --no-report -o run".split()
        >>> main(words, standalone_mode=False)  # doctest: +ELLIPSIS
        detector...
        >>> load("run").predict([[2, 2], [2, -2]])
        array([ 1, -1])
    """
    opened = open_run(run)
    if opened.is_imported:
        return _of_states(opened, options, wait)
    restored = Restored.of(opened, options)
    detector, split = restored.detector(wait, in_memory=True), restored.split
    with preparing.naming_the_backend(restored.spec):
        restored.fit(detector, updates)
    if detector.kernel_.lab.backend is None:
        named = f"backend={restored.spec.acquisition.backend!r}"
        log.warning("To measure new rows, load the run's folder with %s and a limit.", named)
    # From here on it gets the user's columns, and no longer the run's samples.
    data = restored.spec.data.model_copy(update={"missing": restored.missing})
    reader = FrameReader(data.reading("window", "period")).after(split.train, split.log)
    return detector.reading_with(replace(reader, endings=restored.endings))


def _of_states(run: Run, options: dict[str, Any], wait: bool) -> Any:
    from qanom.workflows.state_subject import StateSubject

    subject = StateSubject.of_run(run, options | {"boundaries": None}).checked()
    detector = subject.later_detector(run, options, wait)
    with preparing.naming_the_backend(subject.spec):
        subject.fit(detector, with_others=False)
    return detector
