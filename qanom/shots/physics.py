"""Purities, entropies, fidelities and expectation values, each as values and errors (state).

Pauli strings give them wherever the shots show all that are needed, in any scheme of bases. Random
bases give them from fewer shots. What neither gives is NaN, with an infinite error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import qanom.shots.snapshots as snapshots
from qanom.errors import QanomError
from qanom.limits import check_count
from qanom.measurements.packed import Measurements
from qanom.shots.joining import states_settings
from qanom.shots.kets import checked_state, is_from_qiskit
from qanom.shots.paulis import Expectations, pauli_influences, pauli_values
from qanom.shots.products import WIDEST_FIT

if TYPE_CHECKING:
    import xarray

log = logging.getLogger("qanom")

# X, Y, Z and the identity, which is letter 3.
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]])
_WIDEST_BY_STRINGS = 10
_UNKNOWN = np.nan, np.inf
_KETS = "A target is a state vector, or one for each state."

_Found = tuple[np.ndarray, np.ndarray]


class _Strings(NamedTuple):
    """Some of one weight: the arguments of `pauli_values`, and what that gives."""

    regions: np.ndarray
    only: np.ndarray | None
    seen: Expectations


def dataset(value: np.ndarray, stderr: np.ndarray) -> xarray.Dataset:
    import xarray

    axes = ("state", "string")[: value.ndim]
    return xarray.Dataset({"value": (axes, value), "stderr": (axes, stderr)})


def checked_qubits(qubits: Any, n_qubits: int) -> list[int]:
    listed = list(range(n_qubits)) if qubits is None else np.ravel(qubits).tolist()
    for qubit in listed:
        check_count("A qubit of a subset", qubit, 0, n_qubits - 1)
    if not 0 < len(set(listed)) == len(listed):
        raise QanomError(f"A subset lists different qubits, as [0, 1], not {qubits!r}.")
    return listed


def letters_of(paulis: str | Iterable[str], n_qubits: int) -> np.ndarray:
    """(string, qubit), as positions in `PAULIS`."""
    words = [paulis] if isinstance(paulis, str) else list(paulis)
    for word in words:
        if not isinstance(word, str) or len(word) != n_qubits or word.strip("IXYZ"):
            raise QanomError(
                f"A Pauli string has one of I, X, Y and Z for each of the {n_qubits} qubits, "
                f"not {word!r}."
            )
    digits = "".join(words).translate(str.maketrans("XYZI", "\0\1\2\3"))
    return np.frombuffer(digits.encode(), np.uint8).reshape(-1, n_qubits)


def by_weight(letters: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each weight above 0: the strings' positions, their qubits and their letters."""
    weights = (letters < 3).sum(axis=1)
    for weight in np.unique(weights[weights > 0]):
        own = letters[positions := np.flatnonzero(weights == weight)]
        yield (
            positions,
            (own < 3).nonzero()[1].reshape(-1, weight),
            own[own < 3].reshape(-1, weight),
        )


def expectation(shots: Measurements, observable: str | Mapping[str, float]) -> _Found:
    terms = {observable: 1.0} if isinstance(observable, str) else observable
    factors = np.array(list(terms.values()) if isinstance(terms, Mapping) else [])
    if not factors.size or factors.dtype.kind not in "iuf" or not np.isfinite(factors).all():
        raise QanomError(
            'An observable is a Pauli string, or real coefficients as {"ZZI": -1, "XII": 0.5}.'
        )
    letters, parts, slopes = letters_of(terms, shots.n_qubits), [], []
    for positions, regions, only in by_weight(letters):
        parts.append(_Strings(regions, only, pauli_values(shots, regions, only=only)))
        slopes.append(factors[None, positions, None].astype(float))
    return _linear(shots, factors[(letters == 3).all(axis=1)].sum(), parts, slopes)


def purity(shots: Measurements) -> _Found:
    def by_strings(_: int, own: Measurements) -> Any:
        if own.n_shots[0] < 2 * 3**own.n_qubits:
            return _UNKNOWN
        parts, scale = _all_strings(own), 0.5**own.n_qubits
        if any(part.seen.shots.min() < 2 for part in parts):
            return _UNKNOWN
        total = 1 + sum((seen.mean**2 - seen.noise).sum() for *_, seen in parts)
        # Measured slopes hold noise, so their part mostly includes that of the squares.
        linear = _variance(own, parts, [2 * seen.mean for *_, seen in parts])[0]
        squares = sum(2 * (seen.noise**2).sum() for *_, seen in parts)
        return scale * total, scale * np.sqrt(max(linear, squares))

    return _for_each_state(shots, by_strings, lambda _, own: snapshots.purity(own), "purity")


def entropy(purity: np.ndarray, stderr: np.ndarray, n_qubits: int) -> _Found:
    """The error is such that ± 1.96 of it holds the whole interval that the purity allows."""
    held = purity.clip(0.5**n_qubits, 1)
    least, most = ((purity + z * stderr).clip(0.5**n_qubits, 1) for z in (-1.96, 1.96))
    error = np.maximum(np.log(held / least), np.log(most / held)) / 1.96
    known = (least > 0.5**n_qubits) | (most < 1)
    error = np.minimum(np.maximum(error, stderr / held) / np.log(2), n_qubits)
    return np.where(known, -np.log2(held) + 0.0, np.nan), np.where(known, error, np.inf)


