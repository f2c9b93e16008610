"""Whole commands, each as a fresh process.

python -m benchmarks.commands creditcard_subset.csv
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.measuring import print_table, qanom

PROTOCOLS = {
    "inversion": "--shots 1000",
    "randomized": "--settings 30 --shots 9000",
    "swap": "--shots 1000",
}


def commands(table: str, folder: Path) -> Iterator[list[object]]:
    job = [
        table,
        "--label",
        "Class",
        "--ignore",
        "Time,Amount",
        "--train-size",
        500,
        "--test-size",
        125,
    ]
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    lines: dict[str, list[object]] = {
        "run, the default detector, compiling first": ["run", *job, "-o", folder / "first"],
        "run, the default detector": ["run", *job, "-o", folder / "default"],
    }
    for name, amounts in PROTOCOLS.items():
        options = ["--detector", "ocsvm", "--protocol", name, "--qubits", 6, *amounts.split()]
        lines[f"run, ocsvm, {name} {amounts}"] = ["run", *job, *options, "-o", folder / name]
    lines["analyze, of the randomized run"] = ["analyze", folder / "randomized"]
    lines["info, of the randomized run"] = ["info", folder / "randomized"]
    lines["--help"] = ["--help"]
    for title, line in lines.items():
        process = qanom(*line, environment=cache)
        yield [title, process.seconds, process.gigabytes]


@click.command(help=__doc__)
@click.argument("table")
def main(table: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["qanom ...", "Seconds", "Peak GB"], commands(table, Path(folder)))


if __name__ == "__main__":
    main()
