"""A progress bar over circuits, which any layer can advance."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_bar: ContextVar[tqdm | None] = ContextVar("progress_bar", default=None)


def new_bar(total: int | None, unit: str) -> tqdm:
    every = 0.1 if sys.stderr.isatty() else 10  # seconds: a log file keeps every update
    return tqdm(
        total=total,
        unit=f" {unit}",
        unit_scale=(total or 0) >= 1000,
        leave=False,
        delay=1,
        mininterval=every,
    )


@contextmanager
def progress_bar(circuits: int | None = None) -> Iterator[None]:
    """Show, on stderr, the circuits that are read or measured inside the block."""
    with new_bar(circuits, "circuits") as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def advance(circuits: int) -> None:
    if (bar := _bar.get()) is not None:
        if bar.total is not None:
            bar.total = max(bar.total, bar.n + circuits)  # the total is a forecast
        bar.update(circuits)
