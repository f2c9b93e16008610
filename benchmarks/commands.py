"""Whole commands, each as a fresh process, beside the imports that none of them can avoid.

    python -m benchmarks.commands creditcard_subset.csv

Without a table they run on the embedded data, as `make demo` does.
"""

import compileall
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import click

from benchmarks.measuring import Process, print_table, python_process, qanom

FRAUD = ["--label", "Class", "--ignore", "Time,Amount", "--train-size", 500, "--test-size", 125]
PROTOCOLS = {
    "inversion": "--shots 1000",
    "randomized": "--settings 30 --shots 9000",
    "swap": "--shots 1000",
}
SDKS = "cirq, qiskit_ibm_runtime.fake_provider"
REPEATS = 5


def one_pass(job: list[object], folder: Path) -> Iterator[tuple[str, Process]]:
    """It starts with empty caches, as after an install."""
    caches = {"NUMBA_CACHE_DIR": str(folder / "numba"), "XDG_CACHE_HOME": str(folder / "cache")}
    lines: dict[str, list[object]] = {
        "run, the first on a machine": ["run", *job, "-o", folder / "first"],
        "run": ["run", *job, "-o", folder / "default"],
        "analyze --no-report": ["analyze", folder / "default", "--no-report"],
        "analyze": ["analyze", folder / "default"],
        "plan, the first on a machine": ["plan", *job],
        "plan": ["plan", *job],
        "plan on a device": ["plan", *job, "--backend", "ibm:fake_fez", "--lanes", "auto"],
        "info": ["info", folder / "default"],
        "--help": ["--help"],
    }
    yield "the imports", python_process("-c", "import sklearn.svm, h5py")
    yield "the imports for a device", python_process("-c", f"import sklearn.svm, h5py, {SDKS}")
    for title, line in lines.items():
        yield title, qanom(*line, environment=caches)
    for name, amounts in PROTOCOLS.items():
        options = ["--detector", "ocsvm", "--protocol", name, *amounts.split()]
        yield f"run {' '.join(options)}", qanom("run", *job, *options, "-o", folder / name)


def commands(job: list[object]) -> Iterator[list[object]]:
    """Medians of passes over all commands, so that a slow minute weighs on each alike."""
    passes = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            passes.append(dict(one_pass(job, Path(folder))))
    seconds = {title: median(each[title].seconds for each in passes) for title in passes[0]}
    for title, taken in seconds.items():
        yield [title, taken, taken / seconds["the imports"], passes[-1][title].gigabytes]


@click.command(help=__doc__)
@click.argument("table", required=False)
def main(table: str | None) -> None:
    # pip compiles a package that it installs, but not a checkout.
    compileall.compile_dir(Path(__file__).parent.parent / "qanom", quiet=1)
    header = ["qanom ...", "Seconds", "Times the imports", "Peak GB"]
    print_table(header, commands([table, *FRAUD] if table else []))


if __name__ == "__main__":
    main()
