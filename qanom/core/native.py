"""Compiled kernels, and the threads that run them."""

import logging
import os
import pickle
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

log = logging.getLogger("qanom")

# Below this many elementary steps, starting threads costs more than it saves.
_LEAST_SHARED_WORK = 1_000_000


class compiled:
    """Compiles a function with Numba, which is imported at the first call.

    Numba caches beside the source or, if that is read-only, per user.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    @cached_property
    def _dispatcher(self) -> Any:
        # Without the wrappers that only C callers need, it compiles sooner.
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        dispatcher = _numba().njit(**options)(self._function)
        with suppress(RuntimeError):  # nowhere to write: each process then compiles for itself
            dispatcher.enable_caching()
            # Numba has no public way to check its cache.
            with suppress(AttributeError):
                dispatcher._cache._cache_file = _VerifiedFiles(dispatcher._cache._cache_file)
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """What another compiled function sees of it."""
        return self._dispatcher._numba_type_


class _VerifiedFiles:
    """Numba's files of one function. Machine code that is damaged is compiled again, not run."""

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        try:
            if (stored := self._files.load(key)) is None:
                return None
            pickled, checksum = stored
            if zlib.crc32(pickled) == checksum and (entry := pickle.loads(pickled))[0] == key:
                return entry[1]
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
        return None

    def save(self, key: Any, data: Any) -> None:
        from numba.core.serialize import dumps

        pickled = dumps((key, data))
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            self._files.save(key, (pickled, zlib.crc32(pickled)))


@cache
def _numba() -> Any:
    import numba
    from numba.core import event

    class Notice(event.Listener):
        shown = False

        def on_start(self, started: Any) -> None:
            if not self.shown and started.data["dispatcher"].__module__.startswith("qanom."):
                self.shown = True
                log.info("Compiling the fast kernels for this machine. This happens once.")

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Notice())
    return numba


def is_warm() -> bool:
    """Whether this process has paid for starting Numba, which takes about half a second."""
    return _numba.cache_info().currsize > 0


@cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()


def thread_count() -> int:
    """The cores that are ours. joblib and Dask set this variable in their workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(_cores(), int(limit))) if limit.isdigit() else _cores()


@cache
def _thread_pools() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def fewer_blas_threads() -> Any:
    """A context for short products between compiled loops: idle BLAS threads hold their cores."""
    blas = _thread_pools().select(user_api="blas")
    allowed = [pool["num_threads"] for pool in blas.info()]
    return blas.limit(limits=min([max(thread_count() // 2, 1), *allowed]))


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


def slices(length: int, step: int) -> list[slice]:
    """Consecutive parts of `range(length)`, each of `step` items, or of one at least."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
