"""What device noise does to circuits, kernels and detection. Prints Markdown.

Every figure is simulated and seeded, so none depends on the machine.
"""

from collections.abc import Iterable, Iterator, Sequence

import cirq
import numpy as np
from sklearn.metrics import average_precision_score

from qanom import IQPFeatureMap, QuantumKernel, RotatedBagging
from qanom.backends.google import Rainbow, Weber, WillowPink
from qanom.backends.noisy import NoisyBackend
from qanom.datasets import load_split
from qanom.protocols import InversionTest, ProjectedKernel, Protocol, RandomizedMeasurements
from qanom.records import Job
from qanom.spec import Data

DEVICES = {device.name: device for device in (WillowPink(), Rainbow(), Weber())}
MITIGATIONS = ("none", "auto")
# Two-qubit gate error, and readout error.
NOISE = [(0, 0), (0.002, 0.005), (0.005, 0.01), (0.01, 0.02), (0.02, 0.04), (0.05, 0.1)]
SEEDS = range(5)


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


def average_precisions(backend: object, seed: int) -> Iterator[float]:
    split = load_split(Data(), seed)
    detector = RotatedBagging(QuantumKernel(backend=backend, random_state=seed), random_state=seed)
    for name in MITIGATIONS:
        detector.set_params(kernel__mitigation=name).fit(split.train.features)
        scores = -detector.score_samples(split.test.features)
        yield average_precision_score(split.test.labels, scores)


def detection(backend: object) -> list[str]:
    by_seed = np.array([list(average_precisions(backend, seed)) for seed in SEEDS])
    return [f"{each.mean():.3f} ± {each.std(ddof=1):.3f}" for each in by_seed.T]


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def main() -> None:
    show(
        "Two-qubit gates an all-pairs layer; least fidelity of three 6-qubit, 2-layer states",
        ["Device", "4 qubits", "6 qubits", "8 qubits", "Angles N(0, 0.25)", "N(0, 1)"],
        map(circuits, DEVICES),
    )
    protocols = [InversionTest(100_000), RandomizedMeasurements(81, 10_000)]
    on_willow = {p.name: kernel_errors(DEVICES["willow_pink"], p) for p in protocols}
    show(
        "RMS kernel error on willow_pink: 20 rows, 4 qubits, 2 layers, angles N(0, 0.25)",
        ["Protocol", "Raw", "Mitigated", "Ratio"],
        ([n, f"{a:.4f}", f"{b:.4f}", f"{b / a:.2f}"] for n, (a, b) in on_willow.items()),
    )
    noisy = {f"{100 * p:g}%, {100 * r:g}%": NoisyBackend(p, r) for p, r in NOISE}
    show(
        "The same error against noise",
        ["Gate, readout error", "Inversion raw", "Mitigated", "Randomized raw", "Mitigated"],
        (
            [label, *(f"{e:.3f}" for p in protocols for e in kernel_errors(backend, p))]
            for label, backend in noisy.items()
        ),
    )
    backends = noisy | {"willow_pink": DEVICES["willow_pink"]}
    show(
        f"Average precision of the default detector on breast-cancer: {len(SEEDS)} seeds, ± s.d.",
        ["Gate, readout error", "Raw", "Mitigated"],
        ([label, *detection(backend)] for label, backend in backends.items()),
    )


if __name__ == "__main__":
    main()
