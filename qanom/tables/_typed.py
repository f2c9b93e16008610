"""Sources whose columns have types: data frames, Parquet, ARFF, NumPy and MATLAB files."""

import math
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from qanom.errors import QanomError
from qanom.tables._grid import SAVED_INDEX, Column, Grid
from qanom.tables._limits import check_bytes, check_shape
from qanom.tables._names import column_name, positional_name
from qanom.tables._spelling import Cells
from qanom.tables._wording import listing, shorten

_ATTRIBUTE = r"""(?im)^[ \t]*@attribute\s+((?:'[^'\n]*'|"[^"\n]*"|[^\s'"]+))\s+"""


def read_frame(frame: pd.DataFrame) -> Grid:
    check_shape(*frame.shape)
    columns = []
    for at, (label, series) in enumerate(frame.items()):
        name, nominal = column_name(label) or positional_name(at), series.dtype.name == "category"
        columns.append(Column(name, _cells(series), nominal=nominal))
    index = frame.index
    if index.names != [None] or not np.array_equal(index, np.arange(len(frame))):
        for level, name in enumerate(index.names):
            name = "index" if name is None else str(name)
            while any(column.name == name for column in columns):
                name += "_"
            cells = _cells(pd.Series(index.get_level_values(level)))
            columns.append(Column(name, cells, reserved=SAVED_INDEX))
    return Grid(columns)


def read_parquet(file: BinaryIO) -> Grid:
    from pyarrow import parquet  # Slow to import, and seldom needed.

    source = parquet.ParquetFile(file)
    _check_parquet([source.metadata])
    return _arrow_grid(source.read())


def read_parquet_folder(folder: Path) -> Grid:
    """The parts in the order of their names. Folders named like site=north give columns."""
    from pyarrow import dataset

    if (folder / "_delta_log").is_dir():
        raise QanomError("A Delta table's folder also holds deleted rows. Export it as Parquet.")
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    # Writers keep their markers and checksums under names that start so.
    files = [path for path in files if not any(part[0] in "._" for part in path.parts)]
    parts = [path for path in files if path.suffix.lower() in (".parquet", ".parq", ".pq", "")]
    if not any(path.suffix for path in parts) and (not parts or parts != files):
        raise QanomError("This folder has no Parquet files. Give a table file.")
    parts = [path for path in parts if path.suffix] or parts
    parts.sort(key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))
    paths = [(folder / path).as_posix() for path in parts]
    source = partial(
        dataset.dataset, paths, partitioning="hive", partition_base_dir=folder.as_posix()
    )
    fragments = list(source().get_fragments())
    _check_parquet([fragment.metadata for fragment in fragments])
    schemas = [source().schema, *(fragment.physical_schema for fragment in fragments)]
    return _arrow_grid(
        source(schema=pa.unify_schemas(schemas, promote_options="permissive")).to_table()
    )


def _check_parquet(parts: Sequence[Any]) -> None:
    check_shape(sum(part.num_rows for part in parts), max(part.num_columns for part in parts))
    groups = (part.row_group(i) for part in parts for i in range(part.num_row_groups))
    check_bytes(sum(group.total_byte_size for group in groups))


def _arrow_grid(table: pa.Table) -> Grid:
    # Through pandas, which knows the columns that were an index.
    return read_frame(table.to_pandas(integer_object_nulls=True))


def read_npy(file: BinaryIO) -> Grid:
    return _array_grid(_load(file))


def read_arff(text: str) -> Grid:
    import arff  # SciPy's reader refuses strings, sparse rows and NSL-KDD's own header.

    # It knows no tabs, dates or ranges, and would cut the fraction off an "integer".
    text = re.sub(_ATTRIBUTE, r"@attribute \1 ", text)
    text = re.sub(_ATTRIBUTE + r"(?:integer|real|numeric)\b.*", r"@attribute \1 real", text)
    text = re.sub(_ATTRIBUTE + r"date\b.*", r"@attribute \1 string", text)
    check_shape(text.count("\n"), len(re.findall(_ATTRIBUTE, text)))
    try:
        content = arff.loads(text)
    except arff.ArffException as error:
        raise QanomError(f"The file is not valid ARFF: {shorten(str(error), 200)}") from None
    attributes = content["attributes"]
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in attributes])
    declared = zip(read_frame(frame).columns, attributes, strict=True)
    return Grid([replace(column, nominal=isinstance(kind, list)) for column, (_, kind) in declared])


