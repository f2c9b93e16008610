"""An experiment's segments as one xarray data set, read only as far as it is indexed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from qanom.errors import QanomError
from qanom.records import UNITARY_DIMENSIONS, Form
from qanom.store.base import Store
from qanom.store.segments import LAST_DIMENSION, read_batch, read_shots

_SMALL = (
    *("key", "left", "right", "point_key", "angles", "repetition", "shots"),
    *("setting", "setting_values", "unitary_real", "unitary_imag"),
)


@dataclass(frozen=True)
class _Piece:
    """Where a segment lies in the whole. Its shots follow those of earlier segments."""

    name: str
    items: np.ndarray
    settings: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


class _Joined(xarray.backends.BackendArray):
    """The shots of one form, as one array. Only the segments that an index touches are read."""

    def __init__(
        self, load: Callable[[str], np.ndarray], form: str, pieces: list[_Piece], totals: np.ndarray
    ) -> None:
        self.load, self.form, self.pieces = load, form, pieces
        first, shots = load(pieces[0].name), form == "outcomes"
        most = int(totals.max())
        self.shape = (*totals.shape, most if shots else first.shape[2], *first.shape[3:])
        self.dtype = first.dtype if shots else np.min_scalar_type(most)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        picked = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        items, settings, last, *qubits = every = list(map(np.atleast_1d, picked))
        result = np.zeros(list(map(len, every)), self.dtype)
        for piece in self.pieces:
            to_item, rows = _overlap(items, piece.items)
            to_setting, columns = _overlap(settings, piece.settings)
            if len(rows) and len(columns):
                source = np.ix_(rows, columns)
                data = self.load(piece.name)[source][..., *qubits]
                result[np.ix_(to_item, to_setting)] += self._select(piece, source, data, last)
        return result.reshape([len(index) for index in picked if index.ndim])

    def _select(self, piece: _Piece, source: Any, data: np.ndarray, last: np.ndarray) -> np.ndarray:
        if self.form != "outcomes":
            return data[..., last].astype(self.dtype)
        starts, counts = piece.starts[source], piece.counts[source]
        part = np.zeros((*starts.shape, len(last), *data.shape[3:]), self.dtype)
        for start, count in np.unique(np.stack([starts.ravel(), counts.ravel()]), axis=1).T:
            row, column = np.nonzero((starts == start) & (counts == count))
            within = np.flatnonzero((start <= last) & (last < start + count))
            part[row[:, None], column[:, None], within] = data[row, column][:, last[within] - start]
        return part


def _overlap(wanted: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `wanted` of the values that are held, and their positions in `held`."""
    order, found = np.argsort(held), np.flatnonzero(np.isin(wanted, held))
    return found, order[np.searchsorted(held, wanted[found], sorter=order)]


def _loaded(store: Store, form: Form, n_bits: int, name: str) -> np.ndarray:
    shots = read_shots(store, name, form, n_bits)
    if shots.form != "outcomes":
        return shots.data
    return shots.integers() if n_bits <= 64 else shots.bits


def lazy_shots(store: Store, experiment: str) -> xarray.Dataset:
    """`shots` (item, setting) gives each circuit's real count. Shots past it are zero.

    They are integer `outcomes` up to 64 qubits, and `bits` beyond.
    """
    names = store.names("segments", f"{experiment}-")
    if not names:
        raise QanomError("The run holds no shots: its protocol is exact, or none were taken yet.")
    n_bits = store.records(f"experiment-{experiment}")[0].description["n_measured"]
    segments = {name: store.get(name, _SMALL) for name in names}
    keys = np.unique(np.concatenate([segment["key"] for segment in segments.values()]))
    n_settings = 1 + max(int(segment["setting"].max()) for segment in segments.values())
    pieces: dict[Form, list[_Piece]] = defaultdict(list)
    totals: dict[Form, np.ndarray] = defaultdict(lambda: np.zeros((len(keys), n_settings), int))
    variables: dict[str, Any] = {}

    def place(
        name: str, dimensions: tuple[str, ...], where: np.ndarray, values: np.ndarray
    ) -> None:
        shape = (len(keys) if dimensions[0] == "item" else n_settings, *values.shape[1:])
        if name not in variables:
            variables[name] = dimensions, np.zeros(shape, values.dtype)
        variables[name][1][where] = values

    for name in sorted(names, key=lambda name: segments[name].description["first_shot"]):
        segment, form = segments[name], segments[name].description["form"]
        plan, items = read_batch(segment).plan, np.searchsorted(keys, segment["key"])
        where = np.ix_(items, plan.settings)
        starts, counts = totals[form][where], segment["shots"]
        pieces[form].append(_Piece(name, items, plan.settings, starts, counts))
        totals[form][where] += counts
        for label, side in (("angles", plan.left), ("right_angles", plan.right)):
            if side is not None:
                place(label, ("item", "feature"), items, plan.points.angles[side])
        if "repetition" in segment:
            place("repetition", ("item",), items, plan.points.repetitions[plan.left])
        if "unitary_real" in segment:
            unitaries = segment["unitary_real"] + 1j * segment["unitary_imag"]
            place("unitaries", UNITARY_DIMENSIONS, plan.settings, unitaries)

    for form, counts in totals.items():
        joined = _Joined(partial(_loaded, store, form, n_bits), form, pieces[form], counts)
        dimensions = ("item", "setting", LAST_DIMENSION[form], "qubit")[: len(joined.shape)]
        lazy = xarray.Variable(dimensions, indexing.LazilyIndexedArray(joined))
        variables["bits" if "qubit" in dimensions else form] = lazy
        if len(totals) > 1:
            variables[f"shots_in_{form}"] = ("item", "setting"), counts
    variables["shots"] = ("item", "setting"), sum(totals.values())
    coordinates = {"key": ("item", keys), "setting": np.arange(n_settings)}
    return xarray.Dataset(variables, coordinates, {"experiment": experiment, "bit_order": "big"})
