"""Runs one job through one peer. It runs in the peers' environment, and never imports qanom.

    python routes.py ROUTE INPUT.npz OUTPUT.npz

The input has `train`, `test` and `warm_up` rows. The output has the `seconds` of the fastest of
`repeats` runs, and the `kernel` of all rows against the training rows.
"""

import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np

LAYERS, PAIR_SHOTS, SETTINGS, SETTING_SHOTS = 2, 1000, 30, 9000

Route = Callable[[np.ndarray, int], np.ndarray]


def qiskit_circuit(width: int) -> Any:
    from qiskit.circuit import ParameterVector, QuantumCircuit

    angle, layer = ParameterVector("x", width), QuantumCircuit(width)
    layer.h(range(width))
    for qubit in range(width):
        layer.rz(angle[qubit], qubit)
    for a, b in combinations(range(width), 2):
        layer.rzz(angle[a] * angle[b], a, b)
    return reduce(QuantumCircuit.compose, [layer] * LAYERS)


def pennylane_node(width: int, body: Callable[..., Any], shots: int | None = None) -> Any:
    import pennylane as qml

    device = qml.device("default.qubit", wires=width, seed=0)
    return qml.set_shots(qml.QNode(body, device, diff_method=None), shots)


def embed(rows: np.ndarray) -> None:
    import pennylane as qml

    qml.IQPEmbedding(rows, range(rows.shape[1]), n_repeats=LAYERS)


def overlaps(states: np.ndarray, n_train: int) -> np.ndarray:
    return np.abs(states @ states[:n_train].conj().T) ** 2


