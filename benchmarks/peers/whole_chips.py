"""The peers' matrix product states on the IQP line. It prints JSON: seconds a row, and a check.

Run by `benchmarks.whole_chips`, in an environment with whole_chips.txt: ANGLES.npy SHOTS.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

LAYERS = 2


def aer(rows: np.ndarray, shots: int, algorithm: str) -> np.ndarray:
    """Joint shots in three bases, with the circuits of a batch side by side on all cores."""
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator

    width, circuits = rows.shape[1], []
    for row in rows:
        state = QuantumCircuit(width)
        for _ in range(LAYERS):
            state.h(range(width))
            for qubit, angle in enumerate(row):
                state.rz(angle, qubit)
            for qubit in range(width - 1):
                state.rzz(row[qubit] * row[qubit + 1], qubit, qubit + 1)
        for basis in "XYZ":
            circuits.append(circuit := state.copy())
            if basis == "Y":
                circuit.sdg(range(width))
            if basis != "Z":
                circuit.h(range(width))
            circuit.measure_all()
    simulator = AerSimulator(
        method="matrix_product_state",
        max_parallel_experiments=0,
        mps_sample_measure_algorithm=algorithm,
    )
    result = simulator.run(circuits, shots=shots, memory=True).result()
    text = np.array([result.get_memory(number) for number in range(len(circuits))])
    bits = text.view("U1").reshape(*text.shape, width)[..., ::-1] == "1"
    return (1 - 2 * bits.mean(axis=1)).reshape(len(rows), -1)


def quimb(rows: np.ndarray, shots: int) -> np.ndarray:
    """Exact values of each qubit and no shots, which is far less work than its sampler does."""
    import quimb as qu
    import quimb.tensor as qtn

    found, paulis = [], np.array([qu.pauli(letter) for letter in "XYZ"])
    for row in rows:
        circuit = qtn.CircuitMPS(len(row))
        for _ in range(LAYERS):
            for qubit, angle in enumerate(row):
                circuit.apply_gate_raw(qu.Rz(angle) @ qu.hadamard(), (qubit,))
            for qubit in range(len(row) - 1):
                circuit.apply_gate("RZZ", row[qubit] * row[qubit + 1], qubit, qubit + 1)
        state, known = circuit.psi, dict[str, object]()
        marginals = [
            state.partial_trace_to_dense_canonical((q,), info=known) for q in range(len(row))
        ]
        found.append(np.einsum("pab,qba->pq", paulis, marginals).real.ravel())
    return np.array(found)


def main() -> None:
    rows, shots, results = np.load(sys.argv[1]), int(sys.argv[2]), {}
    routes: dict[str, tuple[Callable[..., np.ndarray], int]] = {
        "Aer, by probabilities": (partial(aer, algorithm="mps_probabilities"), 1),
        "Aer, by collapse": (partial(aer, algorithm="mps_apply_measure"), 1),
        # It runs on one core, so it is credited with all.
        "quimb, without shots": (quimb, os.cpu_count() or 1),
    }
    for name, (route, cores) in routes.items():
        route(rows[:1], shots)
        started = time.perf_counter()
        values = route(rows, shots)
        seconds = (time.perf_counter() - started) / len(rows) / cores
        results[name] = {"seconds": seconds, "values": values.tolist()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
