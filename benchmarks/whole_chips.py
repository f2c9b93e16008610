"""Kernels on 100 qubits: python -m benchmarks.whole_chips PART.

`speed --peers PYTHON` holds the projected kernel against Aer and quimb, `rehearsal TABLE.npz` times
the command on a model of IBM's Fez, and `tolerance` reads the inversion test under readout error.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.measuring import fastest, print_table, python_process, qanom
from qanom import IQPFeatureMap, JoinedViews, QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.protocols import InversionTest, ProjectedKernel

LINE, SHOTS = IQPFeatureMap(entanglement="line"), 250
_PEER_ROWS = 16


def angles(n_rows: int, n_qubits: int) -> np.ndarray:
    return np.random.default_rng(0).normal(scale=0.4, size=(n_rows, n_qubits))


def stored_kernel(n_rows: int, n_qubits: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        QuantumKernel(LINE, ProjectedKernel(SHOTS), store=folder)(angles(n_rows, n_qubits))


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--peers", required=True, help="A Python with benchmarks/peers/whole_chips.txt.")
def speed(peers: str) -> None:
    sizes = [(625, 100), (625, 50), (625, 200), (625, 400), (1250, 100), (2500, 100)]
    seconds = [fastest(lambda size=size: stored_kernel(*size), 3)[0] for size in sizes]  # type: ignore[misc]
    print_table(
        ["Rows", "Qubits", "Seconds"], [[*s, t] for s, t in zip(sizes, seconds, strict=True)]
    )
    script = "from benchmarks.whole_chips import stored_kernel; stored_kernel(625, 100)"
    whole = python_process("-c", script)
    print(f"\nA whole process: {whole.seconds:.1f} s and {whole.gigabytes:.2f} GB")
    rows = angles(_PEER_ROWS, 100)
    exact, _ = QuantumKernel(LINE, ProjectedKernel(None)).coordinates(rows)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "angles.npy"), rows)
        command = [
            peers,
            str(Path(__file__).parent / "peers" / "whole_chips.py"),
            str(path),
            str(SHOTS),
        ]
        answers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print_table(
        [
            f"Peer, scaled from {_PEER_ROWS} rows",
            "Seconds",
            "Times qanom's",
            "RMS from our exact values",
        ],
        [
            [
                name,
                625 * one["seconds"],
                625 * one["seconds"] / seconds[0],
                np.std(one["values"] - exact),
            ]
            for name, one in answers.items()
        ],
    )


@main.command()
@click.argument("table")
def rehearsal(table: str) -> None:
    job = f"{table} --label y --train-size 500 --test-size 125 --qubits 100 --components 1"
    words = [*job.split(), "--backend", "ibm:fake_fez", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        plan, run = qanom("plan", *words), qanom("run", *words, "-o", folder)
    print_table(
        ["Command", "Seconds", "GB", "Depth"],
        [
            [name, p.seconds, p.gigabytes, plan.result["depth"]]
            for name, p in (("plan", plan), ("run", run))
        ],
    )


@main.command()
@click.option("--seeds", default=3)
def tolerance(seeds: int) -> None:
    """On 16 rows of a table of rank 8 with noise, as the default detector encodes them."""
    results, pairs = [], np.triu_indices(16, 1)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        table = rng.normal(size=(300, 8)) @ rng.normal(size=(8, 150)) + rng.normal(size=(300, 150))
        detector = JoinedViews(QuantumKernel(protocol="inversion"), n_qubits=100, n_components=1)
        rows = detector.pilot_angles(table, 16)
        exact = QuantumKernel(LINE, "exact")(rows)[pairs]
        for gate_error in (0, 0.005):
            kernel, started = (
                QuantumKernel(LINE, "inversion", NoisyBackend(gate_error, 0.04)),
                time.time(),
            )
            auto = kernel(rows)[pairs]
            (chosen,) = kernel.lab.store.records("reading")
            strict = kernel.set_params(protocol=InversionTest(tolerance=0), mitigation="none")(rows)
            correlations = [np.corrcoef(exact, each)[0, 1] for each in (auto, strict[pairs])]
            results.append(
                [
                    seed,
                    gate_error,
                    chosen.description["tolerance"],
                    *correlations,
                    time.time() - started,
                ]
            )
    print_table(["Seed", "Gate error", "Tolerance", "Correlation", "Without", "Seconds"], results)


if __name__ == "__main__":
    main()
