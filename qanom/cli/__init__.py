"""The `qanom` command. Its modules import their work lazily, so that `--help` answers at once."""

from qanom.cli.group import main

__all__ = ["main"]
