"""Purities, entropies, fidelities and expectation values, each as values and errors (state).

Pauli strings give them wherever the shots show all that are needed, in any scheme of bases. Random
bases give them from fewer shots. What neither gives is NaN, with an infinite error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import qanom.shots.snapshots as snapshots
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, checked_qubits
from qanom.shots.joining import states_settings
from qanom.shots.kets import checked_state, is_from_qiskit
from qanom.shots.observables import Expectations, Observables
from qanom.shots.paulis import PAULIS, all_strings, by_weight, letters_of
from qanom.shots.products import WIDEST_FIT
from qanom.shots.schemes import are_random

if TYPE_CHECKING:
    import xarray

log = logging.getLogger("qanom")

_WIDEST_BY_STRINGS = 10
_UNKNOWN = np.nan, np.inf
_KETS = "A target is a state vector, or one for each state."

_Found = tuple[np.ndarray, np.ndarray]


def dataset(
    value: np.ndarray, stderr: np.ndarray, axes: tuple[str, ...] = ("state",)
) -> xarray.Dataset:
    import xarray

    return xarray.Dataset({"value": (axes, value), "stderr": (axes, stderr)})


def subset_of(qubits: Any, n_qubits: int) -> list[int]:
    """The qubits of a reduced state. A single one may be given as a number."""
    return checked_qubits(None if qubits is None else np.ravel(qubits).tolist(), n_qubits)


def expectation(shots: Measurements, observable: str | Mapping[str, float]) -> _Found:
    terms = {observable: 1.0} if isinstance(observable, str) else observable
    factors = np.array(list(terms.values()) if isinstance(terms, Mapping) else [])
    if not factors.size or factors.dtype.kind not in "iuf" or not np.isfinite(factors).all():
        raise QanomError(
            'An observable is a Pauli string, or real coefficients as {"ZZI": -1, "XII": 0.5}.'
        )
    letters = letters_of(terms, shots.n_qubits)
    constant = factors[(letters == 3).all(axis=1)].sum()
    if (letters == 3).all():
        return np.full(len(shots), float(constant)), np.zeros(len(shots))
    positions, families = zip(*by_weight(letters), strict=True)
    slopes = factors[np.concatenate(positions)].astype(float)
    return _linear(shots, constant, Observables(families), slopes)


def purity(shots: Measurements) -> _Found:
    def by_strings(_: int, own: Measurements) -> Any:
        if own.n_shots[0] < 2 * 3**own.n_qubits:
            return _UNKNOWN
        strings, scale = all_strings(own.n_qubits), 0.5**own.n_qubits
        if (seen := strings.observe(own)).shots.min() < 2:
            return _UNKNOWN
        # The slopes hold noise, so the linear variance mostly includes that of the squared noise.
        linear, squares = _variance(own, strings, seen, 2 * seen.mean)[0], 2 * (seen.noise**2).sum()
        return scale * (1 + seen.square.sum()), scale * np.sqrt(max(linear, squares))

    return _for_each_state(shots, by_strings, lambda _, own: snapshots.purity(own), "purity")


def entropy(purity: np.ndarray, stderr: np.ndarray, n_qubits: int) -> _Found:
    """-log₂ of the purity. ± 1.96 errors hold the image of the purity's whole 95% interval."""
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
        ideal, strings = _pauli_coefficients(kets[index]), all_strings(own.n_qubits)
        slopes = [_on(ideal, region) for family in strings.families for region in family.regions]
        return np.ravel(_linear(own, 0.5**own.n_qubits, strings, np.concatenate(slopes)))

    def by_snapshots(index: int, own: Measurements) -> Any:
        return snapshots.fidelity(own, kets[index])

    return _for_each_state(shots, by_strings, by_snapshots, "fidelity")


def _for_each_state(
    shots: Measurements, by_strings: Callable[..., Any], by_snapshots: Callable[..., Any], name: str
) -> _Found:
    """Both estimators take a state's position and its shots. The second fills in for NaN."""
    widest = WIDEST_FIT if shots.bases is None else _WIDEST_BY_STRINGS
    found = np.tile(_UNKNOWN, (len(shots), 1))
    for index in range(len(shots)) if states_settings(shots) and shots.n_qubits <= widest else ():
        found[index] = by_strings(index, shots[index])
    if (lacking := np.flatnonzero(np.isnan(found[:, 0]))).size and are_random(shots):
        found[lacking] = [by_snapshots(index, shots[index]) for index in lacking]
    elif lacking.size:
        log.warning(
            "The %s of %d state(s) on %d qubit(s) is NaN: their bases neither show every string "
            "that it needs, nor are they random. Take fewer qubits, or measure in random bases, "
            "as the shadow kernel does.",
            *(name, len(lacking), shots.n_qubits),
        )
    return found[:, 0], found[:, 1]


def _linear(
    shots: Measurements, constant: float, strings: Observables, slopes: np.ndarray
) -> _Found:
    """constant + Σ slopes × ⟨P⟩, for the states whose shots show every string in that sum."""
    seen = strings.observe(shots)
    value = constant + (slopes * seen.mean).sum(axis=1)
    error = np.sqrt(_variance(shots, strings, seen, slopes))
    known = ((seen.shots > 0) | (slopes == 0)).all(axis=1)
    return np.where(known, value, np.nan), np.where(known, error, np.inf)


def _variance(
    shots: Measurements, strings: Observables, seen: Expectations, slopes: np.ndarray
) -> np.ndarray:
    return strings.variance(shots, seen, slopes) + (slopes**2 * seen.unseen_noise).sum(axis=1)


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
    """Those of the strings that act on just that region."""
    cells = (slice(3) if qubit in region else 3 for qubit in range(coefficients.ndim))
    return coefficients[tuple(cells)].ravel()
