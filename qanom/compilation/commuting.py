"""Reorders gates that commute, so that those on a line run in two steps and not one by one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import cirq

_DIAGONAL = cirq.ZPowGate, cirq.ZZPowGate, cirq.CZPowGate


def side_by_side(operations: Sequence[cirq.Operation]) -> list[cirq.Operation]:
    """The same unitary. The order is kept unless another takes fewer steps of two-qubit gates.

    Diagonal gates between the same two rounds of other gates commute. They run by the colours of
    their couplers, and every second such layer in reverse, which keeps the light cones narrow.
    """
    colour_of: dict[frozenset[cirq.Qid], int] = {}
    taken: defaultdict[cirq.Qid, set[int]] = defaultdict(set)
    # Each qubit's latest (layer, step in it). Odd layers hold the diagonal gates.
    reached: defaultdict[cirq.Qid, tuple[int, float]] = defaultdict(lambda: (0, 0))
    places = []
    for op in operations:
        place = max(reached[qubit] for qubit in op.qubits)
        if not isinstance(op.gate, _DIAGONAL):
            place = place[0] + place[0] % 2, 0
        elif len(op.qubits) == 2:
            if (pair := frozenset(op.qubits)) not in colour_of:
                used = set().union(*(taken[qubit] for qubit in pair))
                colour_of[pair] = next(colour for colour in count() if colour not in used)
                for qubit in pair:
                    taken[qubit].add(colour_of[pair])
            layer = place[0] | 1
            place = layer, colour_of[pair] * (-1) ** (layer // 2)
        places.append(place)
        reached |= {qubit: max(reached[qubit], place) for qubit in op.qubits}
    order = sorted(range(len(operations)), key=places.__getitem__)
    return min(list(operations), [operations[number] for number in order], key=_steps)


def _steps(operations: list[cirq.Operation]) -> int:
    return len(cirq.Circuit(op for op in operations if len(op.qubits) == 2))
