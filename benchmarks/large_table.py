"""The whole fraud table, and one 20-qubit cell of the paper, each as a fresh process.

python -m benchmarks.large_table creditcard.csv
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.measuring import print_table, qanom
from qanom.app.report.wording import SHOT_RATE, duration

PAPER = Path(__file__).parent.parent / "protocols" / "paper-inversion.toml"
SPLIT = ["--train-size", 500, "--test-size", 125, "--test-anomalies", 6]


def rows(table: str) -> Iterator[list[object]]:
    jobs: dict[str, list[object]] = {
        "default detector, all rows scored": ["--test", table],
        "default detector, 70% split": [],
        "linear, 70% split": ["--detector", "linear"],
        "the paper's inversion test at 20 qubits": ["--spec", PAPER, "--qubits", 20, *SPLIT],
    }
    for title, options in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            data = [table, "--label", "Class", "--ignore", "Time,Amount", "--keep", "counts"]
            process = qanom("run", *data, *options, "-o", folder, "--json")
            stored = qanom("info", folder, "--json").result
        found = process.result
        classical = ", ".join(f"{row['average_precision']:.3f}" for row in found["baselines"][1:6])
        yield [
            title,
            f"{stored['training_rows']:,} + {found['rows']:,}",
            process.seconds,
            process.gigabytes,
            stored["size"],
            f"{found['shots']:.2e}",
            duration(found["shots"] / SHOT_RATE),
            found["average_precision"],
            classical,
        ]


@click.command(help=__doc__)
@click.argument("table")
def main(table: str) -> None:
    costs = ["Seconds", "Peak GB", "Stored", "Shots", "At 5 kHz"]
    print_table(
        ["Job", "Training + scored rows", *costs, "AP", "RBF, forest, 5-NN, 1-NN, GMM"],
        rows(table),
    )


if __name__ == "__main__":
    main()
