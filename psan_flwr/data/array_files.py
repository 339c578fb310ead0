"""Samples in NumPy's files, which are read one at a time and never unpickled."""

import math
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.data.cache import cache_folder
from psan_flwr.data.digests import file_digest
from psan_flwr.data.recording import Sample
from psan_flwr.errors import ArrayError
from psan_flwr.limits import LARGEST_SAMPLE, LARGEST_UNPACKED, LONGEST_NAME, MOST_ROWS

_ALWAYS_UNPACKED, _MOST_PACKED = 2**28, 100  # bytes, and times its packed size
_ZIP_HEADER = struct.Struct("<26xHH")  # with the lengths of the name and the extra field behind it


@dataclass(frozen=True)
class _Stored:
    """An array at some place in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool

    def row(self, index: int) -> Real:
        """Map the file for each read, so that the pages don't stay in this process's memory."""
        order: Any = "F" if self.is_fortran else "C"
        return np.array(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index]
        )


def count_in(path: Path, member: str | None = None) -> int:
    """Count the samples of an array by its header alone, and refuse what can't be used."""
    with _naming(path, member, "can't be used"), _opened(path, member) as file:
        shape, _, dtype = _header(file)
        if dtype.kind not in "fiub":
            raise ValueError(_why_not(dtype))
        if len(shape) < 2 or not math.prod(shape):
            raise ValueError(f"its shape is {shape}, and must be (samples, ...)")
        if shape[0] > MOST_ROWS or math.prod(shape[1:]) > LARGEST_SAMPLE:
            raise ValueError(
                f"its shape is {shape}, and the limits are {MOST_ROWS:,} samples of "
                f"{LARGEST_SAMPLE:,} numbers"
            )
    return shape[0]


def samples_in(path: Path, member: str | None = None) -> list[Sample]:
    """List the rows of a .npy file, or of one array in a .npz file."""
    count_in(path, member)
    with _naming(path, member, "can't be used"):
        stored = _stored_at(*(_member_at(path, member) if member else (path, 0)))
        stored.row(0)  # which fails if the file was cut short
    count, shape = stored.shape[0], stored.shape[1:]
    return [Sample(path, i, shape, partial(stored.row, i)) for i in range(count)]


def values_in(path: Path, member: str | None, count: int) -> NDArray[Any]:
    """Read one name, number or date for each of `count` samples."""
    with (
        _naming(path, member, "can't be read as numbers or strings"),
        _opened(path, member) as file,
    ):
        shape, _, dtype = _header(file)
        if dtype.hasobject:
            raise ValueError("it holds objects, which are never unpickled")
        if shape not in ((count,), (count, 1)) or dtype.kind not in "fiubUSM":
            raise ValueError(
                f"it is {dtype} of shape {shape}, and must hold one name or number for each of "
                f"{count} samples"
            )
        if dtype.itemsize > 4 * LONGEST_NAME:
            raise ValueError(f"the limit for a name is {LONGEST_NAME} characters")
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


def column_in(path: Path, member: str | None, count: int) -> list[str]:
    """Return `values_in` as text. NaN gives ""."""
    return [_text(value) for value in values_in(path, member, count)]


def _text(value: object) -> str:
    if isinstance(value, np.floating):  # whose own text is as short as its precision allows
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextmanager
def _naming(path: Path, member: str | None, fault: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        called = f"{member!r} in {path}" if member else str(path)
        raise ArrayError(f"{called} {fault}: {error}.") from error


def _opened(path: Path, member: str | None) -> IO[bytes]:
    if not member:
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        return archive.open(f"{member}.npy")


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def _why_not(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject:
        return (
            "it is ragged or holds objects, which are never unpickled. Give all samples one shape"
        )
    return f"it is of type {dtype}. Give real numbers, such as amplitudes"


def _stored_at(path: Path, start: int) -> _Stored:
    with path.open("rb") as file:
        file.seek(start)
        shape, is_fortran, dtype = _header(file)
        return _Stored(path, file.tell(), dtype, shape, is_fortran)


def _member_at(path: Path, member: str) -> tuple[Path, int]:
    """Find an archive's array. A compressed one is unpacked into the cache, once."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        entry = archive.getinfo(f"{member}.npy")
        if entry.compress_type == zipfile.ZIP_STORED:
            file.seek(entry.header_offset)
            lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
            return path, file.tell() + sum(lengths)
        if entry.file_size > min(
            LARGEST_UNPACKED, max(_ALWAYS_UNPACKED, _MOST_PACKED * entry.compress_size)
        ):
            raise ValueError(
                f"it would unpack to {entry.file_size >> 20:,} MiB, and the limit is "
                f"{_MOST_PACKED} times its size, or {LARGEST_UNPACKED >> 30} GiB. Use numpy.savez"
            )
        unpacked = cache_folder() / "arrays" / f"{file_digest(path, limit=None)}.npy"
        if not unpacked.exists() or unpacked.stat().st_size != entry.file_size:
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as packed, TemporaryDirectory(dir=unpacked.parent) as scratch:
                with Path(scratch, member).open("wb") as copy:
                    shutil.copyfileobj(packed, copy)
                Path(copy.name).replace(unpacked)
        return unpacked, 0
