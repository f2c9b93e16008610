"""Exact gradients with respect to a circuit's symbols, from one pass back through its fused steps.

The pass undoes each step on the state ψ and on λ = ∂f/∂ψ*. Before it does, it sums their products
into a table shaped like the one that the step reads. The gradient is linear in that table.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qanom.core.native import compiled, in_parallel
from qanom.devices.simulation.fusion import StepTable
from qanom.devices.simulation.interpreter import (
    HADAMARDS,
    PHASES,
    apply_to_one,
    apply_to_several,
    build_diagonal,
    hadamards,
    places,
)
from qanom.devices.simulation.simulator import as_complex
from qanom.records import GateList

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
    place = places(bits)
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
                hadamards(state, step[3])
                hadamards(pull, step[3])
            elif kind == PHASES:
                build_diagonal(diagonal, numbers, offset)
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
                    apply_to_one(state, inverse, 0, bits[0])
                    apply_to_one(pull, inverse, 0, bits[0])
                else:
                    if symbolic:
                        _sum_products(state, pull, bits, sums[row, offset:])
                    apply_to_several(state, inverse, 0, bits)
                    apply_to_several(pull, inverse, 0, bits)


class Adjoint:
    """The adjoint method: a gradient costs three simulations, however many symbols there are."""

    def __init__(self, lowered: GateList, n_symbols: int) -> None:
        self.n_qubits = lowered.n_qubits
        self.program = StepTable(lowered.gates, self.n_qubits)
        slopes = np.zeros((n_symbols, self.program.widths["x"]), complex)
        for step, offset in zip(self.program.fused, self.program.steps[:, 2], strict=True):
            if step.slot and step.kind == PHASES:
                shares = step.phase_coefficients(lowered.n_qubits)[:-1]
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
        steps, tables = self.program.steps, self.program.tables(values)
        table, *_, constants = tables
        states = as_complex(self.program.states(tables))

        def pull_back(pulls: np.ndarray) -> np.ndarray:
            sums = np.zeros_like(table)

            def run_back(rows: slice) -> None:
                _run_back(steps, table[rows], constants, states[rows], pulls[rows], sums[rows])

            in_parallel(run_back, len(states), 6 * len(steps) * states.shape[1])
            return (self.slopes @ sums.T).real.T

        return states, pull_back
