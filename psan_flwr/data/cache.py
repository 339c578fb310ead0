"""A cache of what is computed from a capture, keyed by the capture's content and the settings."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from psan_flwr import storage
from psan_flwr.data.identity import digest
from psan_flwr.data.recording import Recording
from psan_flwr.errors import StorageError
from psan_flwr.storage import Arrays

CACHE_VARIABLE = "PSAN_CACHE_DIR"
_VERSION = 2  # raise it with any change to reading a capture or to judging it

Entry = tuple[Arrays, dict[str, Any]]  # arrays, and facts that JSON can hold


def cache_folder() -> Path:
    """Give the cache's folder. It can be deleted at any time."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache / "psan-flwr").absolute()


def _entry(recording: Recording, settings: object) -> Path:
    key = hashlib.sha256(repr((_VERSION, settings, digest(recording))).encode()).hexdigest()
    return cache_folder().joinpath(key[:2], key[2:40])


def is_cached(recording: Recording, settings: object) -> bool:
    """Tell whether `cached` would find an entry."""
    return _entry(recording, settings).exists()


def cached(recording: Recording, settings: object, compute: Callable[[], Entry]) -> Entry:
    """Give `compute()`, which may depend only on the recording's content and on `settings`."""
    path = _entry(recording, settings)
    with suppress(OSError):  # an entry that is missing, damaged or misplaced is made again
        if storage.is_intact(data := path.read_bytes()):
            arrays, header = storage.unpack(data)
            if header["key"] == path.name:
                return arrays, json.loads(header["facts"])
    arrays, facts = compute()
    header = {"seal": storage.BLANK_SEAL, "key": path.name, "facts": json.dumps(facts)}
    with suppress(StorageError):  # a full or read-only disk only costs time
        storage.write_file(path, storage.sealed(arrays, header), durable=False)
    return arrays, facts
