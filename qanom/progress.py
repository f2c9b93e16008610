"""A progress bar over circuits, which any layer can advance."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_bar: ContextVar[tqdm | None] = ContextVar("progress_bar", default=None)


@contextmanager
def progress_bar(circuits: int | None = None) -> Iterator[None]:
    """Show, on stderr, the circuits that are read or measured inside the block."""
    with tqdm(total=circuits, unit=" circuits", unit_scale=True, leave=False, delay=1) as bar:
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
