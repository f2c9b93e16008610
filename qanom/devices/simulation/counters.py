"""The counter-based generator (SplitMix64) behind all simulated shots.

A shot depends only on its circuit's seed and its own number, never on the batch, the thread or the
shots drawn before it.
"""

import numpy as np

from qanom.core.native import compiled

_U = np.uint64
STEP = _U(0x9E3779B97F4A7C15)


@compiled
def scramble(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
    return z ^ (z >> _U(31))


@compiled
def uniform(counter: np.uint64) -> float:
    return (float(np.int64(scramble(counter) >> _U(12))) + 0.5) * 2.0**-52


@compiled
def fill_draws(streams: np.ndarray, number: int, draws: np.ndarray) -> None:
    """Each shot's uniform number for that step."""
    offset = _U(number) * STEP
    for k in range(_U(len(draws))):
        draws[k] = uniform(streams[k] + offset)


@compiled
def start_streams(counter: np.uint64, first: int, streams: np.ndarray) -> None:
    """A stream of random numbers for each shot, from shot `first` on."""
    for k in range(len(streams)):
        streams[k] = scramble(counter + _U(first + k) * STEP)


def counters_of(seeds: np.ndarray, first_shot: int) -> np.ndarray:
    return seeds + _U(first_shot * int(STEP) % 2**64)
