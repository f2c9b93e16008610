"""The value of a Pauli string from shots, whatever the scheme of bases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations

import numpy as np

from qanom.core.limits import MAX_LOCALITY, check_count, check_memory
from qanom.core.native import compiled, in_parallel
from qanom.errors import QanomError
from qanom.measurements.packed import AXIS_TOLERANCE, Measurements, Readout
from qanom.shots.observables import Expectations, Observables, batches, with_mitigation

# X, Y, Z and the identity, which is letter 3.
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]])
_MANY_SETTINGS = 16


class PauliStrings:
    """The `Family` of the 3^k strings on regions of k qubits: XX, XY, ..., ZZ.

    In Pauli bases, ⟨P⟩ is the mean eigenvalue of the shots whose bases fit P. Under unitaries it
    is the least-squares solution of ⟨Z…Z⟩ᵤ = Σ ⟨P⟩ Π nᵤ(P) over the settings u, with n the
    measured axes. Neither depends on how the settings were chosen.

    `only` gives the letters (region, qubit) of one string a region, which may then have any size.
    """

    def __init__(
        self, regions: np.ndarray, only: np.ndarray | None = None, dtype: type = float
    ) -> None:
        self.regions, self.only, self.dtype = regions, only, dtype
        self.count = 3 ** regions.shape[1] if only is None else 1

    def observe(self, shots: Measurements) -> Expectations:
        size = len(shots) * len(self.regions) * self.count
        check_memory(48 * size, "Those Pauli strings", "Take fewer.")
        if shots.bases is None:
            return self._least_squares(shots)
        return with_mitigation(shots, self._means)

    def influences(self, shots: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        if shots.bases is None:

            def weights_of(batch: slice) -> np.ndarray:
                solve, _ = self._solution(shots, batch)
                return np.einsum("irp,rpu->iru", slopes[:, batch], solve) / shots.counts[:, None]

            return _parity_influences(shots, self.regions, weights_of)
        if shots.mitigated is not None:  # the errors are taken to be correlated as before it
            mitigated, seen = seen, PauliStrings(self.regions, self.only, np.float32)._means(shots)
            slopes = slopes * np.sqrt(mitigated.variance / np.maximum(seen.variance, 1e-6))
        weights = (slopes / np.sqrt(np.maximum(seen.shots * (seen.shots - 1), 1))).astype(float)
        found, mean = np.zeros((len(shots), shots.n_shots.max())), seen.mean.astype(float)

        def fill(item: int, *arrays: np.ndarray) -> None:
            _add_influences(*arrays, weights[item], mean[item], found[item])

        self._for_each_item(shots, fill)
        return found

    def _solution(self, shots: Measurements, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """The settings' weights (region, string, setting), and whether they show each string."""
        if (axes := shots.axes) is None:
            raise QanomError(
                "Pauli strings need the bases or the unitaries, and they were not given."
            )
        size = self.regions.shape[1]
        check_count("Under unitaries, the qubits of a string", size, 1, MAX_LOCALITY)
        shares = _string_shares(axes, self.regions[batch])
        solve = np.linalg.pinv(shares, AXIS_TOLERANCE)
        # The settings show a string if the solution gives it back, unmixed with others.
        shown = np.einsum("rpu,rup->rp", solve, shares) > 1 - AXIS_TOLERANCE**2
        if self.only is None:
            return solve, shown
        cell = np.arange(len(solve)), np.ravel_multi_index(self.only[batch].T, (3,) * size)
        return solve[cell][:, None], shown[cell][:, None]

    def _least_squares(self, shots: Measurements) -> Expectations:
        total, size = shots.n_shots[:, None, None], shots.n_settings * 3 ** self.regions.shape[1]
        found: np.ndarray = np.empty((3, len(shots), len(self.regions), self.count), self.dtype)
        for batch in batches(len(self.regions), shots.taken.size // 8 + size):
            solve, shown = self._solution(shots, batch)
            parity = shots.parities(self.regions[batch])
            of_parity = (1 - parity**2) / np.maximum(shots.counts - 1, 1)[:, None]
            mean = np.einsum("iru,rpu->irp", parity, solve)
            variance = np.einsum("iru,rpu->irp", of_parity, solve**2) * (total - 1)
            found[:, :, batch] = mean * shown, np.where(shown, variance, 1), total * shown
        return Expectations(*found)

    def _means(self, shots: Measurements) -> Expectations:
        sums: np.ndarray = np.empty((3, len(shots), len(self.regions), self.count), self.dtype)

        def fill(item: int, *arrays: np.ndarray) -> None:
            sums[:, item] = _sum_strings(*arrays, self.count)[..., :-1]

        self._for_each_item(shots, fill)
        return Expectations.of_sums(*sums)

    def _for_each_item(self, shots: Measurements, function: Callable[..., None]) -> None:
        """Call `function(item, eigenvalues, bases, regions, only)`, with arrays (qubit, shot)."""
        shots, regions = shots.one_shot_a_setting(), np.array(self.regions, np.int64, order="C")
        letters = np.array(regions[:, :0] if self.only is None else self.only, np.uint8, order="C")
        (table, calibration), n_shots = shots.readout or Readout.ideal(shots), shots.n_shots
        bits, bases = shots.bits[:, :, 0], shots.bases_by_item

        def of_some(part: slice) -> None:
            for item in range(len(shots))[part]:
                own = item, slice(n_shots[item])
                eigenvalues = _read(bits[own], calibration[own], table)
                function(item, eigenvalues, bases[own].T.copy(), regions, letters)

        in_parallel(of_some, len(shots), regions.size * shots.n_settings)


class Parities:
    """A `Family` for shared settings that need not determine any string: means of parities.

    Without unitaries, a region's parity under each setting is an observable. With them, there is
    one mean over the settings for each Pauli string, weighted by how much of that string each
    setting holds. It mixes other strings in, but alike for every state, and it exists however few
    the settings are. A readout that sticks would hide among those means, or among many settings,
    so single qubits then also have their unweighted mean.
    """

    def __init__(self, regions: np.ndarray, like: Measurements) -> None:
        self.regions, size = regions, regions.shape[1]
        self._axes = None if (axes := like.axes) is None else axes.round(6)
        self._has_plain_mean = size == 1 and (axes is not None or like.n_settings >= _MANY_SETTINGS)
        self.count = (like.n_settings if axes is None else 3**size) + self._has_plain_mean

    def observe(self, shots: Measurements) -> Expectations:
        counts = shots.counts[:, None]
        found = np.empty((3, len(shots), len(self.regions), self.count), np.float32)
        for batch in batches(len(self.regions), shots.counts.size + shots.taken.size // 64):
            parity = shots.parities(self.regions[batch])
            weight = self._sums(np.broadcast_to(counts, parity.shape), batch, 2)
            scatter = self._sums((1 - parity**2) * counts**2 / (counts - 1), batch, 2)
            seen, divisor = weight >= 1, np.maximum(weight, 1)
            mean = self._sums(parity * counts, batch, 1) / divisor
            found[:, :, batch] = mean * seen, np.where(seen, scatter / divisor, 1), weight * seen
        return Expectations(*found)

    def influences(self, shots: Measurements, seen: Expectations, slopes: np.ndarray) -> np.ndarray:
        weights = slopes / np.maximum(seen.shots, 1)

        def weights_of(batch: slice) -> np.ndarray:
            """The transpose of `_sums`."""
            own, plain = np.split(weights[:, batch], [self.count - self._has_plain_mean], axis=2)
            if self._axes is not None:
                shares = _string_shares(self._axes, self.regions[batch])
                own = (own.swapaxes(0, 1) @ shares.mT).swapaxes(0, 1)
            return own + plain.sum(axis=2, keepdims=True)

        return _parity_influences(shots, self.regions, weights_of)

    def _sums(self, values: np.ndarray, batch: slice, power: int) -> np.ndarray:
        """Over the last axis of (state, region, setting), weighted by a power of the shares."""
        sums = values
        if self._axes is not None:
            shares = _string_shares(self._axes, self.regions[batch])
            sums = (values.swapaxes(0, 1) @ shares**power).swapaxes(0, 1)
        return np.dstack([sums, values.sum(axis=2)]) if self._has_plain_mean else sums


def all_strings(n_qubits: int) -> Observables:
    """The 4^n - 1 strings other than the identity, by rising weight."""
    regions = (list(combinations(range(n_qubits), size + 1)) for size in range(n_qubits))
    return Observables([PauliStrings(np.array(each)) for each in regions])


def letters_of(paulis: str | Iterable[str], n_qubits: int) -> np.ndarray:
    """The letters (string, qubit) of a user's Pauli strings, as positions in `PAULIS`."""
    words = [paulis] if isinstance(paulis, str) else list(paulis)
    for word in words:
        if not isinstance(word, str) or len(word) != n_qubits or word.strip("IXYZ"):
            raise QanomError(
                f"A Pauli string has one of I, X, Y and Z for each of the {n_qubits} qubits, "
                f"not {word!r}."
            )
    digits = "".join(words).translate(str.maketrans("XYZI", "\0\1\2\3"))
    return np.frombuffer(digits.encode(), np.uint8).reshape(-1, n_qubits)


def by_weight(letters: np.ndarray) -> Iterator[tuple[np.ndarray, PauliStrings]]:
    """For each weight above 0: the positions of the strings that have it, and those strings."""
    weights = (letters < 3).sum(axis=1)
    for weight in np.unique(weights[weights > 0]):
        own = letters[positions := np.flatnonzero(weights == weight)]
        regions = (own < 3).nonzero()[1].reshape(-1, weight)
        yield positions, PauliStrings(regions, own[own < 3].reshape(-1, weight))


def _parity_influences(
    shots: Measurements, regions: np.ndarray, weights_of: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """Those of a weighted sum of the shots' parities. Weights are (state, region, setting)."""
    found = np.zeros(shots.taken.shape)
    for batch in batches(len(regions), shots.taken.size):
        odd = shots.shot_parities(regions[batch])
        found -= 2 * np.einsum("iru,irus->ius", weights_of(batch), odd)
    counts = shots.counts[..., None]
    found = (found - (found * shots.taken).sum(axis=2, keepdims=True) / counts) * shots.taken
    return (found * np.sqrt(counts / (counts - 1))).reshape(len(shots), -1)


def _string_shares(axes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Π n(P): how much of each string a setting's parity holds, as (region, setting, string)."""
    shares = np.ones((len(regions), len(axes), 1))
    for qubits in regions.T:
        factor = axes[:, qubits].swapaxes(0, 1)
        shares = (shares[..., None] * factor[:, :, None]).reshape(*shares.shape[:2], -1)
    return shares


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
    """Each string's shots, and the sums of its eigenvalues and squares: (3, region, string)."""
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
