"""What a state that is given by its amplitudes shows once each qubit is turned."""

from collections.abc import Iterator

import numpy as np

from qanom.native import compiled, in_parallel

_PROBABILITIES_AT_ONCE = 1 << 22


def probabilities(mixture: np.ndarray, turns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """(setting, outcome), for one slice of the turns (setting, qubit, 2, 2) after another.

    The state is the sum of the projectors of the vectors in `mixture`.
    """
    step = max(1, _PROBABILITIES_AT_ONCE // mixture.shape[1])
    for start in range(0, len(turns), step):
        yield slice(start, start + step), _probabilities(mixture, turns[start : start + step])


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
