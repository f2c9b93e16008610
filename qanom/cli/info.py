"""`qanom info`."""

from pathlib import Path

import click

from qanom.cli.output import json_option, show

_LATEST_JOBS = 20


@click.command("info")
@click.argument("run", type=Path)
@click.option("--verify", is_flag=True, help="Read every checksum.")
@json_option
def command(run: Path, verify: bool, as_json: bool) -> None:
    """Show what a run holds, what it lacks, and what its jobs have used."""
    from qanom.app.runs.status import damage_message, status

    result = status(run, verify)
    if not as_json and (earlier := len(result["ended"]) - _LATEST_JOBS) > 0:
        result["ended"] = result["ended"][earlier:]
        click.echo(f"{earlier:,} earlier job(s) are left out. --json lists them.", err=True)
    hidden = ("options", "metadata", "new_circuits", "seconds", "bytes")
    show(result, as_json, (*hidden, "device_shots"))
    if result["damaged"]:
        raise click.ClickException(damage_message(run, result["damaged"]))
