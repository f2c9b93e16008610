"""What device noise does to circuits, kernels and detection. Prints Markdown.

    python -m benchmarks.noise TABLE

Every figure is simulated. All is seeded but the readout calibrations of the drift table.
"""

import argparse
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cirq
import numpy as np
from sklearn.base import clone
from sklearn.metrics import average_precision_score

from benchmarks.detectors import paper_splits
from qanom import IQPFeatureMap, JoinedViews, QuantumKernel
from qanom.backends import Backend
from qanom.backends.google import Rainbow, Weber, WillowPink
from qanom.backends.noisy import NoisyBackend
from qanom.backends.resolve import resolve_backend
from qanom.devices.compilation.schedule import physical_moments
from qanom.errors import DriftError, LostSignalError
from qanom.protocols import InversionTest, ProjectedKernel, Protocol, RandomizedMeasurements
from qanom.records import Job, Result

DEVICES = {device.name: device for device in (WillowPink(), Rainbow(), Weber())}
MITIGATIONS = ("none", "auto")
# Two-qubit gate error, and readout error.
NOISE = [(0, 0), (0.002, 0.005), (0.005, 0.01), (0.01, 0.02), (0.02, 0.04), (0.05, 0.1)]


def angles(n_rows: int, n_qubits: int, spread: float = 0.25) -> np.ndarray:
    return np.random.default_rng(0).normal(0, spread, (n_rows, n_qubits))


def state_fidelities(device: str, X: np.ndarray) -> Iterator[float]:
    """⟨ψ|ρ|ψ⟩ by Cirq's own simulators, with the channels of readout error included."""
    backend, feature_map = DEVICES[device], IQPFeatureMap(layers=2)
    template = ProjectedKernel().template(feature_map, X.shape[1])
    program, items = backend.program(template), np.arange(len(X))
    unturned = np.zeros((1, template.n_symbols["u"]))
    job = Job(template, feature_map.parameters(X), items, None, unturned, items[:, None], 1)
    for row in program.sweep_table(job):
        values = dict(zip(program.symbols, row, strict=True))
        ideal, noisy = (
            cirq.Circuit(op for op in circuit.all_operations() if not cirq.is_measurement(op))
            for circuit in (program.circuit, backend.noisy_circuit(template))
        )
        state = cirq.Simulator().simulate(ideal, values).final_state_vector
        rho = cirq.DensityMatrixSimulator().simulate(noisy, values).final_density_matrix
        yield float((state.conj() @ rho @ state).real)


def circuits(device: str) -> list[str]:
    layers = (ProjectedKernel().template(IQPFeatureMap(layers=1), n) for n in (4, 6, 8))
    gates = [str(DEVICES[device].forecast(layer)["two_qubit_gates"]) for layer in layers]
    least = (min(state_fidelities(device, angles(3, 6, spread))) for spread in (0.25, 1))
    return [device, *gates, *(f"{fidelity:.3f}" for fidelity in least)]


def kernel_errors(backend: object, protocol: Protocol) -> list[float]:
    """RMS error off the diagonal, raw and mitigated, from the same shots."""
    X = angles(20, 4)
    exact, others = QuantumKernel(protocol="exact")(X), ~np.eye(len(X), dtype=bool)
    kernel = QuantumKernel(protocol=protocol, backend=backend, keep="counts")
    errors = (kernel.set_params(mitigation=name)(X) - exact for name in MITIGATIONS)
    return [float(np.sqrt(np.mean(error[others] ** 2))) for error in errors]


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def technique_errors(
    backend: Backend, protocol: Protocol, options: dict, draws: range
) -> np.ndarray:
    """RMS error off the diagonal for each draw of 8 rows on 4 qubits, with angles N(0, 0.5)."""
    errors, others = [], ~np.eye(8, dtype=bool)
    for draw in draws:
        X = np.random.default_rng(draw).normal(0, 0.5, (8, 4))
        ideal = clone(protocol).set_params(shots=10**7) if protocol.has_coordinates else "exact"
        exact = QuantumKernel(protocol=ideal, keep="counts")(X)
        kernel = QuantumKernel(None, protocol, backend, keep="counts", random_state=draw, **options)
        errors.append(np.sqrt(np.mean((kernel(X) - exact)[others] ** 2)))
    return np.array(errors)


