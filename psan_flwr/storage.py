"""Atomic file writes, file locks, and safetensors files with a checksum."""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from psan_flwr.errors import PSANError, StorageError

Arrays = dict[str, NDArray[Any]]

_CHECKSUM_PREFIX, _DIGITS = b"sha256-of-file:", 64
BLANK_CHECKSUM = _CHECKSUM_PREFIX.decode() + "0" * _DIGITS
"""Put this in a header, and `with_checksum` fills in the checksum."""


def write_file(
    path: Path, content: bytes | bytearray | str, *, durable: bool = True, private: bool = False
) -> None:
    """Replace `path` in one step. Unless it is `durable`, a power cut may leave it damaged.

    A new file that is `private` can be read only by its owner.
    """
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            _take_over_permissions(path, partial)
            file.write(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
        if durable:
            with _opened_folder(path.parent) as folder:
                os.fsync(folder)
    except OSError as error:
        raise StorageError(f"{path} can't be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _take_over_permissions(old: Path, new: Path) -> None:
    """Copy the old file's mode and owner, so that replacing it changes neither."""
    with suppress(OSError):  # there is no old one, or its owner is not ours to give
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        os.chown(new, status.st_uid, status.st_gid)


@contextmanager
def _opened_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path, refusal: str | None = None) -> Iterator[None]:
    """Lock a folder against other processes. The lock is released if this process dies.

    If another holds it, raise `refusal` or, without one, wait.
    """
    import fcntl  # predicting also works on systems that lack it

    with _opened_folder(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
        except BlockingIOError:
            raise StorageError(refusal) from None
        yield


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Wait until no other process is changing `path`, and keep others waiting meanwhile."""
    lock = path.with_name(f".{path.name}.lock")  # the file itself is replaced, and its lock lost
    path.parent.mkdir(parents=True, exist_ok=True)
    if not lock.exists():
        lock.touch()
    with locked(lock):
        yield


def with_checksum(arrays: Arrays, header: Mapping[str, str]) -> bytearray:
    """Return a safetensors file in which `BLANK_CHECKSUM` is replaced by the file's checksum."""
    contiguous = {n: a if a.flags.c_contiguous else a.copy() for n, a in arrays.items()}
    data = bytearray(safetensors.numpy.save(contiguous, dict(header)))
    start = data.index(_CHECKSUM_PREFIX) + len(_CHECKSUM_PREFIX)
    data[start : start + _DIGITS] = hashlib.sha256(data).hexdigest().encode()
    return data


def is_intact(data: bytes) -> bool:
    """Return whether `data` is exactly what `with_checksum` gave."""
    start = data.find(_CHECKSUM_PREFIX) + len(_CHECKSUM_PREFIX)
    digest = hashlib.sha256(data[:start] + b"0" * _DIGITS)
    digest.update(memoryview(data)[start + _DIGITS :])
    return digest.hexdigest().encode() == data[start : start + _DIGITS]


def unpack(data: bytes) -> tuple[Arrays, dict[str, str]]:
    """Return a safetensors file's arrays and header, or raise ValueError."""
    try:
        arrays = safetensors.numpy.load(data)
    except (SafetensorError, KeyError) as error:  # KeyError: a type that NumPy lacks
        raise ValueError(str(error)) from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return arrays, header.get("__metadata__") or {}


def check_not_newer(path: Path, version: int, newest: int, kind: type[PSANError]) -> None:
    """Refuse a file that a later release has written."""
    if version > newest:
        raise kind(f"{path} is from a newer psan-flwr; upgrade to open it.")
