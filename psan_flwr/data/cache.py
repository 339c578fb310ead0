"""A cache of what is computed from a capture, keyed by the capture's content and the settings."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from psan_flwr import storage
from psan_flwr.data.digests import digest, file_digest
from psan_flwr.data.recording import Recording
from psan_flwr.errors import StorageError
from psan_flwr.storage import Arrays

CACHE_VARIABLE = "PSAN_CACHE_DIR"
_VERSION = 5  # raise it with any change to reading a capture or to judging it

_OWN_FOLDER: ContextVar[Path] = ContextVar("own_cache")
Entry = tuple[Arrays, dict[str, Any]]  # arrays, and facts that JSON can hold


def cache_folder() -> Path:
    """Return the cache's folder. It can be deleted at any time."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache / "psan-flwr").absolute()


def own_cache_folder() -> Path | None:
    """Return the folder for the features of a user's recipe, if `own_cache` has set one."""
    return _OWN_FOLDER.get(None)


@contextmanager
def own_cache(folder: Path | None = None) -> Iterator[None]:
    """Keep the features of a user's recipe for one run or study, and no longer.

    Their code can depend on anything, so no key could tell when they are out of date.
    """
    with TemporaryDirectory(prefix="psan-", ignore_cleanup_errors=True) as scratch:
        token = _OWN_FOLDER.set(folder or own_cache_folder() or Path(scratch))
        try:
            yield
        finally:
            _OWN_FOLDER.reset(token)


def entry_path(folder: Path, recording: Recording, settings: object) -> Path:
    """Return the file for what depends only on a recording's content and on `settings`."""
    return _path(folder, (settings, recording.packet_rate), digest(recording))


def file_entry_path(folder: Path, file: Path) -> Path:
    """Return the file for what is parsed from a file that is slow to parse."""
    return _path(folder, "parsed", file_digest(file, limit=None))


def _path(folder: Path, settings: object, content: str) -> Path:
    key = hashlib.sha256(repr((_VERSION, settings, content)).encode()).hexdigest()
    return folder.joinpath(key[:2], key[2:40])


def cached(path: Path, compute: Callable[[], Entry]) -> Entry:
    """Return `compute()`, from the entry at `path` if that is sound."""
    with suppress(OSError):  # an entry that is missing, damaged or misplaced is made again
        if storage.is_intact(data := path.read_bytes()):
            arrays, header = storage.unpack(data)
            if header["key"] == path.name:
                return arrays, json.loads(header["facts"])
    arrays, facts = compute()
    header = {"seal": storage.BLANK_CHECKSUM, "key": path.name, "facts": json.dumps(facts)}
    with suppress(StorageError):  # a full or read-only disk only costs time
        storage.write_file(path, storage.with_checksum(arrays, header), durable=False)
    return arrays, facts
