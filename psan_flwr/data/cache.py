"""A cache of what is computed from a capture, keyed by the capture's content and the settings."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save_file

from psan_flwr.data.recording import Recording

CACHE_VARIABLE = "PSAN_CACHE_DIR"
_VERSION = 1  # raise it with any change to what is computed

Arrays = dict[str, NDArray[Any]]


def cache_folder() -> Path:
    """Give the cache's folder. It can be deleted at any time."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache / "psan-flwr").absolute()


def _entry(recording: Recording, content: bytes, settings: object) -> Path:
    projection = None if recording.projection is None else recording.projection.tolist()
    digest = hashlib.sha256(repr((_VERSION, settings, recording.recipe, projection)).encode())
    digest.update(content)
    key = digest.hexdigest()
    return cache_folder().joinpath(key[:2], key[2:40])


def is_cached(recording: Recording, settings: object) -> bool:
    """Tell whether `cached` would find its answer."""
    return _entry(recording, b"" if recording.recipe else recording.read(), settings).exists()


def cached(recording: Recording, settings: object, compute: Callable[[bytes], Arrays]) -> Arrays:
    """Give `compute(content)`, which may depend only on the content and on `settings`."""
    content = b"" if recording.recipe else recording.read()
    path = _entry(recording, content, settings)
    with suppress(OSError, SafetensorError):  # a missing or damaged entry is computed again
        return load(path.read_bytes())
    arrays = compute(recording.read() if recording.recipe else content)
    with suppress(OSError, SafetensorError):  # a full or read-only disk only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(arrays, path)
    return arrays
