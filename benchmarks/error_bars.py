"""How often value ± 1.96 stderr holds the truth on a device. Prints Markdown.

    python -m benchmarks.error_bars

The device's noise is what the corrections take it to be, so all that is left is the error of shots
and of the calibration. Everything is seeded.
"""

import argparse
import copy
import logging
from functools import cache, reduce
from itertools import combinations

import cirq
import numpy as np
from scipy.stats import sem
from sklearn.base import clone

from benchmarks.noise import show
from qanom import IQPFeatureMap, JoinedViews, QuantumKernel, QuantumOneClassSVM
from qanom.backends.rehearsal import RehearsalBackend
from qanom.devices.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot
from qanom.devices.compilation import Target
from qanom.protocols import (
    InversionTest,
    ProjectedKernel,
    Protocol,
    RandomizedMeasurements,
    SwapTest,
)
from qanom.records import Job

WIDTH, LANES, LANE_QUBITS = 2, 4, 5
# With this many shots the calibration's error is the larger one.
PROTOCOLS = {
    "Inversion test": InversionTest(100_000),
    "Swap test": SwapTest(100_000),
    "Destructive swap test": SwapTest(100_000, destructive=True),
    "Randomized": RandomizedMeasurements(9, 30_000),
    "Randomized, shadow": RandomizedMeasurements(9, 30_000, estimator="shadow"),
    "Projected": ProjectedKernel(100_000, gamma=1),
}


class Textbook(RehearsalBackend):
    """Each lane misreads at rates of its own, and fully mixes some of its circuits."""

    def __init__(self, lanes: int, loss: float) -> None:
        super().__init__(lanes=lanes)
        self.loss = loss

    def identity(self) -> dict:
        return {"name": "textbook", "lanes": self.lanes, "loss": self.loss}

    def _load_target(self) -> Target:
        groups = np.arange(LANES * LANE_QUBITS).astype(str).reshape(LANES, -1).tolist()
        qubits = {name: QubitMetrics() for group in groups for name in group}
        couplers = [CouplerMetrics(qubits=pair) for g in groups for pair in combinations(g, 2)]
        snapshot = Snapshot(device="textbook", qubits=qubits, couplers=couplers)
        return Target(cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate]), snapshot=snapshot)

    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        return circuit

    def probabilities(self, job: Job) -> np.ndarray:
        found, holds_rows = super().probabilities(job), job.template.placed_as is None
        for lane, items in self._items_by_lane(job):
            loss, error = holds_rows * self.loss * (1 + lane / 2), 0.02 + 0.005 * lane
            confusion = np.array([[1 - error, 2 * error], [error, 1 - 2 * error]])
            reading = reduce(np.kron, [confusion] * job.template.n_measured)
            found[items] = ((1 - loss) * found[items] + loss / len(reading)) @ reading.T
        return found


@cache
def device(lanes: int, corrects_loss: bool) -> Textbook:
    return Textbook(lanes, 0.1 * corrects_loss)


def kernels(protocol: Protocol, lanes: int, seed: int, **options) -> list[QuantumKernel]:
    """On the device, and without error. The projected kernel corrects a loss only on lanes."""
    corrects_loss = protocol.slots == "xy" or (protocol.has_coordinates and lanes > 1)
    if options.get("mitigation") == "readout":
        corrects_loss &= protocol.has_coordinates
    ideal = clone(protocol).set_params(shots=10**8) if protocol.has_coordinates else "exact"
    common = {"feature_map": IQPFeatureMap(layers=1), "keep": "counts", "random_state": seed}
    backend = device(lanes, corrects_loss)
    return [
        QuantumKernel(protocol=protocol, backend=backend, twirls=0, **common, **options),
        QuantumKernel(protocol=ideal, **common),
    ]


def entries_and_purities(protocol: Protocol, lanes: int, seed: int, **options) -> dict[str, float]:
    X = np.random.default_rng(seed).normal(0, 0.6, (6, WIDTH))
    measured, exact = kernels(protocol, lanes, seed, **options)
    found, pairs = measured.block(X), np.triu_indices(len(X), 1)
    errors = abs(found.value - exact(X))[pairs]
    shares = {
        "shots alone": np.mean(errors <= 1.96 * found.shot_noise()[pairs]),
        "entries": np.mean(errors <= 1.96 * found.stderr()[pairs]),
    }
    if found.purity:
        purity, stderr = found.purity()
        shares["purities"] = np.mean(abs(purity - 1) <= 1.96 * stderr)
    return shares


def scores(protocol: Protocol, lanes: int, seed: int) -> dict[str, float]:
    """The truth is what the same fitted model makes of the rows' exact kernel."""
    train, new = np.split(np.random.default_rng(seed).normal(0, 0.6, (18, WIDTH)), [12])
    measured, exact = kernels(protocol, lanes, seed, drift="ignore")
    kind = JoinedViews if protocol.has_coordinates else QuantumOneClassSVM
    detector = kind(measured, nu=0.5, preprocessing="none", false_alarm_rate=None)
    found = detector.fit(train, new=new).score_samples(new)
    stderr, twin = detector.resample_scores(new).std(axis=0, ddof=1), copy.copy(detector)
    twin.kernel_ = exact
    return {"scores": np.mean(abs(found - twin.score_samples(new)) <= 1.96 * stderr)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append")
    given = parser.parse_args()
    seeds, columns = range(given.seeds), ["shots alone", "entries", "few shots", "purities"]
    logging.disable(logging.WARNING)

    def row(name: str, lanes: int) -> list[str]:
        protocol = PROTOCOLS[name]
        few = clone(protocol).set_params(shots=protocol.shots // 100)
        runs = [
            entries_and_purities(protocol, lanes, seed)
            | scores(protocol, lanes, seed)
            | {"few shots": entries_and_purities(few, lanes, seed)["entries"]}
            for seed in seeds
        ]
        shares = {key: 100 * np.array([run[key] for run in runs]) for key in runs[0]}
        means = {key: f"{each.mean():.1f} ± {sem(each):.1f}" for key, each in shares.items()}
        return [name, str(lanes), *(means.get(key, "") for key in [*columns, "scores"])]

    show(
        f"Coverage on a device in percent, over {len(seeds)} seeds",
        [
            "Protocol",
            "Lanes",
            "By shots alone",
            "Entries",
            "At 1% of the shots",
            "Purities",
            "Scores",
        ],
        (row(name, lanes) for name in given.protocol or PROTOCOLS for lanes in (1, LANES)),
    )


if __name__ == "__main__":
    main()
