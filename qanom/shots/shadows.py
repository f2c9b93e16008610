"""Classical shadows: `Measurements` in Pauli bases, seen shot by shot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

import qanom.shots.physics as physics
from qanom.core.limits import MAX_LOCALITY, check_memory
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, checked_qubits
from qanom.shots.arrays import from_shadows
from qanom.shots.joining import concatenate, natural_order
from qanom.shots.paulis import PAULIS, PauliStrings, by_weight, letters_of
from qanom.shots.two_copies import BellShots

if TYPE_CHECKING:
    import xarray


class Shadows:
    """Single shots of some states, each qubit measured in a Pauli basis.

    A Pauli string's value is the mean of its eigenvalues over the shots whose bases fit it, and
    NaN if none does. That holds however the bases were chosen: at random, with a bias, by a
    design, or all alike.

    Args:
        bits: (state, shot, qubit), with 0 for the eigenvalue +1 and 1 for -1, or the eigenvalues
            themselves. A list of arrays (shot, qubit) may differ in its numbers of shots. One such
            array is one state.
        bases: The same shape, with 0, 1 and 2 for X, Y and Z, as in PennyLane's recipes, or with
            those letters. One array (shot, qubit) stands for all states.
        n_shots: Each state's real number of shots, if the arrays are padded.
        random_bases: True vouches that all bases were drawn uniformly. A string on k qubits is
            then 3^k / T times the sum over those of the T shots that fit (Huang, Kueng and
            Preskill, arXiv:2002.08953), as in PennyLane. That is noisier, but never NaN.

    Attributes:
        bits, bases: (state, shot, qubit). Entries past a state's `n_shots` are padding.
        measurements: The `Measurements` that hold them.

    Example:
        >>> shadows = Shadows([[0, 0], [1, 1], [0, 1]], [[2, 2], [2, 2], [0, 2]])
        >>> shadows
        Shadows(1 state(s), 2 qubit(s), 3 shots)
        >>> shadows.expectations(["ZZ", "XI", "YI"])
        array([[ 1.,  1., nan]])
    """

    def __init__(
        self, bits: Any, bases: Any, n_shots: Any = None, *, random_bases: bool = False
    ) -> None:
        self.measurements = from_shadows(bits, bases, n_shots)
        self.random_bases = random_bases

    @classmethod
    def of(cls, measurements: Measurements, random_bases: bool = False) -> Shadows:
        """A view of measurements whose settings are known. With unitaries it has no `bits`."""
        view, shots = cls.__new__(cls), measurements.in_pauli_bases()
        view.measurements = shots if shots.bases is None else shots.one_shot_a_setting()
        view.random_bases = random_bases
        return view

    @classmethod
    def concatenate(cls, parts: Sequence[Any]) -> Shadows:
        """The states of several `Shadows`, or of PennyLane's `ClassicalShadow`s, in order."""
        if has_two_copies(parts := list(parts)) or (shots := as_measurements(parts)) is None:
            raise QanomError("Only shadows can be joined, and at least one is needed.")
        return cls.of(shots, all(getattr(part, "random_bases", False) for part in parts))

    def __len__(self) -> int:
        return len(self.measurements)

    def __getitem__(self, states: Any) -> Shadows:
        return Shadows.of(self.measurements[states], self.random_bases)

    def __repr__(self) -> str:
        total = self.n_shots.sum()
        return f"Shadows({len(self):,} state(s), {self.n_qubits} qubit(s), {total:,} shots)"

    @property
    def n_qubits(self) -> int:
        return self.measurements.n_qubits

    @property
    def n_shots(self) -> np.ndarray:
        return self.measurements.n_shots

    @property
    def bits(self) -> np.ndarray:
        return self._in_pauli_bases.bits[:, :, 0]

    @property
    def bases(self) -> np.ndarray:
        return self._in_pauli_bases.bases_by_item

    @property
    def _in_pauli_bases(self) -> Measurements:
        if self.measurements.bases is None:
            raise QanomError("These shots are not in Pauli bases. Read them from `measurements`.")
        return self.measurements

    def expectations(self, paulis: Sequence[str]) -> np.ndarray:
        """Estimates (state, string) of Pauli strings such as "ZXZI", which start at qubit 0."""
        letters = letters_of(paulis, self.n_qubits)
        values = np.ones((len(self), len(letters)))
        for columns, strings in by_weight(letters):
            if (weight := strings.regions.shape[1]) > MAX_LOCALITY:
                values[:, columns] = self._values(strings)[..., 0]
                continue
            # One pass over the shots gives all strings of a region.
            distinct, which = np.unique(strings.regions, axis=0, return_inverse=True)
            assert strings.only is not None
            cells = np.ravel_multi_index(strings.only.T, (3,) * weight)
            values[:, columns] = self._values(PauliStrings(distinct))[:, which.ravel(), cells]
        return values

    def expectation(self, observable: str | Mapping[str, float]) -> xarray.Dataset:
        """`value` and `stderr` (state) of Σ c ⟨P⟩. The error allows for strings that share shots.

        Args:
            observable: A Pauli string, or a dictionary from strings to their coefficients c.

        Example:
            >>> Shadows([[0, 0], [1, 1]] * 50, [[2, 2]] * 100).expectation("ZZ").to_pandas()
                   value   stderr
            state
            0        1.0  0.02773
        """
        return physics.dataset(*physics.expectation(self.measurements, observable))

    def purity(self, qubits: Sequence[int] | None = None) -> xarray.Dataset:
        """`value` and `stderr` (state) of tr ρ², without the bias of shot noise.

        If the shots show every string on the k qubits twice, it is 2^-k Σ ⟨P⟩². Otherwise the bases
        must be random, and it is the mean of tr(σ σ') over pairs of snapshots σ = ⊗(3 |s⟩⟨s| - 1),
        or of 2^k (-2)^-Hamming(s, s') over pairs under one setting. In any other case it is NaN.

        Args:
            qubits: Those of the reduced state ρ. By default all.

        Example:
            >>> rng = np.random.default_rng(0)
            >>> mixed = Shadows(rng.integers(0, 2, (999, 2)), rng.integers(0, 3, (999, 2)))
            >>> mixed.purity([0])["value"].values.round(1)
            array([0.5])
        """
        return physics.dataset(*physics.purity(self._on(qubits)))

    def entropy(self, qubits: Sequence[int] | None = None) -> xarray.Dataset:
        """`value` and `stderr` (state) of the second Rényi entropy -log₂ tr ρ², in bits.

        It is NaN if the purity's interval allows every value from 0 to the number of qubits.

        Args:
            qubits: As for `purity`.

        Example:
            >>> Shadows([[0, 0]], [[2, 2]]).entropy([0, 1])["stderr"].values
            array([inf])
        """
        shots = self._on(qubits)
        return physics.dataset(*physics.entropy(*physics.purity(shots), shots.n_qubits))

    def fidelity(self, ket: Any, qubits: Sequence[int] | None = None) -> xarray.Dataset:
        """`value` and `stderr` (state) of ⟨ψ|ρ|ψ⟩ = 2^-k Σ ⟨ψ|P|ψ⟩ ⟨P⟩.

        If the shots lack one of those strings, the bases must be random, and it is the mean of
        ⟨ψ|σ|ψ⟩ over the snapshots σ. Otherwise it is NaN. Being unbiased, it may pass 0 or 1.

        Args:
            ket: The target ψ, or one for each state: amplitudes with qubit 0 as the most
                significant, or Qiskit's `Statevector`.
            qubits: Those of ρ, in the order of the target's. By default all.

        Example:
            >>> Shadows([[0, 1]] * 50, [[2, 2]] * 50).fidelity([0, 1, 0, 0])["value"].values
            array([1.])
        """
        return physics.dataset(*physics.fidelity(self._on(qubits), ket))

    def _on(self, qubits: Sequence[int] | None) -> Measurements:
        return self.measurements.subset(physics.subset_of(qubits, self.n_qubits))

    def marginals(self, subsets: Sequence[Sequence[int]]) -> np.ndarray:
        """Reduced density matrices (state, subset, 2^k, 2^k), for subsets of k qubits each.

        A subset's first qubit is the most significant. Being unbiased, they may not be positive.
        An entry is NaN if it needs a string that no shot fits.
        """
        listed = checked_subsets(subsets, self.n_qubits)
        if len(set(map(len, listed))) > 1:
            raise QanomError("The subsets of one call must have the same number of qubits.")
        regions, side = np.array(listed), 2 ** len(listed[0])
        check_memory(48 * len(self) * len(listed) * side**2, "Those marginals", "Take fewer.")
        total = np.tile(np.eye(side, dtype=complex), (len(self), len(listed), 1, 1))
        for acts in list(product((False, True), repeat=regions.shape[1]))[1:]:
            factors = product(*(PAULIS[:3] if on else [np.eye(2)] for on in acts))
            strings = np.array([reduce(np.kron, factor) for factor in factors])
            values = self._values(PauliStrings(regions[:, list(acts)]))
            if (unseen := np.isnan(values)).any():
                total[np.tensordot(unseen, abs(strings), 1) > 0] = np.nan
            total += np.tensordot(np.where(unseen, 0, values), strings, 1)
        return total / side

    def _values(self, strings: PauliStrings) -> np.ndarray:
        mean, _, fitting = strings.observe(self.measurements)
        if self.random_bases:
            return 3.0 ** strings.regions.shape[1] * mean * fitting / self.n_shots[:, None, None]
        return np.where(fitting > 0, mean, np.nan)


