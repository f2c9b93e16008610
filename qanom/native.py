"""Compiled kernels, and the threads that run them."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numba
from numba.core import event

log = logging.getLogger("qanom")

# Below this many elementary steps, starting threads costs more than it saves.
_LEAST_SHARED_WORK = 1_000_000


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with Numba, which caches beside the source or, if that is read-only, per user."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # nowhere to write: each process then compiles for itself
        dispatcher.enable_caching()
    return dispatcher


class _CompileNotice(event.Listener):
    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and started.data["dispatcher"].__module__.startswith("qanom."):
            self.shown = True
            log.info("Compiling the fast kernels for this machine. This happens once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def thread_count() -> int:
    """The cores that are ours. joblib and Dask set these variables in their workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


def in_parallel(function: Callable[[slice], Any], count: int, work_each: float) -> None:
    """Call `function` on slices that cover range(count), one a thread.

    Plain threads, not Numba's own pool: that one compiles slowly, and is unsafe after a fork.
    """
    threads = min(thread_count(), count) if count * work_each > _LEAST_SHARED_WORK else 1
    first, *others = (
        slice(*ends) for ends in pairwise(count * k // threads for k in range(threads + 1))
    )
    if not others:
        function(first)
        return
    with ThreadPoolExecutor(len(others)) as pool:
        done = pool.map(function, others)
        function(first)
        list(done)
