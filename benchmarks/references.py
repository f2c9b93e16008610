"""The swap tests beside the inversion test, and the qsim backend beside a plain qsimcirq loop.

python -m benchmarks.references
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cirq
import numpy as np
import qsimcirq

from benchmarks.measuring import fastest, print_table
from benchmarks.speed import both_blocks, job_rows
from qanom import IQPFeatureMap, QuantumKernel
from qanom.protocols import InversionTest, RandomizedMeasurements, SampledProtocol, SwapTest


def swap_tests(folder: Path) -> Iterator[list[object]]:
    def run(protocol: SampledProtocol, seed: int) -> None:
        both_blocks(*job_rows(6, seed), protocol, store=folder / "kernel")
        shutil.rmtree(folder / "kernel")

    protocols = {
        "inversion": InversionTest(),
        "swap": SwapTest(),
        "destructive swap": SwapTest(1000, True),
    }
    seconds = {}
    for name, protocol in protocols.items():
        run(protocol, 1)
        seconds[name], _ = fastest(lambda protocol=protocol: run(protocol, 0), 2)
        yield [name, seconds[name], seconds[name] / seconds["inversion"]]


def on_qsim(protocol: SampledProtocol, X: np.ndarray, circuits: list[cirq.Circuit]) -> list[object]:
    simulator = qsimcirq.QSimSimulator(seed=0)
    plain, _ = fastest(lambda: [simulator.run(c, repetitions=protocol.shots) for c in circuits], 3)
    ours, _ = fastest(lambda: QuantumKernel(IQPFeatureMap(), protocol, "qsim")(X), 3)
    return [f"{protocol.name}, {len(circuits)} circuits", ours, plain, ours / plain]


def qsim_jobs() -> Iterator[list[object]]:
    X, iqp = job_rows(6)[0], IQPFeatureMap()
    pairs, bases = InversionTest(), RandomizedMeasurements(30, 9000, "haar")
    yield on_qsim(pairs, X[:30], [pairs.circuit(iqp, X[i], y) for i in range(30) for y in X[:i]])
    yield on_qsim(
        bases, X[:6], [bases.circuit(iqp, x, setting=u) for x in X[:6] for u in range(30)]
    )


if __name__ == "__main__":
    print_table(["On qsim", "qanom (s)", "Plain qsimcirq loop (s)", "Ratio"], qsim_jobs())
    with tempfile.TemporaryDirectory() as folder:
        print_table(["All shots stored", "Seconds", "Times inversion"], swap_tests(Path(folder)))
