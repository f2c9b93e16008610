"""Files of shots from elsewhere. An importer makes `Measurements`, and all that follows is shared.

To add one, write a function from a path and a stated number of qubits to a `Reading`, and list it
in `_IMPORTERS`.
"""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, check_width
from qanom.shots.arrays import checked_positions, in_bit_order, with_settings
from qanom.shots.importers.arrays import read_array_file
from qanom.shots.importers.json_files import read_json
from qanom.shots.importers.reading import Reading, first_of
from qanom.shots.importers.text import read_text
from qanom.shots.joining import natural_order
from qanom.shots.schemes import idle_qubits

log = logging.getLogger("qanom")

# What a file may say of each point, and the names that it may use for that.
COLUMNS = {"time": ["time"], "parameter": ["parameter", "param"], "label": ["label"]}
_POSITIONS = ["positions", "positions_sites"]

_IMPORTERS: dict[str, Callable[[Path, int | None], Reading]] = {
    **dict.fromkeys((".npz", ".h5", ".hdf5", ".nc"), read_array_file),
    ".json": read_json,
    ".txt": read_text,
}
_MALFORMED = (ValueError, TypeError, LookupError, EOFError, RecursionError, OSError)


@dataclass(frozen=True)
class Imported:
    """The shots of one file, with the names of its points and its `COLUMNS`."""

    measurements: Measurements
    source: str
    points: list[str]
    columns: dict[str, np.ndarray]
    # The order in which the file has the bits.
    bit_order: str
    # The qubits' places on a lattice: (qubit, coordinate).
    positions: np.ndarray | None = None

    @cached_property
    def keys(self) -> list[int]:
        """The same shots of a point have the same key, whatever the order of named qubits."""
        shots = self.measurements
        return (shots.subset(natural_order(shots.names)) if shots.names else shots).keys().tolist()

    def without(self, other: Imported) -> Imported | None:
        """Less the points that the other file has too. None if that leaves none.

        Two jobs may have equal counts by chance, so a point is known only by its shots and its
        time together, or by those of all the points in its file.
        """
        shared = {"time", "parameter"} & self.columns.keys() & other.columns.keys()
        ours, theirs = (
            list(zip(file.keys, *(file.columns[name].tolist() for name in shared), strict=True))
            for file in (self, other)
        )
        if self.measurements.n_qubits != other.measurements.n_qubits:
            return self
        known = set(theirs if "time" in shared else ())
        if ours == theirs or not (rows := [n for n, own in enumerate(ours) if own not in known]):
            return None
        if len(rows) == len(ours):
            return self
        return replace(
            self,
            measurements=self.measurements[rows],
            points=[self.points[row] for row in rows],
            columns={name: column[rows] for name, column in self.columns.items()},
        )


def read_shots(
    path: Path,
    n_qubits: int | None = None,
    bit_order: str | None = None,
    usual_order: str | None = None,
) -> Imported:
    """A file's shots. `usual_order` applies if neither its format nor `bit_order` gives one."""
    if not path.is_file():
        raise QanomError(f"There is no file {path}.")
    try:
        if n_qubits is not None:
            check_width(n_qubits)
        if (importer := _IMPORTERS.get(path.suffix.lower())) is None:
            raise QanomError(f"Shots are read from files that end in {', '.join(_IMPORTERS)}.")
        reading = importer(path, n_qubits)
        order = _bit_order(reading, bit_order, usual_order)
        shots = _completed(reading, n_qubits, order, path.name)
        shots = replace(shots, names=reading.qubit_names(shots.n_qubits) or shots.names)
    except QanomError as error:
        raise QanomError(f"{path}: {error}") from None
    except (*_MALFORMED, zipfile.BadZipFile, zlib.error) as error:
        raise QanomError(f"{path} cannot be read as shots: {error}") from None
    points = reading.points or list(map(str, range(len(shots))))
    columns = {}
    for name, names in COLUMNS.items():
        values = _optional(reading, path, names, partial(_column, name, len(shots)))
        if values is not None:
            columns[name] = values
    positions = _optional(reading, path, _POSITIONS, partial(_positions, shots.n_qubits))
    return Imported(shots, path.name, points, columns, order, positions)


