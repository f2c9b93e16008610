"""qanom calibrate"""

from pathlib import Path
from typing import Any

import click

from qanom.cli.options import TERMS, given, setting_flags
from qanom.cli.output import json_option, show


@click.command("calibrate")
@click.option(
    "--backend",
    required=True,
    help="A chip: willow_pink, rainbow, weber, ibm:NAME, iqm:NAME, braket:ARN, "
    "engine:PROJECT/PROCESSOR or module:factory.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="calibration",
    show_default=True,
    help="The folder for the snapshot and its picture.",
)
@click.option("--qubits", metavar="N", help="Of the feature map to place.  [default: 6]")
@click.option("--protocol", metavar="NAME", help="Of the circuit to place.  [default: projected]")
@click.option("--layers", metavar="N", help="Of the feature map to place.  [default: 2]")
@click.option("--shots", default=10_000, show_default=True, help="For each prepared state.")
@setting_flags(*(name for name in TERMS if name != "batch_size"))
@click.option(
    "--exclude-qubits",
    metavar="A,B",
    multiple=True,
    help="Qubits not to measure or use, such as 4_5.",
)
@click.option("--pin-qubits", metavar="A,B", multiple=True, help="Qubits to use.")
@click.option("--lanes", metavar="N|auto", help="Disjoint placements to choose.  [default: 1]")
@click.option("--seed", metavar="N", help="Of a virtual device's shots.  [default: 0]")
@json_option
def command(output: Path, shots: int, as_json: bool, **options: Any) -> None:
    """Measure a device's readout, and choose its best qubits.

    Writes a dated snapshot, which `qanom run --snapshot` takes, and a picture of the chip.
    """
    from qanom.app.workflows.calibrating import calibrate
    from qanom.core.spec import Spec

    spec = Spec().updated(given(options))
    show(calibrate(spec, output, shots), as_json)
