"""NPZ and HDF5 files: outcomes, bits, histograms, shadows, and what RandomMeas.jl exports."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from qanom.core.limits import check_memory
from qanom.errors import QanomError
from qanom.measurements import Counts, Measurements
from qanom.shots.arrays import from_shadows, read_outcomes
from qanom.shots.importers.reading import Reading, StatedSettings, bits_of_keys, first_of
from qanom.store.archive import array_names, read_arrays

_SHOTS = ("measurement_results", "outcomes", "bits", "counts", "histogram")


class _ArrayFile(Mapping[str, np.ndarray]):
    """A file's arrays. Each is read only when asked for, since the file may hold much else."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_npz = path, path.suffix.lower() == ".npz"
        if self._is_npz:
            with zipfile.ZipFile(path) as archive:
                self._sizes = {
                    e.filename.removesuffix(".npy"): e.file_size for e in archive.filelist
                }
        else:
            self._sizes = dict.fromkeys(array_names(path), 0)

    def __getitem__(self, name: str) -> np.ndarray:
        check_memory(3 * self._sizes[name], "Reading it", "Split it by points.")
        if not self._is_npz:
            return read_arrays(self._path, [name])[name]
        with np.load(self._path, allow_pickle=False) as arrays:
            return arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


def read_array_file(path: Path, n_qubits: int | None) -> Reading:
    arrays = _ArrayFile(path)
    name = next((name for name in _SHOTS if name in arrays), None)
    if name is None or not (data := arrays[name]).size:
        raise QanomError("It holds no shots in an array named outcomes, bits or counts.")
    settings, counts = StatedSettings.of(arrays), first_of(arrays, "shots")
    order, likely, registers = None, None, list[int]()
    if name in ("counts", "histogram"):
        return Reading(_from_histograms(data), settings=settings, arrays=arrays)
    if name == "measurement_results":
        data, order = _from_random_meas(data), "big"
    if name == "bits":
        bases = settings.bases
        if data.ndim < 4 and bases is not None and bases.shape[-2:] == data.shape[-2:]:
            totals = counts if counts is not None and counts.ndim == 1 else None
            return Reading(from_shadows(data, bases, totals), "big", arrays=arrays)
        data = _with_four_axes(data, settings, arrays)
        # An axis of qubits starts at qubit 0. Packed bytes have no such axis.
        likely = "big" if n_qubits in (None, *data.shape[3:]) else None
    width = settings.width(n_qubits)
    if data.dtype.kind in "USO":
        keys, positions = np.unique(data.astype(str), return_inverse=True)
        table, registers = bits_of_keys(keys.tolist(), width)
        data, likely = table[positions], None
    shots = read_outcomes(data, width, settings.count, _real_counts(counts, data))
    return Reading(shots, order, likely, settings, registers, arrays=arrays)


def _real_counts(given: np.ndarray | None, data: np.ndarray) -> np.ndarray | None:
    """Each circuit's shots from an array `shots`. None if it only has the nominal number."""
    if given is None or given.ndim == 0:
        return None
    circuits = data.shape[:2]
    if given.shape == circuits or (1 in circuits and given.shape == (max(circuits),)):
        return given.reshape(circuits)
    return None if len(np.unique(given)) < 2 else given


def _from_random_meas(results: np.ndarray) -> np.ndarray:
    """`export_MeasurementGroup` writes (setting, shot, qubit), where 1 stands for |0⟩.

    |1⟩ is 2 in Julia, and in older files. Later versions write 2 minus that number, which is 0.
    """
    if results.ndim not in (3, 4) or not any(np.isin(results, (1, n)).all() for n in (0, 2)):
        raise QanomError("measurement_results are (setting, shot, qubit), of 1 and 0, or 1 and 2.")
    return (results != 1).reshape(-1, *results.shape[-3:])


def _with_four_axes(bits: np.ndarray, settings: StatedSettings, arrays: _ArrayFile) -> np.ndarray:
    """Of three axes, the first counts the settings of one point, or points under one setting."""
    if bits.ndim not in (2, 3) or bits.dtype.kind in "USO":
        return bits
    if bits.ndim == 2 or settings.count == len(bits):
        return bits.reshape(1, -1, *bits.shape[-2:])
    if len(bits) == 1 or settings.bases is not None or settings.unitaries is not None:
        return bits[:, None]
    for name in set(arrays) - {"bits", "shots", "qubits", "positions"}:
        with suppress(ValueError, KeyError):  # it is no plain array
            if arrays[name].shape == (len(bits),):
                return bits[:, None]
    raise QanomError(
        f"Bits of shape {bits.shape} have two readings: one point's (setting, shot, qubit), or "
        "(point, shot, qubit) under one setting. Give (point, setting, shot, qubit): that is "
        "bits[None] for the first, and bits[:, None] for the second."
    )


def _from_histograms(counts: np.ndarray) -> Measurements:
    """All axes before the settings count points."""
    is_table = counts.ndim >= 3 and counts.dtype.kind in "iuf"
    width = counts.shape[-1].bit_length() - 1 if is_table else 0
    if not width or counts.shape[-1] != 2**width or (counts < 0).any() or (counts % 1).any():
        raise QanomError("Its counts must be whole numbers of shots (point, setting, 2^qubits).")
    counts = counts.reshape(-1, *counts.shape[-2:]).astype(np.int64)
    return Measurements.of_counts(Counts("histogram", counts, counts.sum(axis=2), width))