def pennylane_exact(rows: np.ndarray, n_train: int) -> np.ndarray:
    import pennylane as qml

    node = pennylane_node(rows.shape[1], lambda part: (embed(part), qml.state())[1])
    n_parts = -(-len(rows) * 2 ** rows.shape[1] // 2**17)  # so that each stays in the cache
    return overlaps(np.vstack(list(map(node, np.array_split(rows, n_parts)))), n_train)


def squlearn_exact(rows: np.ndarray, n_train: int) -> np.ndarray:
    from qc_executor import Parameters
    from squlearn import Executor
    from squlearn.encoding_circuit import QiskitEncodingCircuit

    width, executor = rows.shape[1], Executor("qulacs")
    circuit = QiskitEncodingCircuit(qiskit_circuit(width)).get_circuit(Parameters("x", width), None)
    return overlaps(np.array([executor.statevector(circuit, x=row) for row in rows]), n_train)


def qiskit_exact(rows: np.ndarray, n_train: int) -> np.ndarray:
    from qiskit_aer import AerSimulator

    circuit = qiskit_circuit(rows.shape[1])
    values = dict(zip(circuit.parameters, rows.T.tolist(), strict=True))
    circuit.save_statevector()
    aer = AerSimulator(method="statevector", runtime_parameter_bind_enable=True)
    result = aer.run(circuit, parameter_binds=[values], shots=1).result()
    return overlaps(np.array([result.get_statevector(n).data for n in range(len(rows))]), n_train)


def by_pairs(n_rows: int, n_train: int, measure: Callable[..., np.ndarray]) -> np.ndarray:
    left, right = np.tril_indices(n_rows, -1, n_train)
    kernel = np.eye(n_rows)
    kernel[left, right] = kernel[right, left] = measure(left, right)
    return kernel[:, :n_train]


def pennylane_inversion(rows: np.ndarray, n_train: int, batch: int) -> np.ndarray:
    import pennylane as qml

    def body(left: np.ndarray, right: np.ndarray) -> Any:
        embed(rows[left])
        qml.adjoint(embed)(rows[right])
        return qml.probs()

    def measure(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        parts = np.array_split(np.arange(len(left)), -(-len(left) // batch))
        return np.concatenate([node(left[part], right[part])[:, 0] for part in parts])

    node = pennylane_node(rows.shape[1], body, PAIR_SHOTS)
    return by_pairs(len(rows), n_train, measure)


def qiskit_inversion(rows: np.ndarray, n_train: int) -> np.ndarray:
    from qiskit.circuit import ParameterVector
    from qiskit_aer.primitives import SamplerV2

    circuit = qiskit_circuit(rows.shape[1])
    circuit = circuit.compose(
        circuit.assign_parameters(ParameterVector("y", rows.shape[1])).inverse()
    )
    circuit.measure_all()

    def measure(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        job = SamplerV2().run([(circuit, np.hstack([rows[left], rows[right]]))], shots=PAIR_SHOTS)
        return 1 - job.result()[0].data.meas.array.any(axis=-1).mean(axis=-1)

    return by_pairs(len(rows), n_train, measure)


def pennylane_randomized(
    rows: np.ndarray, n_train: int, counts_only: bool, batch: int
) -> np.ndarray:
    import pennylane as qml
    from scipy.stats import unitary_group

    def body(some: np.ndarray, unitaries: np.ndarray) -> Any:
        embed(some)
        for wire, unitary in enumerate(unitaries):
            qml.QubitUnitary(unitary, wire)
        return qml.probs()

    rng, width = np.random.default_rng(0), rows.shape[1]
    node = pennylane_node(width, body, None if counts_only else SETTING_SHOTS)
    parts = np.array_split(rows, -(-len(rows) // batch))
    settings = (unitary_group.rvs(2, width, rng) for _ in range(SETTINGS))
    shares = np.stack(
        [np.vstack([node(part, each) for part in parts]) for each in settings], axis=1
    )
    if counts_only:
        shares = rng.multinomial(SETTING_SHOTS, shares) / SETTING_SHOTS
    weighted = shares @ reduce(np.kron, [np.array([[2, -1], [-1, 2]])] * width) / SETTINGS
    return weighted.reshape(len(rows), -1) @ shares[:n_train].reshape(n_train, -1).T


# For each pair of rows: Qurrium's overlap, and the outcomes that it was computed from.
ANALYSED: dict[tuple[int, int], tuple[float, np.ndarray]] = {}


def qurrium_reanalysis(rows: np.ndarray, n_train: int) -> tuple[np.ndarray, float]:
    """Only its analysis of stored counts is timed, and not the measuring."""
    from qiskit_aer import AerSimulator
    from qurry import EchoListen

    circuit, spent = qiskit_circuit(rows.shape[1]), []

    def overlap(left: int, right: int) -> float:
        pair = [circuit.assign_parameters(rows[index]) for index in (left, right)]
        measured = EchoListen().measure(
            *pair, times=SETTINGS, shots=SETTING_SHOTS, backend=AerSimulator()
        )
        started = time.perf_counter()
        echo = measured.analyze().results["target_system"].echo
        spent.append(time.perf_counter() - started)
        shots = [
            np.repeat([int(bits, 2) for bits in counts], list(counts.values()))
            for counts in measured.afterwards.counts
        ]
        ANALYSED[left, right] = echo, np.reshape(shots, (2, SETTINGS, -1)).astype(np.uint8)
        return echo

    return by_pairs(len(rows), n_train, np.vectorize(overlap, otypes=[float])), sum(spent)


def timed(route: Route, rows: np.ndarray, n_train: int) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    return route(rows, n_train), time.perf_counter() - started


def at_its_best(
    route: Callable[..., np.ndarray], batches: tuple[int, ...], rows: np.ndarray, n_train: int
) -> tuple[np.ndarray, float]:
    """Broadcasting gets slower again once a batch outgrows the processor's cache."""
    runs = (timed(partial(route, batch=batch), rows, n_train) for batch in batches)
    return min(runs, key=lambda run: run[1])


ROUTES = {
    "pennylane exact": partial(timed, pennylane_exact),
    "squlearn exact": partial(timed, squlearn_exact),
    "qiskit exact": partial(timed, qiskit_exact),
    "pennylane inversion": partial(at_its_best, pennylane_inversion, (250, 1000, 4000)),
    "qiskit inversion": partial(timed, qiskit_inversion),
    "pennylane randomized": partial(
        at_its_best, partial(pennylane_randomized, counts_only=False), (25, 60, 125, 625)
    ),
    "pennylane counts": partial(
        at_its_best, partial(pennylane_randomized, counts_only=True), (125, 625)
    ),
    "qurrium reanalysis": qurrium_reanalysis,
}

if __name__ == "__main__":
    route, job = ROUTES[sys.argv[1]], np.load(sys.argv[2])
    route(job["warm_up"], 2)
    ANALYSED.clear()
    rows = np.vstack([job["train"], job["test"]])
    runs = [route(rows, len(job["train"])) for _ in range(job["repeats"])]
    np.savez(
        sys.argv[3],
        kernel=runs[0][0],
        seconds=min(seconds for _, seconds in runs),
        pairs=list(ANALYSED),
        overlaps=[overlap for overlap, _ in ANALYSED.values()],
        outcomes=[shots for _, shots in ANALYSED.values()],
    )