def technique_cost(protocol: Protocol, options: dict) -> list[str]:
    """Circuits, shots and gates on willow_pink, as multiples of the plain circuits'."""

    def cost(**chosen: object) -> np.ndarray:
        backend = DEVICES["willow_pink"]
        kernel = QuantumKernel(None, protocol, backend, **chosen)
        needs = kernel.needs([(angles(8, 4), None)])
        programs = [backend.program(need.experiment.template) for need in needs]
        gates = max(sum(map(len, physical_moments(program.gates))) for program in programs)
        return np.array([needs.cost.circuits, needs.cost.shots, gates])

    return [f"{ratio:.3g}" for ratio in cost(**options) / cost(twirls=0)]


def techniques(arguments: argparse.Namespace) -> None:
    coherent = NoisyBackend(0.002, 0.01, over_rotation=0.01, idle_dephasing=0.02)
    backends = [DEVICES["willow_pink"], resolve_backend(arguments.second), coherent]
    inversion, randomized = InversionTest(50_000), RandomizedMeasurements()
    projected, folds = ProjectedKernel(16_000, gamma=1), {"noise_factors": (1, 3, 5)}
    cases = [
        ("Inversion, raw", inversion, {"twirls": 0, "mitigation": "none"}),
        ("Inversion, corrected", inversion, {"twirls": 0}),
        ("4 twirls", inversion, {"twirls": 4}),
        ("16 twirls (default)", inversion, {"twirls": 16}),
        ("16 twirls, raw", inversion, {"twirls": 16, "mitigation": "none"}),
        ("Decoupling", inversion, {"twirls": 0, "decoupling": True}),
        ("Decoupling, 16 twirls", inversion, {"twirls": 16, "decoupling": True}),
        ("Factors 1,3,5", inversion, {"twirls": 0, **folds}),
        ("Factors 1,3,5, 16 twirls", inversion, {"twirls": 16, **folds}),
        ("The same, linear", inversion, {"twirls": 16, "extrapolation": "linear", **folds}),
        ("Randomized, no twirls", randomized, {"twirls": 0}),
        ("Randomized (default)", randomized, {}),
        ("Projected (default)", projected, {}),
        ("Projected, 16 twirls", projected, {"twirls": 16}),
        ("Projected, factors 1,3,5", projected, folds),
    ]

    def row(label: str, protocol: Protocol, options: dict) -> list[str]:
        def cell(backend: object) -> str:
            try:
                errors = technique_errors(backend, protocol, options, range(arguments.draws))
            except LostSignalError:
                return "refused"
            return f"{errors.mean():.3f} / {errors.max():.3f}"

        cells = map(cell, backends)
        return [label, *cells, *technique_cost(protocol, options)]

    show(
        f"RMS kernel error, mean / worst of {arguments.draws} draws",
        ["Technique", "willow_pink", arguments.second, "noisy", "Circuits", "Shots", "Gates"],
        (row(*case) for case in cases),
    )


def precision(
    backend: object,
    seed: int,
    train: np.ndarray,
    test: np.ndarray,
    labels: np.ndarray,
    **options: object,
) -> float:
    kernel = QuantumKernel(backend=backend, keep="counts", random_state=seed, **options)
    detector = JoinedViews(kernel, training="clean", random_state=seed).fit(train, new=test)
    return average_precision_score(labels, -detector.score_samples(test))


def detection(arguments: argparse.Namespace) -> None:
    splits = [(seed, *split) for seed, split in enumerate(paper_splits(arguments.data))]
    splits = splits[: arguments.splits]
    ideal = np.array([precision("statevector", *split) for split in splits])
    noisy = {f"{100 * p:g}%, {100 * r:g}%": NoisyBackend(p, r) for p, r in NOISE[3::2]}

    def row(label: str, backend: object) -> list[str]:
        found = np.array([precision(backend, *split) for split in splits])
        gaps = found - ideal
        error = gaps.std(ddof=1) / np.sqrt(len(gaps))
        return [
            label,
            f"{found.mean():.3f}",
            f"{gaps.mean():+.3f} ± {error:.3f}",
            f"{gaps.min():+.3f}",
        ]

    backends = {name: resolve_backend(name) for name in ("willow_pink", arguments.second)} | noisy
    show(
        f"The default detector on {len(splits)} of the paper's splits; ideal {ideal.mean():.3f}",
        ["Backend", "Average precision", "Against noiseless", "Worst split"],
        (row(*named) for named in backends.items()),
    )


