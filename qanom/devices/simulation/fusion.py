"""Fuses gates into the few steps that the compiled interpreter runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qanom.core.native import in_parallel
from qanom.devices.simulation.chains import is_diagonal, matrices
from qanom.devices.simulation.interpreter import HADAMARDS, MATRIX, PHASES, fill_states
from qanom.records import Gate

# The constant gates' table comes last, and has one row.
SLOTS = ("x", "y", "u", "")

_HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


@dataclass
class _FusedGates:
    kind: int
    slot: str
    gates: list[Gate]
    qubits: set[int]

    def phase_coefficients(self, n_qubits: int) -> np.ndarray:
        """The phase of basis state s as Σ_{k ≤ b} c[b, k] s_b s_k, over bits from the lowest.

        Row i holds symbol i's share of the packed triangle c. The last row is the constant.
        """
        shares = np.zeros((max(gate.symbol for gate in self.gates) + 2, n_qubits, n_qubits))
        for gate in self.gates:
            diagonals = np.diagonal(gate.parts, axis1=1, axis2=2)
            slopes = np.pi * gate.turns[np.argmax(abs(diagonals), axis=0)]
            bits = [n_qubits - 1 - qubit for qubit in gate.qubits]
            for row, phase in ((gate.symbol, slopes), (-1, np.angle(diagonals.sum(0)))):
                shares[row, bits[-1], bits[-1]] += phase[1] - phase[0]
                if len(bits) == 2:
                    shares[row, bits[0], bits[0]] += phase[2] - phase[0]
                    shares[row, max(bits), min(bits)] += phase[3] - phase[2] - phase[1] + phase[0]
        return shares[(slice(None), *np.tril_indices(n_qubits))]


def _kind(gate: Gate) -> int:
    if gate.parts.shape == (1, 2, 2) and abs(gate.parts[0] - _HADAMARD).max() < 1e-15:
        return HADAMARDS
    return PHASES if is_diagonal(gate) and len(gate.qubits) <= 2 else MATRIX


def _fuse(gates: Sequence[Gate]) -> list[_FusedGates]:
    """Each gate joins the latest step of its kind that it can be moved back to."""
    steps: list[_FusedGates] = []
    for gate in gates:
        kind, host = _kind(gate), None
        for step in reversed(steps if kind != MATRIX else []):
            commutes = step.qubits.isdisjoint(gate.qubits) or kind == step.kind == PHASES
            if not commutes:
                break
            if step.kind == kind and step.slot == gate.slot:
                host = step
                break
        if host is None:
            steps.append(host := _FusedGates(kind, gate.slot, [], set()))
        host.gates.append(gate)
        host.qubits.update(gate.qubits)
    return steps


def _phase_table(slopes: Any, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    # A sparse product adds in a fixed order. BLAS would give last bits that depend on the batch.
    return np.exp(1j * ((slopes @ values[:, : slopes.shape[1]].T).T + offsets))


def _matrix_table(gate: Gate, values: np.ndarray) -> np.ndarray:
    if not len(values):  # a slot that the job does not use
        return np.empty((0, gate.parts[0].size), complex)
    return matrices(gate, {gate.slot: values}).reshape(len(values), -1)


class StepTable:
    """Steps for the interpreter, and the tables of numbers that they read.

    A step is (kind, slot, offset into the slot's table, three arguments). The arguments are a bit
    mask for Hadamards, and the gate's bits, padded with -1, for a matrix.
    """

    def __init__(self, gates: Sequence[Gate], n_qubits: int) -> None:
        self._columns: dict[str, list[Callable[..., np.ndarray]]] = {slot: [] for slot in SLOTS}
        self.widths = dict.fromkeys(SLOTS, 0)
        self._offsets: dict[tuple[str, bytes], int] = {}
        self.n_qubits, self.fused = n_qubits, _fuse(gates)
        rows = [self._encode(step, n_qubits) for step in self.fused]
        self.steps = np.array(rows, np.int64).reshape(-1, 6)
        self._constants = self._table("", np.zeros((1, 1)))

    def _encode(self, step: _FusedGates, n_qubits: int) -> list[int]:
        head = [step.kind, SLOTS.index(step.slot)]
        bits = [n_qubits - 1 - qubit for gate in step.gates for qubit in gate.qubits]
        if step.kind == HADAMARDS:
            return [*head, 0, sum(1 << bit for bit in bits), 0, 0]
        if step.kind == MATRIX:
            column = partial(_matrix_table, step.gates[0])
            offset = self._add_column(step.slot, column, 4 ** len(bits))
            return [*head, offset, *[*bits, -1, -1][:3]]
        shares = step.phase_coefficients(n_qubits)
        key = step.slot, shares.tobytes()
        # Repeated layers get one offset, so the interpreter builds their diagonal once.
        if key not in self._offsets:
            from scipy.sparse import csr_array

            column = partial(_phase_table, csr_array(shares[:-1].T), shares[-1])
            self._offsets[key] = self._add_column(step.slot, column, shares.shape[1])
        return [*head, self._offsets[key], 0, 0, 0]

    def _add_column(self, slot: str, column: Callable[..., np.ndarray], width: int) -> int:
        self._columns[slot].append(column)
        self.widths[slot] += width
        return self.widths[slot] - width

    def tables(self, *values: np.ndarray) -> tuple[np.ndarray, ...]:
        """The numbers that the steps read, for the rows of the first slots' symbol values."""
        unused = [values[0][:0]] * (len(SLOTS) - 1 - len(values))
        return (*map(self._table, SLOTS, [*values, *unused]), self._constants)

    def states(self, tables: tuple[np.ndarray, ...]) -> np.ndarray:
        """For each row of the first table: (row, real or imaginary, amplitude)."""
        result = np.empty((len(tables[0]), 2, 1 << self.n_qubits))
        in_parallel(
            lambda part: fill_states(self.steps, tables, part.start, result[part]),
            len(result),
            result.shape[2] * self.n_qubits * len(self.steps),
        )
        return result

    def _table(self, slot: str, values: np.ndarray) -> np.ndarray:
        columns = [column(values) for column in self._columns[slot]]
        return np.ascontiguousarray(np.hstack([np.empty((len(values), 0), complex), *columns]))
