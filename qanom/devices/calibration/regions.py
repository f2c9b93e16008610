"""Many good, connected qubits of a chip: a line of them, or a compact patch."""

from __future__ import annotations

from typing import Any

import numpy as np

# Relative to the best line's loss. A closer one would take HiGHS much longer to prove.
_GAP = 0.05
_MOST_ROUNDS = 200


def best_line(loss: np.ndarray, coupling: np.ndarray, pinned: np.ndarray, length: int) -> list[int]:
    """Qubits in order along the line of least loss that holds the pinned ones, or none.

    It is an integer program: `length` qubits, one coupler fewer, and at most two at a qubit. That
    is a line and some rings, and each ring that turns up is forbidden. `coupling` (qubit, qubit)
    and `loss` (qubit) are infinite for what cannot be used.
    """
    import networkx as nx
    from scipy.optimize import Bounds, LinearConstraint, milp

    graph = nx.from_numpy_array(np.isfinite(coupling)).subgraph(np.flatnonzero(np.isfinite(loss)))
    nodes, edges = list(graph), list(graph.edges)
    if max(map(len, nx.connected_components(graph)), default=0) < length:
        return []
    ends = abs(nx.incidence_matrix(graph, nodes, edges).toarray())
    qubit, coupler = np.split(np.eye(len(nodes) + len(edges)), [len(nodes)])
    constraints = [
        LinearConstraint([qubit.sum(axis=0), coupler.sum(axis=0)], *[[length, length - 1]] * 2),
        LinearConstraint(ends @ coupler - 2 * qubit, ub=0),
        LinearConstraint(coupler[ends.nonzero()[1]] - qubit[ends.nonzero()[0]], ub=0),
    ]

    def forbid(ring: Any) -> None:
        within = np.isin(nodes, list(ring))
        excess = (within @ ends == 2) @ coupler - within @ qubit
        constraints.append(LinearConstraint(excess + qubit[within], ub=0))

    for ring in nx.chordless_cycles(graph, 4):
        forbid(ring)
    # The small slope breaks ties between equal qubits, where a chip has no metrics.
    costs = np.r_[loss[nodes], [coupling[edge] for edge in edges]] + 1e-9 * np.arange(len(qubit.T))
    bounds = Bounds(pinned[nodes] @ qubit, 1)
    for _ in range(_MOST_ROUNDS):
        options = {"mip_rel_gap": _GAP}
        found = milp(costs, integrality=1, bounds=bounds, constraints=constraints, options=options)
        if found.x is None:
            break
        chosen = nx.Graph([edges[number] for number in np.flatnonzero(coupler @ found.x > 0.5)])
        if not (rings := nx.cycle_basis(chosen)):
            start = min(node for node in chosen if chosen.degree[node] == 1)
            return list(nx.dfs_preorder_nodes(chosen, start))
        for ring in rings:
            forbid(ring)
    return []


def best_patch(loss: np.ndarray, coupling: np.ndarray, pinned: np.ndarray, size: int) -> list[int]:
    """Connected qubits of low loss, or none. It grows a patch greedily from every qubit."""
    links = np.where(np.isfinite(loss), coupling, np.inf)
    best: tuple[float, list[int]] = np.inf, []
    loss = loss - pinned * (1 + np.where(np.isfinite(loss), loss, 0).sum())
    for start in np.flatnonzero(np.isfinite(loss)):
        patch, total, cheapest = [int(start)], loss[start], links[start].copy()
        while len(patch) < size and np.isfinite(total):
            cheapest[patch] = np.inf
            patch.append(int(np.argmin(cheapest + loss)))
            total += (cheapest + loss)[patch[-1]]
            cheapest = np.minimum(cheapest, links[patch[-1]])
        best = min(best, (total, patch)) if np.isfinite(total) else best
    return best[1]