class Drifting(NoisyBackend):
    """A device that is `now` another, and whose readout is calibrated anew for each batch."""

    def __init__(self) -> None:
        super().__init__(0.003, 0.01)
        self.reproducible, self.now = False, NoisyBackend(0.003, 0.01)

    def run(self, job: Job) -> Result:
        return self.now.run(job)


def drift(arguments: argparse.Namespace) -> None:
    """Normal rows of 4, 8 or 12 correlated columns: 300 train, and each later batch has 200."""
    logging.disable(logging.WARNING)
    changes = {
        "Steady": {},
        "Phase 0.01": {"drift_phase": 0.01},
        "Phase 0.03": {"drift_phase": 0.03},
        "Phase 0.1": {"drift_phase": 0.1},
        "Tilt 0.1": {"drift_tilt": 0.1},
        "Tilt 0.4": {"drift_tilt": 0.4},
    }
    states = {label: NoisyBackend(0.003, 0.01, **change) for label, change in changes.items()}
    device, found = Drifting(), {label: [] for label in changes}
    for seed in range(arguments.fits):
        rng, width = np.random.default_rng(2000 + seed), 4 * (1 + seed % 3)
        mixing, device.now = rng.normal(size=(width, width)), states["Steady"]
        kernel = QuantumKernel(backend=device, keep="counts", random_state=seed)
        detector = JoinedViews(kernel, training="clean").fit(rng.normal(size=(300, width)) @ mixing)
        for label in [*changes, *["Steady"] * (arguments.steady - 1)]:
            rows, device.now = rng.normal(size=(200, width)) @ mixing, states[label]
            detector.kernel_.lab.session.calibrations.clear()
            try:
                detector.kernel_.drift = "refuse"
                flagged = np.mean(detector.predict(rows) < 0)
            except DriftError:
                flagged = np.nan
            detector.kernel_.drift = "ignore"
            found[label].append((np.mean(detector.predict(rows) < 0), flagged))

    def row(label: str) -> list[str]:
        unwatched, watched = np.transpose(found[label])
        rates = (unwatched, watched[~np.isnan(watched)])
        before, after = (f"{r.mean():.3f} / {r.max():.3f}" if len(r) else "" for r in rates)
        return [label, before, f"{np.isnan(watched).sum()} of {len(watched)}", after]

    show(
        "False alarms at a rate of 0.05, mean / worst batch",
        ["Device", "Drift ignored", "Refused", "In the others"],
        map(row, changes),
    )


def devices(_: argparse.Namespace) -> None:
    show(
        "Two-qubit gates an all-pairs layer; least fidelity of three 6-qubit, 2-layer states",
        ["Device", "4 qubits", "6 qubits", "8 qubits", "Angles N(0, 0.25)", "N(0, 1)"],
        map(circuits, DEVICES),
    )


def corrections(_: argparse.Namespace) -> None:
    protocols = [InversionTest(100_000), RandomizedMeasurements(81, 10_000)]
    noisy = {f"{100 * p:g}%, {100 * r:g}%": NoisyBackend(p, r) for p, r in NOISE}
    show(
        "RMS kernel error against noise: 20 rows, 4 qubits, 2 layers, angles N(0, 0.25)",
        ["Gate, readout error", "Inversion raw", "Mitigated", "Randomized raw", "Mitigated"],
        (
            [label, *(f"{e:.3f}" for p in protocols for e in kernel_errors(backend, p))]
            for label, backend in noisy.items()
        ),
    )


def main() -> None:
    tables = {f.__name__: f for f in (devices, corrections, techniques, drift, detection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables, default="devices")
    parser.add_argument("--data", type=Path, help="The folder of creditcard_paper_splits.npz.")
    parser.add_argument("--second", default="ibm:fake_fez", help="A second vendor's device.")
    for name, default in {"draws": 10, "splits": 15, "fits": 15, "steady": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if arguments.table == "detection" and arguments.data is None:
        parser.error("detection needs --data; data/README.md says how to make the splits.")
    tables[arguments.table](arguments)


if __name__ == "__main__":
    main()
