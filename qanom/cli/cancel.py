"""`qanom cancel`."""

from pathlib import Path

import click

from qanom.cli.output import json_option, show


@click.command("cancel")
@click.argument("run", type=Path)
@click.option("--backend", metavar="NAME", help="The run's backend, if it is code of your own.")
@click.option(
    "--force", is_flag=True, help="Give up jobs that can be neither stopped nor collected."
)
@json_option
def command(run: Path, backend: str | None, force: bool, as_json: bool) -> None:
    """Cancel a run's jobs, and collect those that have finished.

    A job that its service has lost is given up. `qanom run` resumes the run.
    """
    from qanom.app.workflows.cancelling import cancel, pending_message

    result = cancel(run, backend, force)
    shown = {name: value for name, value in result.items() if value or name == "cancelled_jobs"}
    show(result if as_json else shown, as_json, ("seconds", "pending"))
    if result["pending"]:
        raise click.ClickException(pending_message(run, result["pending"]))
