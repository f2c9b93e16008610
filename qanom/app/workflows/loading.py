"""`qanom.load`: a run as a fitted detector."""

from __future__ import annotations

import logging
import os
from typing import Any

from qanom.app.runs.opening import open_run
from qanom.app.workflows.subjects import kind_of
from qanom.errors import QanomError

log = logging.getLogger("qanom")


def load(
    run: str | os.PathLike[str], *, updates: int | None = None, wait: bool = True, **options: Any
) -> Any:
    """The detector of a run, fitted from its stored shots. Its verdicts are those of `qanom score`.

    Nothing is unpickled, and no code is imported that only the run names. A service's backend is
    used only if `options` name it, and the run's limits on spending are not inherited. A run of
    quantum states gives a `StateDetector`. Of a row that `score --fresh` measured anew it takes the
    first shots, unless `since` is given.

    Args:
        run: A run folder, or a file from `qanom export`.
        updates: Use only the run's first so many updates. By default all.
        wait: With False, scoring submits its jobs and raises `PendingJobsError`.
        options: The settings of `qanom score`, such as `since=`, or `backend=` with `max_shots=`.

    Example:
        >>> from qanom.cli import main
        >>> words = "run synthetic --train-size 100 --no-report -o run".split()
        >>> main(words, standalone_mode=False)  # doctest: +ELLIPSIS
        detector...
        >>> load("run").predict([[2, 2], [2, -2]])
        array([ 1, -1])
    """
    if refused := options.keys() & {"fresh", "no_wait"}:
        raise QanomError(f"A loaded detector takes no {min(refused)}. Give since= or wait=False.")
    opened, given = open_run(run), options | ({} if updates is None else {"updates": updates})
    subject = kind_of(opened).for_later(opened, given)
    detector = subject.later_detector(wait, in_memory=True)
    with subject.measuring():
        subject.fit(detector)
    subject.measurer(detector).since = options.get("since")
    if subject.can_measure and subject.measurer(detector).lab.backend is None:
        named = f"backend={subject.spec.acquisition.backend!r}"
        log.warning("To measure new rows, load the run's folder with %s and a limit.", named)
    return subject.for_user(detector)
