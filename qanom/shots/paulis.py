"""The value of a Pauli string from shots, whatever the scheme of bases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from qanom.errors import QanomError
from qanom.limits import MAX_LOCALITY, check_count, check_memory
from qanom.measurements.packed import AXIS_TOLERANCE, Measurements, Readout
from qanom.native import compiled, in_parallel
from qanom.records import Estimate

_VALUES_AT_ONCE = 1 << 21


class Expectations(NamedTuple):
    """Observables that take the values ±1. The arrays have one shape, and the state comes first."""

    mean: np.ndarray
    # Of one shot, as the shots show it. Readout correction can raise it above 1.
    variance: np.ndarray
    # How many shots saw it. With none, its mean is 0 and its variance 1.
    shots: np.ndarray

    @classmethod
    def of_powers(cls, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Expectations:
        """From the sums of the powers 0, 1 and 2 of the shots' values."""
        mean = sums / np.maximum(counts, 1)
        return cls(mean, np.maximum(squares / np.maximum(counts, 1) - mean**2, counts == 0), counts)

    @classmethod
    def joined(cls, parts: Iterable[Expectations]) -> Expectations:
        """Their observables, in one row a state."""
        arrays = zip(*parts, strict=True)
        return cls(*(np.hstack([a.reshape(len(a), -1) for a in each]) for each in arrays))

    def of(self, states: Any) -> Expectations:
        return Expectations(*(part[states] for part in self))

    @property
    def usual(self) -> np.ndarray:
        """The mean over the shots of all states."""
        return (self.shots * self.mean).sum(axis=0) / np.maximum(self.shots.sum(axis=0), 1)

    @property
    def noise(self) -> np.ndarray:
        """The variance of the mean, without bias from two shots on."""
        several = self.variance / np.maximum(self.shots - 1, 1)
        return np.where(self.shots == 1, 1, several * (self.shots > 0))

    @property
    def unseen_noise(self) -> np.ndarray:
        """What shots that all agree hide of it: as if two more had gone each way."""
        return 8 * np.minimum(self.mean**2, 1) / (self.shots + 2) ** 2

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(self.noise + self.unseen_noise)


def pauli_values(
    shots: Measurements, regions: np.ndarray, dtype: type = float, only: np.ndarray | None = None
) -> Expectations:
    """(item, region, string), for the 3^k strings on regions (region, qubit): XX, XY, ..., ZZ.

    In Pauli bases, ⟨P⟩ is the mean eigenvalue of the shots whose bases fit P. Under unitaries it
    is the least-squares solution of ⟨Z…Z⟩ᵤ = Σ ⟨P⟩ Π nᵤ(P) over the settings u, with n the
    measured axes. Neither depends on how the settings were chosen.

    `only` gives the letters (region, qubit) of one string a region, which may then have any size.
    """
    shape = len(shots), len(regions), _n_strings(regions, only)
    check_memory(48 * np.prod(shape, dtype=float), "Those Pauli strings", "Take fewer.")
    if shots.bases is None:
        return _least_squares(shots, regions, dtype, only)
    return with_mitigation(shots, lambda variant: _means(variant, regions, dtype, only))


def with_mitigation(
    shots: Measurements, means: Callable[[Measurements], Expectations]
) -> Expectations:
    """The `means` of each variant of the circuits, combined."""
    seen = means(shots)
    if shots.mitigated is None:
        return seen
    variants, dtype = [seen, *map(means, shots.mitigated.others)], seen.mean.dtype
    estimate = shots.mitigated.combine(
        [Estimate.normal(each.mean, each.variance / np.maximum(each.shots, 1)) for each in variants]
    )
    mean = estimate.value * (seen.shots > 0)
    variance = np.where(seen.shots > 0, estimate.stderr() ** 2 * seen.shots, 1)
    return Expectations(mean.astype(dtype), variance.astype(dtype), seen.shots)


