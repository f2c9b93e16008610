"""A simulator for states that are given by their amplitudes, not by a circuit."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends import Backend
from qanom.core.identity import digest, mix
from qanom.core.limits import check_memory, check_simulable
from qanom.devices.simulation.sampling import draw, shots_of
from qanom.measurements.packed import outcome_dtype
from qanom.protocols.local_bases import unitaries_of_values
from qanom.records import Job, Result
from qanom.shots.kets import probabilities
from qanom.shots.observables import batches

if TYPE_CHECKING:
    import cirq

_MIXTURES = 256


class AmplitudeBackend(Backend):
    """Holds vectors and density matrices. A point names one by its hash, which a run stores."""

    def __init__(self) -> None:
        self.states: dict[tuple[float, ...], Callable[[], np.ndarray]] = {}

    def identity(self) -> dict[str, Any]:
        return {"name": "statevector"}

    def run(self, job: Job) -> Result:
        """A point that names two states asks for their Bell measurement."""
        turns, drawn = unitaries_of_values(job.settings), list[np.ndarray]()
        mixture = lru_cache(_MIXTURES)(lambda numbers: _mixture(self.states[numbers]()))
        shots = job.first_shot + np.arange(job.shots)
        for point, seeds in zip(job.points[job.left], job.seeds, strict=True):
            first, *second = (mixture(tuple(own)) for own in point.reshape(-1, 4).tolist())
            if second:
                drawn += [bell_outcomes(first, second[0], mix(seed, shots))[None] for seed in seeds]
                continue
            for part, shares in probabilities(first, turns):
                drawn.append(draw(shares, seeds[part], job.shots, job.first_shot))
        return Result(shots_of(np.concatenate(drawn), job), ordered=True)


def hash_of(state: np.ndarray) -> list[float]:
    """The state's hash as four numbers, which take the place of a circuit's angles."""
    key = bytes.fromhex(digest("state", state.round(7) + 0.0))
    return np.frombuffer(key, "<u2").astype(float).tolist()


def bell_outcomes(first: np.ndarray, second: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """A Bell measurement of two mixtures for each seed, without forming their joint state.

    The second half of the bits is b = s ⊕ t, for outcomes s and t of their vectors ψ and φ. The
    first half is then an outcome of the Hadamard transform of ψ(s) φ(s ⊕ b).
    """
    side, uniform = first.shape[1], mix(seeds, np.arange(3)[:, None]) / 2.0**64
    width, totals = side.bit_length() - 1, [(abs(m) ** 2).cumsum() for m in (first, second)]
    (i, s), (j, t) = (
        np.divmod(total.searchsorted(total[-1] * own), side)
        for total, own in zip(totals, uniform, strict=False)
    )
    found = np.empty(len(seeds), outcome_dtype(2 * width))
    for part in batches(len(seeds), side):
        b = (s ^ t)[part]
        vectors = first[i[part]] * second[j[part, None], np.arange(side) ^ b[:, None]]
        for _ in range(width):
            even, odd = vectors[:, 0::2], vectors[:, 1::2]
            vectors = np.hstack([even + odd, even - odd])
        total = (abs(vectors) ** 2).cumsum(axis=1)
        found[part] = (total < total[:, -1:] * uniform[2, part, None]).sum(axis=1) << width | b
    return found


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
