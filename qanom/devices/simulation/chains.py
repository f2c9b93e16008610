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
    """The gate's unitary for each row of values: (row or 1, out, in)."""
    if not gate.slot:
        return gate.parts.sum(axis=0)[None]
    phases = np.exp(1j * np.pi * values[gate.slot][:, gate.symbol, None] * gate.turns)
    return np.einsum("rk,kij->rij", phases, gate.parts)


def is_diagonal(gate: Gate) -> bool:
    return not (gate.parts * (1 - np.eye(gate.parts.shape[1]))).any()


@dataclass(eq=False)
class GateGroup:
    """Gates that follow each other on the same few qubits, and act as one."""

    qubits: tuple[int, ...]
    gates: list[Gate] = field(default_factory=list)

    @property
    def is_diagonal(self) -> bool:
        return all(map(is_diagonal, self.gates))

    def operator(self, values: Values, qubits: Sequence[int]) -> np.ndarray:
        """Its unitary, with one axis (out, in) for each of those qubits: (row or 1, 4, ...)."""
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
        """For each qubit, an orthonormal basis (term, 4) of the operators that act on it."""
        rng, most = np.random.default_rng(0), 1 + max(gate.symbol for gate in self.gates)
        trials = self.operator(defaultdict(lambda: rng.random((_TRIALS, most))), self.qubits)
        spans = {}
        for axis, qubit in enumerate(self.qubits, 1):
            _, weights, basis = np.linalg.svd(np.moveaxis(trials, axis, -1).reshape(-1, 4), False)
            spans[qubit] = basis[weights > 1e-12 * weights[0]]
        return spans


@dataclass(frozen=True, eq=False)
class Chain:
    """A circuit laid out for a matrix product state.

    `groups` prepare the state. `tails` are each qubit's last gates, which choose its basis.
    """

    qubit_of_site: Sequence[int]
    groups: Sequence[GateGroup]
    tails: Sequence[Sequence[Gate]]

    @cached_property
    def site_of_qubit(self) -> list[int]:
        return np.argsort(self.qubit_of_site).tolist()

    def carrier(self, group: GateGroup) -> tuple[list[int], int]:
        """A group's qubits along the chain, and which one's tensor holds the group's values."""
        qubits = sorted(group.qubits, key=self.site_of_qubit.__getitem__)
        first, last = (len(group.spans[qubits[end]]) for end in (0, -1))
        return qubits, 1 if len(qubits) == 3 or first <= last else 0

    @cached_property
    def _bonds(self) -> tuple[list[int], int]:
        bonds, largest = [1] * (len(self.qubit_of_site) + 1), 1
        for group in self.groups:
            if len(group.qubits) == 1:
                continue
            qubits, carrier = self.carrier(group)
            sites = [self.site_of_qubit[qubit] for qubit in qubits]
            for cut in range(sites[0] + 1, sites[-1] + 1):
                bonds[cut] *= len(group.spans[qubits[0 if cut <= sites[carrier] else -1]])
            for cut in range(sites[0] + 1, sites[-1] + 1):
                bonds[cut] = min(bonds[cut], 2 * bonds[cut - 1])
            for cut in range(sites[-1], sites[0], -1):
                bonds[cut] = min(bonds[cut], 2 * bonds[cut + 1])
            if (largest := max(largest, *bonds[sites[0] : sites[-1] + 1])) > _LARGEST_BOND:
                break
        return bonds, largest

    @property
    def bonds(self) -> list[int]:
        """The bond dimensions of the exact state, before each site and after the last."""
        return self._bonds[0]

    @property
    def largest_bond(self) -> int:
        """The largest bond dimension at any time, without truncation."""
        return self._bonds[1]

    @property
    def slots(self) -> set[str]:
        """The kinds of symbol that the state before the tails depends on."""
        return {gate.slot for group in self.groups for gate in group.gates}


@lru_cache(maxsize=32)
def chain_of(lowered: GateList) -> Chain:
    """With the qubits in their own order, or in one that brings coupled qubits closer."""
    n_qubits, (gates, tails) = lowered.n_qubits, _without_tails(lowered)
    groups = _fused(gates)
    pairs = [(group.qubits[0], other) for group in groups for other in group.qubits[1:]]
    chains = [Chain(range(n_qubits), groups, tails)]
    if any(abs(a - b) > 1 for a, b in pairs):
        from scipy.sparse import csgraph, csr_array

        graph = csr_array((np.ones(len(pairs)), np.transpose(pairs)), (n_qubits, n_qubits))
        chains.append(Chain(csgraph.reverse_cuthill_mckee(graph).tolist(), groups, tails))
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


def _fused(gates: Sequence[Gate]) -> list[GateGroup]:
    """A gate joins the latest group on just its qubits, if it can be moved back to there."""
    groups: list[GateGroup] = []
    on: defaultdict[int, list[GateGroup]] = defaultdict(list)

    def host_of(gate: Gate) -> GateGroup | None:
        own, diagonal, found = set(gate.qubits), is_diagonal(gate), []
        for qubit in gate.qubits:
            for group in reversed(on[qubit]):
                if set(group.qubits) == own:
                    found.append(group)
                    break
                if not (diagonal and len(own) > 1 and group.is_diagonal):
                    break
        return found[0] if len(found) == len(own) and len(set(found)) == 1 else None

    for gate in gates:
        host = host_of(gate)
        if host is None and len(gate.qubits) > 1:
            host = _reopened(gate, groups, on)
        if host is None:
            groups.append(host := GateGroup(gate.qubits))
            for qubit in gate.qubits:
                on[qubit].append(host)
        host.gates.append(gate)
    return groups


def _reopened(
    gate: Gate, groups: list[GateGroup], on: Mapping[int, list[GateGroup]]
) -> GateGroup | None:
    """A group on the gate's qubits that only one-qubit gates follow, with those absorbed."""
    between = [on[q][-1] for q in gate.qubits if on[q] and len(on[q][-1].qubits) == 1]
    earlier = [[group for group in on[q][-2:] if group not in between] for q in gate.qubits]
    hosts = {each[-1] if each else None for each in earlier}
    if len(hosts) > 1 or (host := hosts.pop()) is None or set(host.qubits) != set(gate.qubits):
        return None
    for group in between:
        host.gates += group.gates
        groups.remove(on[group.qubits[0]].pop())
    return host
