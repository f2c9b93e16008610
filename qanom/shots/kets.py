"""State vectors and density matrices, with qubit 0 as the most significant, and their outcomes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qanom.core.native import compiled, in_parallel, slices
from qanom.errors import QanomError

# Single precision, after a deep circuit.
_TOLERANCE = 1e-4
_PROBABILITIES_AT_ONCE = 1 << 22


def is_from_qiskit(state: Any) -> bool:
    """A `Statevector` or a `DensityMatrix`, whose qubit 0 is the least significant."""
    return hasattr(state, "reverse_qargs")


def checked_state(given: Any, kinds: str) -> tuple[np.ndarray, int]:
    """A user's state as an array, and its number of qubits.

    The caller puts the state's name before an error's text. `kinds` says there what is accepted.
    """
    try:
        state = np.asarray(given.reverse_qargs() if is_from_qiskit(given) else given, complex)
    except (TypeError, ValueError):
        raise QanomError(f"is a {type(given).__name__}. {kinds}") from None
    state = state.ravel() if state.ndim == 2 and 1 in state.shape else state
    side = len(state) if state.ndim else 0
    if state.shape not in ((side,), (side, side)) or side < 2 or side & (side - 1):
        raise QanomError(f"has the shape {state.shape}, but n qubits have 2^n amplitudes. {kinds}")
    if not np.isfinite(state).all():
        raise QanomError("has entries that are NaN or infinite.")
    total = (np.vdot(state, state) if state.ndim == 1 else state.trace()).real
    if abs(total - 1) > _TOLERANCE:
        size = f"norm is {np.sqrt(total):.6g}" if state.ndim == 1 else f"trace is {total:.6g}"
        raise QanomError(f"is not normalised: its {size}, not 1.")
    if state.ndim == 2 and (
        abs(state - state.conj().T).max() > _TOLERANCE or np.linalg.eigvalsh(state)[0] < -_TOLERANCE
    ):
        raise QanomError("is no density matrix: it is not Hermitian and positive.")
    return state, side.bit_length() - 1


def probabilities(mixture: np.ndarray, turns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Slices of the unitaries (setting, qubit, 2, 2), with the probabilities (setting, outcome).

    The state is the sum of the projectors of the vectors in `mixture`.
    """
    for part in slices(len(turns), _PROBABILITIES_AT_ONCE // mixture.shape[1]):
        yield part, _probabilities(mixture, turns[part])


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
