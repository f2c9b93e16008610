"""A simulator for states that are given by their amplitudes, not by a circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends import Backend
from qanom.backends.sampling import draw, shots_of
from qanom.identity import digest
from qanom.limits import check_memory, check_simulable
from qanom.protocols.local_bases import unitaries_of_values
from qanom.records import Job, Result
from qanom.shots.turning import probabilities

if TYPE_CHECKING:
    import cirq


class AmplitudeBackend(Backend):
    """Holds vectors and density matrices. A point names one by its hash, which a run stores."""

    def __init__(self) -> None:
        self._states: dict[tuple[float, ...], np.ndarray] = {}

    def identity(self) -> dict[str, Any]:
        return {"name": "statevector"}

    def hold(self, state: np.ndarray) -> list[float]:
        """Keep a state, and give the numbers that stand for it."""
        key = bytes.fromhex(digest("state", state.round(7) + 0.0))
        numbers = np.frombuffer(key, "<u2").astype(float).tolist()
        self._states[tuple(numbers)] = state
        return numbers

    def run(self, job: Job) -> Result:
        turns, drawn = unitaries_of_values(job.settings), []
        for point, seeds in zip(job.points[job.left].tolist(), job.seeds, strict=True):
            for part, shares in probabilities(_mixture(self._states[tuple(point)]), turns):
                drawn.append(draw(shares, seeds[part], job.shots, job.first_shot))
        return Result(shots_of(np.concatenate(drawn), job), ordered=True)


def simulated(circuit: cirq.AbstractCircuit) -> np.ndarray:
    """The state of a circuit with channels or wide gates, by Cirq's own simulators."""
    import cirq

    width = len(circuit.all_qubits())
    check_simulable(width)
    gates = [operation.gate for operation in circuit.all_operations()]
    if isinstance(gates[0], cirq.StatePreparationChannel) and gates[0].num_qubits() == width:
        gates = gates[1:]  # it leaves the state pure
    if all(gate is not None and cirq.has_unitary(gate) for gate in gates):
        return cirq.Simulator(dtype=np.complex128).simulate(circuit).final_state_vector
    check_memory(128 * 4**width, f"A mixed state of {width} qubits", "Take fewer qubits.")
    return cirq.DensityMatrixSimulator(dtype=np.complex128).simulate(circuit).final_density_matrix


def _mixture(state: np.ndarray) -> np.ndarray:
    """Vectors whose projectors add up to the state."""
    if state.ndim == 1:
        return np.array([state])
    weights, vectors = np.linalg.eigh(state)
    kept = weights > 1e-12
    return np.ascontiguousarray((vectors[:, kept] * np.sqrt(weights[kept])).T)
