"""Writing a manifest for captures whose folders or names say what they are."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from psan_flwr.csi.reading import parse_capture, read_bytes
from psan_flwr.data.layouts import Cells, by_pattern, by_usual_layout, compile_pattern
from psan_flwr.data.manifest_file import FILE_NAME, OPTIONAL, REQUIRED, normalise_name
from psan_flwr.errors import CaptureError, DataError, NoRateError
from psan_flwr.storage import write_file
from psan_flwr.text import as_written


@dataclass(frozen=True)
class Listing:
    """What went into a new manifest, and the files that did not, with the cause."""

    layout: str
    rows: list[Cells]
    passed_over: dict[str, str]


def write_manifest(
    folder: Path, pattern: str = "", receiver: str = "", packet_rate: float = 0.0
) -> Listing:
    """List the captures below `folder`, by a `pattern` or else by one of the usual layouts.

    `receiver` names the receiver where the paths don't, and may hold the pattern's fields.
    """
    target = folder / FILE_NAME
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    if target.exists():
        raise DataError(f"{target} exists already. Move it away to have a new one written.")
    expression = compile_pattern(pattern, receiver) if pattern else None
    paths = ["/".join(parts) for parts in files_below(folder)]
    failures = {path: error for path in paths if (error := _failure(folder, path, packet_rate))}
    usable = [path for path in paths if path not in failures]
    tables = [path for path, error in failures.items() if isinstance(error, NoRateError)]
    if tables and len(tables) >= len(usable):
        raise DataError(
            f"{len(tables)} files are tables without times, such as {tables[0]}. Give their "
            "packets per second with --packet-rate."
        )
    if not usable:
        example = "".join(f": {path} {error}" for path, error in list(failures.items())[:1])
        raise DataError(f"Found no captures in {folder}{example}.")
    layout, rows = (
        (pattern, by_pattern(usable, expression, receiver))
        if expression
        else by_usual_layout(usable, receiver)
    )
    if not rows:
        raise DataError(f"No capture's path fits the pattern {pattern}. One is {usable[0]}.")
    for row in rows:
        row["receiver"] = row.get("receiver") or folder.resolve().name
        row |= {"packet_rate": f"{packet_rate:g}"} if packet_rate else {}
    _spell_alike(rows)
    columns = [*REQUIRED, *(name for name in OPTIONAL if any(name in row for row in rows))]
    text = io.StringIO()
    cells = ([as_written(row.get(column, "")) for column in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *cells])
    write_file(target, text.getvalue())
    unfit = dict.fromkeys(sorted({*usable} - {row["path"] for row in rows}), f"is not {layout}")
    return Listing(layout, rows, {_printable(p): str(e) for p, e in failures.items()} | unfit)


def files_below(folder: Path, parts: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    """Return the paths, as their parts, of all files but hidden ones, in sorted order."""
    found = []
    for path in sorted(folder.joinpath(*parts).iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            found.append((*parts, path.name))
        elif not folder.joinpath(*parts).resolve().is_relative_to(path.resolve()):  # a link back
            found += files_below(folder, (*parts, path.name))
    return found


def _failure(folder: Path, path: str, packet_rate: float) -> CaptureError | None:
    if path != _printable(path):
        return CaptureError("has a name that is not UTF-8; rename it")
    try:
        parse_capture(read_bytes(folder / path), packet_rate)
    except CaptureError as error:
        return error.with_traceback(None)
    return None


def _printable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _spell_alike(rows: list[Cells]) -> None:
    """Folders such as train/Walk and test/walk hold one class."""
    for column in ("receiver", "label"):
        spellings: dict[str, str] = {}
        for row in rows:
            name = normalise_name(row.get(column, ""))
            row[column] = spellings.setdefault(name.casefold(), name)
