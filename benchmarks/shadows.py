"""Times a large job on shadows, and qanom's marginals beside PennyLane's.

python -m benchmarks.shadows --peers .venv-peers/bin/python
"""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np

from benchmarks.measuring import fastest, print_table, python_process, qanom
from qanom import Shadows

IN_PYTHON = """
import sys, numpy as np
from qanom import Shadows, StateDetector
with np.load(sys.argv[1]) as file:
    shadows = Shadows(file["bits"], file["bases"])
StateDetector().fit(shadows).p_values(shadows)
"""


def large_job(folder: Path, n_states: int, shots: int, width: int) -> Iterator[list[object]]:
    """Copies of a product state. In the last tenth, one qubit is partly depolarised."""
    rng, shape = np.random.default_rng(0), (n_states, shots, width)
    bloch, label = rng.normal(size=(width, 3)), np.arange(n_states) >= 0.9 * n_states
    bloch /= np.linalg.norm(bloch, axis=1, keepdims=True)
    bits, bases = np.empty(shape, np.uint8), rng.integers(0, 3, shape, np.uint8)
    for state in range(n_states):
        mean = bloch[np.arange(width), bases[state]]
        mean[:, state % width] *= 0.5 if label[state] else 1
        bits[state] = rng.random(mean.shape) > (1 + mean) / 2
    np.savez(file := folder / "large.npz", bits=bits, bases=bases, label=label)
    process = python_process("-c", IN_PYTHON, file)
    yield ["fit on all and score all, in Python", process.seconds, process.gigabytes, ""]
    process = qanom("import", file, "-o", folder / "run")
    yield ["`qanom import`", process.seconds, process.gigabytes, ""]
    process = qanom("analyze", folder / "run", "--train-rows", f"0:{n_states // 2}", "--json")
    title = "`qanom analyze`, half training, with error bars and the report"
    yield [title, process.seconds, process.gigabytes, process.result["roc_auc"]]


def beside_pennylane(folder: Path, peers: str, *sizes: int) -> Iterator[list[object]]:
    script = Path(__file__).parent / "peers" / "shadows.py"
    subprocess.run([peers, script, *map(str, sizes), folder / "peer.npz"], check=True)
    theirs, width = dict(np.load(folder / "peer.npz")), sizes[2]

    def ours(method: str, argument: list) -> np.ndarray:
        shadows = Shadows(theirs["bits"], theirs["recipes"], random_bases=True)
        return getattr(shadows, method)(argument)

    for size in (2, 3):
        starts, letters = range(width - size + 1), list(map("".join, product("XYZ", repeat=size)))
        routes = {
            "marginals": partial(ours, "marginals", [range(q, q + size) for q in starts]),
            "values": partial(
                ours,
                "expectations",
                [("I" * q + word).ljust(width, "I") for q in starts for word in letters],
            ),
        }
        for name, route in routes.items():
            (seconds, found), peer = fastest(route, 5), float(theirs[f"seconds_{name}{size}"])
            difference = abs(found - theirs[f"{name}{size}"]).max()
            assert difference < 1e-10, f"{name} differ by {difference}"
            title = "density matrices" if name == "marginals" else "Pauli strings"
            yield [
                f"{title} on {size} neighbours",
                seconds,
                peer,
                peer / seconds,
                f"{difference:.0e}",
            ]


@click.command(help=__doc__)
@click.option("--peers", help="The Python that has PennyLane.")
@click.option("--states", default=1000)
@click.option("--peer-states", default=20)
@click.option("--shots", default=1000)
@click.option("--qubits", default=50)
def main(peers: str | None, states: int, peer_states: int, shots: int, qubits: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = large_job(Path(folder), states, shots, qubits)
        print_table(["Job", "Seconds", "Peak GB", "ROC AUC"], rows)
        if peers:
            header = [
                "Estimate",
                "qanom (s)",
                "PennyLane (s)",
                "Times faster",
                "Largest difference",
            ]
            print_table(header, beside_pennylane(Path(folder), peers, peer_states, shots, qubits))


if __name__ == "__main__":
    main()
