"""Users' arrays of outcomes, bases and unitaries, checked and made `Measurements`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from qanom.core.limits import check_choice, check_memory
from qanom.errors import QanomError
from qanom.measurements.packed import (
    AXIS_TOLERANCE,
    Measurements,
    axes_of_unitaries,
    check_width,
    stacked,
)

BIT_ORDERS = ("big", "little")


def from_outcomes(
    outcomes: Any,
    n_qubits: int,
    unitaries: Any = None,
    *,
    bit_order: str = "big",
    counts: Any = None,
) -> Measurements:
    """The `Measurements` of several shots under each of some settings, which all states share.

    Args:
        outcomes: Integers (state, setting, shot), or bits (state, setting, shot, qubit).
        n_qubits: Bits in an outcome.
        unitaries: (setting, qubit, 2, 2), applied before the Z measurement. Without them, a
            setting may be any circuit.
        bit_order: "big" if qubit 0 is the most significant bit, as in Cirq, or "little".
        counts: The real shots of each (state, setting), if `outcomes` is padded.

    Example:
        >>> from qanom.states import RandomizedShots
        >>> RandomizedShots(np.zeros((4, 9, 100), int), n_qubits=2)
        Measurements(4 item(s), 2 qubit(s), 9 setting(s), 3,600 shots)
    """
    check_width(n_qubits)
    n_settings = None if unitaries is None else len(unitaries := checked_unitaries(unitaries))
    shots = read_outcomes(outcomes, n_qubits, n_settings, counts)
    if shots.n_qubits != n_qubits:
        raise QanomError(f"An outcome of {shots.n_qubits} bits does not fit {n_qubits} qubits.")
    return with_settings(in_bit_order(shots, bit_order), unitaries=unitaries)


def from_shadows(bits: Any, bases: Any, n_shots: Any = None) -> Measurements:
    """The `Measurements` of single shots in Pauli bases. `Shadows` describes the arguments."""
    (bits, lengths), (bases, of_bases) = _by_state(bits, "bits"), _by_state(bases, "bases")
    shared = bases.shape == (1, *bits.shape[1:])
    if not shared and (bases.shape != bits.shape or (lengths != of_bases).any()):
        raise QanomError(
            "Every bit needs its basis, but bits and bases differ in their states, shots or "
            f"qubits: {bits.shape} and {bases.shape}."
        )
    totals = lengths if n_shots is None else np.asarray(n_shots)
    whole = totals.shape == lengths.shape and totals.dtype.kind in "iu"
    if not whole or (totals < 1).any() or (totals > lengths).any():
        raise QanomError(
            f"The numbers of shots must be one for each of the {len(lengths):,} states, from 1 "
            f"to {lengths.max():,}."
        )
    taken, axes = np.arange(bits.shape[1]) < totals[:, None], ("state", "shot", "qubit")
    shots = Measurements.of_bits(_as_bits(_without_padding(bits, taken), axes)[:, :, None])
    bases = as_bases(bases if shared else _without_padding(bases, taken), axes)
    return replace(shots, counts=taken.astype(int), bases=bases)


def _by_state(given: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """An array (state, shot, qubit), padded with zeros, and each state's shots."""
    try:
        is_whole = isinstance(given, np.ndarray) and given.ndim == 3 and len(given)
        blocks = [np.asarray(given)] if is_whole else [np.asarray(state)[None] for state in given]
        blocks = [np.concatenate(blocks)[None]] if blocks and blocks[0].ndim == 2 else blocks
    except (TypeError, ValueError):
        blocks = []
    kinds = "biuf" if name == "bits" else "biufUSO"
    if not blocks or any(b.ndim != 3 or not b.size or b.dtype.kind not in kinds for b in blocks):
        raise QanomError(f"{name} must be numbers in an array (state, shot, qubit), and not empty.")
    check_width(width := blocks[0].shape[2])
    for index, block in enumerate(blocks):
        if block.shape[2] != width:
            raise QanomError(
                f"State {index} has {block.shape[2]} qubits and state 0 has {width}. All states "
                "must have the same number."
            )
    lengths = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
    check_memory(4 * len(lengths) * int(lengths.max()) * width, "Holding the shots", "Take fewer.")
    return blocks[0] if len(blocks) == 1 else stacked(blocks, 1), lengths


