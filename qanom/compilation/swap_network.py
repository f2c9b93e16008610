"""Brings every pair of a layer of ZZ rotations together on a line, by odd-even swaps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import cirq
import networkx as nx

Layer = dict[frozenset[int], Any]


@dataclass
class _Step:
    sites: tuple[int, int]
    turn: Any
    swaps: bool


def through_swap_networks(
    operations: list[cirq.Operation], n_qubits: int
) -> tuple[list[cirq.Operation], list[int]]:
    """The gates on sites, and the site on which each qubit ends.

    Each group of qubits that ZZ rotations connect is one line. Other gates follow their qubits.
    """
    joined = nx.Graph([_indices(op) for op in operations if isinstance(op.gate, cirq.ZZPowGate)])
    lines = sorted(map(sorted, nx.connected_components(joined)))
    held, routed = list(range(n_qubits)), []
    for others, layer in _stages(operations):
        for op in others:
            routed.append(op.with_qubits(*(cirq.LineQubit(held.index(q)) for q in _indices(op))))
        for line in lines:
            on_line = {pair: turn for pair, turn in layer.items() if pair <= set(line)}
            for step in _network(on_line, line, held):
                routed += _gates(step)
                if step.swaps:
                    _swap(held, step.sites)
    return routed, [held.index(qubit) for qubit in range(n_qubits)]


def _indices(op: cirq.Operation) -> list[int]:
    return [qubit.x for qubit in op.qubits]  # type: ignore[attr-defined]


def _stages(operations: list[cirq.Operation]) -> Iterator[tuple[list[cirq.Operation], Layer]]:
    """Alternates other gates with as many commuting ZZ rotations as can run together."""
    while operations:
        others, later = [], []
        layer: Layer = {}
        entangled: set[int] = set()
        blocked: set[int] = set()
        for op in operations:
            qubits = frozenset(_indices(op))
            if qubits & blocked:
                waits = True
            elif isinstance(op.gate, cirq.ZZPowGate):
                waits, layer[qubits] = False, layer.get(qubits, 0) + op.gate.exponent
                entangled |= qubits
            elif not (waits := bool(qubits & entangled) and not isinstance(op.gate, cirq.ZPowGate)):
                others.append(op)
            if waits:
                later.append(op)
                blocked |= qubits
        yield others, layer
        operations = later


def _network(layer: Layer, line: list[int], held: list[int]) -> list[_Step]:
    pending, held, steps = dict(layer), list(held), []
    couplers = list(pairwise(line))
    neighbours = {frozenset((held[a], held[b])) for a, b in couplers}
    for sweep in count():
        if not pending:
            break
        # Any starting order meets every pair, so the first sweep need not swap.
        swaps = sweep > 0 and not neighbours.issuperset(layer)
        for a, b in couplers[sweep % 2 :: 2]:
            steps.append(_Step((a, b), pending.pop(frozenset((held[a], held[b])), None), swaps))
            if swaps:
                _swap(held, (a, b))
    used_later: set[int] = set()
    for step in reversed(steps):
        step.swaps &= not used_later.isdisjoint(step.sites)
        if step.swaps or step.turn is not None:
            used_later.update(step.sites)
    return steps


def _swap(held: list[int], sites: tuple[int, int]) -> None:
    a, b = sites
    held[a], held[b] = held[b], held[a]


def _gates(step: _Step) -> list[cirq.Operation]:
    a, b = map(cirq.LineQubit, step.sites)
    if step.turn is None:
        return [cirq.SWAP(a, b)] if step.swaps else []
    if not step.swaps:
        return [cirq.ZZ(a, b) ** step.turn]
    # The rotation's second CNOT cancels the swap's first.
    return [cirq.CNOT(a, b), cirq.Z(b) ** step.turn, cirq.CNOT(b, a), cirq.CNOT(a, b)]
