"""qanom beside the fastest routes through its peers, and beside the machine's own floors.

    python -m benchmarks.speed --peers .venv-peers/bin/python

The job is the 500 x 500 training matrix and the 125 x 500 test block, at 2 layers.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.measuring import fastest, print_table
from qanom import IQPFeatureMap, QuantumKernel, estimate_overlaps
from qanom.core.native import thread_count
from qanom.protocols import Exact, InversionTest, Protocol, RandomizedMeasurements

N_TRAIN, N_TEST = 500, 125
N_ROWS = N_TRAIN + N_TEST
HAAR = RandomizedMeasurements(30, 9000, "haar")
ROUTES = Path(__file__).parent / "peers" / "routes.py"


def n_pairs(n_train: int, n_test: int) -> int:
    return n_train * (n_train - 1) // 2 + n_train * n_test


def job_rows(qubits: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(seed).normal(0, 0.1, (N_ROWS, qubits))
    return rows[:N_TRAIN], rows[N_TRAIN:]


def both_blocks(train: np.ndarray, test: np.ndarray, protocol: Protocol, **options: Any) -> Any:
    kernel = QuantumKernel(IQPFeatureMap(layers=2), protocol, **options)
    return kernel(train), kernel(test, train)


def product_floor(width: int, kind: type) -> Callable[[Path], Any]:
    """One matrix product of all rows' vectors with the training rows'."""
    vectors = np.random.default_rng(0).random((N_ROWS, width)).astype(kind)
    columns = vectors[:N_TRAIN].copy()
    return lambda folder: vectors @ columns.T


def on_all_cores(function: Callable[[np.random.Generator, int], Any], total: int) -> None:
    cores = thread_count()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(function, map(np.random.default_rng, range(cores)), [total // cores] * cores))


def shots_floor(n_shots: int) -> Callable[[Path], Any]:
    """32 random bits a shot on all cores, then a byte a shot written and synced."""
    block = bytes(1 << 24)

    def draw(rng: np.random.Generator, count: int) -> None:
        for _ in range(count >> 16):
            rng.bit_generator.random_raw(1 << 15)

    def floor(folder: Path) -> None:
        on_all_cores(draw, n_shots)
        with (folder / "floor").open("wb") as file:
            for start in range(0, n_shots, len(block)):
                file.write(block[: n_shots - start])
            os.fsync(file.fileno())

    return floor


def counts_floor(folder: Path) -> None:
    """NumPy's multinomial draws on all cores, and the matrix product."""
    shares = np.random.default_rng(0).dirichlet(np.ones(64))
    on_all_cores(lambda rng, count: rng.multinomial(9000, shares, count), N_ROWS * 30)
    _FEATURE_PRODUCT(folder)


def reading_floor(folder: Path) -> None:
    """Reading the stored files, one pass over their bytes, and the matrix product."""
    for path in (folder / "stored" / "segments").iterdir():
        np.fromfile(path, np.uint8).max()
    _FEATURE_PRODUCT(folder)


_FEATURE_PRODUCT = product_floor(30 * 64, float)


@dataclass(frozen=True)
class Job:
    title: str
    qubits: int
    protocol: Protocol
    # "nothing", "bitstrings", "counts", or "stored" to compute from stored bitstrings.
    keeps: str
    # Each route, with the training rows that it is timed on. Fewer than 500 are extrapolated.
    peers: dict[str, int]
    floor: Callable[[Path], Any]
    # The RMS error against the exact kernel that shot noise and settings allow.
    tolerance: float
    repeats: int = 5


EXACT_PEERS = dict.fromkeys(("pennylane exact", "squlearn exact", "qiskit exact"), N_TRAIN)
JOBS = [
    Job(
        "exact, 6 qubits", 6, Exact(), "nothing", EXACT_PEERS, product_floor(64, complex), 1e-10, 20
    ),
    Job(
        "exact, 12 qubits", 12, Exact(), "nothing", EXACT_PEERS, product_floor(4096, complex), 1e-10
    ),
    Job(
        "inversion, 1,000 shots, all stored",
        6,
        InversionTest(1000),
        "bitstrings",
        {"pennylane inversion": 120, "qiskit inversion": 40},
        shots_floor(1000 * n_pairs(N_TRAIN, N_TEST)),
        0.5 / 1000**0.5,
    ),
    Job(
        "randomized, 30 x 9,000, all stored",
        6,
        HAAR,
        "bitstrings",
        {"pennylane randomized": N_TRAIN},
        shots_floor(N_ROWS * 270_000),
        0.03,
    ),
    Job(
        "the same, counts only",
        6,
        HAAR,
        "counts",
        {"pennylane counts": N_TRAIN},
        counts_floor,
        0.03,
    ),
    Job(
        "again from stored shots", 6, HAAR, "stored", {"qurrium reanalysis": 4}, reading_floor, 0.03
    ),
]


