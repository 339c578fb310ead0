"""Setting, changing and clearing captures' labels in a manifest."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from psan_flwr.data.sheet import FILE_NAME, Row, Sheet, read_sheet, tidy
from psan_flwr.data.times import parse_times
from psan_flwr.errors import DataError
from psan_flwr.storage import locked
from psan_flwr.text import spelled_as

_COMPARED = 5000  # paths, for a hint


def set_labels(
    folder: Path, labels: Sequence[tuple[str | None, str]], receiver: str | None
) -> list[tuple[Row, bool]]:
    """Label captures, where None is the newest: all of them, or none.

    Give each one's row as it was, and whether its label is new. It takes the recorder's lock, so
    it is safe while that runs.
    """
    manifest = folder if folder.is_file() else folder / FILE_NAME
    with locked(manifest.parent) if manifest.exists() else nullcontext():
        sheet, by_path = read_sheet(manifest), dict[str, list[Row]]()
        for row in sheet.rows:
            by_path.setdefault(row.path, []).append(row)
        paths = [
            _newest(sheet, receiver) if each is None else _named(sheet, {*by_path}, each)
            for each, _ in labels
        ]
        wanted = {path: tidy(label) for path, (_, label) in zip(paths, labels, strict=True)}
        if len(wanted) < len(labels):
            raise DataError("One capture is named twice.")
        if len({label.casefold() for label in wanted.values()}) < len({*wanted.values()}):
            raise DataError("One label is spelled in two ways.")
        others = replace(
            sheet, rows=[row for p in by_path if p not in wanted for row in by_path[p]]
        )
        for label in {*wanted.values()}:
            others.check_spelling("label", label)
        sheet.change([(row, label) for p, label in wanted.items() for row in by_path[p]], "label")
    known = sheet.names("label") | {""}
    return [(by_path[path][0], label not in known) for path, label in wanted.items()]


def _newest(sheet: Sheet, receiver: str | None) -> str:
    if not sheet.rows:
        raise DataError(f"{sheet.path} lists no captures.")
    if own := [
        row for row in sheet.rows if receiver and spelled_as(tidy(row["receiver"]), [receiver])
    ]:
        return own[-1].path  # its listener's last event
    times = parse_times(row["time"] for row in sheet.rows)
    return sheet.rows[max(range(len(times)), key=lambda place: (times[place] or 0, place))].path


def _named(sheet: Sheet, paths: set[str], capture: str) -> str:
    """Find a capture by its path in the manifest or from here, or by the end of that path."""
    wanted = posixpath.normpath(capture.replace("\\", "/"))
    if wanted in paths:
        return wanted
    here = os.path.abspath(os.path.expanduser(wanted))
    found = sorted(
        path
        for path in paths
        if posixpath.basename(wanted) in path
        if os.path.abspath(sheet.path.parent / path) == here
        or any(f"/{name}".endswith(f"/{wanted}") for name in (path, posixpath.splitext(path)[0]))
    )
    if len(found) > 1:
        raise DataError(f"{capture} could be {' or '.join(found)}. Give its whole path.")
    if not found:
        alike = get_close_matches(wanted, sorted(paths)[-_COMPARED:], n=1)
        hint = f" Did you mean {alike[0]}?" if alike else ""
        raise DataError(f"{sheet.path} doesn't list {capture}.{hint}")
    return found[0]
