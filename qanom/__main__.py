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
    main(prog_name="qanom")


if __name__ == "__main__":
    start()