def read_mat(file: BinaryIO) -> Grid:
    from scipy import io, sparse

    try:
        variables = io.whosmat(file)
        for name, shape, kind in variables:
            check_shape(shape[0], math.prod(shape[1:]) if shape[0] > 1 else 1)
            if kind in ("struct", "opaque", "object", "function"):
                raise QanomError(f"{name!r} is a MATLAB {kind}. Save plain matrices, as X and y.")
        content = io.loadmat(file)
    except NotImplementedError:
        raise QanomError("MATLAB 7.3 files are not read. Save it with save -v7.") from None
    except (io.matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from None
    arrays = {name: content[name] for name, _, _ in variables}
    arrays = {k: a.toarray() if sparse.issparse(a) else a for k, a in arrays.items()}
    # MATLAB has no vectors, and SciPy saves one as a row.
    return _joined({k: a.T if len(a) == 1 < len(arrays) else a for k, a in arrays.items()})


def read_npz(archive: zipfile.ZipFile) -> Grid:
    return _joined({n.removesuffix(".npy"): _load(archive.open(n)) for n in archive.namelist()})


def _joined(arrays: dict[str, np.ndarray]) -> Grid:
    """One matrix beside vectors that become columns under their own names, or only matrices."""
    if len(arrays) == 1:
        return _array_grid(*arrays.values())
    vectors = {k: a.ravel() for k, a in arrays.items() if a.ndim and a.shape[1:] in ((), (1,))}
    matrices = [array for name, array in arrays.items() if name not in vectors]
    if not vectors and len({m.shape[1:] for m in matrices}) == 1 and matrices[0].ndim == 2:
        return _stacked(arrays)
    if len(matrices) > 1 or len({array.shape[:1] for array in arrays.values()}) > 1:
        shapes = [f"{name} {array.shape}" for name, array in arrays.items()]
        raise QanomError(
            f"The arrays {listing(shapes)} do not make one table. "
            "Save one matrix and any vectors of its length, or only matrices of one width."
        )
    grid = _array_grid(matrices[0]) if matrices else Grid([])
    named = (Column(name, _cells(vector)) for name, vector in vectors.items())
    return grid.with_columns([*grid.columns, *named])


def _stacked(matrices: dict[str, np.ndarray]) -> Grid:
    """One below another, with the name of each row's matrix in the column `array`."""
    sizes = [len(matrix) for matrix in matrices.values()]
    check_shape(sum(sizes), 1 + next(iter(matrices.values())).shape[1])
    grid, names = _array_grid(np.vstack(list(matrices.values()))), np.repeat(list(matrices), sizes)
    return Grid([*grid.columns, Column("array", _cells(names))], headerless=True, stacked=True)


def _load(file: IO[bytes]) -> np.ndarray:
    formats = np.lib.format
    old = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise QanomError(
            "The array holds Python objects, and loading those can run code. "
            "Save it with a numeric dtype, as in array.astype(float)."
        )
    check_shape(math.prod(shape[:1]), math.prod(shape[1:]))
    check_bytes(math.prod(shape) * dtype.itemsize)
    file.seek(0)
    array = formats.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _array_grid(array: np.ndarray) -> Grid:
    if array.dtype.names and array.ndim == 1:
        return Grid([Column(name, _cells(array[name])) for name in array.dtype.names])
    if array.ndim not in (1, 2):
        raise QanomError(f"The array has shape {array.shape}. Save it as (rows, columns).")
    columns = enumerate(np.atleast_2d(array.T))
    return Grid([Column(positional_name(at), _cells(c)) for at, c in columns], headerless=True)


def _cells(values: pd.Series | np.ndarray) -> Cells:
    series = pd.Series(list(values) if values.ndim > 1 else values)
    if series.dtype.kind in "iu" and not isinstance(series.dtype, pd.SparseDtype):
        return pa.table({"cells": series})["cells"]
    if series.dtype.kind == "f":
        floats = series.to_numpy(dtype=np.float64, na_value=np.nan)
        return pa.chunked_array([pa.array(floats, from_pandas=True)])
    # pandas leaves the time off dates that have none.
    cells = series.astype(str) if series.dtype.kind == "M" else series
    text = [
        "" if absent else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
        for cell, absent in zip(cells.tolist(), series.isna().tolist(), strict=True)
    ]
    return pa.chunked_array([text], pa.string())
