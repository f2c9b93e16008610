"""Matrix product states of one circuit, for many rows of its values at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from qanom.core.limits import MAX_SIMULATED_QUBITS, check_count, check_memory
from qanom.core.native import slices
from qanom.devices.simulation.chains import Chain, GateGroup, Values, chain_of, matrices
from qanom.errors import QanomError
from qanom.records import GateList

DEFAULT_BOND = 256
# A batch pays for each gate's call once, so it should hold hundreds of rows at any width.
_BYTES_AT_ONCE, _ROWS_AT_ONCE = 1 << 27, 400
_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


@dataclass(frozen=True)
class BondLimit:
    """The largest bond, and the weight that a state may lose by being cut to it."""

    max_bond: int = DEFAULT_BOND
    max_discarded: float = 0.0

    def __post_init__(self) -> None:
        check_count("max_bond", self.max_bond, 1, 1 << 14)
        if not 0 <= self.max_discarded <= 1:
            raise QanomError(f"max_discarded must be from 0 to 1, not {self.max_discarded!r}.")

    def check(self, lowered: GateList) -> None:
        needed = chain_of(lowered).largest_bond
        if needed > self.max_bond and not self.max_discarded:
            size = f"{needed:,}" if needed < 10**6 else f"2^{needed.bit_length() - 1} or more"
            raise QanomError(
                f"This circuit on {lowered.n_qubits} qubits needs a bond of {size} to be simulated "
                f"exactly, and --max-bond is {self.max_bond:,}. That fits "
                f"{self.max_bond.bit_length() - 1} layers of --entanglement line for one row, and "
                "about half as many for a pair. Take fewer layers or couplers, raise --max-bond, "
                "allow truncation with --max-discarded, or take at most "
                f"{MAX_SIMULATED_QUBITS} qubits on the default backend."
            )
        check_memory(4 * self.state_bytes(lowered), "That bond", "Lower --max-bond.")

    def state_bytes(self, lowered: GateList) -> int:
        chain = chain_of(lowered)
        if chain.largest_bond > self.max_bond:
            return 32 * lowered.n_qubits * (2 * self.max_bond) ** 2
        return 32 * int(np.dot(chain.bonds[:-1], chain.bonds[1:]))

    def batches(self, lowered: GateList, count: int, at_least: int = 1) -> list[slice]:
        """Cuts `count` rows into the batches whose states are built together."""
        fitting = min(_BYTES_AT_ONCE // self.state_bytes(lowered), _ROWS_AT_ONCE)
        return slices(count, min(fitting, -(-count // at_least)))


@dataclass
class MatrixProductStates:
    """`tensors[site]` is (row, left bond, bit, right bond). They are right-canonical.

    `discarded` is the weight that each row has lost to truncation.
    """

    chain: Chain
    tensors: list[np.ndarray]
    discarded: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def of(
        cls, lowered: GateList, values: Values, n_rows: int, limit: BondLimit
    ) -> MatrixProductStates:
        """The states before the chain's tails, the last one-qubit gates."""
        chain = chain_of(lowered)
        states = cls(chain, [np.eye(2, 1, dtype=complex)[None, None]] * lowered.n_qubits)
        for group in chain.groups:
            sites = [chain.site_of_qubit[qubit] for qubit in group.qubits]
            crossed = states.tensors[min(sites) : max(sites)]
            if any(tensor.shape[3] > limit.max_bond for tensor in crossed):
                states._truncate(limit)
            states._apply(group, values)
        if states.bonds.max() > limit.max_bond:
            states._truncate(limit)
        states._make_isometries()
        states.tensors = [np.broadcast_to(t, (n_rows, *t.shape[1:])) for t in states.tensors]
        return states

    @property
    def bonds(self) -> np.ndarray:
        return np.array([1] + [tensor.shape[3] for tensor in self.tensors])

    def flat(self) -> np.ndarray:
        """(row, all its tensors one after another)."""
        return np.hstack([tensor.reshape(len(tensor), -1) for tensor in self.tensors])

    def bloch_vectors(self) -> np.ndarray:
        """⟨X⟩, ⟨Y⟩ and ⟨Z⟩ after the tails, which must hold no symbol: (row, qubit, 3)."""
        left, vectors = np.ones((1, 1, 1)), []
        for tensor, turn in zip(self.tensors, tail_matrices(self.chain, {}, 1)[0], strict=True):
            rows, bond, _, right = tensor.shape
            tensor = turn @ tensor
            weighted = (left @ tensor.reshape(rows, bond, -1)).reshape(tensor.shape)
            density = np.einsum("rlbk,rlck->rbc", weighted, tensor.conj())
            vectors.append(np.einsum("rbc,pcb->rp", density, _PAULIS).real)
            left = tensor.reshape(rows, -1, right).conj().mT @ weighted.reshape(rows, -1, right)
        return np.stack(vectors, axis=1)[:, self.chain.site_of_qubit]

    def _apply(self, group: GateGroup, values: Values) -> None:
        tensors, site_of = self.tensors, self.chain.site_of_qubit
        if len(group.qubits) == 1:
            site, turn = site_of[group.qubits[0]], group.operator(values, group.qubits)
            tensors[site] = _acted_on(tensors[site], turn.reshape(-1, 1, 2, 2, 1))
            return
        factors = dict(_factors(self.chain, group, values))
        first, last, terms = min(factors), max(factors), 1
        for site in range(first, last + 1):
            passing = np.einsum("ab,ij->aijb", np.eye(terms), np.eye(2))[None]
            factor = factors.get(site, passing)
            tensors[site], terms = _acted_on(tensors[site], factor), factor.shape[4]
        # A bond never needs more than twice its neighbour's, so its tensor is handed on whole.
        for site in range(first, last):
            rows, left, _, right = tensors[site].shape
            if right > 2 * left:
                self._into_next(site, tensors[site].reshape(rows, 2 * left, right))
                tensors[site] = np.eye(2 * left).reshape(1, left, 2, 2 * left)
        for site in range(last, first, -1):
            rows, left, _, right = tensors[site].shape
            if left > 2 * right:
                self._into_previous(site, tensors[site].reshape(rows, left, 2 * right))
                tensors[site] = np.eye(2 * right).reshape(1, 2 * right, 2, right)

    def _into_next(self, site: int, matrix: np.ndarray) -> None:
        rows, left, _, right = (tensor := self.tensors[site + 1]).shape
        product = matrix @ tensor.reshape(rows, left, -1)
        self.tensors[site + 1] = product.reshape(len(product), -1, 2, right)

    def _into_previous(self, site: int, matrix: np.ndarray) -> None:
        rows, left, _, right = (tensor := self.tensors[site - 1]).shape
        product = tensor.reshape(rows, -1, right) @ matrix
        self.tensors[site - 1] = product.reshape(len(product), left, 2, -1)

    def _make_isometries(self) -> None:
        for site in reversed(range(len(self.tensors))):
            rows, left, _, right = self.tensors[site].shape
            isometry, rest = np.linalg.qr(self.tensors[site].reshape(rows, left, -1).mT)
            self.tensors[site] = isometry.mT.reshape(rows, -1, 2, right)
            if site:
                self._into_previous(site, rest.mT)

    def _truncate(self, limit: BondLimit) -> None:
        self._make_isometries()
        for site in range(len(self.tensors) - 1):
            rows, left, _, right = self.tensors[site].shape
            u, weights, v = np.linalg.svd(self.tensors[site].reshape(rows, -1, right), False)
            kept = weights[:, : limit.max_bond]
            self.discarded = self.discarded + (weights[:, limit.max_bond :] ** 2).sum(axis=1)
            kept = kept / np.linalg.norm(kept, axis=1, keepdims=True)
            self.tensors[site] = u[..., : limit.max_bond].reshape(rows, left, 2, -1)
            self._into_next(site, kept[..., None] * v[:, : limit.max_bond])
        if (lost := self.discarded.max()) > limit.max_discarded:
            raise QanomError(
                f"Cut to a bond of {limit.max_bond:,}, a state loses a weight of {lost:.2g} or "
                f"more, and --max-discarded is {limit.max_discarded:g}. Raise either, in a "
                "new run."
            )


