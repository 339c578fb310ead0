"""Adding captures to a manifest. No capture is overwritten, and a kill loses no row."""

import os
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from psan_flwr.csi.capture import Capture
from psan_flwr.csi.formats import npz
from psan_flwr.data.sheet import FILE_NAME, REQUIRED, Sheet, read_sheet, tidy
from psan_flwr.errors import DataError, StorageError
from psan_flwr.storage import locked, write_file
from psan_flwr.text import as_file_stem

_UNLABELLED = "unlabelled"


class Recorder:
    """Keeps one receiver's captures. Several recorders may share a folder."""

    def __init__(
        self, folder: Path, receiver: str, room: str, megabytes: float, session: str = ""
    ) -> None:
        """`megabytes` limits the receiver's unlabelled captures, those of earlier days too.

        Without a name for the `session`, a new one is named after the first capture's time.
        """
        self._folder, self._manifest = folder, folder / FILE_NAME
        self._receiver, self._room, self._session = tidy(receiver), tidy(room), tidy(session)
        self._own = folder / as_file_stem(self._receiver)
        if not self._receiver:
            raise DataError("A receiver needs a name.")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise StorageError(f"{folder} can't be written to.")
        self.check_name("receiver", self._receiver)
        used = sum(path.stat().st_size for path in self._own.glob(f"{_UNLABELLED}-*.npz"))
        self._space = megabytes * 1e6 - used
        # The manifest is read again only once somebody else has changed it.
        self._sheet: Sheet | None = None
        self._listed: set[str] = set()
        self._version: tuple[int, ...] = ()

    def check_name(self, column: str, name: str) -> None:
        """Refuse a name that would spoil the manifest, before anything is recorded."""
        name.encode()  # a name in another encoding than UTF-8 fails here
        if self._manifest.exists():
            read_sheet(self._manifest).check_spelling(column, name)

    def add(self, capture: Capture, time: float, label: str = "") -> str | None:
        """Keep a capture that began at `time`, and give its path, or None if there is no space."""
        content = npz.write(capture)
        if not label and len(content) > self._space:
            return None
        moment = datetime.fromtimestamp(time, UTC)
        with locked(self._folder):
            if not self._manifest.exists():
                write_file(self._manifest, ",".join(REQUIRED) + "\n")
            if self._sheet is None or self._version != self._version_now():
                self._sheet = read_sheet(self._manifest)
                self._listed = {row.path for row in self._sheet.rows}
            sheet, path = self._sheet, self._free_path(label)
            write_file(self._folder / path, content)  # first, so that no row lacks its file
            self._session = self._session or self._free_session(sheet, moment)
            cells = {"path": path, "receiver": self._receiver, "label": label}
            cells |= {"time": moment.isoformat(timespec="milliseconds"), "session": self._session}
            self._sheet = sheet.append(cells | ({"room": self._room} if self._room else {}))
            self._listed.add(path)
            self._version = self._version_now()
        self._space -= 0 if label else len(content)
        return path

    def _version_now(self) -> tuple[int, ...]:
        status = self._manifest.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _free_path(self, label: str) -> str:
        listed = self._listed
        stem = f"{self._own.name}/{as_file_stem(label or _UNLABELLED)}"
        paths = (f"{stem}-{number:04}.npz" for number in count(1))
        return next(p for p in paths if p not in listed and not os.path.lexists(self._folder / p))

    def _free_session(self, sheet: Sheet, moment: datetime) -> str:
        """The name starts with a letter, so that no spreadsheet rewrites it as a date."""
        taken = {row["session"] for row in sheet.rows if tidy(row["receiver"]) == self._receiver}
        stem = moment.strftime("s%Y%m%d-%H%M")
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if name not in taken)
