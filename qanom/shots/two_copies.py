"""Bell measurements of two registers: qubit k of one with qubit k of the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import qanom.shots.physics as physics
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, Readout
from qanom.shots.observables import Expectations, batches, with_mitigation
from qanom.shots.paulis import letters_of

if TYPE_CHECKING:
    import xarray


class BellShots:
    """Shots of two copies of each state, on 2n qubits.

    A CNOT went from qubit k to qubit n + k, and then H on qubit k, which gave the bits a and b.
    Any subset's purity is the mean of (-1)^Σ aₖbₖ, and ⟨P⟩² is the mean eigenvalue of P ⊗ P. Both
    have a variance of at most 1 / shots at any width, before readout correction.

    Args:
        bits: (state, shot, 2n), or the `Measurements` that hold them.

    Attributes:
        measurements: Those `Measurements`.

    Example:
        >>> shots = BellShots([[[0, 0], [1, 0], [0, 1], [1, 1]] * 25])
        >>> shots.purity()["value"].values, shots.squares(["Z"])["value"].values
        (array([0.5]), array([[0.]]))
    """

    def __init__(self, bits: Any) -> None:
        if not isinstance(bits, Measurements):
            with suppress(ValueError):  # states with different numbers of shots make no array
                bits = np.asarray(bits)
            if getattr(bits, "ndim", 0) != 3 or not bits.size or not np.isin(bits, (0, 1)).all():
                raise QanomError("Bell shots are zeros and ones in an array (state, shot, 2n).")
            bits = Measurements.of_bits(bits[:, None] == 1)
        if bits.n_qubits % 2 or bits.bases is not None or bits.unitaries is not None:
            raise QanomError(
                "Shots of two copies have an even number of bits and no bases, and these are not "
                "such. Leave the protocol out."
            )
        self.measurements: Measurements = bits

    def __len__(self) -> int:
        return len(self.measurements)

    def __getitem__(self, states: Any) -> BellShots:
        return BellShots(self.measurements[states])

    def __repr__(self) -> str:
        total = self.measurements.cost.shots
        return f"BellShots({len(self):,} state(s), {self.n_qubits} qubit(s), {total:,} shots)"

    @property
    def n_qubits(self) -> int:
        return self.measurements.n_qubits // 2

    def purity(self, qubits: Sequence[int] | None = None) -> xarray.Dataset:
        """As `Shadows.purity`."""
        return physics.dataset(*self._purity(qubits)[:2])

    def entropy(self, qubits: Sequence[int] | None = None) -> xarray.Dataset:
        """As `Shadows.entropy`."""
        return physics.dataset(*physics.entropy(*self._purity(qubits)))

    def squares(self, paulis: Sequence[str]) -> xarray.Dataset:
        """`value` and `stderr` (state, string) of ⟨P⟩², for Pauli strings such as "ZXZI"."""
        if not len(letters := letters_of(paulis, self.n_qubits)):
            raise QanomError("Give at least one Pauli string.")

        def of(values: np.ndarray) -> np.ndarray:
            pairs = _doubled_paulis(values)
            each = [pairs[..., own < 3, own[own < 3]].prod(axis=2) for own in letters]
            return np.stack(each, axis=2)

        seen = shot_means(self.measurements, of, len(letters))
        return physics.dataset(seen.mean, seen.stderr, ("state", "string"))

    def _purity(self, qubits: Sequence[int] | None) -> tuple[np.ndarray, np.ndarray, int]:
        listed = physics.subset_of(qubits, self.n_qubits)
        seen = overlaps(self.measurements, listed)
        return seen.mean[:, 0], seen.stderr[:, 0], len(listed)


class SquaredStrings:
    """The `Family` of two copies: a region's ⟨P⟩² for each string, and then its purity."""

    def __init__(self, regions: np.ndarray) -> None:
        self.regions, self.count = regions, 3 ** regions.shape[1] + 1

    def observe(self, shots: Measurements) -> Expectations:
        parts = []
        for batch in batches(len(self.regions), shots.taken[0].size * self.count):
            size = len(self.regions[batch]) * self.count
            parts.append(shot_means(shots, partial(self._values, batch), size))
        return Expectations.joined(parts)

    def influences(self, shots: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        found, counts = np.zeros((len(shots), shots.taken[0].size)), shots.n_shots[:, None]
        for batch in batches(len(self.regions), found.shape[1] * self.count):
            weights = slopes[:, batch].reshape(len(shots), -1, 1)
            for items, eigenvalues, _ in _eigenvalues(shots, weights.shape[1]):
                found[items] += (self._values(batch, eigenvalues) @ weights[items])[..., 0]
        taken = shots.taken.reshape(found.shape)
        found -= found.mean(axis=1, keepdims=True, where=taken)
        return found * taken / np.sqrt(np.maximum(counts * (counts - 1), 1))

    def _values(self, batch: slice, eigenvalues: np.ndarray) -> np.ndarray:
        """(item, shot, observable)."""
        regions = self.regions[batch]
        first, *others = np.moveaxis(_doubled_paulis(eigenvalues)[:, :, regions], 3, 0)
        strings = first
        for factors in others:
            strings = (strings[..., None] * factors[..., None, :]).reshape(*first.shape[:3], -1)
        purity = swaps(eigenvalues)[:, :, regions].prod(axis=3, keepdims=True)
        return np.concatenate([strings, purity], axis=3).reshape(*first.shape[:2], -1)


def overlaps(shots: Measurements, qubits: Any = slice(None)) -> Expectations:
    """tr(ρ σ) of the two registers on some qubits, as (item, 1)."""
    return shot_means(shots, lambda v: swaps(v)[..., qubits].prod(axis=2, keepdims=True), 1)


def _doubled_paulis(eigenvalues: np.ndarray) -> np.ndarray:
    """The eigenvalues (..., k, 3) of X⊗X, Y⊗Y and Z⊗Z on pair k, from those of the 2n bits."""
    x, z = np.split(eigenvalues, 2, axis=-1)
    return np.stack([x, -x * z, z], axis=-1)


def swaps(eigenvalues: np.ndarray) -> np.ndarray:
    """The eigenvalues (..., k) of the swap, (1 + X⊗X + Y⊗Y + Z⊗Z) / 2, on pair k."""
    x, z = np.split(eigenvalues, 2, axis=-1)
    return (1 + x - x * z + z) / 2


def shot_means(
    shots: Measurements, function: Callable[[np.ndarray], np.ndarray], size: int
) -> Expectations:
    """The means of a function from eigenvalues (item, shot, qubit) to (item, shot, `size`).

    They are corrected for readout if the function is linear in each qubit's eigenvalue.
    """

    def means(variant: Measurements) -> Expectations:
        sums = np.empty((3, len(variant), size))
        for items, eigenvalues, taken in _eigenvalues(variant, size):
            values = function(eigenvalues) * taken
            sums[0, items] = taken.sum(axis=1)
            sums[1:, items] = values.sum(axis=1, dtype=float), (values**2).sum(1, dtype=float)
        return Expectations.of_sums(*sums)

    return with_mitigation(shots, means)


def _eigenvalues(shots: Measurements, size: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Batches of items, with their eigenvalues (item, shot, qubit) and a mask of real shots."""
    for items in batches(len(shots), shots.taken[0].size * (size + 4 * shots.n_qubits)):
        own = shots[items]
        table, calibration = own.readout or Readout.ideal(own)
        cells = calibration[..., None, None], np.arange(own.n_qubits), own.bits
        values = table.astype(np.float32)[cells].reshape(len(own), -1, own.n_qubits)
        yield items, values, own.taken.reshape(len(own), -1, 1)