def tail_matrices(chain: Chain, values: Values, n_settings: int) -> np.ndarray:
    """The product of each site's last gates: (setting, site, out, in)."""
    start = np.tile(np.eye(2, dtype=complex), (n_settings, 1, 1))
    tails = (chain.tails[qubit] for qubit in chain.qubit_of_site)
    products = [reduce(lambda so_far, g: matrices(g, values) @ so_far, t, start) for t in tails]
    return np.stack(products, axis=1)


def _factors(chain: Chain, group: GateGroup, values: Values) -> Iterator[tuple[int, np.ndarray]]:
    """Each site of a group, with its operators (row or 1, left term, out, in, right term)."""
    qubits, carrier = chain.carrier(group)
    sites, core = [chain.site_of_qubit[qubit] for qubit in qubits], group.operator(values, qubits)
    first, last = group.spans[qubits[0]], group.spans[qubits[-1]]
    if carrier:
        core = np.einsum("tk,rk...->rt...", first.conj(), core)
        yield sites[0], first.T.reshape(1, 1, 2, 2, -1)
    if carrier < len(qubits) - 1:
        core = np.einsum("...k,tk->...t", core, last.conj())
        yield sites[-1], last.reshape(1, -1, 2, 2, 1)
    yield sites[carrier], core.reshape(len(core), len(first) if carrier else 1, 2, 2, -1)


def _acted_on(tensor: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """One site of an operator applied to one site of a state. Their bond dimensions multiply."""
    parts = tensor[:, :, None, None, :, :, None], factor[:, None, :, :, :, None, :]
    product = parts[0][:, :, :, :, 0] * parts[1][:, :, :, :, 0]
    product += parts[0][:, :, :, :, 1] * parts[1][:, :, :, :, 1]
    return product.reshape(len(product), tensor.shape[1] * factor.shape[1], 2, -1)