def pauli_influences(
    shots: Measurements,
    regions: np.ndarray,
    slopes: np.ndarray,
    seen: Expectations,
    only: np.ndarray | None = None,
) -> np.ndarray:
    """What each (item, shot) adds to the error of Σ slopes × `seen.mean`.

    The squares add up to its variance, however the strings are correlated.
    """
    if shots.bases is None:

        def weights_of(batch: slice) -> np.ndarray:
            solve, _ = _solution(shots, regions, only, batch)
            return np.einsum("irp,rpu->iru", slopes[:, batch], solve) / shots.counts[:, None]

        return parity_influences(shots, regions, weights_of)
    if shots.mitigated is not None:  # the errors are taken to be correlated as the first variant's
        mitigated, seen = seen, _means(shots, regions, np.float32, only)
        slopes = slopes * np.sqrt(mitigated.variance / np.maximum(seen.variance, 1e-6))
    weights = (slopes / np.sqrt(np.maximum(seen.shots * (seen.shots - 1), 1))).astype(float)
    found, mean = np.zeros((len(shots), shots.n_shots.max())), seen.mean.astype(float)

    def fill(item: int, *arrays: np.ndarray) -> None:
        _add_influences(*arrays, weights[item], mean[item], found[item])

    _for_each_item(shots, regions, only, fill)
    return found


