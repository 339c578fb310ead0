"""Adding captures to a manifest. No capture is overwritten, and a kill loses no row."""

import csv
import io
import os
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from psan_flwr.csi.capture import Capture
from psan_flwr.csi.formats import npz
from psan_flwr.data import manifest
from psan_flwr.errors import DataError, StorageError
from psan_flwr.storage import locked, write_file
from psan_flwr.text import as_file_stem

_UNLABELLED = "unlabelled"


class Recorder:
    """Keeps one receiver's captures. Several recorders may share a folder."""

    def __init__(self, folder: Path, receiver: str, room: str, megabytes: float) -> None:
        """`megabytes` limits the receiver's unlabelled captures, those of earlier days too."""
        self._folder, self._manifest = folder, folder / manifest.FILE_NAME
        self._receiver, self._room = manifest.tidy(receiver), manifest.tidy(room)
        self._own = folder / as_file_stem(self._receiver)
        if not self._receiver:
            raise DataError("A receiver needs a name.")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise StorageError(f"{folder} can't be written to.")
        self.check_spelling("receiver", self._receiver)
        used = sum(path.stat().st_size for path in self._own.glob(f"{_UNLABELLED}-*.npz"))
        self._space = megabytes * 1e6 - used

    def check_spelling(self, column: str, name: str) -> None:
        """Refuse a name that the manifest has in another case, which would spoil it."""
        rows = manifest.read_sheet(self._manifest).rows if self._manifest.exists() else []
        for known in {manifest.tidy(row.cells[column]) for row in rows} - {name}:
            if known.casefold() == name.casefold():
                raise DataError(f"{self._manifest} spells the {column} {name!r} as {known!r}.")

    def add(self, capture: Capture, time: float, label: str = "") -> str | None:
        """Keep a capture that began at `time`, and give its path, or None if there is no space."""
        content = npz.write(capture)
        if not label:
            self._space -= len(content)
            if self._space < 0:
                return None
        with locked(self._folder):
            if not self._manifest.exists():
                write_file(self._manifest, ",".join(manifest.REQUIRED) + "\n")
            sheet = manifest.read_sheet(self._manifest)
            path = self._free_path(label, {row.cells["path"] for row in sheet.rows})
            write_file(self._folder / path, content)  # first, so that no row lacks its file
            moment = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
            cells = {"path": path, "receiver": self._receiver, "label": label, "time": moment}
            self._append(sheet, cells | ({"room": self._room} if self._room else {}))
        return path

    def _free_path(self, label: str, listed: set[str]) -> str:
        stem = f"{self._own.name}/{as_file_stem(label or _UNLABELLED)}"
        paths = (f"{stem}-{number:04}.npz" for number in count(1))
        return next(p for p in paths if p not in listed and not os.path.lexists(self._folder / p))

    def _append(self, sheet: manifest.Sheet, cells: dict[str, str]) -> None:
        """Add a row, and any column that it needs, and leave the rest as its owner saved it."""
        lines = self._manifest.read_bytes().splitlines(keepends=True)
        header = lines[sheet.header_line - 1].rstrip(b"\r\n")
        ending = lines[sheet.header_line - 1][len(header) :] or b"\n"
        added = [column for column in cells if column not in sheet.header]
        header += "".join(sheet.separator + column for column in added).encode()
        lines[sheet.header_line - 1] = header + ending
        lines[-1] = lines[-1].rstrip(b"\r\n") + ending
        row = io.StringIO()
        csv.writer(row, delimiter=sheet.separator, lineterminator=ending.decode()).writerow(
            manifest.as_written(cells.get(column, "")) for column in [*sheet.header, *added]
        )
        write_file(self._manifest.resolve(), b"".join(lines) + row.getvalue().encode())
