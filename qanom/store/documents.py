"""A document, which is named arrays and a JSON description, and its HDF5 form."""

from __future__ import annotations

import datetime
import io
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_DESCRIPTION = "description"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_CHECKED_BYTES = 1 << 20
_DATES = {"$datetime": datetime.datetime, "$date": datetime.date, "$time": datetime.time}


@dataclass(frozen=True)
class Document:
    """`variables` maps a name to its dimensions and its array, as in xarray."""

    description: dict[str, Any]
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variables[name][1]

    def get(self, name: str) -> np.ndarray | None:
        return self.variables.get(name, (None, None))[1]

    def __contains__(self, name: str) -> bool:
        return name in self.variables


def _tag(value: Any) -> Any:
    """As strict JSON. A key that starts with "$" gains another, so that it is never a tag."""
    if type(value) in (str, int) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {f"${k}" if str(k).startswith("$") else k: _tag(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_tag, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    for tag, kind in _DATES.items():
        if isinstance(value, kind):
            return {tag: value.isoformat()}  # type: ignore[attr-defined]
    return value


def _untag(table: dict[str, Any]) -> Any:
    tag = next(iter(table), None)
    if tag in _DATES:
        return _DATES[tag].fromisoformat(table[tag])  # type: ignore[attr-defined]
    if tag == "$float":
        return float(table[tag])
    return {key.removeprefix("$"): value for key, value in table.items()}


def write_group(group: h5py.Group, document: Document) -> None:
    """As netCDF-4 has it: each dimension is a scale, which is empty unless it is a variable too."""
    # A variable, not attributes: those cannot hold None, booleans or more than 64 KiB.
    group[_DESCRIPTION] = json.dumps(_tag(document.description))
    datasets = {
        name: _dataset(group, name, array) for name, (_, array) in document.variables.items()
    }
    scales: dict[str, h5py.Dataset] = {}
    for name, (dimensions, array) in document.variables.items():
        for axis, (dimension, size) in enumerate(zip(dimensions, array.shape, strict=True)):
            if dimension not in scales:
                is_bare = dimension not in datasets
                scale = (
                    group.create_dataset(dimension, (size,), ">f4")
                    if is_bare
                    else datasets[dimension]
                )
                scale.make_scale(f"{_BARE_DIMENSION}{size:10}" if is_bare else dimension)
                scales[dimension] = scale
            if dimension != name:
                h5py.h5ds.attach_scale(datasets[name].id, scales[dimension].id, axis)


def _dataset(group: h5py.Group, name: str, array: np.ndarray) -> h5py.Dataset:
    if array.dtype.kind in "OU":
        return group.create_dataset(name, data=array.astype(object), dtype=h5py.string_dtype())
    # On a large array HDF5's own checksum takes longer than the whole file's.
    checked = array.ndim and 0 < array.nbytes <= _CHECKED_BYTES
    options = {"chunks": array.shape, "fletcher32": True} if checked else {}
    return group.create_dataset(name, data=array, **options)


def read_group(group: h5py.Group, names: Collection[str] | None = None) -> Document:
    """With `names`, only those variables are read, and their dimensions are not."""
    variables = {}
    for name in group if names is None else [name for name in names if name in group]:
        dataset = group[name]
        # netCDF gives each dimension an empty dataset of its own.
        if name == _DESCRIPTION or (names is None and _is_bare_dimension(dataset)):
            continue
        array = dataset.asstr()[...] if dataset.dtype.kind == "O" else dataset[...]
        variables[name] = (_dimensions(dataset) if names is None else (), array)
    return Document(json.loads(group[_DESCRIPTION][()], object_hook=_untag), variables)


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return bytes(dataset.attrs.get("NAME", b"")).startswith(_BARE_DIMENSION.encode())


def _dimensions(dataset: h5py.Dataset) -> tuple[str, ...]:
    scales = [dataset] if dataset.is_scale else [axis[0] for axis in dataset.dims]
    return tuple(scale.name.rpartition("/")[2] for scale in scales)


def encode(document: Document) -> bytes:
    """The file's bytes. Building them in memory keeps a full disk away from the HDF5 library."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        write_group(file, document)
    return buffer.getvalue()


def decode(path: Path, names: Collection[str] | None = None) -> Document:
    with h5py.File(path, "r", locking=False) as file:
        return read_group(file, names)