def parity_influences(
    shots: Measurements, regions: np.ndarray, weights_of: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """The same for a sum of all shots' parities, with weights (item, some regions, setting)."""
    found = np.zeros(shots.taken.shape)
    for batch in batches(len(regions), shots.taken.size):
        odd = shots.shot_parities(regions[batch])
        found -= 2 * np.einsum("iru,irus->ius", weights_of(batch), odd)
    counts = shots.counts[..., None]
    found = (found - (found * shots.taken).sum(axis=2, keepdims=True) / counts) * shots.taken
    return (found * np.sqrt(counts / (counts - 1))).reshape(len(shots), -1)


def string_shares(axes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Π n(P): how much of each string a setting's parity holds, as (region, setting, string)."""
    shares = np.ones((len(regions), len(axes), 1))
    for qubits in regions.T:
        factor = axes[:, qubits].swapaxes(0, 1)
        shares = (shares[..., None] * factor[:, :, None]).reshape(*shares.shape[:2], -1)
    return shares


def batches(n_regions: int, values_each: int) -> Iterator[slice]:
    """Slices of the regions that keep the working arrays small."""
    step = max(_VALUES_AT_ONCE // values_each, 1)
    return (slice(start, start + step) for start in range(0, n_regions, step))


def _n_strings(regions: np.ndarray, only: np.ndarray | None) -> int:
    return 3 ** regions.shape[1] if only is None else 1


def _solution(
    shots: Measurements, regions: np.ndarray, only: np.ndarray | None, batch: slice
) -> tuple[np.ndarray, np.ndarray]:
    """The settings' weights (region, string, setting), and whether they show each string."""
    if (axes := shots.axes) is None:
        raise QanomError("Pauli strings need the bases or the unitaries, and they were not given.")
    check_count("Under unitaries, the qubits of a string", regions.shape[1], 1, MAX_LOCALITY)
    shares = string_shares(axes, regions[batch])
    solve = np.linalg.pinv(shares, AXIS_TOLERANCE)
    # The settings show a string if the solution gives it back, unmixed with others.
    shown = np.einsum("rpu,rup->rp", solve, shares) > 1 - AXIS_TOLERANCE**2
    if only is None:
        return solve, shown
    cell = np.arange(len(solve)), np.ravel_multi_index(only[batch].T, (3,) * regions.shape[1])
    return solve[cell][:, None], shown[cell][:, None]


def _least_squares(
    shots: Measurements, regions: np.ndarray, dtype: type, only: np.ndarray | None
) -> Expectations:
    total, size = shots.n_shots[:, None, None], shots.n_settings * 3 ** regions.shape[1]
    found: np.ndarray = np.empty((3, len(shots), len(regions), _n_strings(regions, only)), dtype)
    for batch in batches(len(regions), shots.taken.size // 8 + size):
        solve, shown = _solution(shots, regions, only, batch)
        parity = shots.parities(regions[batch])
        noise = (1 - parity**2) / np.maximum(shots.counts - 1, 1)[:, None]
        mean, noise = (np.einsum("iru,rpu->irp", *x) for x in [(parity, solve), (noise, solve**2)])
        found[:, :, batch] = mean * shown, np.where(shown, noise * (total - 1), 1), total * shown
    return Expectations(*found)


def _means(
    shots: Measurements, regions: np.ndarray, dtype: type, only: np.ndarray | None
) -> Expectations:
    powers: np.ndarray = np.empty((3, len(shots), len(regions), _n_strings(regions, only)), dtype)

    def fill(item: int, *arrays: np.ndarray) -> None:
        powers[:, item] = _sum_strings(*arrays, powers.shape[3])[..., :-1]

    _for_each_item(shots, regions, only, fill)
    return Expectations.of_powers(*powers)


def _for_each_item(
    shots: Measurements, regions: np.ndarray, only: np.ndarray | None, function: Callable[..., None]
) -> None:
    """It gets the item, its eigenvalues and its bases (qubit, shot), the regions and `only`."""
    shots, regions = shots.one_shot_a_setting(), np.array(regions, np.int64, order="C")
    letters = np.array(regions[:, :0] if only is None else only, np.uint8, order="C")
    (table, calibration), n_shots = shots.readout or Readout.ideal(shots), shots.n_shots
    bits, bases = shots.bits[:, :, 0], shots.bases_by_item

    def of_some(part: slice) -> None:
        for item in range(len(shots))[part]:
            own = item, slice(n_shots[item])
            eigenvalues = _read(bits[own], calibration[own], table)
            function(item, eigenvalues, bases[own].T.copy(), regions, letters)

    in_parallel(of_some, len(shots), regions.size * shots.n_settings)


@compiled
def _read(bits: np.ndarray, calibration: np.ndarray, table: np.ndarray) -> np.ndarray:
    eigenvalues = np.empty(bits.shape[::-1])
    for shot in range(len(bits)):
        for qubit in range(len(eigenvalues)):
            eigenvalues[qubit, shot] = table[calibration[shot], qubit, bits[shot, qubit]]
    return eigenvalues


@compiled
def _strings(
    eigenvalues: np.ndarray, bases: np.ndarray, region: np.ndarray, only: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the region's Pauli strings each shot saw, and its eigenvalue.

    If `only` has letters, their string is number 0 and all others are 1.
    """
    strings, values = np.zeros(bases.shape[1], np.uint16), np.ones(bases.shape[1])
    for place, qubit in enumerate(region):
        own_values, own_bases = eigenvalues[qubit], bases[qubit]
        if len(only):
            for shot in range(len(values)):
                values[shot] *= own_values[shot]
                strings[shot] |= own_bases[shot] != only[place]
        else:
            for shot in range(len(values)):
                values[shot] *= own_values[shot]
                strings[shot] = 3 * strings[shot] + own_bases[shot]
    return strings, values


@compiled
def _sum_strings(
    eigenvalues: np.ndarray, bases: np.ndarray, regions: np.ndarray, only: np.ndarray, count: int
) -> np.ndarray:
    """The sums of the powers 0, 1 and 2 of each string's eigenvalues: (power, region, string)."""
    sums = np.zeros((3, len(regions), count + 1))
    for index in range(len(regions)):
        strings, values = _strings(eigenvalues, bases, regions[index], only[index])
        counts, total, squares = sums[0, index], sums[1, index], sums[2, index]
        for shot in range(len(values)):
            string, value = strings[shot], values[shot]
            counts[string] += 1.0
            total[string] += value
            squares[string] += value * value
    return sums


@compiled
def _add_influences(
    eigenvalues: np.ndarray,
    bases: np.ndarray,
    regions: np.ndarray,
    only: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    found: np.ndarray,
) -> None:
    for index in range(len(regions)):
        strings, values = _strings(eigenvalues, bases, regions[index], only[index])
        weight, mean = weights[index], means[index]
        for shot in range(len(values)):
            if strings[shot] < len(weight):
                found[shot] += weight[strings[shot]] * (values[shot] - mean[strings[shot]])
