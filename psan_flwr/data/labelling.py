"""Setting, changing and clearing captures' labels in a manifest."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from psan_flwr.data.manifest_file import EVENT, FILE_NAME, Row, Sheet, normalise_name, read_sheet
from psan_flwr.data.recorder import stop_marker
from psan_flwr.data.times import parse_times
from psan_flwr.errors import DataError
from psan_flwr.storage import locked
from psan_flwr.text import find_name

_COMPARED = 5000  # paths, for a hint


@dataclass(frozen=True)
class Relabelling:
    """A capture's new label."""

    row: Row
    """As it was before."""
    label: str
    is_new_class: bool


def plan_labels(
    folder: Path, labels: Sequence[tuple[str | None, str]], receiver: str | None = None
) -> list[Relabelling]:
    """Find the captures to label, where None is the last one, and check the labels.

    With a `receiver`, any other receiver's capture is refused. Nothing is written.
    """
    manifest = _manifest_of(folder)
    with locked(manifest.parent) if manifest.exists() else nullcontext():
        sheet = read_sheet(manifest)
        by_path = {row.path: row for row in sheet.rows}
        rows = [
            _last(sheet, receiver) if each is None else by_path[_named(sheet, {*by_path}, each)]
            for each, _ in labels
        ]
    for row in rows:
        if receiver and not _is_of(row, receiver):
            raise DataError(
                f"{row.path} is a capture of {row['receiver']}, but the model is for {receiver}. "
                "Use that receiver's model."
            )
    wanted = {row.path: normalise_name(label) for row, (_, label) in zip(rows, labels, strict=True)}
    if len(wanted) < len(labels):
        raise DataError("A capture is named twice. Give each capture one label.")
    if len({label.casefold() for label in wanted.values()}) < len({*wanted.values()}):
        raise DataError("Two of the labels differ only in case. Spell them alike.")
    others = replace(sheet, rows=[row for row in sheet.rows if row.path not in wanted])
    for label in {*wanted.values()}:
        others.check_spelling("label", label)
    known = sheet.names("label") | {""}
    return [Relabelling(row, wanted[row.path], wanted[row.path] not in known) for row in rows]


def set_labels(folder: Path, labels: Mapping[str, str]) -> None:
    """Set the labels of these paths: all of them, or none. It is safe while a recorder runs."""
    manifest = _manifest_of(folder)
    with locked(manifest.parent):
        sheet = read_sheet(manifest)
        if missing := labels.keys() - {row.path for row in sheet.rows}:
            raise DataError(f"{manifest} no longer lists {min(missing)}.")
        sheet.change([(row, labels[row.path]) for row in sheet.rows if row.path in labels], "label")


def _manifest_of(folder: Path) -> Path:
    return folder if folder.is_file() else folder / FILE_NAME


def _is_of(row: Row, receiver: str) -> bool:
    return bool(find_name(normalise_name(row["receiver"]), [receiver]))


def _last(sheet: Sheet, receiver: str | None) -> Row:
    """Return the newest capture or, if a listener recorded it, its last event with a label.

    Whatever moved since then, such as the walk to the keyboard, is not what the user means.
    """
    rows = [row for row in sheet.rows if not receiver or _is_of(row, receiver)]
    if not rows:
        raise DataError(f"{sheet.path} lists no captures{f' of {receiver}' if receiver else ''}.")
    if not receiver:  # a board's clock may have been set back, but only the times compare boards
        times = parse_times(row["time"] for row in rows)
        rows = [rows[n] for n in sorted(range(len(rows)), key=lambda n: times[n] or 0)]
    for name in {normalise_name(row["receiver"]) for row in rows}:
        if stop_marker(sheet.path.parent, name).exists():
            raise DataError(
                f"Recording has stopped at {name}, so its last movement was not kept. Raise "
                "--max-size or set --keep-days. An earlier capture can be named by its path."
            )
    if not rows[-1][EVENT]:
        return rows[-1]
    if events := [row for row in rows if row[EVENT] and not row[EVENT].startswith("(")]:
        return events[-1]
    raise DataError(
        f"No recorded event had a label. For a gesture that was missed, name its capture, such as "
        f"{rows[-1].path}."
    )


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
