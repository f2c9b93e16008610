"""Gathers the commands."""

import importlib
from typing import Any

import click

from qanom import __version__
from qanom.cli.options import without_plugin_flags
from qanom.cli.output import plain_errors

_NAMES = ["run", "plan", "analyze", "score", "update", "info", "cancel", "export", "import"]
_NAMES += ["calibrate", "study"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        return importlib.import_module(f"qanom.cli.{module}").command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, without_plugin_flags(ctx, command, words) if command else words

    def invoke(self, ctx: click.Context) -> object:
        with plain_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="qanom")
def main() -> None:
    """Anomaly detection with quantum kernels: measure once, keep every shot."""
