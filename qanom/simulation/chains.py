"""Lays a circuit out on a chain of sites, and tells what bonds its matrix product state needs.

A gate on several qubits is a sum of products of one-qubit operators, and multiplies the bonds
between them by its number of terms. So the bonds follow from the gates alone, before any work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from qanom.records import Gate, GateList

# For each slot, its symbols' values: (row, symbol).
Values = Mapping[str, np.ndarray]

# An operator on one qubit has four coefficients, so as many trials show all that it can be.
_TRIALS = 4
_LARGEST_BOND = 2**62


def matrices(gate: Gate, values: Values) -> np.ndarray:
    """(row or 1, out, in)."""
    if not gate.slot:
        return gate.parts.sum(axis=0)[None]
    phases = np.exp(1j * np.pi * values[gate.slot][:, gate.symbol, None] * gate.turns)
    return np.einsum("rk,kij->rij", phases, gate.parts)


def is_diagonal(gate: Gate) -> bool:
    return not (gate.parts * (1 - np.eye(gate.parts.shape[1]))).any()


@dataclass(eq=False)
class Layer:
    """Gates that follow each other on the same few qubits, and act as one."""

    qubits: tuple[int, ...]
    gates: list[Gate] = field(default_factory=list)

    @property
    def is_diagonal(self) -> bool:
        return all(map(is_diagonal, self.gates))

    def operator(self, values: Values, qubits: Sequence[int]) -> np.ndarray:
        """(row or 1, then out and in as one axis for each of those qubits)."""
        width, product = len(qubits), None
        for gate in self.gates:
            idle = [qubit for qubit in qubits if qubit not in gate.qubits]
            whole = matrices(gate, values)
            whole = np.kron(whole, np.eye(1 << len(idle))) if idle else whole
            axes = [1 + [*gate.qubits, *idle].index(qubit) for qubit in qubits]
            whole = whole.reshape(-1, *[2] * 2 * width).transpose(0, *axes, *np.add(axes, width))
            whole = whole.reshape(-1, 1 << width, 1 << width)
            product = whole if product is None else whole @ product
        assert product is not None
        by_qubit = np.arange(1, 2 * width + 1).reshape(2, width).T.ravel()
        return (
            product.reshape(-1, *[2] * 2 * width).transpose(0, *by_qubit).reshape(-1, *[4] * width)
        )

    @cached_property
    def spans(self) -> dict[int, np.ndarray]:
        """For each qubit, an orthonormal basis (term, 4) of all that the layer can do to it."""
        rng, most = np.random.default_rng(0), 1 + max(gate.symbol for gate in self.gates)
        trials = self.operator(defaultdict(lambda: rng.random((_TRIALS, most))), self.qubits)
        spans = {}
        for axis, qubit in enumerate(self.qubits, 1):
            _, weights, basis = np.linalg.svd(np.moveaxis(trials, axis, -1).reshape(-1, 4), False)
            spans[qubit] = basis[weights > 1e-12 * weights[0]]
        return spans


@dataclass(frozen=True, eq=False)
class Chain:
    """`layers` make the state, and `tails` are each qubit's last gates, which a setting chooses."""

    qubit_of_site: Sequence[int]
    layers: Sequence[Layer]
    tails: Sequence[Sequence[Gate]]

    @cached_property
    def site_of_qubit(self) -> list[int]:
        return np.argsort(self.qubit_of_site).tolist()

    def carrier(self, layer: Layer) -> tuple[list[int], int]:
        """A layer's qubits along the chain, and which of them takes the coefficients."""
        qubits = sorted(layer.qubits, key=self.site_of_qubit.__getitem__)
        first, last = (len(layer.spans[qubits[end]]) for end in (0, -1))
        return qubits, 1 if len(qubits) == 3 or first <= last else 0

    @cached_property
    def _bonds(self) -> tuple[list[int], int]:
        bonds, largest = [1] * (len(self.qubit_of_site) + 1), 1
        for layer in self.layers:
            if len(layer.qubits) == 1:
                continue
            qubits, carrier = self.carrier(layer)
            sites = [self.site_of_qubit[qubit] for qubit in qubits]
            for cut in range(sites[0] + 1, sites[-1] + 1):
                bonds[cut] *= len(layer.spans[qubits[0 if cut <= sites[carrier] else -1]])
            for cut in range(sites[0] + 1, sites[-1] + 1):
                bonds[cut] = min(bonds[cut], 2 * bonds[cut - 1])
            for cut in range(sites[-1], sites[0], -1):
                bonds[cut] = min(bonds[cut], 2 * bonds[cut + 1])
            if (largest := max(largest, *bonds[sites[0] : sites[-1] + 1])) > _LARGEST_BOND:
                break
        return bonds, largest

    @property
    def bonds(self) -> list[int]:
        """Those of the exact state, before each site and after the last."""
        return self._bonds[0]

    @property
    def largest_bond(self) -> int:
        """At any time, without truncation."""
        return self._bonds[1]

    @property
    def slots(self) -> set[str]:
        """Those that the state before the tails depends on."""
        return {gate.slot for layer in self.layers for gate in layer.gates}


