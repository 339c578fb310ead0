"""The catalog of the captures that a `manifest.csv` lists."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psan_flwr.data.manifest_file import (
    EVENT,
    FILE_NAME,
    REJECTIONS,
    REQUIRED,
    Sheet,
    normalise_name,
    read_sheet,
)
from psan_flwr.data.recording import Catalog, Recording, places_of
from psan_flwr.data.times import not_a_time, parse_times
from psan_flwr.errors import DataError
from psan_flwr.limits import HIGHEST_PACKET_RATE

_NAMES = ("receiver", "label", "instance", "room", "session", "person", "split")


@dataclass(frozen=True)
class Row:
    """A manifest's row, with its cells tidied."""

    line: int
    cells: dict[str, str]


def manifest_catalog(
    folder: Path, classes: Collection[str] = (), file_name: str = FILE_NAME, packet_rate: float = 0
) -> Catalog:
    """List the captures of `folder`'s manifest, of only some `classes` if any are named.

    An empty label is an unlabelled capture, which no filter leaves out. `packet_rate` is for rows
    without their own.
    """
    manifest = folder / file_name
    catalog = Catalog()
    sheet = read_sheet(manifest)
    rows = list(_distinct_rows(sheet, catalog.skipped))
    filled = {
        name
        for row in sheet.rows
        for name, text in zip(row.header, row.values, strict=False)
        if name and text
    }
    catalog.columns = sorted(filled - {*REQUIRED, "instance", "room", "packet_rate", EVENT})
    first_rows: dict[str, int] = {}
    labels = {row.cells["label"].casefold() for row in rows} - {""}
    if labels and classes and not labels & {name.casefold() for name in classes}:
        raise DataError(f"gestures names none of {manifest}'s labels: {', '.join(sorted(labels))}.")
    wanted = {name.casefold() for name in classes} or labels

    located = ((row.cells["receiver"], row.cells["room"], row.cells["instance"]) for row in rows)
    places, times = places_of(located, catalog.skipped), _times(manifest, rows)
    for row, time in zip(rows, times, strict=True):
        path, receiver, label = (row.cells[column] for column in REQUIRED)
        if not label or label.casefold() in wanted:
            instance = row.cells["instance"] or path
            order = first_rows.setdefault(instance, len(first_rows))
            session, person, split = (
                row.cells[column] for column in ("session", "person", "split")
            )
            recording = Recording(
                path,
                instance,
                label or None,
                folder / path,
                None,
                time,
                order,
                session,
                person,
                split,
                packet_rate=_packet_rate(manifest, row) or packet_rate,
                was_rejected=row.cells[EVENT] in REJECTIONS,
            )
            catalog.add(receiver, recording, places[receiver])
    if not catalog.receivers:
        raise DataError(f"{manifest} lists no captures.")
    return catalog


def is_manifest(path: Path) -> bool:
    """Tell a manifest from a capture, which may be a CSV file too."""
    if not path.is_file() or path.suffix.lower() != ".csv":
        return False
    with path.open("rb") as file:
        opening = file.read(1024).lower()
    return path.name == FILE_NAME or all(column.encode() in opening for column in REQUIRED)


def _distinct_rows(sheet: Sheet, skipped: dict[str, str]) -> Iterator[Row]:
    """Yield tidied rows, one for each path. Names that differ only in case are refused."""
    listed: dict[str, Row] = {}
    spellings: dict[tuple[str, str], tuple[int, str]] = {}
    manifest = sheet.path
    for raw in sheet.rows:
        line = raw.line
        for column in ("path", "receiver"):
            if not raw[column]:
                raise DataError(f"{manifest}, line {line}: the {column} is empty.")
        path = raw.path
        names = {column: normalise_name(raw[column]) for column in _NAMES}
        row = Row(
            line, {"path": path, **{c: raw[c] for c in ("time", "packet_rate", EVENT)}, **names}
        )

        for column in ("receiver", "label"):
            text = names[column]
            first, spelling = spellings.setdefault((column, text.casefold()), (line, text))
            if spelling != text:
                raise DataError(
                    f"{manifest}: the {column} is {spelling!r} on line {first} and {text!r} on "
                    f"line {line}. Spell it one way."
                )
        earlier = listed.setdefault(path, row)
        if any(earlier.cells[column] != names[column] for column in _NAMES[:3]):
            raise DataError(f"{manifest}: lines {earlier.line} and {line} disagree about {path}.")
        if earlier is row:
            yield row
        else:
            skipped[f"{FILE_NAME}, line {line}"] = f"repeats line {earlier.line}"


def _packet_rate(manifest: Path, row: Row) -> float:
    text = row.cells["packet_rate"]
    with suppress(ValueError):
        is_ambiguous = re.fullmatch(r"[1-9]\d?[.,]\d{3}", text)  # 1,000 may be one or a thousand
        if not is_ambiguous and 0 < (rate := float(text.replace(",", "."))) <= HIGHEST_PACKET_RATE:
            return rate
    if text:
        raise DataError(
            f"{manifest}, line {row.line}: the packet_rate {text!r} is not a number of packets per "
            "second, such as 100."
        )
    return 0.0


def _times(manifest: Path, rows: list[Row]) -> list[float | None]:
    times = parse_times(row.cells["time"] for row in rows)
    for row, time in zip(rows, times, strict=True):
        if row.cells["time"] and time is None:
            raise DataError(f"{manifest}, line {row.line}: {not_a_time(row.cells['time'])}")
    return times
