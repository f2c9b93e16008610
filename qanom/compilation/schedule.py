"""Puts native gates into moments of one kind each, and counts what every site has to do."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import cirq
import numpy as np

from qanom.calibration.placement import Workload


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
        moments += [*_side_by_side(before[layer]), cirq.Moment(entanglers[layer])]
    return cirq.Circuit.from_moments(*moments, *_side_by_side(list(waiting.values())))


def _side_by_side(runs: list[list[cirq.Operation]]) -> list[cirq.Moment]:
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
