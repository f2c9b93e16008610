"""Ways to lay a circuit out on sites, so that its two-qubit gates need few couplers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import cirq
import networkx as nx

# The exponent of the ZZ rotation on each pair of qubits.
_Turns = dict[frozenset[int], Any]


@dataclass(frozen=True)
class Route:
    """Gates on sites, which are line qubits. Logical qubit i ends on the site `final[i]`."""

    operations: Sequence[cirq.Operation]
    final: Sequence[int]

    @property
    def n_cnots(self) -> int:
        """Roughly what its two-qubit gates cost."""
        gates = [op.gate for op in self.operations if len(op.qubits) == 2]
        return sum(3 if g == cirq.SWAP else 1 + isinstance(g, cirq.ZZPowGate) for g in gates)


def routes(operations: list[cirq.Operation], n_qubits: int, chip: nx.Graph) -> Iterator[Route]:
    """Candidates, cheapest first. The first that fits on the chip is taken."""
    direct = Route(operations, range(n_qubits))
    yield direct
    network = _through_swap_networks(operations, n_qubits)
    # Without idle swaps nothing beats it. Two registers joined pair by pair fit on a ladder.
    if not any(op.gate == cirq.SWAP for op in network.operations):
        yield network
    line = nx.path_graph(cirq.LineQubit.range(n_qubits))
    on_a_line = [_reroute(route, line) for route in (network, direct)]
    yield min(on_a_line, key=lambda route: route.n_cnots)
    if (patch := _patch(chip, n_qubits)) is not None:
        yield _reroute(direct, patch)


def route_to_own_sites(operations: Sequence[cirq.Operation], sites: nx.Graph) -> Route | None:
    """A route that ends with qubit i on site i, if the sites are coupled well enough.

    All qubits start in |0⟩, so they may start anywhere: the circuit is routed from its end.
    """
    own = range(len(sites))
    if all(sites.has_edge(*op.qubits) for op in operations if len(op.qubits) == 2):
        return Route(operations, own)
    if not nx.is_connected(sites):
        return None
    return Route(_reroute(Route(operations[::-1], own), sites).operations[::-1], own)


def _reroute(route: Route, graph: nx.Graph) -> Route:
    in_order = cirq.HardCodedInitialMapper({site: site for site in sorted(graph)})
    circuit, _, moved = cirq.RouteCQC(graph).route_circuit(
        cirq.Circuit(route.operations), initial_mapper=in_order
    )
    final = [moved[cirq.LineQubit(site)].x for site in route.final]  # type: ignore[attr-defined]
    return Route(list(circuit.all_operations()), final)


def _patch(chip: nx.Graph, n_qubits: int) -> nx.Graph | None:
    """Connected qubits as sites, for a chip that has no line long enough."""
    largest = chip.subgraph(max(nx.connected_components(chip), key=len, default=()))
    if len(largest) < n_qubits:
        return None
    nearest = list(nx.bfs_tree(chip, min(nx.center(largest))))[:n_qubits]
    site_of = dict(zip(nearest, cirq.LineQubit.range(n_qubits), strict=True))
    couplers = [(a, b) for a, b in chip.edges if a in site_of and b in site_of]
    return nx.Graph([(site_of[a], site_of[b]) for a, b in couplers])


@dataclass
class _Step:
    sites: tuple[int, int]
    turn: Any
    swaps: bool


def _through_swap_networks(operations: list[cirq.Operation], n_qubits: int) -> Route:
    """Brings every pair of a layer of ZZ rotations together on a line, by odd-even swaps.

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
    return Route(routed, [held.index(qubit) for qubit in range(n_qubits)])


def _indices(op: cirq.Operation) -> list[int]:
    return [qubit.x for qubit in op.qubits]  # type: ignore[attr-defined]


def _stages(operations: list[cirq.Operation]) -> Iterator[tuple[list[cirq.Operation], _Turns]]:
    """Alternates other gates with as many commuting ZZ rotations as can run together."""
    while operations:
        others, later = [], []
        layer: _Turns = {}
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


def _network(layer: _Turns, line: list[int], held: list[int]) -> list[_Step]:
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
