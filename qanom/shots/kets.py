"""A user's state vectors and density matrices, checked, with qubit 0 as the most significant."""

from typing import Any

import numpy as np

from qanom.errors import QanomError

# Single precision, after a deep circuit.
_TOLERANCE = 1e-4


def is_from_qiskit(state: Any) -> bool:
    """A `Statevector` or a `DensityMatrix`, whose qubit 0 is the least significant."""
    return hasattr(state, "reverse_qargs")


def checked_state(given: Any, kinds: str) -> tuple[np.ndarray, int]:
    """With its width. An error lacks its subject, and `kinds` says what is taken."""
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