def as_measurements(states: Any) -> Measurements | None:
    """Of `Measurements`, their views, PennyLane's shadows or a list of them. None for all else."""
    parts = [_measurements_of(part) for part in _listed(states)]
    measured = [part for part in parts if part is not None]
    return concatenate(measured) if parts and len(measured) == len(parts) else None


def has_two_copies(states: Any) -> bool:
    """Whether they are `BellShots`, or a list that has some. Their `Measurements` do not tell."""
    return any(isinstance(part, BellShots) for part in _listed(states))


def checked_subsets(subsets: Any, n_qubits: int) -> list[tuple[int, ...]]:
    try:
        listed = [tuple(subset) for subset in subsets]
    except TypeError:
        listed = []
    if not listed:
        raise QanomError(f"subsets must list sets of qubits, as [(0, 1), (1, 2)], not {subsets!r}.")
    for subset in listed:
        if len(checked_qubits(subset, n_qubits)) > MAX_LOCALITY:
            raise QanomError(f"A subset has 1 to {MAX_LOCALITY} different qubits, not {subset}.")
    return listed


def _listed(states: Any) -> Sequence[Any]:
    return states if isinstance(states, list | tuple) else [states]


def _measurements_of(given: Any) -> Measurements | None:
    if isinstance(given, Measurements):
        return given
    if isinstance(given, Shadows | BellShots):
        return given.measurements
    if not hasattr(given, "recipes"):
        return None
    # PennyLane's `wire_map` names the wire of each column. Qubits are the wires in sorted order.
    shots = from_shadows(given.bits, given.recipes)
    names = tuple(map(str, getattr(given, "wire_map", range(shots.n_qubits))))
    return replace(shots, names=names).subset(natural_order(names))
