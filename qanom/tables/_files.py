"""Opening a file and handing it to the reader of its format."""

import gzip
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from qanom.errors import QanomError
from qanom.tables import _limits as limits
from qanom.tables._delimited import as_utf8, read_delimited
from qanom.tables._grid import Grid, Sheet, listing
from qanom.tables._typed import (
    read_arff,
    read_mat,
    read_npy,
    read_npz,
    read_parquet,
    read_parquet_folder,
)
from qanom.tables._workbook import read_workbook

_OTHER_FORMATS = {".json", ".jsonl", ".pkl", ".pickle", ".h5", ".hdf5", ".feather", ".html"}
_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%[^\n]*\n)*@relation\s", re.IGNORECASE)


def read_file(path: Path) -> Sheet | Grid:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise QanomError(
            f"{path.suffix} files are not read. Save the table as CSV, Excel, Parquet or NumPy."
        )
    try:
        if path.is_dir():
            return read_parquet_folder(path)
        limits.check_bytes(path.stat().st_size)
        with path.open("rb") as file:
            return _read(file if file.seekable() else io.BytesIO(file.read(limits.MAX_BYTES + 1)))
    except QanomError:
        raise
    except FileNotFoundError:
        raise QanomError("There is no such file. Check the path.") from None
    except PermissionError as error:
        raise QanomError(f"{error.strerror}. Give a table file that you can read.") from None
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as e:
        reason = str(e).partition("\n")[0]
        raise QanomError(
            f"The file is damaged or incomplete ({reason}). Save or copy it again."
        ) from e


def _read(file: BinaryIO) -> Sheet | Grid:
    # By content, because exports often have the wrong extension.
    start = file.read(8)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return _read(_gunzip(file))
    if start.startswith(b"PK\x03\x04"):
        return _read_zip(file)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook(file)
    if start.startswith(b"PAR1\x15"):
        return read_parquet(file)
    if start.startswith(b"\x93NUMPY"):
        return read_npy(file)
    if start.startswith(b"MATLAB ") and start[7:].isdigit():
        return read_mat(file)
    data = file.read()
    limits.check_bytes(len(data))
    if _ARFF.match(data):
        return read_arff(as_utf8(data)[0].decode())
    return read_delimited(data)


def _gunzip(file: BinaryIO) -> BinaryIO:
    with gzip.open(file) as stream:
        # Seeking measures the content without holding it.
        limits.check_bytes(stream.seek(limits.MAX_BYTES + 1))
        stream.seek(0)
        return io.BytesIO(stream.read())


def _read_zip(file: BinaryIO) -> Sheet | Grid:
    archive = zipfile.ZipFile(file)
    limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    names = archive.namelist()
    if all(name.endswith(".npy") for name in names):
        return read_npz(archive)
    if "[Content_Types].xml" in names or "content.xml" in names:
        file.seek(0)
        return read_workbook(file)
    raise QanomError(f"This is a zip archive of {listing(names, 3)}. Unpack it and give the table.")
