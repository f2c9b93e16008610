"""`qanom export`."""

from pathlib import Path
from typing import Any

import click

from qanom.cli import options
from qanom.cli.output import json_option, show

_ONLY_FOR = {
    "component": "kernel",
    "limit": "circuits",
    "paulis": "physics",
    "target": "physics",
    "with_carried": "run",
    "with_scored": "run",
}


@click.command("export")
@click.argument("run", type=Path)
@click.option("-o", "--output", type=Path, required=True, metavar="PATH")
@click.option(
    "--what",
    type=click.Choice(["kernel", "run", "circuits", "shadows", "physics"]),
    default="kernel",
    help="kernel: .h5, .nc, .npz or .csv. run: one .h5 file. circuits: a folder, "
    "with compiled/ for a device. shadows: .npz or .h5. physics: .csv, with the purity and entropy "
    "of each of --subsets. [kernel]",
)
@click.option("--component", type=click.IntRange(0), default=0, help="Of an ensemble's kernels.")
@click.option("--limit", type=click.IntRange(0, 10**6), default=100, help="Most circuits. [100]")
@click.option("--with-carried", is_flag=True, help="Put the carried columns into --what run.")
@click.option("--with-scored", is_flag=True, help="Put rows scored later into --what run.")
@click.option("--paulis", metavar="XXI,IZZ", help="Put these strings' values into --what physics.")
@click.option(
    "--target",
    type=Path,
    metavar="FILE",
    help="Put in the fidelity with this: amplitudes (.npy, .npz) or a circuit, or one a state.",
)
@options.settings(*options.WITHOUT_A_REPORT, *options.STATE_KERNEL)
@json_option
def command(
    run: Path,
    output: Path,
    what: str,
    component: int,
    limit: int,
    with_carried: bool,
    with_scored: bool,
    paulis: str | None,
    target: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a kernel, a whole run, its circuits, or the shadows or physics of its states."""
    given = options.given(flags)
    if given and what not in ("kernel", "physics"):
        raise click.UsageError("Analysis options apply to --what kernel only, or to physics.")
    source = click.get_current_context().get_parameter_source
    for name, owner in _ONLY_FOR.items():
        if what != owner and source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} applies to --what {owner} only.")
    if what == "kernel":
        from qanom.app.workflows.exporting import export_kernel

        show(export_kernel(run, output, given, component), as_json)
    elif what == "physics":
        from qanom.app.workflows.exporting import export_physics

        show(export_physics(run, output, given, paulis, target), as_json)
    elif what == "run":
        from qanom.app.workflows.archiving import export_run

        show(export_run(run, output, with_carried, with_scored), as_json)
    elif what == "shadows":
        from qanom.app.workflows.exporting import export_shadows

        show(export_shadows(run, output), as_json)
    else:
        from qanom.app.workflows.circuits import export_circuits

        show(export_circuits(run, output, limit), as_json)
