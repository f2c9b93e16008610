"""Shots that were taken elsewhere, as a run keeps and shows them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray

from qanom.core.limits import check_choice
from qanom.records import UNITARY_DIMENSIONS
from qanom.shots import Measurements
from qanom.shots.arrays import BIT_ORDERS
from qanom.shots.importers import COLUMNS, Imported, read_shots
from qanom.shots.joining import concatenate, matched, positions_by_name
from qanom.store import Document, Store
from qanom.store.formats import PACKED_BITS, upgraded_import

_CIRCUIT = ("item", "setting")


@dataclass(frozen=True)
class ImportedShots:
    """The points of some files, one after another. Importing made sure that they fit."""

    files: Sequence[Imported]

    @classmethod
    def of(cls, store: Store) -> ImportedShots:
        return cls([_from_document(upgraded_import(r)) for r in store.records("imported")])

    @cached_property
    def measurements(self) -> Measurements:
        return concatenate([file.measurements for file in self.files], same_settings=True)

    @property
    def points(self) -> list[str]:
        if len(self.files) == 1:
            return self.files[0].points
        return [f"{file.source}:{name}" for file in self.files for name in file.points]

    @property
    def sources(self) -> list[str]:
        return [file.source for file in self.files]

    @property
    def positions(self) -> np.ndarray | None:
        """Of the first file that gives them, with its qubits in the run's order."""
        for file in self.files:
            if file.positions is not None:
                order = positions_by_name(self.measurements.names, file.measurements.names)
                return file.positions[order or slice(None)]
        return None

    def table(self) -> pd.DataFrame:
        """A row a point: its file, its name there, and what that file says of it."""
        frames = []
        for file in self.files:
            frame = pd.DataFrame({"source": file.source, "point": file.points, **file.columns})
            if "time" in frame and file.columns["time"].dtype.kind == "U":
                frame["time"] = pd.to_datetime(frame["time"])
            frames.append(frame.astype({"label": "Int64"}) if "label" in frame else frame)
        return pd.concat(frames, ignore_index=True)

    def later(self, path: Path, bit_order: str | None) -> tuple[pd.DataFrame, Measurements]:
        """The table and the shots of a further file, read and arranged as these were."""
        if bit_order is not None:
            check_choice("--bit-order", bit_order, BIT_ORDERS)
        shots, orders = self.measurements, {file.bit_order for file in self.files}
        usual = orders.pop() if len(orders) == 1 else None
        file = read_shots(path, shots.n_qubits, bit_order, usual)
        return ImportedShots([file]).table(), matched(file.measurements, shots, same_settings=True)


def unpacked(shots: Measurements) -> xarray.Dataset:
    """Unpacked, under the names that `qanom import` reads. Shadows have no axis of settings."""
    dataset = xarray.Dataset(attrs={"bit_order": "big"})
    if shots.names:
        dataset["qubits"] = "qubit", list(shots.names)
    if shots.bases is not None and shots.packed.shape[2] == 1:
        axes = "item", "shot", "qubit"
        dataset.update({"bits": (axes, shots.bits[:, :, 0]), "bases": (axes, shots.bases_by_item)})
        return dataset.assign(shots=("item", shots.n_shots))
    dataset["bits"] = (*_CIRCUIT, "shot", "qubit"), shots.bits
    if shots.n_qubits <= 64:
        dataset["outcomes"] = (*_CIRCUIT, "shot"), shots.integers()
    if shots.bases is not None:
        dataset["bases"] = ("setting", "qubit"), shots.bases[0]
    if shots.unitaries is not None:
        dataset["unitaries"] = UNITARY_DIMENSIONS, shots.unitaries
    return dataset.assign(shots=(_CIRCUIT, shots.counts))


def as_importable(
    shots: Measurements, table: pd.DataFrame, positions: np.ndarray | None
) -> xarray.Dataset:
    """With the columns that all states have."""
    if shots.bases is None and shots.packed.shape[2] == 1:  # a run's own shots of two copies
        shots = Measurements(shots.packed.swapaxes(1, 2), shots.n_qubits, shots.n_shots[:, None])
    dataset = unpacked(shots).drop_vars("outcomes", errors="ignore")
    if "unitaries" in dataset:  # netCDF has no complex numbers
        turns = dataset["unitaries"]
        dataset = dataset.drop_vars("unitaries").assign(
            unitary_real=turns.real, unitary_imag=turns.imag
        )
    if positions is not None:
        dataset["positions"] = ("qubit", "coordinate"), positions
    for name, column in table.dropna(axis="columns").filter(COLUMNS).items():
        is_number = column.dtype.kind in "if"
        values = column.to_numpy(float) if is_number else column.astype(str).to_numpy(str)
        dataset[name] = "item", values
    return dataset


def document_of(file: Imported) -> Document:
    shots = file.measurements
    facts = {
        "requires": [PACKED_BITS],
        "source": file.source,
        "points": file.points,
        "bit_order": file.bit_order,
        "n_qubits": shots.n_qubits,
        "qubit_names": shots.names,
        "circuits": shots.cost.circuits,
        "shots": shots.cost.shots,
    }
    variables = {
        "packed": ((*_CIRCUIT, "shot", "byte"), shots.packed),
        "shots": (_CIRCUIT, shots.counts.astype(np.min_scalar_type(shots.counts.max()))),
    }
    if shots.bases is not None:
        variables["bases"] = ("basis_item", "setting", "qubit"), shots.bases
    if shots.unitaries is not None:
        variables["unitary_real"] = UNITARY_DIMENSIONS, shots.unitaries.real
        variables["unitary_imag"] = UNITARY_DIMENSIONS, shots.unitaries.imag
    if file.positions is not None:
        variables["positions"] = ("qubit", "coordinate"), file.positions
    return Document(facts | file.columns, variables)


def _from_document(record: Document) -> Imported:
    facts, arrays = record.description, {name: record[name] for name in record.variables}
    shots = Measurements(
        arrays["packed"],
        facts["n_qubits"],
        arrays["shots"].astype(int),
        arrays.get("bases"),
        arrays["unitary_real"] + 1j * arrays["unitary_imag"] if "unitary_real" in arrays else None,
        facts["qubit_names"] and tuple(facts["qubit_names"]),
    )
    columns = {name: np.array(facts[name]) for name in COLUMNS if name in facts}
    return Imported(
        shots,
        facts["source"],
        facts["points"],
        columns,
        facts["bit_order"],
        arrays.get("positions"),
    )
