"""Setting, changing and clearing one capture's label in a manifest."""

import os
import posixpath
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from psan_flwr.data.manifest import parse_time
from psan_flwr.data.sheet import FILE_NAME, Row, Sheet, read_sheet, tidy
from psan_flwr.errors import DataError
from psan_flwr.storage import locked


def set_label(folder: Path, capture: str | None, label: str) -> tuple[Row, bool]:
    """Label a capture, or else the newest. Give its row as it was, and whether the label is new.

    It takes the recorder's lock, so it is safe while that runs.
    """
    manifest, label = folder if folder.is_file() else folder / FILE_NAME, tidy(label)
    read_sheet(manifest)  # which names a folder that is not there
    with locked(manifest.parent):
        sheet = read_sheet(manifest)
        path = _newest(sheet) if capture is None else _named(sheet, capture)
        rows = [row for row in sheet.rows if row.path == path]
        others = replace(sheet, rows=[row for row in sheet.rows if row.path != path])
        others.check_spelling("label", label)
        sheet.change(rows, "label", label)
    return rows[0], bool(label) and all(tidy(row["label"]) != label for row in sheet.rows)


def _newest(sheet: Sheet) -> str:
    if not sheet.rows:
        raise DataError(f"{sheet.path} lists no captures.")
    return max(sheet.rows, key=lambda row: (parse_time(row["time"]) or 0, row.line)).path


def _named(sheet: Sheet, capture: str) -> str:
    """Find a capture by its path in the manifest or from here, or by the end of that path."""
    wanted, paths = posixpath.normpath(capture.replace("\\", "/")), {row.path for row in sheet.rows}
    if wanted in paths:
        return wanted
    here = os.path.abspath(os.path.expanduser(wanted))
    found = sorted(
        path
        for path in paths
        if os.path.abspath(sheet.path.parent / path) == here
        or any(f"/{name}".endswith(f"/{wanted}") for name in (path, posixpath.splitext(path)[0]))
    )
    if len(found) > 1:
        raise DataError(f"{capture} could be {' or '.join(found)}. Give its whole path.")
    if not found:
        alike = get_close_matches(wanted, paths, n=1)
        hint = f" Did you mean {alike[0]}?" if alike else ""
        raise DataError(f"{sheet.path} doesn't list {capture}.{hint}")
    return found[0]
