"""`qanom score`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show
from qanom.cli.run import DETAILS

_READING = ("label", "anomaly_value", "normal_value", "missing")
OF_A_LATER_TABLE = (*_READING, "backend", *options.TERMS, "drift_phase", "drift_tilt")


@click.command("score")
@click.argument("run", type=Path)
@click.argument("table", type=Path)
@click.option("-o", "--output", type=Path, required=True, metavar="FILE.csv")
@options.settings(*OF_A_LATER_TABLE, *options.WITHOUT_A_REPORT)
@options.setting_flags("train_rows", *options.STATE_KERNEL, "bit_order")
@options.wait_option
@click.option(
    "--fresh", is_flag=True, default=None, help="Measure anew, though the run has the shots."
)
@click.option("--since", metavar="TIME", help="Use only shots from then on, like 2026-05-01T14:30.")
@click.option("--updates", type=int, metavar="N", help="Use only the first N updates. [all]")
@json_option
def command(run: Path, table: Path, output: Path, wait: bool, as_json: bool, **flags: Any) -> None:
    """Score new rows, measuring only what is missing.

    Options that are left out stay as in the run. A log goes on from the table before it, and its
    events are written to FILE.events.csv.

    For a run of imported shots, TABLE is a file of later shots, and options stay as in the latest
    analysis.
    """
    given = options.given(flags | {"no_wait": not wait or None})
    if given.keys() >= {"fresh", "since"}:
        raise click.UsageError("Give --fresh or --since, not both.")
    from qanom.app.workflows.scoring import score

    show(score(run, table, output, given), as_json, DETAILS)
