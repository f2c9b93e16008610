"""`qanom import`."""

from pathlib import Path

import click

from qanom.cli.output import json_option, show


@click.command("import")
@click.argument("files", type=Path, nargs=-1, required=True)
@click.option("-o", "--output", "folder", type=Path, required=True, metavar="RUN")
@click.option(
    "--bit-order",
    type=click.Choice(["big", "little"]),
    help="Of counts and outcomes. big: qubit 0 is the leftmost, most significant bit (Cirq). "
    "little: the last (Qiskit).",
)
@click.option("--qubits", type=int, help="Bits in an outcome, unless the file shows it.")
@click.option(
    "--same-settings",
    is_flag=True,
    help="Vouch that files without unitaries were measured in the same bases, in the same order.",
)
@json_option
def command(
    files: tuple[Path, ...],
    folder: Path,
    bit_order: str | None,
    qubits: int | None,
    same_settings: bool,
    as_json: bool,
) -> None:
    """Take in shots from elsewhere, or an exported run.

    An NPZ or HDF5 file holds `bits` (point, setting, shot, qubit) or integer `outcomes` (point,
    setting, shot), and may hold `bases` or `unitaries`. Shadows are `bits` and `bases` (point,
    shot, qubit), or a text file. A JSON file holds, for each point, a count dictionary a setting,
    or the results of Qiskit, IBM's runtime or Cirq.

    Into a run of the manual backend, a JSON file holds {"CIRCUIT": {"0101": 12}} for some or all
    of the circuits in RUN/outbox.
    """
    from qanom.app.workflows.counts import import_counts
    from qanom.app.workflows.importing import import_files
    from qanom.backends.manual import is_manual

    if not is_manual(folder):
        show(import_files(files, folder, qubits, bit_order, same_settings), as_json)
    elif qubits or same_settings:
        raise click.UsageError("A run of the manual backend knows its own qubits and settings.")
    else:
        show(import_counts(files, folder, bit_order), as_json)
