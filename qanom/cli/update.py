"""`qanom update`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show
from qanom.cli.score import OF_A_LATER_TABLE


@click.command("update")
@click.argument("run", type=Path)
@click.argument("table", type=Path)
@click.option("--rows", metavar="A:B,C", help="Only these rows of TABLE, counted from 0.")
@options.settings(*OF_A_LATER_TABLE, "feature_map", "protocol")
@options.wait_option
@json_option
def command(
    run: Path, table: Path, rows: str | None, wait: bool, as_json: bool, **flags: Any
) -> None:
    """Add rows that are normal, such as false alarms.

    Only they are measured. The encoding stays, and the threshold is renewed. From then on
    `qanom score` uses them, and with --updates it scores as it did before.
    """
    given = options.given(flags)
    from qanom.app.workflows.updating import update

    show(update(run, table, given, rows=rows, wait=wait), as_json)
