"""`qanom analyze`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show
from qanom.cli.run import DETAILS


@click.command("analyze")
@click.argument("run", type=Path)
@click.option("-o", "--output", type=Path, metavar="DIR", help="Write here, not into RUN.")
@options.settings(*options.ANALYSIS, *options.STATES)
@options.report_option
@json_option
def command(run: Path, output: Path | None, report: bool, as_json: bool, **flags: Any) -> None:
    """Refit from stored shots with other options.

    Options that are left out stay as in the run. Nothing is measured. Each analysis is kept in
    RUN/analyses, and RUN/scores.csv is the latest.

    On quantum states, --train-rows names the normal ones, and the others are scored. --boundaries
    needs no normal ones.
    """
    given = options.given(flags)
    from qanom.app.workflows.analyzing import analyze

    show(analyze(run, given, output, report=report), as_json, DETAILS)