@lru_cache(maxsize=32)
def chain_of(lowered: GateList) -> Chain:
    """With the qubits in their own order, or in one that brings coupled qubits closer."""
    n_qubits, (gates, tails) = lowered.n_qubits, _without_tails(lowered)
    layers = _fused(gates)
    pairs = [(layer.qubits[0], other) for layer in layers for other in layer.qubits[1:]]
    chains = [Chain(range(n_qubits), layers, tails)]
    if any(abs(a - b) > 1 for a, b in pairs):
        from scipy.sparse import csgraph, csr_array

        graph = csr_array((np.ones(len(pairs)), np.transpose(pairs)), (n_qubits, n_qubits))
        chains.append(Chain(csgraph.reverse_cuthill_mckee(graph).tolist(), layers, tails))
    return min(chains, key=lambda chain: chain.largest_bond)


def _without_tails(lowered: GateList) -> tuple[list[Gate], list[list[Gate]]]:
    gates, tails = [], [list[Gate]() for _ in range(lowered.n_qubits)]
    open_ended = set(range(lowered.n_qubits))
    for gate in reversed(lowered.gates):
        if len(gate.qubits) == 1 and gate.slot in ("u", "") and gate.qubits[0] in open_ended:
            tails[gate.qubits[0]].insert(0, gate)
        else:
            open_ended -= {*gate.qubits}
            gates.append(gate)
    return gates[::-1], tails


def _fused(gates: Sequence[Gate]) -> list[Layer]:
    """A gate joins the latest layer on just its qubits, if it can be moved back to there."""
    layers: list[Layer] = []
    on: defaultdict[int, list[Layer]] = defaultdict(list)

    def host_of(gate: Gate) -> Layer | None:
        own, diagonal, found = set(gate.qubits), is_diagonal(gate), []
        for qubit in gate.qubits:
            for layer in reversed(on[qubit]):
                if set(layer.qubits) == own:
                    found.append(layer)
                    break
                if not (diagonal and len(own) > 1 and layer.is_diagonal):
                    break
        return found[0] if len(found) == len(own) and len(set(found)) == 1 else None

    for gate in gates:
        host = host_of(gate)
        if host is None and len(gate.qubits) > 1:
            host = _reopened(gate, layers, on)
        if host is None:
            layers.append(host := Layer(gate.qubits))
            for qubit in gate.qubits:
                on[qubit].append(host)
        host.gates.append(gate)
    return layers


def _reopened(gate: Gate, layers: list[Layer], on: Mapping[int, list[Layer]]) -> Layer | None:
    """The layer on the gate's qubits that only one-qubit gates follow. It takes those in."""
    between = [on[q][-1] for q in gate.qubits if on[q] and len(on[q][-1].qubits) == 1]
    earlier = [[layer for layer in on[q][-2:] if layer not in between] for q in gate.qubits]
    hosts = {each[-1] if each else None for each in earlier}
    if len(hosts) > 1 or (host := hosts.pop()) is None or set(host.qubits) != set(gate.qubits):
        return None
    for layer in between:
        host.gates += layer.gates
        layers.remove(on[layer.qubits[0]].pop())
    return host