def read_outcomes(
    outcomes: Any, n_qubits: int | None, n_settings: int | None = None, counts: Any = None
) -> Measurements:
    """Integers, bits or packed bytes, with the leftmost bit as qubit 0.

    Integers and bytes get more than `n_qubits` bits if their values need them.
    """
    try:
        data = np.asarray(outcomes)
    except ValueError:
        raise QanomError("Every point needs the same number of settings and shots.") from None
    if data.ndim not in (3, 4) or data.dtype.kind not in "biuf" or not data.size:
        raise _not_outcomes(data)
    if counts is not None:
        counts = np.asarray(counts)
        whole = counts.dtype.kind in "iuf" and not (counts % 1).any()
        fits = whole and counts.shape == data.shape[:2]
        if not fits or counts.min() < 0 or counts.max() > data.shape[2]:
            raise QanomError(f"The numbers of shots do not fit outcomes of shape {data.shape}.")
        data = _without_padding(data, np.arange(data.shape[2]) < counts[..., None])
    elif data.ndim == 3 and _is_one_point(data, n_qubits, n_settings):
        data = data[None]
    is_packed = data.ndim == 4 and data.dtype == np.uint8 and data.shape[3] != n_qubits
    if is_packed and (data.max() > 2 or data.shape[3] == -(-(n_qubits or 0) // 8)):
        widest = np.bitwise_or.reduce(data, axis=(0, 1, 2)).tobytes()
        shots = Measurements.of_bytes(data, width_for(int.from_bytes(widest), n_qubits))
    elif data.ndim == 4:
        shots = Measurements.of_bits(_as_bits(data, ("point", "setting", "shot", "qubit")))
    elif data.dtype.kind == "f":
        raise _not_outcomes(data)
    elif data.min() < 0:
        raise QanomError(f"The outcome {data.min()} does not fit {n_qubits or 'any'} qubits.")
    else:
        shots = Measurements.of_integers(data, width_for(int(data.max()), n_qubits))
    return shots if counts is None else replace(shots, counts=counts.astype(int))


def width_for(largest: int, n_qubits: int | None) -> int:
    """The bits of integer outcomes. They have no leading zeros, so `n_qubits` must be stated."""
    if n_qubits is None:
        raise QanomError("It does not show the number of qubits. Give --qubits.")
    return max(largest.bit_length(), n_qubits)


def _not_outcomes(data: np.ndarray) -> QanomError:
    return QanomError(
        "Outcomes are whole numbers in an array (point, setting, shot), or bits (point, setting, "
        f"shot, qubit), not {data.dtype} of shape {data.shape}."
    )


def _without_padding(data: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Padding may hold anything, so the first shot takes its place. `taken` ends with the shots."""
    if taken.all():
        return data
    first = data.take([0], axis=taken.ndim - 1)
    return np.where(taken if taken.ndim == data.ndim else taken[..., None], data, first)


def _is_one_point(data: np.ndarray, n_qubits: int | None, n_settings: int | None) -> bool:
    """Whether three axes are one point's (setting, shot, qubit), and not (point, setting, shot)."""
    first, second, last = data.shape
    if last == 1 or n_qubits not in (None, last) or _value_of_one(data) is None:
        return False
    if data.dtype.kind == "f" or data.min() < 0 or (data.dtype == bool and n_qubits):
        return True
    if first != second and n_settings in (first, second):
        return n_settings == first
    raise QanomError(
        f"Outcomes of shape {data.shape} have two readings: integers (point, setting, shot), or "
        "one point's bits (setting, shot, qubit). Give bits (point, setting, shot, qubit): for one "
        "point that is outcomes[None]."
    )


def _value_of_one(values: np.ndarray) -> int | None:
    """What stands for |1⟩ among bits written as 0 and 1, +1 and -1, or Julia's 1 and 2."""
    low, high = values.min(), values.max()
    zero, one = (1, -1) if (low, high) == (-1, 1) else (1, 2) if (low, high) == (1, 2) else (0, 1)
    if values.dtype.kind != "f" and one > 0:
        return one if zero <= low and high <= one else None
    return one if ((values == zero) | (values == one)).all() else None


def _as_bits(values: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    if (one := _value_of_one(values)) is None:
        meaning = "bits are 0 for the eigenvalue +1 and 1 for -1, or those eigenvalues"
        raise _first_stray(values, (0, 1), meaning, axes)
    return values == one


def as_bases(values: Any, axes: tuple[str, ...]) -> np.ndarray:
    """From 0, 1 and 2, or from letters. A word such as "XZZ" gives the last axis."""
    values = np.asarray(values)
    if values.dtype.kind in "USO" and values.size:
        words = np.asarray(np.char.upper(values.astype(str)))
        length = np.char.str_len(words).max()
        letters = words.astype(f"U{length}")[..., None].view("U1") if length > 1 else words
        values = np.select([letters == letter for letter in "XYZ"], range(3), -1)
    with np.errstate(invalid="ignore"):
        bases = values.astype(np.uint8)
    if (bases != values).any() or bases.max(initial=0) > 2:
        meaning = "bases are 0, 1 and 2 for X, Y and Z, or those letters"
        raise _first_stray(values, (0, 1, 2), meaning, axes[len(axes) - values.ndim :])
    return bases


def _first_stray(
    values: np.ndarray, allowed: Any, meaning: str, axes: tuple[str, ...]
) -> Exception:
    place = np.unravel_index(np.isin(values, allowed).argmin(), values.shape)
    where = ", ".join(f"{axis} {index}" for axis, index in zip(axes, place, strict=False))
    return QanomError(f"{meaning}, but {where or 'it'} has {values[place]}.")


def checked_unitaries(given: Any) -> np.ndarray:
    """An array (setting, qubit, 2, 2). If each point has its own, they must all agree."""
    unitaries = np.asarray(given, complex)
    if unitaries.ndim not in (4, 5) or unitaries.shape[-2:] != (2, 2) or not unitaries.size:
        raise QanomError(f"Unitaries have the shape (setting, qubit, 2, 2), not {unitaries.shape}.")
    if not np.allclose(unitaries @ unitaries.conj().mT, np.eye(2), atol=10 * AXIS_TOLERANCE):
        raise QanomError("The unitaries are not unitary.")
    if unitaries.ndim == 4:
        return unitaries
    if np.ptp(axes_of_unitaries(unitaries), axis=0).max() > AXIS_TOLERANCE:
        raise QanomError("The points were measured under different settings, so they share none.")
    return unitaries[0]


def checked_positions(given: Any) -> np.ndarray:
    """The qubits' places, as an array (qubit, coordinate)."""
    positions = np.asarray(given)
    if positions.ndim not in (1, 2) or positions.dtype.kind not in "iuf" or not positions.size:
        raise QanomError("Positions are numbers in an array (qubit, coordinate).")
    positions = positions.reshape(len(positions), -1).astype(float)
    if not np.isfinite(positions).all() or len(np.unique(positions, axis=0)) < len(positions):
        raise QanomError("Every qubit needs a finite position of its own.")
    return positions


def in_bit_order(shots: Measurements, bit_order: str) -> Measurements:
    """Shots that were read with the leftmost bit as qubit 0, put right for `bit_order`."""
    check_choice("bit_order", bit_order, BIT_ORDERS)
    return shots if bit_order == "big" else shots.subset(range(shots.n_qubits)[::-1])


def with_settings(
    shots: Measurements, bases: np.ndarray | None = None, unitaries: np.ndarray | None = None
) -> Measurements:
    """The shots with their `bases` or their `unitaries`, which list the qubits from 0.

    `bases` are (setting, qubit) or (point, setting, qubit), or the same for all shots.
    """
    wanted = shots.n_settings, shots.n_qubits
    if bases is not None:
        bases = np.full(wanted, bases) if bases.shape in ((), wanted[1:]) else bases
        bases = bases[:, None] if wanted[1] == bases.ndim == 1 else bases
        if bases.shape not in (wanted, (1, *wanted), (len(shots), *wanted)):
            raise QanomError(
                f"Every bit needs its basis, but the bases have the shape {bases.shape}, and the "
                f"shots have {wanted[0]} settings and {wanted[1]} qubits."
            )
        if shots.counts.min() < 1:
            raise QanomError("Every point needs a shot under every setting.")
        shots = replace(shots, bases=bases.reshape(-1, *wanted))
        return shots if shots.shares_settings else shots.one_shot_a_setting()
    if unitaries is not None and unitaries.shape[:2] != wanted:
        raise QanomError(
            f"The unitaries are for {len(unitaries)} settings of {unitaries.shape[1]} qubits, and "
            f"the outcomes for {wanted[0]} of {wanted[1]}."
        )
    shots = replace(shots, unitaries=unitaries)
    if shots.counts.min() == 1:  # single shots in Pauli bases are shadows
        shots = shots.in_pauli_bases()
    if shots.counts.min() < 2 and shots.bases is None:
        raise QanomError("An unbiased purity needs at least 2 shots of every point and setting.")
    return shots
