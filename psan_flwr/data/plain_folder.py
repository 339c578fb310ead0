"""A manifest for captures that are sorted into folders, or named, by receiver and label."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from psan_flwr.csi.reading import parse_capture, read_bytes
from psan_flwr.data.sheet import FILE_NAME, REQUIRED
from psan_flwr.errors import CaptureError, DataError
from psan_flwr.storage import write_file
from psan_flwr.text import as_written, from_file_stem

# push-01, sit_down_3, wave (2), walk1
_NUMBERED = re.compile(r"(.*?[^\W\d_].*?)(?:[-_ ]+\(?\d+\)?|(?<=[^\W\d_])\d+)")
_UNLABELLED = ("unlabelled", "unlabeled")


@dataclass(frozen=True)
class Listing:
    """What went into a new manifest, and the files that did not, with the cause."""

    rows: list[tuple[str, str, str]]
    passed_over: dict[str, str]


def write_manifest(folder: Path) -> Listing:
    """List `RECEIVER/LABEL/file` and `RECEIVER/LABEL-01.dat`. Other names give no label."""
    target = folder / FILE_NAME
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    if target.exists():
        raise DataError(f"{target} exists already. Move it away to have a new one written.")
    listing = Listing([], {})
    for parts in files_below(folder):
        path = "/".join(parts)
        printable = path.encode(errors="backslashreplace").decode()
        try:
            if len(parts) == 1:
                raise CaptureError("lies in no receiver's folder")
            if path != printable:
                raise CaptureError("has a name that is not UTF-8; rename it")
            parse_capture(read_bytes(folder / path))
        except CaptureError as error:
            listing.passed_over[printable] = str(error)
        else:
            listing.rows.append((path, from_file_stem(parts[0]), from_file_stem(_label(parts[1:]))))
    if not listing.rows:
        raise DataError(
            f"Found no captures in {folder}. Lay them out as RECEIVER/LABEL/file or as "
            "RECEIVER/LABEL-01.dat."
        )
    text = io.StringIO()
    rows = [[as_written(cell) for cell in row] for row in listing.rows]
    csv.writer(text, lineterminator="\n").writerows([REQUIRED, *rows])
    write_file(target, text.getvalue())
    return listing


def files_below(folder: Path, parts: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    """Give the paths, as their parts, of all files but hidden ones, in sorted order."""
    found = []
    for path in sorted(folder.joinpath(*parts).iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            found.append((*parts, path.name))
        elif not folder.joinpath(*parts).resolve().is_relative_to(path.resolve()):  # a link back
            found += files_below(folder, (*parts, path.name))
    return found


def _label(parts: tuple[str, ...]) -> str:
    """Give the label in a path below its receiver's folder."""
    numbered = _NUMBERED.fullmatch(Path(parts[0]).stem)
    label = parts[0] if len(parts) > 1 else numbered[1] if numbered else ""
    return "" if label.lower() in _UNLABELLED else label
