"""Reads outcome arrays from NPZ or HDF5, and count dictionaries from JSON."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from qanom.errors import QanomError
from qanom.limits import check_memory
from qanom.overlaps import checked_outcomes
from qanom.protocols.local_bases import axes_of_unitaries
from qanom.store.archive import read_arrays
from qanom.workflows.foreign import ForeignShots

_ARRAYS = ("outcomes", "shots", "unitaries", "unitary_real", "unitary_imag")
# Settings count as equal if they were rounded to single precision, or to a few digits.
_TOLERANCE = 1e-3


def read_foreign(path: Path, n_qubits: int | None, bit_order: str) -> ForeignShots:
    try:
        return _checked(_content(path), path.name, n_qubits, bit_order)
    except QanomError as error:
        raise QanomError(f"{path}: {error}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise QanomError(f"{path} cannot be read as shots: {error}") from None


def same_bases(first: np.ndarray, second: np.ndarray) -> bool:
    """A unitary's phases change no outcome, so the measured axes are compared."""
    return np.allclose(axes_of_unitaries(first), axes_of_unitaries(second), atol=_TOLERANCE)


def _content(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _from_counts(json.loads(path.read_bytes()))
    if suffix in (".h5", ".hdf5", ".nc"):
        return read_arrays(path, _ARRAYS)
    if suffix != ".npz":
        raise QanomError("Shots are read from .npz, .h5, .hdf5, .nc and .json files.")
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    check_memory(3 * size, "Reading it", "Split it by points.")
    with np.load(path, allow_pickle=False) as arrays:
        return {name: arrays[name] for name in _ARRAYS if name in arrays}


def _from_counts(document: Any) -> dict[str, Any]:
    wrapped = isinstance(document, dict) and "counts" in document
    points = document["counts"] if wrapped else document
    named = points if isinstance(points, dict) else dict(enumerate(points))
    lists = list(named.values())
    if not lists or not all(
        isinstance(point, list) and point and all(isinstance(counts, dict) for counts in point)
        for point in lists
    ):
        raise QanomError('Give a list for each point, of one {"0101": 12, ...} for each setting.')
    if len({len(point) for point in lists}) > 1:
        raise QanomError("Its points have different numbers of settings, so they share none.")
    circuits = [counts for point in lists for counts in point]
    if not all(type(n) is int and n >= 0 for counts in circuits for n in counts.values()):
        raise QanomError("Counts must be whole numbers of shots, not probabilities.")
    totals = [sum(counts.values()) for counts in circuits]
    check_memory(16 * len(totals) * max(totals), "Expanding its counts", "Split it by points.")
    outcomes, widths = np.zeros((len(totals), max(totals)), np.uint64), set()
    for row, counts, total in zip(outcomes, circuits, totals, strict=True):
        keys = [key.replace(" ", "") for key in counts]  # Qiskit parts its registers by spaces
        widths |= {len(key) for key in keys if not key.startswith("0x")}
        if len(widths) > 1 or not all(key.startswith("0x") or not key.strip("01") for key in keys):
            raise QanomError("Outcomes must be bitstrings of one length, or hexadecimal as 0x1f.")
        values = np.array([int(key, 16 if key.startswith("0x") else 2) for key in keys], np.uint64)
        row[:total] = np.repeat(values, list(counts.values()))
    shape = len(lists), -1
    given = {
        name: np.array(document[name], float)
        for name in _ARRAYS[3:]
        if wrapped and name in document
    }
    return given | {
        "outcomes": outcomes.reshape(*shape, max(totals)),
        "shots": np.reshape(totals, shape),
        "width": min(widths, default=None),
        "points": list(map(str, named)),
    }


def _checked(
    content: dict[str, Any], source: str, n_qubits: int | None, order: str
) -> ForeignShots:
    if "outcomes" not in content:
        raise QanomError("It has no array named outcomes, of shape (point, setting, shot).")
    unitaries = _unitaries(content)
    widths = {n_qubits, content.get("width"), None if unitaries is None else unitaries.shape[1]}
    if not (known := {int(width) for width in widths if width is not None}):
        raise QanomError("It does not show the number of qubits. Give --qubits.")
    if len(known) > 1:
        raise QanomError(
            f"--qubits, its outcomes and its unitaries disagree: {sorted(known)} qubits."
        )
    width, counts = known.pop(), content.get("shots")
    if counts is not None and np.shape(counts) != np.shape(content["outcomes"])[:2]:
        counts = None  # some other use of the name, such as the nominal number
    if counts is not None and counts.max() > content["outcomes"].shape[-1]:
        raise QanomError("Its array shots counts more shots than outcomes holds.")
    shots = checked_outcomes(content["outcomes"], width, order, counts)
    if unitaries is not None and len(unitaries) != shots.counts.shape[1]:
        raise QanomError(
            f"It has unitaries for {len(unitaries)} settings, and outcomes (point, setting, "
            f"shot) for {shots.counts.shape[1]}."
        )
    points = content.get("points") or [str(index) for index in range(len(shots.counts))]
    return ForeignShots(shots, width, unitaries, points, source)


def _unitaries(content: dict[str, Any]) -> np.ndarray | None:
    unitaries = content.get("unitaries")
    if unitaries is None and "unitary_real" in content:
        unitaries = content["unitary_real"] + 1j * content.get("unitary_imag", 0)
    if unitaries is None:
        return None
    unitaries = np.asarray(unitaries, complex)
    if unitaries.ndim not in (4, 5) or unitaries.shape[-2:] != (2, 2):
        raise QanomError(f"Unitaries have the shape (setting, qubit, 2, 2), not {unitaries.shape}.")
    if not np.allclose(unitaries @ unitaries.conj().mT, np.eye(2), atol=10 * _TOLERANCE):
        raise QanomError("Its unitaries are not unitary.")
    if unitaries.ndim == 5 and not same_bases(unitaries, unitaries[:1]):
        raise QanomError(
            "Its points were measured under different settings, so they have no overlap."
        )
    return unitaries[0] if unitaries.ndim == 5 else unitaries