def fidelity(shots: Measurements, target: Any) -> _Found:
    if not states_settings(shots):
        raise QanomError("A fidelity needs the bases or the unitaries, and they were not given.")
    kets = _checked_kets(target, len(shots), shots.n_qubits)

    def by_strings(index: int, own: Measurements) -> Any:
        ideal, parts = _pauli_coefficients(kets[index]), _all_strings(own)
        slopes = [np.array([[_on(ideal, region) for region in part.regions]]) for part in parts]
        return np.ravel(_linear(own, 0.5**own.n_qubits, parts, slopes))

    def by_snapshots(index: int, own: Measurements) -> Any:
        return snapshots.fidelity(own, kets[index])

    return _for_each_state(shots, by_strings, by_snapshots, "fidelity")


def _for_each_state(
    shots: Measurements, by_strings: Callable[..., Any], by_chance: Callable[..., Any], name: str
) -> _Found:
    widest = WIDEST_FIT if shots.bases is None else _WIDEST_BY_STRINGS
    found = np.tile(_UNKNOWN, (len(shots), 1))
    for index in range(len(shots)) if states_settings(shots) and shots.n_qubits <= widest else ():
        found[index] = by_strings(index, shots[index])
    if (lacking := np.flatnonzero(np.isnan(found[:, 0]))).size and snapshots.are_random(shots):
        found[lacking] = [by_chance(index, shots[index]) for index in lacking]
    elif lacking.size:
        log.warning(
            "The %s of %d state(s) on %d qubit(s) is NaN: their bases neither show every string "
            "that it needs, nor are they random. Take fewer qubits, or measure in random bases, "
            "as the shadow kernel does.",
            *(name, len(lacking), shots.n_qubits),
        )
    return found[:, 0], found[:, 1]


def _all_strings(shots: Measurements) -> list[_Strings]:
    qubits = range(shots.n_qubits)
    families = [np.array(list(combinations(qubits, size + 1))) for size in qubits]
    return [_Strings(regions, None, pauli_values(shots, regions)) for regions in families]


def _linear(
    shots: Measurements, constant: float, parts: Sequence[_Strings], slopes: Sequence[np.ndarray]
) -> _Found:
    value, known = np.full(len(shots), float(constant)), np.ones(len(shots), bool)
    for (*_, seen), slope in zip(parts, slopes, strict=True):
        value += (slope * seen.mean).sum(axis=(1, 2))
        known &= ((seen.shots > 0) | (slope == 0)).all(axis=(1, 2))
    error = np.sqrt(_variance(shots, parts, slopes))
    return np.where(known, value, np.nan), np.where(known, error, np.inf)


def _variance(
    shots: Measurements, parts: Sequence[_Strings], slopes: Sequence[np.ndarray]
) -> np.ndarray:
    influences, unseen = np.zeros((len(shots), 1)), np.zeros(len(shots))
    for (regions, only, seen), slope in zip(parts, slopes, strict=True):
        slope = np.broadcast_to(slope, seen.mean.shape)
        influences = influences + pauli_influences(shots, regions, slope, seen, only)
        unseen += (slope**2 * seen.unseen_noise).sum(axis=(1, 2))
    return (influences**2).sum(axis=1) + unseen


def _checked_kets(target: Any, count: int, n_qubits: int) -> list[np.ndarray]:
    listed = isinstance(target, Sequence | np.ndarray) and np.shape(target)[:1] == (count,)
    is_each = listed and (is_from_qiskit(target[0]) or np.size(target[0]) > 1)
    kets = []
    for given in target if is_each else [target]:
        try:
            ket, width = checked_state(given, _KETS)
        except QanomError as error:
            raise QanomError(f"The target {error}") from None
        if ket.ndim > 1 or width != n_qubits:
            raise QanomError(
                f"{_KETS} For {count:,} state(s) of {n_qubits} qubits that is {2**n_qubits:,} "
                f"amplitudes, not {ket.shape}."
            )
        kets.append(ket / np.linalg.norm(ket))
    return kets if is_each else kets * count


def _pauli_coefficients(ket: np.ndarray) -> np.ndarray:
    """⟨ψ|P|ψ⟩ / 2^n, with an axis of four letters for each qubit."""
    width = len(ket).bit_length() - 1
    found = np.outer(ket.conj(), ket).reshape((2,) * 2 * width)
    for left in range(width, 0, -1):
        found = np.tensordot(found, PAULIS / 2, ([0, left], [1, 2]))
    # A ket's rounding must not ask for strings that its state does not have.
    return np.where(abs(found.real) * len(ket) > 1e-5, found.real, 0)


def _on(coefficients: np.ndarray, region: np.ndarray) -> np.ndarray:
    cells = (slice(3) if qubit in region else 3 for qubit in range(coefficients.ndim))
    return coefficients[tuple(cells)].ravel()
