"""How well `StateDetector` finds another phase, a GHZ state's sign, another processor and a stuck
ion, and how well boundaries and fidelities agree with what is known.

python -m benchmarks.quantum_data ../shared/data
"""

from collections.abc import Iterator
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import cirq
import click
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import print_table, qanom
from qanom import StateDetector, open_run
from qanom.states import RandomizedShots, find_boundaries

PAULI = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
HEISENBERG = ("XX", "YY", "ZZ")

# Qubits, the Hamiltonian's terms at g, and the normal and the anomalous range of g. A term stands
# on every site of the ring, or with "e" or "o" in front on the even or odd ones.
RINGS = {
    "Ising: paramagnet, ferromagnet": (10, lambda g: {"ZZ": -g, "X": -1}, (0, 0.8), (1.2, 2)),
    "cluster, Ising-ordered": (10, lambda g: {"ZXZ": -1, "YY": -g}, (0, 0.8), (1.2, 2)),
    "cluster, paramagnet": (9, lambda g: {"ZXZ": -1, "X": -g}, (0, 0.8), (1.2, 2)),
    "ZXZ cluster, XZX cluster": (8, lambda g: {"ZXZ": -1, "XZX": -g}, (0, 0.8), (1.2, 2)),
    "ZXZ cluster, ZXXZ cluster": (8, lambda g: {"ZXZ": -1, "ZXXZ": -g}, (0, 0.8), (1.2, 2)),
    "XXZ: critical, Néel": (10, lambda g: {"XX": 1, "YY": 1, "ZZ": g}, (-0.5, 0.8), (1.2, 2)),
    "dimerised Heisenberg: even, odd": (
        8,
        lambda g: {side + w: 1 + s * g for w in HEISENBERG for side, s in (("e", 1), ("o", -1))},
        (0.1, 0.8),
        (-0.8, -0.1),
    ),
    "J1-J2: fluid, dimerised": (
        8,
        lambda g: dict.fromkeys(HEISENBERG, 1) | dict.fromkeys(("XIX", "YIY", "ZIZ"), g),
        (0, 0.2),
        (0.3, 0.7),
    ),
    "Kitaev chain: XX bonds, YY bonds": (
        8,
        lambda g: {"eXX": -1, "oYY": -g, "Z": -0.05},
        (0, 0.8),
        (1.2, 2),
    ),
}


@cache
def term(name: str, width: int) -> sparse.csr_array:
    word = name.lstrip("eo").ljust(width, "I")
    sites = {"e": range(0, width, 2), "o": range(1, width, 2)}.get(name[0], range(width))
    shifted = (word[width - site :] + word[: width - site] for site in sites)
    strings = (reduce(sparse.kron, [sparse.csr_array(PAULI[p]) for p in each]) for each in shifted)
    return sparse.csr_array(sum(strings).real)


def ground_state(terms: dict[str, float], width: int) -> np.ndarray:
    hamiltonian = sum(weight * term(name, width) for name, weight in terms.items())
    start = np.random.default_rng(0).normal(size=2**width)
    return eigsh(hamiltonian, 1, which="SA", v0=start, tol=1e-8)[1][:, 0]


def auc(normal: np.ndarray, anomalous: np.ndarray) -> float:
    return roc_auc_score([0] * len(normal) + [1] * len(anomalous), -np.append(normal, anomalous))


def phases(draws: int, others: dict[str, dict]) -> Iterator[list[object]]:
    """100 training states, 100 other normal ones and 50 of the other phase, a draw."""
    for title, (width, terms, normal, anomalous) in RINGS.items():
        aucs, alarms = np.empty((draws, 1 + len(others))), []
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            couplings = [*rng.uniform(*normal, 200), *rng.uniform(*anomalous, 50)]
            states = [ground_state(terms(g), width) for g in couplings]
            for column, options in enumerate([{}, *others.values()]):
                detector = StateDetector(random_state=seed, **options).fit(states[:100])
                decisions = detector.decision_function(states[100:])
                aucs[seed, column] = auc(decisions[:100], decisions[100:])
                alarms += [] if options else [np.mean(decisions[:100] < 0)]
        mean, *rest = (f"{value:.3f}" for value in aucs.mean(axis=0))
        yield [title, width, mean, f"{aucs[:, 0].min():.3f}", f"{np.mean(alarms):.3f}", *rest]


