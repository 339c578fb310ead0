"""Reading `manifest.csv` as a spreadsheet may have saved it, and editing it in place."""

import csv
import errno
import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from psan_flwr.errors import DataError
from psan_flwr.limits import LARGEST_MANIFEST, MOST_ROWS
from psan_flwr.storage import write_file
from psan_flwr.text import FORMULA_STARTS, as_written, find_name

FILE_NAME = "manifest.csv"
REQUIRED = ("path", "receiver", "label")
OPTIONAL = ("instance", "room", "time", "session", "person", "split", "packet_rate")
EVENT = "event"
"""The column for a listener's answer: a gesture, or in brackets the reason for none."""
REJECTIONS = ("(too long)", "(other)", "(unfamiliar)")
_OPENING = 2**12  # characters whose commonest separator is tried first
_NO_HEADER: list[str] = []
_PACKET_RATE = re.compile(r"^packet[ -]?rate$")
_FILE_ENDING = re.compile(r"\.[A-Za-z]\w{1,5}$")


@dataclass(frozen=True, slots=True)
class Row:
    """A manifest's row."""

    lines: range
    """Counted from 1. A quoted line break makes them several."""
    header: list[str]
    """In lower case. Two manifests may have been pasted together, each with its own."""
    values: list[str]

    @property
    def line(self) -> int:
        """Where it begins."""
        return self.lines.start

    @property
    def path(self) -> str:
        """The normalised path of its capture."""
        return posixpath.normpath(self["path"].replace("\\", "/"))

    def __getitem__(self, column: str) -> str:
        """Return a cell without the apostrophe that escapes a formula, or "" if it is missing."""
        place = self.header.index(column) if column in self.header else len(self.values)
        text = self.values[place] if place < len(self.values) else ""
        return text[1:] if text[:1] == "'" and text[1:2] in FORMULA_STARTS else text


@dataclass(frozen=True)
class Sheet:
    """A manifest as it was saved."""

    path: Path
    separator: str
    header: Row
    """The last one."""
    rows: list[Row]

    def names(self, column: str) -> set[str]:
        """Return a column's distinct values."""
        return set(map(normalise_name, {row[column] for row in self.rows}))

    def check_spelling(self, column: str, name: str) -> None:
        """Refuse a name that the manifest has in another case, which would spoil it."""
        if known := find_name(name, self.names(column) - {name}):
            raise DataError(f"{self.path} spells the {column} {name!r} as {known!r}.")

    def append(self, cells: Mapping[str, str]) -> "Sheet":
        """Add a row, and any column that it needs. The rest stays as its owner saved it.

        The result has the header as it now is, and is good for the next row.
        """
        added = [column for column in cells if column not in self.header.header]
        columns = [*self.header.header, *added]
        values = [cells.get(column, "") for column in columns]
        with self.path.open("rb+") as file:
            ending = b"\r\n" if file.readline(_OPENING).endswith(b"\r\n") else b"\n"
            file.seek(-1, os.SEEK_END)
            if not added and file.read() == b"\n":  # one write, whatever the manifest's length
                _append_whole(file.fileno(), self._written(values, ending))
                return self
        lines, ending = self._lines()
        more = "".join(self.separator + column for column in added).encode()
        last = self.header.lines[-1] - 1
        lines[last] = lines[last].rstrip(b"\r\n") + more + ending
        write_file(self.path.resolve(), b"".join([*lines, self._written(values, ending)]))
        return replace(self, header=replace(self.header, header=columns))

    def change(self, texts: Sequence[tuple[Row, str]], column: str) -> None:
        """Set one cell of some rows. The rest stays as its owner saved it."""
        lines, ending = self._lines()
        for row, text in sorted(texts, key=lambda pair: -pair[0].line):
            values = row.values + [""] * (len(row.header) - len(row.values))
            values[row.header.index(column)] = text
            bom = b"\xef\xbb\xbf" * lines[row.line - 1].startswith(b"\xef\xbb\xbf")
            lines[row.line - 1 : row.lines[-1]] = [bom + self._written(values, ending)]
        write_file(self.path.resolve(), b"".join(lines))

    def remove(self, rows: Sequence[Row]) -> None:
        """Delete some rows. The rest stays as its owner saved it."""
        gone = {line for row in rows for line in row.lines}
        kept = (text for line, text in enumerate(self._lines()[0], 1) if line not in gone)
        write_file(self.path.resolve(), b"".join(kept))

    def _lines(self) -> tuple[list[bytes], bytes]:
        lines = self.path.read_bytes().splitlines(keepends=True)
        ending = lines[0][len(lines[0].rstrip(b"\r\n")) :] or b"\n"
        lines[-1] = lines[-1].rstrip(b"\r\n") + ending
        return lines, ending

    def _written(self, values: Sequence[str], ending: bytes) -> bytes:
        row = io.StringIO()
        csv.writer(row, delimiter=self.separator).writerow(map(as_written, values))
        return row.getvalue().removesuffix("\r\n").encode() + ending


