"""Overlaps and the shadow kernel: means of a product over the qubits, for two states' shots.

Each qubit gives a factor that depends on whether the two shots have the same basis there, and the
same bit. The mean is over uniformly random bases. Shots in such bases give it pair by pair. For
any other scheme it is Σ w ⟨P⟩ ⟨P⟩' over all Pauli strings, so the shots must show every one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from qanom.core.native import compiled, in_parallel
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, packed_words
from qanom.shots.paulis import PauliStrings, all_strings
from qanom.shots.schemes import Streaks

# A state's settings are dealt into this many groups, whose scatter gives the error bars.
N_GROUPS = 8
_HALF_SAMPLES = 32
_MOST_PAIRS = 5e11
# The most qubits on which all strings are estimated, in Pauli bases and under other unitaries.
WIDEST_TOMOGRAPHY, WIDEST_FIT = 8, 5
_U = np.uint64


class Factors(NamedTuple):
    """A qubit's factor if the bases differ, and if they agree with equal or opposite bits."""

    apart: float
    equal: float
    opposite: float


# tr(σ σ') of two snapshots σ = 3 |s⟩⟨s| - 1.
OVERLAP = Factors(0.5, 5.0, -4.0)


def shadow_factors(n_qubits: int, gamma: float) -> Factors:
    """The factors whose product over the qubits is exp(γ / n Σ tr(σ σ'))."""
    return Factors(*np.exp(gamma / n_qubits * np.array(OVERLAP)))


class Products(NamedTuple):
    """Mean products. A first axis holds the estimate, then replicates with the rows' shot noise."""

    # (1 + replicates, row, column)
    between: np.ndarray
    # Of each state with itself, without bias: (1 + replicates, row), and (column).
    rows: np.ndarray
    columns: np.ndarray

    def normalised(self, n_qubits: int) -> np.ndarray:
        """Overlaps over √(Pᵢ Pⱼ), with each purity P held to what a state can have."""
        rows, columns = (purity.clip(0.5**n_qubits, 1) for purity in self[1:])
        return self.between / np.sqrt(rows[:, :, None] * columns)


def mean_products(rows: Measurements, columns: Measurements, factors: Factors) -> Products:
    """Between each row and each column. The settings must be known. Readout is not corrected."""
    sides = [rows] if columns is rows else [rows, columns]
    if rows.bases is not None:
        streaks = [Streaks.of(side) for side in sides]
        if all(side.are_random for side in streaks):
            return _from_pairs(streaks[0], streaks[-1], factors)
    if all(complete := [as_tomography(side) for side in sides]):
        return _from_strings(complete[0], complete[-1], factors)  # type: ignore[arg-type]
    raise QanomError(
        f"This estimate needs random bases, or two shots in each of the 3^{rows.n_qubits} Pauli "
        f"bases (up to {WIDEST_TOMOGRAPHY} qubits). These bases follow a design or a bias, or are "
        "too few to tell. Take the kernel of marginals, or a subset of the qubits."
    )


def check_pairs(pairs_of_shots: float, n_qubits: int) -> None:
    if pairs_of_shots * math.ceil(n_qubits / 64) > _MOST_PAIRS:
        raise QanomError(
            f"This kernel compares {pairs_of_shots:.1e} pairs of shots, and at most "
            f"{_MOST_PAIRS:.0e} can be. Take fewer states or shots, or the kernel of marginals."
        )


def as_tomography(shots: Measurements) -> Measurements | None:
    """The shots with one setting for each basis, if they show every Pauli string twice."""
    if shots.n_qubits > (WIDEST_FIT if shots.bases is None else WIDEST_TOMOGRAPHY):
        return None
    shots = shots if shots.bases is None else shots.by_basis()
    on_all_qubits = PauliStrings(np.arange(shots.n_qubits)[None])
    return shots if on_all_qubits.observe(shots).shots.min() > 1 else None