def _bit_order(reading: Reading, stated: str | None, usual: str | None) -> str:
    if reading.bit_order and stated not in (None, reading.bit_order):
        raise QanomError(
            f"Its format has its own order, with the qubits counted from 0. Leave out --bit-order "
            f"{stated}."
        )
    if order := reading.bit_order or stated or usual or reading.likely_order:
        return order
    raise QanomError(
        "State the bit order: --bit-order big if qubit 0 is the leftmost, most significant bit "
        "(Cirq), or little if it is the last (Qiskit)."
    )


def _completed(reading: Reading, n_qubits: int | None, order: str, source: str) -> Measurements:
    """The shots without unused bits, with qubit 0 first, and with their settings."""
    shots, settings = reading.measurements, reading.settings
    if not shots.cost.shots:
        raise QanomError("It holds no shots.")
    if shots.bases is not None:
        if n_qubits not in (None, shots.n_qubits):
            raise QanomError(f"Its states have {shots.n_qubits} qubits, not {n_qubits}.")
        return shots
    if unused := _unused_bits(reading, settings.width(n_qubits)):
        shots = shots.subset([bit for bit in range(shots.n_qubits) if bit not in unused])
        log.warning("%s: left out %d bits that are the same in every shot.", source, len(unused))
    if order == "little" and settings.has_words:
        raise QanomError(
            "Under --bit-order little, a basis such as XXZ has two readings: from qubit 0, or up "
            "to it. Give the bases as 0, 1 and 2 in an array (setting, qubit), from qubit 0."
        )
    return with_settings(in_bit_order(shots, order), settings.bases, settings.unitaries)


def _unused_bits(reading: Reading, stated: int | None) -> list[int]:
    """A register that never changes is unused. Single such bits are, if `stated` confirms it."""
    width = reading.measurements.n_qubits
    if stated == width:
        return []
    idle, ends = idle_qubits(reading.measurements), np.cumsum([0, *(reading.registers or [width])])
    unused = [bit for span in map(range, ends, ends[1:]) if set(span) <= set(idle) for bit in span]
    if stated is None and (idle != unused or len(idle) == width):
        raise QanomError(
            f"Bit {', '.join(map(str, idle))} from the left, counted from 0, is the same in every "
            f"shot. Give --qubits {width - len(idle)} if nothing was measured there, or {width}."
        )
    if stated not in (None, width - len(idle)):
        raise QanomError(
            f"Its outcomes and --qubits or its settings disagree: it has {width} qubits, not "
            f"{stated}."
        )
    return idle


def _optional(
    reading: Reading, path: Path, names: list[str], checked: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """These names are common, so an array that means something else does not stop an import."""
    try:
        given = first_of(reading.arrays, *names)
        return None if given is None else checked(given)
    except (ValueError, TypeError) as error:
        log.warning("%s: %s is left out. %s", path, names[0], error)
        return None


def _positions(n_qubits: int, given: np.ndarray) -> np.ndarray:
    if len(positions := checked_positions(given)) != n_qubits:
        raise QanomError(f"It needs one for each of the {n_qubits} qubits.")
    return positions


def _column(name: str, count: int, values: np.ndarray) -> np.ndarray:
    if values.shape not in ((), (count,)):
        raise QanomError(f"It needs one value, or one for each of the {count:,} states.")
    values = np.broadcast_to(values, count)
    if name == "time" and values.dtype.kind not in "iuf":
        times = pd.to_datetime(values.astype(str), format="ISO8601", utc=True, errors="coerce")
        if times.hasnans:
            raise QanomError("It must hold numbers, or dates such as 2021-02-23T12:22:40.")
        return np.array(
            [time.isoformat(timespec="microseconds") for time in times.tz_localize(None)]
        )
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise QanomError("It must hold finite numbers.")
    if name == "label" and not np.isin(values, (0, 1)).all():
        raise QanomError("It must be 1 for an anomaly, and 0 for a normal state.")
    return values.astype(np.int8 if name == "label" else float)
