"""`qanom study`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show


@click.command("study")
@click.argument("spec", type=Path)
@click.option("-o", "--output", "folder", type=Path, required=True, metavar="DIR")
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="NAME=FILE",
    help="Read the spec's data set NAME from a file.",
)
@click.option("--keep", type=click.Choice(["bitstrings", "counts"]), help="Override the spec.")
@click.option(
    "--seeds", "n_seeds", type=click.IntRange(1), help="Take only the spec's first seeds."
)
@click.option("--max-qubits", type=click.IntRange(1), help="Leave out wider cells.")
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    metavar="MODULE:NAME",
    help="A further classical detector.",
)
@click.option("--tune", is_flag=True, help="Tune the baselines and choose a cell, on other rows.")
@options.cluster_options
@json_option
def command(
    spec: Path, folder: Path, jobs: int | None, scheduler: str | None, as_json: bool, **choices: Any
) -> None:
    """Run a grid of experiments. Run it again to resume."""
    from qanom.app.studies.grid import read_study
    from qanom.app.studies.running import run_study

    result = run_study(read_study(spec, **choices), folder, jobs=jobs, scheduler=scheduler)
    show(result, as_json)
    if result["failed"]:
        raise click.ClickException(
            f"{len(result['failed'])} of {result['cells']} cells failed, and the others are kept. "
            "Running again tries only those."
        )