def signs(draws: int) -> Iterator[list[object]]:
    """39 GHZ states of varying weights train, and 100 of each sign are scored, a draw."""
    for width in (4, 7, 20, 45, 100):
        qubits, flagged = cirq.LineQubit.range(width), []
        chain = cirq.Circuit(map(cirq.CNOT, qubits, qubits[1:]))
        for seed in range(draws):
            angles = np.random.default_rng(seed).uniform(1.2, 1.9, 239) * np.repeat(
                [1, -1], [139, 100]
            )
            states = [cirq.ry(angle)(qubits[0]) + chain for angle in angles]
            found = StateDetector(random_state=seed).fit(states[:39]).predict(states[39:])
            flagged.append((found < 0).reshape(2, -1).mean(axis=1))
        alarms, hits = np.transpose(flagged)
        yield [width, *(f"{share:.3f}" for share in (hits.mean(), hits.min(), alarms.mean()))]


def boundaries(draws: int) -> Iterator[list[object]]:
    """50 states across both ranges. The strongest boundary is held against the exact fidelities."""
    manual = {"the manual's ring": (9, lambda g: {"ZXZ": -1, "YY": g}, (0, 1), (1, 2))}
    for title, (width, terms, *ranges) in (manual | RINGS).items():
        couplings = np.linspace(np.min(ranges), np.max(ranges), 101)[1::2]
        states = np.array([ground_state(terms(g), width) for g in couplings])
        step = abs((states[1:] * states[:-1]).sum(axis=1)).argmin()
        exact, cells = couplings[step : step + 2].mean(), []
        for shots in (500, 5000):
            detectors = (StateDetector(shots, random_state=seed) for seed in range(draws))
            scans = [find_boundaries(each.measure(list(states)), couplings) for each in detectors]
            found = [scan.boundaries[0] for scan in scans if scan.boundaries]
            held = sum(each.low <= exact <= each.high for each in found)
            ends = np.median([each[1:3] for each in found], axis=0) if found else None
            cells += [
                f"{held} of {len(found)}",
                "{:.2f} to {:.2f}".format(*ends) if found else "none",
            ]
        yield [title, f"{exact:.2f}" + " (the edge)" * (step in (0, 48)), *cells]


def atoms(data: Path, figure: Path | None) -> Iterator[list[object]]:
    """By the whole command, with its report."""
    for rate in (21, 60, 120):
        with TemporaryDirectory() as folder:
            path, run = (
                data / f"rydberg256/checkerboard_16x16_{rate}MHz_per_us.npz",
                f"{folder}/run",
            )
            qanom("import", path, "-o", run)
            process = qanom("analyze", run, "--boundaries", "--json")
            if figure and rate == 60:
                scan = find_boundaries(open_run(run).measurements, np.load(path)["param"])
                scan.plot("detuning / Rabi frequency").savefig(figure)
        first, *others = process.result["boundaries"]
        yield [rate, *first.values(), len(others), process.seconds, process.gigabytes]


def tomograms(data: Path) -> float:
    """The largest difference from the fidelities of maximum likelihood."""
    file = np.load(path := data / "ion_tomograms/counts.npz")
    with TemporaryDirectory() as folder:
        qanom("import", path, "--bit-order", "big", "-o", f"{folder}/run")
        found = open_run(f"{folder}/run").shadows.fidelity(np.tile(file["target_kets"], (2, 1)))
    return abs(found["value"].values - file["fidelity_ml"].ravel()).max()


