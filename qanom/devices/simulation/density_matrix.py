"""Outcome probabilities of a noisy symbolic circuit, for many values of its symbols at once.

A density matrix is held as its 4ⁿ real Pauli coefficients, on which a channel is a real matrix.
All that happens to a pair of qubits between its meetings with others is fused into one 16 × 16
matrix. What follows a qubit's last two-qubit gate is fused with its measurement, so that the
settings of one point share the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qanom.core.native import slices

if TYPE_CHECKING:
    import cirq

# Each further qubit costs five times the time, and a thousand trajectories are then cheaper.
MAX_QUBITS = 10

_COEFFICIENTS_AT_ONCE = 1 << 17

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_PAULI_BASES = {2: _PAULIS, 4: np.array([np.kron(a, b) for a in _PAULIS for b in _PAULIS])}
_ZERO = np.array([1.0, 0, 0, 1])
_MEASURE, _DISCARD = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]]), np.array([[1.0, 0, 0, 0]])


@dataclass
class _Product:
    """A product of factors, each A + cos(πt) B + sin(πt) C in one symbol t, or a constant A."""

    factors: list[tuple[int | None, np.ndarray]] = field(default_factory=list)

    def append(self, symbol: int | None, terms: np.ndarray) -> None:
        if self.factors and None in (symbol, self.factors[-1][0]):
            earlier_symbol, earlier = self.factors.pop()
            symbol, terms = earlier_symbol if symbol is None else symbol, terms @ earlier
        self.factors.append((symbol, terms))

    def absorb(self, other: _Product, position: int) -> None:
        """Appends a one-qubit product to this two-qubit one."""
        identity = np.eye(4)[None]
        for symbol, terms in other.factors:
            self.append(symbol, np.kron(identity, terms) if position else np.kron(terms, identity))

    def matrices(self, turns: Sequence[np.ndarray]) -> np.ndarray:
        """The product at those values: (item or 1, setting or 1, row, column)."""
        product = None
        for symbol, terms in self.factors:
            factor = terms[0][None, None]
            if symbol is not None:
                angle = np.pi * turns[symbol][..., None, None]
                factor = factor + np.cos(angle) * terms[1] + np.sin(angle) * terms[2]
            product = factor if product is None else factor @ product
        assert product is not None
        return product


class FusedCircuit:
    """A circuit of one- and two-qubit channels that ends in one measurement.

    A swept gate is a Pauli rotation whose exponent is one of `symbols`.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, symbols: Sequence[str]) -> None:
        import cirq

        self._blocks: list[tuple[tuple[cirq.Qid, ...], _Product]] = []
        self._tails = {qubit: _Product() for qubit in sorted(circuit.all_qubits())}
        latest: dict[cirq.Qid, int] = {}
        measured: list[cirq.Qid] = []
        for op in circuit.all_operations():
            if cirq.is_measurement(op):
                measured += op.qubits
            elif len(op.qubits) == 1:
                self._tails[op.qubits[0]].append(*_terms(op, symbols))
            else:
                a, b = op.qubits
                if latest.get(a, -1) != latest.get(b, -2):
                    latest[a] = latest[b] = len(self._blocks)
                    self._blocks.append((op.qubits, _Product()))
                self._extend(*self._blocks[latest[a]], op, symbols)
        for qubit, tail in self._tails.items():
            tail.append(None, (_MEASURE if qubit in measured else _DISCARD)[None])
        self._read_order = [qubit for qubit in self._tails if qubit not in measured] + measured
        self._n_outcomes = 1 << len(measured)

    def _extend(
        self,
        pair: tuple[cirq.Qid, ...],
        block: _Product,
        op: cirq.Operation,
        symbols: Sequence[str],
    ) -> None:
        for position, qubit in enumerate(pair):
            block.absorb(self._tails[qubit], position)
            self._tails[qubit] = _Product()
        symbol, terms = _terms(op, symbols)
        if op.qubits != pair:
            terms = terms.reshape(-1, 4, 4, 4, 4).transpose(0, 2, 1, 4, 3).reshape(terms.shape)
        block.append(symbol, terms)

    def probabilities(self, turns: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        """(item, setting, outcome), for symbol values that broadcast to `shape`."""
        result = np.empty((*shape, self._n_outcomes))
        size = 4 ** len(self._tails)
        for items in slices(shape[0], _COEFFICIENTS_AT_ONCE // max(size, 256)):
            own = [turn[items] if len(turn) > 1 else turn for turn in turns]
            state = self._evolve(own)
            tails = [self._tails[qubit].matrices(own) for qubit in self._read_order]
            for settings in slices(shape[1], 4 * _COEFFICIENTS_AT_ONCE // state[:, 0].size):
                state_part, *tail_parts = (
                    array[:, settings] if array.shape[1] > 1 else array for array in (state, *tails)
                )
                result[items, settings] = _read(state_part, tail_parts)
        # Rounding can leave an impossible outcome slightly below zero.
        return np.maximum(result, 0, out=result)

    def _evolve(self, turns: Sequence[np.ndarray]) -> np.ndarray:
        """Pauli coefficients (item or 1, setting or 1, 4ⁿ), with qubits in `_read_order`."""
        order, state = list(self._tails), np.ones(1)
        for _ in order:
            state = np.kron(state, _ZERO)
        state = state[None, None]
        for pair, block in self._blocks:
            moved = [*pair, *(qubit for qubit in order if qubit not in pair)]
            state = _reorder(state, order, moved)
            state = block.matrices(turns) @ state.reshape(*state.shape[:2], 16, -1)
            order = moved
        return _reorder(state, order, self._read_order)


def _reorder(state: np.ndarray, old: list[cirq.Qid], new: list[cirq.Qid]) -> np.ndarray:
    batch = state.shape[:2]
    axes = [2 + old.index(qubit) for qubit in new]
    return state.reshape(*batch, *[4] * len(old)).transpose(0, 1, *axes).reshape(*batch, -1)


def _read(state: np.ndarray, tails: Sequence[np.ndarray]) -> np.ndarray:
    """Qubit by qubit, the first axis of four coefficients becomes a last axis of outcomes."""
    for tail in tails:
        state = state.reshape(*state.shape[:2], 4, -1).swapaxes(2, 3) @ tail.swapaxes(2, 3)
    return state.reshape(*state.shape[:2], -1)


def _terms(op: cirq.Operation, symbols: Sequence[str]) -> tuple[int | None, np.ndarray]:
    import cirq

    if not cirq.is_parameterized(op):
        return None, _transfer_matrix(cirq.kraus(op))[None]
    (name,) = cirq.parameter_names(op)
    zero, half, one = (
        _transfer_matrix(cirq.kraus(cirq.resolve_parameters(op, {name: turn})))
        for turn in (0, 0.5, 1)
    )
    mean = (zero + one) / 2
    return symbols.index(name), np.stack([mean, zero - mean, half - mean])


def _transfer_matrix(kraus: Sequence[np.ndarray]) -> np.ndarray:
    """R[i, j] = Tr(Pᵢ Λ(Pⱼ)) / dimension."""
    operators, dimension = np.array(kraus)[:, None], len(kraus[0])
    paulis = _PAULI_BASES[dimension]
    images = (operators @ paulis @ operators.conj().swapaxes(2, 3)).sum(axis=0)
    return np.einsum("iab,jba->ij", paulis, images).real / dimension