def check(job: Job, who: str, kernel: np.ndarray, train: np.ndarray, test: np.ndarray) -> None:
    """Everyone's kernel is held against the exact one, which the peers' exact routes confirm."""
    exact = np.vstack(both_blocks(train, test, Exact()))
    if job.protocol is HAAR:
        # 30 settings leave a large error that all entries share. Dividing by purities removes it.
        roots = np.sqrt(np.diag(kernel))
        kernel, exact = kernel[: len(train)] / np.outer(roots, roots), exact[: len(train)]
    if (error := np.sqrt(np.mean((kernel - exact) ** 2))) > job.tolerance:
        raise click.ClickException(f"{job.title}: {who} is off by {error:.2g}")


def check_analysis(job: Job, who: str, answer: Any, rows: np.ndarray) -> None:
    """Qurrium draws new settings for each pair, so its raw entries are far from the exact ones.

    Each must equal qanom's estimate from the same shots. Divided by their purities, those shots
    must then give the exact kernel.
    """
    exact, errors = QuantumKernel(IQPFeatureMap(layers=2), Exact())(rows), []
    analysed = zip(answer["pairs"], answer["overlaps"], answer["outcomes"], strict=True)
    for pair, theirs, shots in analysed:
        ours = estimate_overlaps(shots, job.qubits)["value"].values
        if abs(theirs - ours[0, 1]) > 1e-9:
            raise click.ClickException(f"{job.title}: {who} has {theirs}, and qanom {ours[0, 1]}")
        errors.append(ours[0, 1] / np.sqrt(ours[0, 0] * ours[1, 1]) - exact[*pair])
    if (error := np.sqrt(np.mean(np.square(errors)))) > job.tolerance:
        raise click.ClickException(f"{job.title}: the shots of {who} are off by {error:.2g}")


def time_qanom(job: Job, folder: Path) -> float:
    def run(train: np.ndarray, test: np.ndarray, stored: str) -> Any:
        options: dict[str, Any] = {"keep": "counts"} if job.keeps == "counts" else {}
        if job.keeps == "bitstrings":
            options["store"] = folder / "run"
        elif job.keeps == "stored":
            options |= {"store": folder / stored, "backend": None}
        return both_blocks(train, test, job.protocol, **options)

    rows, others = job_rows(job.qubits), [part[:20] for part in job_rows(job.qubits, seed=1)]
    if job.keeps == "stored":
        both_blocks(*others, job.protocol, store=folder / "warm-up")
        both_blocks(*rows, job.protocol, store=folder / "stored")
    run(*others, "warm-up")
    afresh = partial(shutil.rmtree, folder / "run", ignore_errors=True)
    seconds, blocks = fastest(lambda: run(*rows, "stored"), job.repeats, afresh)
    check(job, "qanom", np.vstack(blocks), *rows)
    return seconds


def time_peer(job: Job, route: str, python: str, folder: Path) -> float:
    n_train, (train, test) = job.peers[route], job_rows(job.qubits)
    train, test = train[:n_train], test[: n_train // 4]
    repeats = 1 if job.keeps in ("bitstrings", "stored") else 3
    warm_up = job_rows(job.qubits, seed=1)[0][:3]
    np.savez(folder / "in.npz", train=train, test=test, warm_up=warm_up, repeats=repeats)
    command = [python, ROUTES, route, folder / "in.npz", folder / "out.npz"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    answer = np.load(folder / "out.npz")
    if job.keeps == "stored":
        check_analysis(job, route, answer, np.vstack([train, test]))
    else:
        check(job, route, answer["kernel"], train, test)
    return float(answer["seconds"]) * n_pairs(N_TRAIN, N_TEST) / n_pairs(len(train), len(test))


def rows_of_the_table(peers: str | None, folder: Path) -> Iterator[list[object]]:
    for job in JOBS:
        folder.mkdir()
        seconds = time_qanom(job, folder)
        floor, _ = fastest(lambda job=job: job.floor(folder), job.repeats)
        row: list[object] = [job.title, seconds, floor, seconds / floor]
        if peers:
            least, route = min((time_peer(job, name, peers, folder), name) for name in job.peers)
            note = ", extrapolated" * (job.peers[route] < N_TRAIN)
            row += [route.split()[0] + note, least, least / seconds]
        shutil.rmtree(folder)
        yield row


@click.command(help=__doc__)
@click.option(
    "--peers", help="The Python of an environment with benchmarks/peers/requirements.txt."
)
def main(peers: str | None) -> None:
    header = ["Job", "qanom (s)", "Floor (s)", "Times the floor"]
    header += ["Fastest peer", "Peer (s)", "Times faster"] * bool(peers)
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows_of_the_table(peers, Path(folder) / "job"))


if __name__ == "__main__":
    main()
