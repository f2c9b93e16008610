"""The compiled inner loops. Indices are unsigned, which lets LLVM vectorise them."""

import numpy as np

from qanom.core.native import compiled

HADAMARDS, PHASES, MATRIX = range(3)

_U = np.uint64


@compiled
def hadamards(state: np.ndarray, mask: int) -> None:
    """Two qubits a pass where they are neighbours, on the real view of the state."""
    v, size, bit = state.view(np.float64), 2 * len(state), 0
    while mask >> bit:
        h = _U(2 << bit)
        if (mask >> bit) & 3 == 3:
            for block in range(size >> (bit + 3)):
                start = _U(block << (bit + 3))
                for i in range(start, start + h):
                    j, k, m = i + h, i + h + h, i + h + h + h
                    a, b, c, d = v[i] + v[j], v[i] - v[j], v[k] + v[m], v[k] - v[m]
                    v[i], v[j] = 0.5 * (a + c), 0.5 * (b + d)
                    v[k], v[m] = 0.5 * (a - c), 0.5 * (b - d)
            bit += 1
        elif (mask >> bit) & 1:
            for block in range(size >> (bit + 2)):
                start = _U(block << (bit + 2))
                for i in range(start, start + h):
                    a, b = v[i], v[i + h]
                    v[i], v[i + h] = 0.5**0.5 * (a + b), 0.5**0.5 * (a - b)
        bit += 1


@compiled
def build_diagonal(diagonal: np.ndarray, factors: np.ndarray, offset: int) -> None:
    """Π_{k ≤ b} factors[b, k]^(s_b s_k) for every s, by doubling: no sine is taken."""
    diagonal[0] = 1.0
    bit = 0
    while (1 << bit) < len(diagonal):
        half = _U(1 << bit)
        diagonal[half] = factors[offset + bit]
        for lower in range(bit):
            factor, span = factors[offset + lower], _U(1 << lower)
            for s in range(half, half + span):
                diagonal[s + span] = diagonal[s] * factor
        for s in range(half):
            diagonal[s + half] *= diagonal[s]
        bit += 1
        offset += bit


@compiled
def apply_to_one(state: np.ndarray, numbers: np.ndarray, offset: int, bit: int) -> None:
    m00, m01 = numbers[offset], numbers[offset + 1]
    m10, m11 = numbers[offset + 2], numbers[offset + 3]
    h = _U(1 << bit)
    for block in range(len(state) >> (bit + 1)):
        start = _U(block << (bit + 1))
        for i in range(start, start + h):
            a, b = state[i], state[i + h]
            state[i], state[i + h] = m00 * a + m01 * b, m10 * a + m11 * b


@compiled
def places(bits: np.ndarray) -> np.ndarray:
    """Where each basis state of a gate on those bits lies, if all other bits are 0."""
    place = np.zeros(1 << len(bits), _U)
    for k in range(len(place)):
        for position in range(len(bits)):
            place[k] |= _U(((k >> (len(bits) - 1 - position)) & 1) << bits[position])
    return place


@compiled
def apply_to_several(state: np.ndarray, numbers: np.ndarray, offset: int, bits: np.ndarray) -> None:
    """Any matrix, skipping its zeros."""
    size = 1 << len(bits)
    place, before = places(bits), state.copy()
    state[:] = 0.0
    for row in range(size):
        for column in range(size):
            entry, base = numbers[offset + row * size + column], _U(0)
            if entry != 0:
                for _ in range(len(state) // size):
                    state[base | place[row]] += entry * before[base | place[column]]
                    base = ((base | place[-1]) + _U(1)) & ~place[-1]


@compiled
def _evolve(
    state: np.ndarray,
    diagonal: np.ndarray,
    steps: np.ndarray,
    tables: tuple[np.ndarray, ...],
    rows: np.ndarray,
) -> None:
    built = -1
    for step in range(len(steps)):
        kind, slot, offset = steps[step, 0], steps[step, 1], steps[step, 2]
        if kind == HADAMARDS:
            hadamards(state, steps[step, 3])
            continue
        numbers = tables[slot][rows[slot]]
        if kind == PHASES:
            if built != 4 * offset + slot:
                built = 4 * offset + slot
                build_diagonal(diagonal, numbers, offset)
            for s in range(len(state)):
                state[s] *= diagonal[s]
        elif steps[step, 4] < 0:
            apply_to_one(state, numbers, offset, steps[step, 3])
        else:
            apply_to_several(state, numbers, offset, steps[step, 3 : 5 + (steps[step, 5] >= 0)])


@compiled
def fill_states(
    steps: np.ndarray, tables: tuple[np.ndarray, ...], first: int, states: np.ndarray
) -> None:
    """states[i] = (real part, imaginary part) of the state for row first + i of the x table."""
    state, rows = np.empty(states.shape[2], np.complex128), np.zeros(4, np.int64)
    diagonal = np.empty_like(state)
    for point in range(len(states)):
        state[:], rows[0] = 0.0, first + point
        state[0] = 1.0
        _evolve(state, diagonal, steps, tables, rows)
        for s in range(len(state)):
            states[point, 0, s], states[point, 1, s] = state[s].real, state[s].imag


@compiled
def fill_probabilities(
    prefix: np.ndarray,
    prefix_tables: tuple[np.ndarray, ...],
    suffix: np.ndarray,
    suffix_tables: tuple[np.ndarray, ...],
    rows: np.ndarray,
    outcome_of_state: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Successive circuits with the same left point share the state after the prefix."""
    state = np.empty(len(outcome_of_state), np.complex128)
    shared, diagonal = np.empty_like(state), np.empty_like(state)
    for circuit in range(len(rows)):
        if circuit == 0 or rows[circuit, 0] != rows[circuit - 1, 0]:
            shared[:] = 0.0
            shared[0] = 1.0
            _evolve(shared, diagonal, prefix, prefix_tables, rows[circuit])
        for s in range(len(state)):
            state[s] = shared[s]
        _evolve(state, diagonal, suffix, suffix_tables, rows[circuit])
        row = probabilities[circuit]
        row[:] = 0.0
        for s in range(len(state)):
            row[outcome_of_state[s]] += state[s].real ** 2 + state[s].imag ** 2