def _append_whole(descriptor: int, line: bytes) -> None:
    size = os.lseek(descriptor, 0, os.SEEK_END)
    if os.write(descriptor, line) < len(line):
        os.ftruncate(descriptor, size)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.fsync(descriptor)


def normalise_name(text: str) -> str:
    """Normalise whitespace and Unicode, so that names that look alike are equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def read_sheet(manifest: Path) -> Sheet:
    """Read the rows, leaving out blank ones and any title."""
    try:
        if manifest.stat().st_size > LARGEST_MANIFEST:
            raise DataError(f"{manifest} is larger than the limit of {LARGEST_MANIFEST >> 20} MiB.")
        text = manifest.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{manifest} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except FileNotFoundError as error:
        raise DataError(
            f"{manifest} does not exist. `psan manifest` writes one for a plain folder."
        ) from error
    except OSError as error:
        raise DataError(f"{manifest} can't be read: {error.strerror}.") from error

    if text.count("\n") > MOST_ROWS + 1:
        raise DataError(f"{manifest} has more than the limit of {MOST_ROWS:,} rows. Divide it.")
    for separator in sorted(",;\t|", key=lambda each: -text.count(each, 0, _OPENING)):
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        records, last = [], 0
        try:
            for cells in reader:
                values = [cell.strip() for cell in cells]
                lowered = [value.lower() for value in values]
                header = _NO_HEADER
                if all(name in lowered for name in REQUIRED):
                    header = [_PACKET_RATE.sub("packet_rate", name) for name in lowered]
                records.append(Row(range(last + 1, reader.line_num + 1), header, values))
                last = reader.line_num
        except csv.Error as error:
            raise DataError(f"{manifest}, line {reader.line_num}: {error}.") from error
        if headers := [record for record in records if record.header]:
            return Sheet(
                manifest, separator, headers[-1], _rows(manifest, separator, records, headers)
            )
    raise DataError(f"{manifest} needs a header with the columns {', '.join(REQUIRED)}.")


def _rows(manifest: Path, separator: str, records: list[Row], headers: list[Row]) -> list[Row]:
    """Assign each record to the header before it. Sorting may move rows above the first header."""
    header, rows = headers[0], []
    for record in records:
        row = Row(record.lines, header.header, record.values)
        if record.header:
            header = record
            if any(record.header.count(name) > 1 for name in (*REQUIRED, *OPTIONAL)):
                raise DataError(f"{manifest}, line {row.line}: a column's name appears twice.")
        elif any(row.values) and (row.line > header.line or _names_a_capture(row, manifest)):
            # A quote that was left open swallows the rows below it.
            later = [line for cell in row.values for line in cell.split("\n")[1:]]
            swallowed = (Row(row.lines, row.header, line.split(separator)) for line in later)
            if (
                any(row.values[len(row.header) :])
                or (later and any("\n" in row[column] for column in (*REQUIRED, *OPTIONAL)))
                or any(_names_a_capture(each, manifest) for each in swallowed)
            ):
                raise DataError(
                    f"{manifest}, line {row.line}: the cells don't fit the header. Check the "
                    f"quotes, and quote any text that holds a {separator!r}."
                )
            rows.append(row)
    return rows


def _names_a_capture(row: Row, manifest: Path) -> bool:
    is_file = _FILE_ENDING.search(row["path"]) or os.path.isfile(manifest.parent / row.path)
    return bool(row["receiver"] and is_file)
