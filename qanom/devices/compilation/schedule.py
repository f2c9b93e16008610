"""Orders gates in time: those that commute side by side, and native ones in moments of a kind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import cirq
import numpy as np

from qanom.devices.calibration.placement import Workload

_DIAGONAL = cirq.ZPowGate, cirq.ZZPowGate, cirq.CZPowGate


def side_by_side(operations: Sequence[cirq.Operation]) -> list[cirq.Operation]:
    """Reorders commuting gates if that lowers the depth. Those along a line then take two steps.

    Diagonal gates between the same two rounds of other gates commute. They are ordered by an edge
    colouring, which is reversed in every second layer to keep the light cones narrow.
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
    """The depth in two-qubit gates. Building a circuit to count its moments takes longer."""
    depth: defaultdict[cirq.Qid, int] = defaultdict(int)
    for op in operations:
        if len(op.qubits) == 2:
            depth |= dict.fromkeys(op.qubits, 1 + max(depth[qubit] for qubit in op.qubits))
    return max(depth.values(), default=0)


def is_virtual(op: cirq.Operation) -> bool:
    """A Z rotation only shifts the phase of later pulses: it takes no time and adds no error."""
    pulseless = isinstance(op.gate, cirq.PhasedXZGate) and op.gate.x_exponent == 0
    return pulseless or isinstance(op.gate, cirq.ZPowGate)


def schedule(operations: Iterable[cirq.Operation]) -> cirq.Circuit:
    """Two-qubit gates as early as they can run, and one-qubit gates just before they are due."""
    entanglers: defaultdict[int, list[cirq.Operation]] = defaultdict(list)
    before: defaultdict[int, list[list[cirq.Operation]]] = defaultdict(list)
    waiting: defaultdict[cirq.Qid, list[cirq.Operation]] = defaultdict(list)
    free_from: Counter[cirq.Qid] = Counter()
    for op in operations:
        if len(op.qubits) == 1:
            waiting[op.qubits[0]].append(op)
            continue
        layer = max(free_from[qubit] for qubit in op.qubits)
        entanglers[layer].append(op)
        for qubit in op.qubits:
            before[layer].append(waiting.pop(qubit, []))
            free_from[qubit] = layer + 1
    moments = []
    for layer in range(len(entanglers)):
        moments += [*_pulse_moments(before[layer]), cirq.Moment(entanglers[layer])]
    return cirq.Circuit.from_moments(*moments, *_pulse_moments(list(waiting.values())))


def _pulse_moments(runs: list[list[cirq.Operation]]) -> list[cirq.Moment]:
    """Each qubit's run of gates, with its Z rotations slipped between shared layers of pulses."""
    moments = []
    while runs := [run for run in runs if run]:
        ready = [run for run in runs if is_virtual(run[0])] or runs
        moments.append(cirq.Moment([run.pop(0) for run in ready]))
    return moments


def workload_of(circuit: cirq.Circuit, n_sites: int, measured: Sequence[int]) -> Workload:
    pulses = np.zeros(n_sites)
    idle = {1: np.zeros(n_sites), 2: np.zeros(n_sites)}
    entanglers: Counter[tuple[int, int]] = Counter()
    for moment in physical_moments(circuit):
        width = len(moment.operations[0].qubits)
        idle[width] += 1
        for op in moment:
            sites = sorted(qubit.x for qubit in op.qubits)  # type: ignore[attr-defined]
            idle[width][sites] -= 1
            if width == 1:
                pulses[sites] += 1
            else:
                entanglers[sites[0], sites[1]] += 1
    return Workload(pulses, idle[1], idle[2], entanglers, measured)


def physical_moments(circuit: cirq.Circuit) -> list[cirq.Moment]:
    return [moment for moment in circuit if not all(map(is_virtual, moment))]
