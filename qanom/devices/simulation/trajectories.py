"""Shots of a noisy circuit of any width, each from a trajectory of its own.

A qubit's outcome depends only on the gates in its past light cone. So a pass along the qubits
runs those, measures the qubit and forgets it. A shallow circuit on a line then has only a few
qubits alive at a time, and their state vector is all that is held. Every channel is exact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.core.native import in_parallel, slices
from qanom.devices.simulation.counters import counters_of
from qanom.devices.simulation.trajectory_loops import (
    CHANNEL,
    GROW,
    MEASURE,
    PHASE,
    run_trajectories,
)
from qanom.measurements.packed import packed_size

if TYPE_CHECKING:
    import cirq

# Beyond this many qubits alive, too few shots fit side by side in the processor's cache.
MAX_ALIVE = 12
# On each thread.
_BITS_AT_ONCE = 1 << 22


@dataclass(eq=False)
class _Event:
    """A channel, by its matrix on (out, out*, in, in*), or a Z rotation by a symbol."""

    qubits: tuple[Any, ...]
    channel: np.ndarray | None
    symbol: int
    after: list[_Event]


class LightCones:
    """A circuit of one- and two-qubit channels that ends in one measurement.

    A swept gate is a Z rotation whose exponent is one of `symbols`.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, symbols: Sequence[str]) -> None:
        import cirq

        self._latest: dict[Any, _Event] = {}
        self._waiting: defaultdict[Any, np.ndarray] = defaultdict(lambda: np.eye(4))
        column, measured = {name: number for number, name in enumerate(symbols)}, list[Any]()
        for op in circuit.all_operations():
            if cirq.is_measurement(op):
                measured += op.qubits
            elif names := cirq.parameter_names(op):
                self._flush(op.qubits[0])
                self._add(op.qubits, None, column[next(iter(names))])
            elif len(op.qubits) == 1:
                self._waiting[op.qubits[0]] = _channel(op) @ self._waiting[op.qubits[0]]
            else:
                self._add_pair(op)
        self._reads_one = {qubit: self._read(qubit) for qubit in sorted(circuit.all_qubits())}
        self._measured = measured
        self.steps, self.most_alive = min(map(self._steps, self._orders()), key=lambda s: s[1])

    def _add(self, qubits: tuple[Any, ...], channel: np.ndarray | None, symbol: int = 0) -> _Event:
        event = _Event(
            qubits, channel, symbol, [self._latest[q] for q in qubits if q in self._latest]
        )
        self._latest |= dict.fromkeys(qubits, event)
        return event

    def _add_pair(self, op: cirq.Operation) -> None:
        first, second = map(self._latest.get, op.qubits)
        event = first if first and first is second else self._add(op.qubits, np.eye(16))
        for qubit in op.qubits:
            self._flush(qubit)
        channel = _channel(op)
        if op.qubits != event.qubits:
            channel = channel.reshape([2] * 8).transpose(1, 0, 3, 2, 5, 4, 7, 6).reshape(16, 16)
        event.channel = channel @ event.channel

    def _flush(self, qubit: Any) -> None:
        """A qubit's fixed one-qubit channels join its latest channel, if nothing came between."""
        if (channel := self._waiting.pop(qubit, None)) is None:
            return
        if (event := self._latest.get(qubit)) is None or event.channel is None:
            event = self._add((qubit,), np.eye(4))
        if len(event.qubits) == 2:
            pair = channel.reshape([2] * 4), np.eye(4).reshape([2] * 4)
            ordered = pair if qubit == event.qubits[0] else pair[::-1]
            channel = np.einsum("abcd,efgh->aebfcgdh", *ordered).reshape(16, 16)
        event.channel = channel @ event.channel

    def _read(self, qubit: Any) -> np.ndarray:
        """Makes a qubit's last channels a change of basis, and gives P(read 1) in that basis."""
        chances, basis = np.linalg.eigh(self._waiting[qubit][3].reshape(2, 2).T)
        self._waiting[qubit] = np.kron(basis.conj().T, basis.T)
        self._flush(qubit)
        return chances

    def _orders(self) -> Iterator[list[Any]]:
        import networkx as nx

        graph = nx.empty_graph(self._reads_one)
        graph.add_edges_from(e.qubits for e in self._events(list(graph)) if len(e.qubits) == 2)
        yield self._measured + [qubit for qubit in graph if qubit not in self._measured]
        yield list(nx.utils.reverse_cuthill_mckee_ordering(graph))

    def _events(self, qubits: list[Any], done: set[_Event] | None = None) -> Iterator[_Event]:
        """The events in the qubits' past light cones that are not done, in causal order."""
        done, stack = set() if done is None else done, [self._latest[qubit] for qubit in qubits]
        while stack:
            if stack[-1] in done:
                stack.pop()
            elif earlier := [event for event in stack[-1].after if event not in done]:
                stack += earlier
            else:
                done.add(stack[-1])
                yield stack.pop()

    def _steps(self, order: list[Any]) -> tuple[list[tuple[int, list[int], Any]], int]:
        """The steps that measure the qubits in that order, and the most qubits alive at once.

        A step has its kind, its qubits' places among those alive, and its event or qubit.
        """
        steps, alive, most, done = list[Any](), list[Any](), 0, set[_Event]()
        for qubit in order:
            for event in self._events([qubit], done):
                for new in (each for each in event.qubits if each not in alive):
                    steps.append((GROW, [], None))
                    alive.append(new)
                kind = PHASE if event.channel is None else CHANNEL
                steps.append((kind, list(map(alive.index, event.qubits)), event))
            most = max(most, len(alive))
            steps.append((MEASURE, [alive.index(qubit)], qubit))
            alive.remove(qubit)
        return steps, most

    @property
    def work(self) -> int:
        """About the multiplications of one shot."""
        return len(self.steps) << self.most_alive

    def shots(
        self, table: np.ndarray, seeds: np.ndarray, n_shots: int, first_shot: int
    ) -> np.ndarray:
        """Packed bits (circuit, shot, byte), for rows of the symbols' values."""
        phases, counters = np.exp(1j * np.pi * table), counters_of(seeds, first_shot)
        program, width = self._program, len(self._measured)
        packed = np.empty((len(table), n_shots, packed_size(width)), np.uint8)

        def fill(own: slice) -> None:
            for part in slices(len(packed[own]), _BITS_AT_ONCE // (n_shots * width)):
                bits = np.empty((len(packed[own][part]), n_shots, width), np.uint8)
                run_trajectories(
                    *program, self.most_alive, phases[own][part], counters[own][part], bits
                )
                packed[own][part] = np.packbits(bits, axis=2)

        in_parallel(fill, len(table), n_shots * self.work)
        return packed

    @cached_property
    def _program(self) -> tuple[np.ndarray, np.ndarray]:
        """A step is (kind, two places, the start of its numbers, and their count or its bit)."""
        rows, numbers = [], list[complex]()
        bit_of = {qubit: bit for bit, qubit in enumerate(self._measured)}
        for kind, places, thing in self.steps:
            start, last = thing.symbol if kind == PHASE else len(numbers), 0
            if kind == CHANNEL:
                last = len(operators := _kraus(thing.channel))
                numbers += operators.ravel().tolist()
            elif kind == MEASURE:
                last = bit_of.get(thing, -1)
                numbers += self._reads_one[thing].tolist()
            rows.append([kind, *[*places, -1, -1][:2], start, last])
        return np.array(rows), np.array(numbers, complex)


def _channel(op: cirq.Operation) -> np.ndarray:
    try:
        return _known_channel(op.gate)
    except TypeError:  # not every channel can be hashed
        return _known_channel.__wrapped__(op.gate)


@lru_cache(1024)
def _known_channel(gate: Any) -> np.ndarray:
    import cirq

    return cirq.kraus_to_superoperator(cirq.kraus(gate))


def _kraus(channel: np.ndarray) -> np.ndarray:
    """The channel's canonical Kraus operators, the likeliest first."""
    side = round(len(channel) ** 0.5)
    choi = channel.reshape([side] * 4).swapaxes(1, 2).reshape(channel.shape)
    weights, vectors = np.linalg.eigh(choi)
    kept = np.flatnonzero(weights > 1e-10)[::-1]
    return (vectors[:, kept] * np.sqrt(weights[kept])).T.reshape(-1, side, side)
