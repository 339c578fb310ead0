"""Samples in NumPy's files, which are read one at a time and never unpickled."""

import math
import shutil
import struct
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.data.cache import cache_folder
from psan_flwr.data.identity import file_digest
from psan_flwr.data.recording import Sample
from psan_flwr.errors import ArrayError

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
        """Mapped anew each time, so that what was read doesn't stay in this process's memory."""
        order: Any = "F" if self.is_fortran else "C"
        return np.array(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index]
        )


def samples_in(path: Path, member: str | None = None) -> list[Sample]:
    """List the rows of a .npy file, or of one array in a .npz file."""
    called = f"{member!r} in {path}" if member else str(path)
    try:
        stored = _stored_at(*(_member_at(path, member) if member else (path, 0)))
        if stored.dtype.kind not in "fiub":
            raise ValueError(_why_not(stored.dtype))
        if len(stored.shape) < 2 or not math.prod(stored.shape):
            raise ValueError(f"its shape is {stored.shape}, and must be (samples, ...)")
        stored.row(0)  # which fails if the file was cut short
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ArrayError(f"{called} can't be used: {error}.") from error
    count, shape = stored.shape[0], stored.shape[1:]
    return [Sample(path, i, shape, partial(stored.row, i)) for i in range(count)]


def column_in(path: Path, member: str | None, count: int) -> list[str]:
    """Read one name or number for each of `count` samples, as text. NaN gives ""."""
    called = f"{member!r} in {path}" if member else str(path)
    try:
        stored = np.load(path, allow_pickle=False)
        values: NDArray[Any] = stored[member] if member else stored
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ArrayError(f"{called} can't be read as numbers or strings: {error}") from error
    if values.shape not in ((count,), (count, 1)) or values.dtype.kind not in "fiubUS":
        raise ArrayError(
            f"{called} is {values.dtype} of shape {values.shape}, and must hold one name or number "
            f"for each of {count} samples."
        )
    return [_text(value) for value in values.ravel().tolist()]


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _why_not(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject:
        return (
            "it is ragged or holds objects, which are never unpickled. Give all samples one shape"
        )
    return f"it is of type {dtype}. Give real numbers, such as amplitudes"


def _stored_at(path: Path, start: int) -> _Stored:
    with path.open("rb") as file:
        file.seek(start)
        is_first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
        return _Stored(path, file.tell(), dtype, shape, is_fortran)


def _member_at(path: Path, member: str) -> tuple[Path, int]:
    """Find an archive's array. A compressed one is unpacked into the cache, once."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        entry = archive.getinfo(f"{member}.npy")
        if entry.compress_type == zipfile.ZIP_STORED:
            file.seek(entry.header_offset)
            lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
            return path, file.tell() + sum(lengths)
        unpacked = cache_folder() / "arrays" / f"{file_digest(path, limit=None)}.npy"
        if not unpacked.exists() or unpacked.stat().st_size != entry.file_size:
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as packed, TemporaryDirectory(dir=unpacked.parent) as scratch:
                with Path(scratch, member).open("wb") as copy:
                    shutil.copyfileobj(packed, copy)
                Path(copy.name).replace(unpacked)
        return unpacked, 0
