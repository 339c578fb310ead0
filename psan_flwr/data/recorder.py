"""Adding captures to a manifest. No capture is overwritten, and a kill loses no row."""

import math
import os
import re
import stat
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from psan_flwr.csi.capture import Capture
from psan_flwr.csi.formats import npz
from psan_flwr.data.manifest_file import (
    EVENT,
    FILE_NAME,
    REQUIRED,
    Sheet,
    normalise_name,
    read_sheet,
)
from psan_flwr.data.times import parse_times
from psan_flwr.errors import DataError, StorageError
from psan_flwr.storage import locked, write_file
from psan_flwr.text import as_file_stem

_UNLABELLED = "unlabelled"
_HOUR, _DAY = 3600, 86_400  # seconds


def stop_marker(folder: Path, receiver: str) -> Path:
    """Return the file that exists while a receiver's newest movement could not be recorded."""
    return folder / as_file_stem(receiver) / ".recording-stopped"


class Recorder:
    """Keeps one receiver's captures, for their owner alone. Recorders may share a folder."""

    def __init__(
        self,
        folder: Path,
        receiver: str,
        room: str,
        megabytes: float,
        session: str = "",
        keep_days: float | None = None,
    ) -> None:
        """`megabytes` limits the receiver's unlabelled captures, those of earlier days too.

        Without a name for the `session`, a new one is named after the first capture's time.
        """
        self._folder, self._manifest = folder, folder / FILE_NAME
        self._receiver = normalise_name(receiver)
        self._room = normalise_name(room)
        self._session = normalise_name(session)
        self._own = folder / as_file_stem(self._receiver)
        if not self._receiver:
            raise DataError("A receiver needs a name.")
        folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise StorageError(f"{folder} can't be written to.")
        self.check_name("receiver", self._receiver)
        for path in (self._manifest, self._own):  # of earlier recordings
            with suppress(FileNotFoundError, PermissionError):
                path.chmod(path.stat().st_mode & stat.S_IRWXU)
        used = sum(path.stat().st_size for path in self._own.glob(f"{_UNLABELLED}-*.npz"))
        self._space = megabytes * 1e6 - used
        # The manifest is read again only once somebody else has changed it.
        self._sheet: Sheet | None = None
        self._listed: set[str] = set()
        self._version: tuple[int, ...] = ()
        self._keep_days, self._next_deletion = keep_days, -math.inf
        self.delete_old()

    @property
    def is_full(self) -> bool:
        """Whether its unlabelled captures have reached their limit."""
        return self._space <= 0

    def check_name(self, column: str, name: str) -> None:
        """Refuse a name that would spoil the manifest, before anything is recorded."""
        name.encode()  # a name in another encoding than UTF-8 fails here
        if self._manifest.exists():
            read_sheet(self._manifest).check_spelling(column, name)

    def add(self, capture: Capture, began: float, label: str = "", event: str = "") -> str | None:
        """Keep a capture and return its path, or None if there is no space.

        It `began` in seconds since 1970. `event` is what a listener made of it.
        """
        content, marker = npz.write(capture), stop_marker(self._folder, self._receiver)
        self._own.mkdir(mode=stat.S_IRWXU, exist_ok=True)
        if not label and len(content) > self._space:
            marker.touch(stat.S_IRUSR | stat.S_IWUSR)
            return None
        moment = datetime.fromtimestamp(began, UTC)
        with locked(self._folder):
            marker.touch(stat.S_IRUSR | stat.S_IWUSR)  # it stays if writing fails
            if not self._manifest.exists():
                write_file(self._manifest, ",".join(REQUIRED) + "\n", private=True)
            if self._sheet is None or self._version != self._version_now():
                self._sheet = read_sheet(self._manifest)
                self._listed = {row.path for row in self._sheet.rows}
            sheet, path = self._sheet, self._free_path(label)
            write_file(self._folder / path, content, private=True)  # first, so that no row lacks it
            self._session = self._session or self._free_session(sheet, moment)
            cells = {"path": path, "receiver": self._receiver, "label": label}
            cells |= {"time": moment.isoformat(timespec="milliseconds"), "session": self._session}
            optional = {"room": self._room, EVENT: event}
            self._sheet = sheet.append(cells | {c: text for c, text in optional.items() if text})
            self._listed.add(path)
            self._version = self._version_now()
            marker.unlink()
        self._space -= 0 if label else len(content)
        return path

    def delete_old(self) -> None:
        """Once an hour, delete the captures past `keep_days` that nobody has labelled."""
        days = self._keep_days
        if not days or time.monotonic() < self._next_deletion or not self._manifest.exists():
            return
        self._next_deletion = time.monotonic() + min(_HOUR, days * _DAY)
        ours = re.compile(rf"{re.escape(self._own.name)}/{_UNLABELLED}-\d+\.npz")
        with locked(self._folder):
            sheet = read_sheet(self._manifest)
            labelled = {row.path for row in sheet.rows if row["label"]}
            rows = [r for r in sheet.rows if ours.fullmatch(r.path) and r.path not in labelled]
            times, limit = parse_times(row["time"] for row in rows), time.time() - days * _DAY
            old = [row for row, at in zip(rows, times, strict=True) if at and at < limit]
            if old:
                sheet.remove(old)  # first, so that no row lacks its file
            for path in (self._folder / row.path for row in old):
                with suppress(FileNotFoundError):
                    self._space += path.stat().st_size
                    path.unlink()

    def _version_now(self) -> tuple[int, ...]:
        status = self._manifest.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _free_path(self, label: str) -> str:
        """Count on from the highest number, so that a deleted capture's name is not used again."""
        stem = f"{self._own.name}/{as_file_stem(label or _UNLABELLED)}-"
        numbers = (path[len(stem) : -len(".npz")] for path in self._listed if path.startswith(stem))
        highest = max((int(number) for number in numbers if number.isdecimal()), default=0)
        paths = (f"{stem}{number:04}.npz" for number in count(highest + 1))
        return next(path for path in paths if not os.path.lexists(self._folder / path))

    def _free_session(self, sheet: Sheet, moment: datetime) -> str:
        """The name starts with a letter, so that no spreadsheet rewrites it as a date."""
        taken = {
            row["session"]
            for row in sheet.rows
            if normalise_name(row["receiver"]) == self._receiver
        }
        stem = moment.strftime("s%Y%m%d-%H%M")
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if name not in taken)
