"""Ways to lay a circuit out on sites, so that its two-qubit gates need few couplers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cirq
import networkx as nx

from qanom.compilation.swap_network import through_swap_networks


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
    network = Route(*through_swap_networks(operations, n_qubits))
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
