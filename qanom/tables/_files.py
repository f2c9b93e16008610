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
from qanom.tables import _typed as typed
from qanom.tables._delimited import read_delimited
from qanom.tables._grid import Grid
from qanom.tables._layout import Sheet
from qanom.tables._wording import listing
from qanom.tables._workbook import read_workbook

_OTHER_FORMATS = {".json", ".jsonl", ".pkl", ".pickle", ".h5", ".hdf5", ".feather", ".html"}
_ARFF = re.compile(rb"(\s|%[^\n]*\n)*@relation\s", re.IGNORECASE)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_CHECKED_BYTES = 2**19
_ENCODINGS = {"utf-16le": "UTF-16", "utf-16be": "UTF-16", "windows-1252": "Windows-1252"}


def read_file(path: Path) -> Sheet | Grid:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise QanomError(
            f"{path.suffix} files are not read. Save the table as CSV, Excel, Parquet or NumPy."
        )
    try:
        if path.is_dir():
            return typed.read_parquet_folder(path)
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
        return typed.read_parquet(file)
    if start.startswith(b"\x93NUMPY"):
        return typed.read_npy(file)
    if start.startswith(b"MATLAB ") and start[7:].isdigit():
        return typed.read_mat(file)
    return _read_text(*_as_utf8(file.read()))


def _as_utf8(data: bytes) -> tuple[bytes, str]:
    """The text, and the encoding that it was in."""
    from bs4 import UnicodeDammit

    limits.check_bytes(len(data))
    if not data:  # the library would warn of its encoding
        return data, "utf-8"
    read = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    # Loggers pad their files with zero bytes.
    text = (read.unicode_markup or "").replace("\0", "")
    return text.encode(), read.original_encoding or "utf-8"


def _read_text(text: bytes, encoding: str) -> Sheet | Grid:
    start = text[:_CHECKED_BYTES].decode(errors="ignore")
    if 20 * len(_CONTROL.findall(start)) > len(start):
        raise QanomError(
            "The file is not text in UTF-8, UTF-16 or Windows-1252, nor a workbook or a Parquet, "
            "NumPy or MATLAB file. Save it as one of those."
        )
    if _ARFF.match(text):
        return typed.read_arff(text.decode())
    note = f"Read the text as {_ENCODINGS.get(encoding, encoding)}."
    return read_delimited(text, () if encoding == "utf-8" else (note,))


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
        return typed.read_npz(archive)
    if "[Content_Types].xml" in names or "content.xml" in names:
        file.seek(0)
        return read_workbook(file)
    raise QanomError(f"This is a zip archive of {listing(names, 3)}. Unpack it and give the table.")