def _from_strings(rows: Measurements, columns: Measurements, factors: Factors) -> Products:
    """Averaged over a qubit's bases, its factor is `of_identity` + `of_pauli` Σ ⟨P⟩ ⟨P⟩'."""
    of_identity = (4 * factors.apart + factors.equal + factors.opposite) / 6
    of_pauli, width = (factors.equal - factors.opposite) / 18, rows.n_qubits
    strings, constant = all_strings(width), of_identity**width
    weights = of_identity ** (width - strings.sizes) * of_pauli**strings.sizes
    ours, theirs, rng = strings.observe(rows), strings.observe(columns), rows.own_rng()
    weighted, bias = (weights * theirs.mean).T, ours.noise @ weights
    between, own = [constant + ours.mean @ weighted], [constant + ours.square @ weights]
    for _ in range(_HALF_SAMPLES):
        # A random half of the shots is as far from all of them as they are from the truth.
        half = strings.observe(rows.sample(rng, rows.counts // 2)).mean
        between.append(constant + half @ weighted)
        own.append(constant + half**2 @ weights - 2 * bias)
    return Products(np.array(between), np.array(own), constant + theirs.square @ weights)


def own_products(streaks: Streaks, factors: Factors) -> np.ndarray:
    """Each state's mean product with itself, in random bases: (1 + replicates, state)."""
    same = np.arange(len(streaks.edges)).repeat(2).reshape(-1, 2)
    return _pair_means(streaks, streaks, same, factors)


def _from_pairs(rows: Streaks, columns: Streaks, factors: Factors) -> Products:
    width, shape = rows.shots.n_qubits, (len(rows.edges), len(columns.edges))
    check_pairs(float(rows.shots.cost.shots) * columns.shots.cost.shots, width)
    own, theirs = own_products(rows, factors), own_products(columns, factors)
    between = _pair_means(rows, columns, np.indices(shape).reshape(2, -1).T, factors)
    # In a state's product with itself its shots stand on both sides, so their noise counts twice.
    return Products(between.reshape(-1, *shape), 2 * own - own[0], theirs[0])


def _pair_means(first: Streaks, second: Streaks, pairs: np.ndarray, factors: Factors) -> np.ndarray:
    """For pairs (pair, 2) of states: the mean, then replicates of the first state's noise."""
    width = first.shots.n_qubits
    shared, opposite = np.indices((width + 1,) * 2)
    table = factors.apart ** (width - shared) * factors.opposite**opposite
    table *= factors.equal ** np.maximum(shared - opposite, 0)
    ours, theirs = _planes(first.shots), _planes(second.shots)
    totals = np.empty((len(pairs), 2, N_GROUPS))

    def fill(part: slice) -> None:
        for index, (i, j) in zip(range(len(pairs))[part], pairs[part].tolist(), strict=True):
            totals[index] = _sum_pairs(ours[i], theirs[j], first.edges[i], second.edges[j], table)

    in_parallel(fill, len(pairs), ours.shape[-1] * theirs.shape[-1])
    sums, counts = totals[:, 0].T, totals[:, 1].T
    mean = sums.sum(axis=0) / counts.sum(axis=0)
    steps = (sums - mean * counts) / counts.sum(axis=0) * N_GROUPS / math.sqrt(N_GROUPS - 1)
    return np.vstack([mean, mean + steps])


def _planes(shots: Measurements) -> np.ndarray:
    """The two bits of each basis and the measured bit: (state, plane, word, shot)."""
    bases, bits = shots.bases_by_item, shots.bits[:, :, 0]
    words = packed_words(np.stack([bases & 1, bases >> 1, bits], axis=1))
    return np.ascontiguousarray(words.swapaxes(2, 3))


@compiled
def _ones(word: np.uint64) -> np.uint64:
    """The number of ones, in the form that a compiler turns into one instruction."""
    word = word - ((word >> _U(1)) & _U(0x5555555555555555))
    word = (word & _U(0x3333333333333333)) + ((word >> _U(2)) & _U(0x3333333333333333))
    return (((word + (word >> _U(4))) & _U(0x0F0F0F0F0F0F0F0F)) * _U(0x0101010101010101)) >> _U(56)


@compiled
def _sum_pairs(
    ours: np.ndarray,
    theirs: np.ndarray,
    edges: np.ndarray,
    their_edges: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """`table` is indexed by the qubits that share a basis, and by those whose bits then differ.

    Two streaks of the same number may share their bases by design, so they are not paired.
    """
    totals, side, values = np.zeros((2, N_GROUPS)), _U(len(table)), table.ravel()
    last, n_theirs = len(their_edges) - 1, their_edges[-1]
    cells, streak = np.empty(n_theirs, _U), 0
    for shot in range(edges[-1]):
        while shot >= edges[streak + 1]:
            streak += 1
        cells[:] = (side - _U(1)) * side
        for word in range(ours.shape[1]):
            low, high, bits = ours[0, word, shot], ours[1, word, shot], ours[2, word, shot]
            their_low, their_high, their_bits = theirs[0, word], theirs[1, word], theirs[2, word]
            for other in range(n_theirs):
                apart = (low ^ their_low[other]) | (high ^ their_high[other])
                cells[other] += _ones(~apart & (bits ^ their_bits[other])) - side * _ones(apart)
        start, stop, total = their_edges[min(streak, last)], their_edges[min(streak + 1, last)], 0.0
        for cell in cells[:start]:
            total += values[cell]
        for cell in cells[stop:]:
            total += values[cell]
        totals[0, streak % N_GROUPS] += total
        totals[1, streak % N_GROUPS] += n_theirs - (stop - start)
    return totals
