"""The compiled loops of noisy trajectories. A state is (amplitude, real or imaginary, shot)."""

import numpy as np

from qanom.core.native import compiled
from qanom.devices.simulation.counters import fill_draws, start_streams
from qanom.devices.simulation.mps_loops import add_product, add_squares, choose_bits

GROW, PHASE, CHANNEL, MEASURE = range(4)

_U = np.uint64
_AMPLITUDES_AT_ONCE = 1 << 14


@compiled
def _place(amplitude: int, first: int, second: int, value: int) -> int:
    """That amplitude's number, with `value` in the bits of one qubit or of two."""
    if second < 0:
        return amplitude & ~(1 << first) | value << first
    cleared = amplitude & ~(1 << first | 1 << second)
    return cleared | (value >> 1) << first | (value & 1) << second


@compiled
def _value(amplitude: int, first: int, second: int) -> int:
    bit = amplitude >> first & 1
    return bit if second < 0 else 2 * bit + (amplitude >> second & 1)


@compiled
def _apply(
    state: np.ndarray, matrix: np.ndarray, first: int, second: int, result: np.ndarray
) -> None:
    for amplitude in range(len(state)):
        total, row = result[amplitude], matrix[_value(amplitude, first, second)]
        total[:] = 0.0
        for column in range(len(row)):
            if abs(row[column].real) + abs(row[column].imag) > 1e-9:
                add_product(total, row[column], state[_place(amplitude, first, second, column)])


@compiled
def _jump(
    state: np.ndarray,
    operators: np.ndarray,
    first: int,
    second: int,
    left: float,
    shot: int,
    result: np.ndarray,
) -> float:
    """A quantum jump of one shot, by the Kraus operator that `left` picks. Gives the new norm²."""
    weight = 0.0
    for number in range(1, len(operators)):
        weight = 0.0
        for amplitude in range(len(state)):
            total, row = 0j, _value(amplitude, first, second)
            for column in range(operators.shape[2]):
                source = _place(amplitude, first, second, column)
                entry = complex(state[source, 0, shot], state[source, 1, shot])
                total += operators[number, row, column] * entry
            result[amplitude, 0, shot], result[amplitude, 1, shot] = total.real, total.imag
            weight += total.real**2 + total.imag**2
        left -= weight
        if left < 0:
            return weight
    # Only rounding is left, so the shot stays as it was.
    result[: len(state), :, shot] = state[:, :, shot]
    return (state[:, :, shot] ** 2).sum()


@compiled
def run_trajectories(
    steps: np.ndarray,
    numbers: np.ndarray,
    most_alive: int,
    phases: np.ndarray,
    counters: np.ndarray,
    bits: np.ndarray,
) -> None:
    """Fills `bits` (circuit, shot, measured qubit). The latest qubit alive has the highest bit."""
    n_shots, most = bits.shape[1], min(max(_AMPLITUDES_AT_ONCE >> most_alive, 32), 256)
    size = -(-n_shots // -(-n_shots // most) // 8) * 8
    state, norms = np.empty((1 << most_alive, 2, size), np.float32), np.empty(size, np.float32)
    other, kept = np.empty_like(state), np.empty_like(norms)
    streams, draws, chosen = np.empty(size, _U), np.empty(size), np.empty(size, np.uint8)
    for circuit in range(len(bits)):
        for begin in range(0, n_shots, size):
            start_streams(counters[circuit], begin, streams)
            state[0, 0], state[0, 1], norms[:], count = 1.0, 0.0, 1.0, 1
            for number, (kind, first, second, start, last) in enumerate(steps):
                if kind == GROW:
                    state[count : 2 * count] = 0.0
                    count *= 2
                elif kind == PHASE:
                    x, y = (
                        np.float32(phases[circuit, start].real),
                        np.float32(phases[circuit, start].imag),
                    )
                    for amplitude in range(count):
                        if amplitude >> first & 1:
                            turned = state[amplitude]
                            for k in range(_U(size)):
                                a, b = turned[0, k], turned[1, k]
                                turned[0, k], turned[1, k] = x * a - y * b, x * b + y * a
                elif kind == CHANNEL:
                    side = 2 if second < 0 else 4
                    operators = numbers[start : start + last * side * side].reshape(
                        last, side, side
                    )
                    _apply(state[:count], operators[0], first, second, other)
                    if last > 1:
                        kept[:] = 0.0
                        add_squares(kept, other[:count])
                        fill_draws(streams, 2 * number, draws)
                        for k in range(size):
                            left = draws[k] * norms[k] - kept[k]
                            if left >= 0:
                                kept[k] = _jump(
                                    state[:count], operators, first, second, left, k, other
                                )
                            norms[k] = kept[k]
                    state, other = other, state
                else:
                    count //= 2
                    halves = other[: 2 * count].reshape(2, count, 2, size)
                    for amplitude in range(2 * count):
                        rest = amplitude >> first + 1 << first | amplitude & (1 << first) - 1
                        target, source = halves[amplitude >> first & 1, rest], state[amplitude]
                        for k in range(_U(size)):
                            target[0, k], target[1, k] = source[0, k], source[1, k]
                    fill_draws(streams, 2 * number, draws)
                    choose_bits(halves, draws, state[:count], chosen)
                    norms[:] = 1.0
                    fill_draws(streams, 2 * number + 1, draws)
                    for k in range(min(size, n_shots - begin) if last >= 0 else 0):
                        bits[circuit, begin + k, last] = draws[k] < numbers[start + chosen[k]].real
