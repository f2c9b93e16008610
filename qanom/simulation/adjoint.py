"""Exact gradients with respect to a circuit's symbols, from one pass back through its fused steps.

The pass undoes each step on the state ψ and on λ = ∂f/∂ψ*. Before it does, it sums their products
into a table shaped like the one that the step reads. The gradient is linear in that table.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qanom.native import compiled, in_parallel
from qanom.records import GateList
from qanom.simulation.fusion import StepTable, _fuse, _phase_coefficients
from qanom.simulation.interpreter import (
    HADAMARDS,
    PHASES,
    _build_diagonal,
    _hadamards,
    _one_qubit,
    _several_qubits,
    fill_states,
)

_U = np.uint64


@compiled
def _sum_by_bits(weight: np.ndarray, sums: np.ndarray) -> None:
    """sums[b, k] += Σ weight[s] s_b s_k, packed as the phases are, by halving `weight` in place."""
    bit = 0
    while (2 << bit) < len(weight):
        bit += 1
    for b in range(bit, -1, -1):
        half, offset = _U(1 << b), b * (b + 1) // 2
        for s in range(half):
            weight[s] += weight[s + half]
        for k in range(b - 1, -1, -1):
            span, total = _U(1 << k), 0.0
            for s in range(half, half + span):
                total += weight[s + span]
                weight[s] += weight[s + span]
            sums[offset + k] += total
        sums[offset + b] += weight[half]


@compiled
def _sum_products(state: np.ndarray, pull: np.ndarray, bits: np.ndarray, sums: np.ndarray) -> None:
    """sums[a, b] += Σ λ*[a] ψ[b], over the other qubits."""
    size = 1 << len(bits)
    place = np.zeros(size, _U)
    for k in range(size):
        for position in range(len(bits)):
            place[k] |= _U(((k >> (len(bits) - 1 - position)) & 1) << bits[position])
    for a in range(size):
        for b in range(size):
            base, total = _U(0), 0j
            for _ in range(len(state) // size):
                total += pull[base | place[a]].conjugate() * state[base | place[b]]
                base = ((base | place[-1]) + _U(1)) & ~place[-1]
            sums[a * size + b] += total


@compiled
def _sum_one_qubit(state: np.ndarray, pull: np.ndarray, bit: int, sums: np.ndarray) -> None:
    h, s00, s01, s10, s11 = _U(1 << bit), 0j, 0j, 0j, 0j
    for block in range(len(state) >> (bit + 1)):
        start = _U(block << (bit + 1))
        for i in range(start, start + h):
            a, b, c, d = pull[i].conjugate(), pull[i + h].conjugate(), state[i], state[i + h]
            s00, s01, s10, s11 = s00 + a * c, s01 + a * d, s10 + b * c, s11 + b * d
    sums[0], sums[1], sums[2], sums[3] = s00, s01, s10, s11


@compiled
def _run_back(
    steps: np.ndarray,
    table: np.ndarray,
    constants: np.ndarray,
    states: np.ndarray,
    pulls: np.ndarray,
    sums: np.ndarray,
) -> None:
    diagonal, weight = np.empty(states.shape[1], np.complex128), np.empty(states.shape[1])
    inverse = np.empty(64, np.complex128)
    for row in range(len(states)):
        state, pull = states[row], pulls[row]
        for step in steps[::-1]:
            kind, symbolic, offset = step[0], step[1] == 0, step[2]
            numbers = table[row] if symbolic else constants[0]
            if kind == HADAMARDS:
                _hadamards(state, step[3])
                _hadamards(pull, step[3])
            elif kind == PHASES:
                _build_diagonal(diagonal, numbers, offset)
                for s in range(len(state)):
                    weight[s] = (pull[s] * state[s].conjugate()).imag
                    state[s] *= diagonal[s].conjugate()
                    pull[s] *= diagonal[s].conjugate()
                if symbolic:
                    _sum_by_bits(weight, sums[row, offset:])
            else:
                bits = step[3 : 4 + (step[4] >= 0) + (step[5] >= 0)]
                size = 1 << len(bits)
                for a in range(size):
                    for b in range(size):
                        inverse[a * size + b] = numbers[offset + b * size + a].conjugate()
                if size == 2:
                    if symbolic:
                        _sum_one_qubit(state, pull, bits[0], sums[row, offset:])
                    _one_qubit(state, inverse, 0, bits[0])
                    _one_qubit(pull, inverse, 0, bits[0])
                else:
                    if symbolic:
                        _sum_products(state, pull, bits, sums[row, offset:])
                    _several_qubits(state, inverse, 0, bits)
                    _several_qubits(pull, inverse, 0, bits)


class Adjoint:
    """The adjoint method: a gradient costs three simulations, however many symbols there are."""

    def __init__(self, lowered: GateList, n_symbols: int) -> None:
        self.n_qubits, self.program = (
            lowered.n_qubits,
            StepTable(lowered.gates, lowered.n_qubits),
        )
        slopes = np.zeros(
            (n_symbols, self.program.table("x", np.zeros((1, n_symbols))).size), complex
        )
        for step, (kind, _, offset, *_) in zip(
            _fuse(lowered.gates), self.program.steps, strict=True
        ):
            if step.slot and kind == PHASES:
                shares = _phase_coefficients(step.gates, self.n_qubits)[:-1]
                slopes[: len(shares), offset : offset + shares.shape[1]] = shares
            elif step.slot:
                # dU/dt = G U, since the parts are projectors up to a phase.
                [gate] = step.gates
                projectors = gate.parts @ gate.parts.conj().transpose(0, 2, 1)
                generator = np.tensordot(1j * np.pi * gate.turns, projectors, 1).ravel()
                slopes[gate.symbol, offset : offset + len(generator)] = generator
        self.slopes = sparse.csr_array(2 * slopes)

    def states(self, values: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """ψ (row, amplitude), and a function from ∂f/∂ψ* to ∂f/∂values (row, symbol).

        f must not depend on a state's global phase. The function uses up ψ and its argument.
        """
        steps, constants = self.program.steps, self.program.constants
        table, parts = (
            self.program.table("x", values),
            np.empty((len(values), 2, 1 << self.n_qubits)),
        )
        tables, work = (table, table[:0], table[:0], constants), len(steps) * parts[0].size
        in_parallel(
            lambda rows: fill_states(steps, tables, rows.start, parts[rows]), len(parts), work
        )
        states = parts[:, 0] + 1j * parts[:, 1]

        def pull_back(pulls: np.ndarray) -> np.ndarray:
            sums = np.zeros_like(table)
            in_parallel(
                lambda rows: _run_back(
                    steps, table[rows], constants, states[rows], pulls[rows], sums[rows]
                ),
                len(parts),
                3 * work,
            )
            return (self.slopes @ sums.T).real.T

        return states, pull_back
