"""`qanom plan`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show

_POSITIVE = click.FloatRange(0, 1e18, min_open=True)


@click.command("plan")
@click.argument("table", required=False)
@click.option("-o", "--output", "folder", type=Path, metavar="RUN", help="Count what it holds.")
@options.settings(*options.ALL, *options.STATES)
@click.option("--budget", type=_POSITIVE, metavar="N", help="Pick settings and shots for N in all.")
@click.option("--target-error", type=_POSITIVE, metavar="X", help="Pick them for this RMS error.")
@json_option
def command(
    folder: Path | None,
    budget: float | None,
    target_error: float | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print what `run` would cost. Measures nothing."""
    given = options.given(flags)
    from qanom.app.workflows.planning import plan

    result = plan(given, folder, budget=budget, target_error=target_error)
    show(result, as_json, ("options", "new_circuits", "seconds", "device_seconds", "bytes"))