def processors(data: Path, figure: Path | None) -> Iterator[list[object]]:
    file = np.load(data / "ibm_jobs.npz")
    jobs = [[np.repeat(range(4), n) for n in job] for job in (*file["belem"], *file["quito"])]
    shots = RandomizedShots(jobs, 2, bit_order="little")
    for kernel in ("marginals", "overlap"):
        detector = StateDetector(kernel=kernel).fit(shots[:200], times=range(200))
        found = detector.decision_function(shots)
        if figure and kernel == "marginals":
            detector.plot(shots[:800], file["belem_time"], "time").savefig(figure)
        next_jobs, drifted, quito = found[200:300], found[300:800], found[800:]
        aucs = auc(next_jobs, quito), auc(found[200:800], quito)
        flagged = (f"{np.mean(part < 0):.2f}" for part in (found[200:250], drifted, quito))
        yield [kernel, *(f"{value:.4f}" for value in aucs), *flagged]


def ions(data: Path) -> Iterator[list[object]]:
    """A state's shots make 30 points. 20 train, and in the other 10 each ion sticks in turn."""
    file = np.load(data / "trapped_ions.npz")
    for unitaries in (file["unitaries"], None):
        flagged, named, healthy = [], [], []
        for state in file["outcomes"]:
            points = state.reshape(500, 30, 5).swapaxes(0, 1)
            detector = StateDetector().fit(RandomizedShots(points[:20], 10, unitaries))
            healthy += list(detector.predict(RandomizedShots(points[20:], 10, unitaries)) < 0)
            masks = (1 << np.arange(10)[::-1]).astype(points.dtype)[:, None, None]
            for stuck in (points[20:] | masks, points[20:] & ~masks):
                shots = RandomizedShots(stuck, 10, unitaries)
                flagged += list(detector.predict(shots) < 0)
                named += [r.split(";")[0] == f"q{k}" for k, r in enumerate(detector.reasons(shots))]
        counts = (f"{sum(each)} of {len(each)}" for each in (flagged, named, healthy))
        yield ["not given" if unitaries is None else "given", *counts]


@click.command(help=__doc__)
@click.argument("data", type=Path, required=False)
@click.option("--draws", default=5)
@click.option("--shadow-kernel", is_flag=True, help="Add the shadow kernel, which is slow.")
@click.option("--figure", type=Path, help="Write the figure of belem's jobs there.")
@click.option("--atoms-figure", type=Path, help="And that of the atoms' boundary there.")
def main(
    data: Path | None,
    draws: int,
    shadow_kernel: bool,
    figure: Path | None,
    atoms_figure: Path | None,
) -> None:
    others: dict[str, dict] = {f"Locality {k}": {"locality": k} for k in (1, 2)}
    others |= {"Shadow kernel": {"kernel": "shadow"}} if shadow_kernel else {}
    header = ["Normal, anomalous", "Qubits", "ROC AUC", "Least", "False alarms", *others]
    print_table(header, phases(draws, others) if draws else [])
    if draws:
        print_table(["Qubits", "Wrong sign flagged", "Least", "False alarms"], signs(4 * draws))
        header = ["Ring", "Least fidelity", "Held, 500 shots", "Interval", "5,000", "Interval"]
        print_table(header, boundaries(draws))
    if data:
        header = ["MHz/µs", "Value", "Low", "High", "Strength", "Others", "Seconds", "Peak GB"]
        print_table(header, atoms(data, atoms_figure))
        print(f"\nThe tomograms' fidelities differ by at most {tomograms(data):.3f}.")
        aucs = ["quito, 200:300", "quito, 200:800"]
        print_table(
            ["Kernel", *aucs, "Flagged 200:250", "300:800", "quito"], processors(data, figure)
        )
        print_table(["Unitaries", "Stuck, flagged", "Named first", "Healthy, flagged"], ions(data))


if __name__ == "__main__":
    main()
