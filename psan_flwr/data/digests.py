"""Digests that identify files and data sets by their content, whatever their paths."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from psan_flwr.csi.capture import MAX_BYTES
from psan_flwr.data.recording import Catalog, Recording, Sample, Simulated
from psan_flwr.data.splits import COLUMNS

_SMALLEST = 1024  # bytes: a smaller file is no capture, and is named for that instead
_OPENING = 4096  # bytes that tell most captures apart
_SKETCH = 256  # digests

Listing = tuple[str, Recording]  # a receiver, and one of its recordings


def digest(recording: Recording) -> str:
    """Return a SHA-256 of what a receiver sees in a recording, or "" if it can't be read."""
    if isinstance(recording.origin, Simulated):
        content = recording.origin.identity
    elif isinstance(recording.origin, Sample):
        content = f"{file_digest(recording.origin.file, limit=None)} {recording.origin.index}"
    else:
        content = file_digest(recording.origin)
    view = None if recording.projection is None else recording.projection.round(6).tolist()
    return content and hashlib.sha256(repr((content, view)).encode()).hexdigest()


def capture_id(recording: Recording) -> int:
    """Return an ID by which a model recognises a capture, whatever its path."""
    return int(digest(recording)[:15] or "0", 16)


def file_digest(path: Path, limit: int | None = MAX_BYTES) -> str:
    """Return a SHA-256 of a file, or "" if it can't be read or is larger than `limit`."""
    if (status := _status(path)) is None or (limit and status.st_size > limit):
        return ""
    return _file_digest(
        path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


def fingerprint(recordings: Iterable[Recording], split: str = "random") -> str:
    """Return a digest of a receiver's files, labels, times and the columns that `split` uses."""
    column = COLUMNS.get(split, "order" if split == "time" else None)
    columns = ["split", "session"] if split == "auto" else [column] if column else []
    facts = sorted(
        repr((r.instance, r.label, r.time, digest(r), *(getattr(r, each) for each in columns)))
        for r in recordings
    )
    return hashlib.sha256("".join(facts).encode()).hexdigest()[:32]


def sketch(recordings: Iterable[Recording]) -> list[str]:
    """Return the smallest digests, as a MinHash sketch that shows files shared by receivers."""
    return sorted({digest(r)[:16] for r in recordings if _size(r) >= _SMALLEST} - {""})[:_SKETCH]


def without_copies(catalog: Catalog) -> Catalog:
    """Count equal files once, since a copy could be tested on after the other was trained on.

    The first with a label stays. If their labels disagree, none does.
    """
    listings = [
        (receiver, recording)
        for receiver, recordings in sorted(catalog.receivers.items())
        for recording in recordings
        if _size(recording) >= _SMALLEST
    ]
    groups = [listings]
    for key in (_size_and_view, _opening, digest):  # from cheap to sure
        groups = [alike for group in groups for alike in _alike(group, key)]
    return without(catalog, copies_among(groups))


def copies_among(groups: list[list[Listing]]) -> dict[str, str]:
    """Return the duplicates to drop from these groups of equal recordings, with the reason."""
    copies = {}
    for group in groups:
        group.sort(key=lambda listing: (listing[1].label is None, listing[0], listing[1].name))
        (receiver, kept), *others = group
        cause = f"has the same content as {kept.name} at {receiver}"
        if len({recording.label for _, recording in group} - {None}) > 1:
            cause += ", under another label"
            copies[kept.name] = f"has the same content as {others[0][1].name}, under another label"
        copies |= {recording.name: cause for _, recording in others}
    return copies


def without(catalog: Catalog, causes: dict[str, str]) -> Catalog:
    """Skip the recordings that `causes` names."""
    receivers = {
        receiver: [recording for recording in recordings if recording.name not in causes]
        for receiver, recordings in catalog.receivers.items()
    }
    return replace(catalog, receivers=receivers, skipped=catalog.skipped | causes)


def _alike(listings: list[Listing], key: Callable[[Recording], Hashable]) -> list[list[Listing]]:
    groups: dict[Hashable, list[Listing]] = {}
    for listing in listings:
        groups.setdefault(key(listing[1]), []).append(listing)
    return [group for value, group in groups.items() if value and len(group) > 1]


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat() if path.is_file() else None
    except OSError:
        return None


def _size(recording: Recording) -> int:
    status = _status(recording.origin) if isinstance(recording.origin, Path) else None
    return status.st_size if status else 0


def _size_and_view(recording: Recording) -> Hashable:
    view = b"" if recording.projection is None else recording.projection.tobytes()
    return _size(recording), view


def _opening(recording: Recording) -> int:
    try:
        with open(str(recording.origin), "rb") as file:
            return hash(file.read(_OPENING))
    except OSError:
        return 0


@lru_cache(maxsize=2**19)  # all of Widar3, so that a study reads it once
def _file_digest(path: Path, version: tuple[int, int, int, int]) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
