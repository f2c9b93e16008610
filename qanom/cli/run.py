"""`qanom run`, and the scripts that fix its protocol."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, plain_errors, show

# Of a summary, what only --json and summary.json give.
DETAILS = ("options", "columns", "psd_repair", "shot_stderr", "row_stderr", "diagnostics")

_OF_A_PROTOCOL = (
    "shots",
    "settings",
    "bases",
    "design",
    "destructive",
    "estimator",
    "subset",
    "gamma",
)


def _run_options(*names: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        decorators = [
            click.argument("table", required=False),
            click.option("-o", "--output", "folder", type=Path, required=True, metavar="RUN"),
            options.settings(*names, *options.STATES),
            click.option("--repair", is_flag=True, help="Set damaged files aside, measure anew."),
            options.report_option,
            options.wait_option,
            options.cluster_options,
            json_option,
        ]
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _run(folder: Path, as_json: bool, **flags: Any) -> None:
    how = {name: flags.pop(name) for name in ("repair", "report", "wait", "jobs", "scheduler")}
    given = options.given(flags)
    from qanom.app.workflows.running import run

    show(run(folder, given, **how), as_json, DETAILS)


@click.command("run")
@_run_options(*options.ALL)
def command(**arguments: Any) -> None:
    """Measure, fit and score. Run it again to resume.

    TABLE is a file, or breast-cancer (the default), synthetic or fraud. An existing RUN keeps its
    settings: more --shots or --settings top it up.

    TABLE may also be a folder of circuits, as QASM or Cirq's JSON, whose states are the samples.
    --train-rows then names the normal ones, in order of name, and --protocol is pauli (the
    default), bell, inversion or swap.
    """
    _run(**arguments)


def protocol_command(protocol: str, summary: str, *own: str) -> click.Command:
    """`qanom run` with one protocol, showing only that protocol's options."""
    shared = [name for name in options.ALL if name not in ("protocol", *_OF_A_PROTOCOL)]

    @click.command(help=summary)
    @_run_options(*own, *shared)
    def script(**arguments: Any) -> None:
        with plain_errors():
            _run(protocol=protocol, **arguments)

    return script
