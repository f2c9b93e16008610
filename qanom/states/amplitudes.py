"""A simulator for states that are given by their amplitudes, not by a circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends import Backend
from qanom.backends.sampling import draw, shots_of
from qanom.identity import digest
from qanom.limits import check_memory, check_simulable
from qanom.native import compiled, in_parallel
from qanom.protocols.local_bases import unitaries_of_values
from qanom.records import Job, Result

if TYPE_CHECKING:
    import cirq

_PROBABILITIES_AT_ONCE = 1 << 22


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
        step = max(1, _PROBABILITIES_AT_ONCE >> job.template.n_qubits)
        for point, seeds in zip(job.points[job.left].tolist(), job.seeds, strict=True):
            mixture = _mixture(self._states[tuple(point)])
            for start in range(0, len(turns), step):
                shares = _probabilities(mixture, turns[start : start + step])
                drawn.append(draw(shares, seeds[start : start + step], job.shots, job.first_shot))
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


def _probabilities(mixture: np.ndarray, turns: np.ndarray) -> np.ndarray:
    shares = np.zeros((len(turns), mixture.shape[1]))
    in_parallel(
        lambda part: _add_probabilities(mixture, turns[part], shares[part]),
        len(turns),
        mixture.size * turns.shape[1],
    )
    return shares


@compiled
def _add_probabilities(mixture: np.ndarray, turns: np.ndarray, shares: np.ndarray) -> None:
    for setting in range(len(turns)):
        for vector in mixture:
            state, half = vector.copy(), len(vector)
            for turn in turns[setting]:
                half //= 2
                for start in range(0, len(state), 2 * half):
                    for low in range(start, start + half):
                        zero, one = state[low], state[low + half]
                        state[low] = turn[0, 0] * zero + turn[0, 1] * one
                        state[low + half] = turn[1, 0] * zero + turn[1, 1] * one
            for outcome, amplitude in enumerate(state):
                shares[setting, outcome] += amplitude.real**2 + amplitude.imag**2
