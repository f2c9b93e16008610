"""The `qanom` program."""

import atexit
import gc
import threading

from qanom.cli import main

_SHORT_SECONDS = 5


def start() -> None:
    # A command's objects are mostly modules, which live to its end. Looking for garbage among
    # them, while they load and again at exit, takes a fifth of a short command. A long one may
    # leave arrays in cycles, so the search begins after a while.
    gc.disable()
    gc.set_threshold(20_000)
    later = threading.Timer(_SHORT_SECONDS, gc.enable)
    later.daemon = True
    later.start()
    atexit.register(gc.freeze)
    _in_one_chunk()


def _in_one_chunk() -> None:
    main(prog_name="qanom")


# CPython keeps frames in small chunks, and maps and unmaps one on each call across a chunk's end.
# SciPy's import can sit there, and then takes 0.3 s longer. One large frame gets a chunk with as
# much room again, which holds all the frames above it.
_in_one_chunk.__code__ = _in_one_chunk.__code__.replace(co_stacksize=2**16)


if __name__ == "__main__":
    start()
