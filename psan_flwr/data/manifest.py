"""Anyone's captures, listed in a `manifest.csv` that a spreadsheet may have saved."""

import csv
import io
import posixpath
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from psan_flwr.csi.reading import read_bytes
from psan_flwr.data.recording import Catalog, DataError, Recording

FILE_NAME = "manifest.csv"
_REQUIRED = ("path", "receiver", "label")


def manifest_catalog(folder: Path) -> Catalog:
    """List the captures of `folder`'s manifest. An empty label is an unlabelled capture."""
    manifest = folder / FILE_NAME
    catalog = Catalog()
    listed: dict[str, tuple[int, tuple[str, ...]]] = {}
    spellings: dict[tuple[str, str], tuple[int, str]] = {}
    for line, row in _rows(manifest):
        for column in ("path", "receiver"):
            if not row[column]:
                raise DataError(f"{manifest}, line {line}: the {column} is empty.")
        path = posixpath.normpath(row["path"].replace("\\", "/"))
        facts = tuple(_tidy(row.get(column, "")) for column in ("receiver", "label", "instance"))
        receiver, label, instance = facts

        for column, text in (("receiver", receiver), ("label", label)):
            first, spelling = spellings.setdefault((column, text.casefold()), (line, text))
            if spelling != text:
                raise DataError(
                    f"{manifest}: the {column} is {spelling!r} on line {first} and {text!r} on "
                    f"line {line}. Spell it one way."
                )
        first, first_facts = listed.setdefault(path, (line, facts))
        if first_facts != facts:
            raise DataError(f"{manifest}: lines {first} and {line} disagree about {path}.")
        if first != line:
            catalog.skipped[f"{FILE_NAME}, line {line}"] = f"repeats line {first}"
            continue
        read = partial(read_bytes, folder / path)
        catalog.add(receiver, Recording(path, instance or path, label or None, read))
    if not catalog.receivers:
        raise DataError(f"{manifest} lists no captures.")
    return catalog


def _tidy(text: str) -> str:
    """Make names that look alike equal: one kind of space, and one way to write an accent."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row below the header with its line number, leaving out blank rows."""
    try:
        text = manifest.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{manifest} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise DataError(f"{manifest} can't be read: {error.strerror}.") from error

    for separator in ",;\t|":
        header: list[str] | None = None
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise DataError(f"{manifest}, line {reader.line_num}: {error}.") from error
        for line, cells in rows:
            names = [cell.lower() for cell in cells]
            if set(_REQUIRED) <= set(names):  # also where two manifests were pasted together
                if any(names.count(name) > 1 for name in (*_REQUIRED, "instance")):
                    raise DataError(f"{manifest}, line {line}: a column's name appears twice.")
                header = names
            elif header and any(cells):
                if any(cells[len(header) :]) or any("\n" in cell for cell in cells):
                    raise DataError(
                        f"{manifest}, line {line}: the cells don't fit the header. Check the "
                        f"quotes, and quote any text that holds a {separator!r}."
                    )
                yield line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if header:
            return
    raise DataError(f"{manifest} needs a header with the columns {', '.join(_REQUIRED)}.")
