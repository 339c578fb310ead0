"""Find captures or velocity profiles in Widar3 folders, however they were unpacked."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from psan_flwr.data import widar3_facts as facts
from psan_flwr.data.bvp import doppler_per_velocity
from psan_flwr.data.recording import Catalog, Filters
from psan_flwr.data.widar3_facts import GestureInstance
from psan_flwr.errors import DataError

_STEM = r"user([a-z0-9]+)-(\d+)-(\d+)-(\d+)-(\d+)"
_CAPTURE = re.compile(_STEM + r"-r([1-6])\.dat", re.IGNORECASE)
_PROFILE = re.compile(_STEM + r"(?:-.*)?\.mat", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)20\d{6}(?!\d)")
_ARCHIVES = (".zip", ".rar", ".7z", ".tar", ".gz")


def widar3_catalog(folder: Path, filters: Filters, profiles: bool) -> Catalog:
    """List the raw captures under `folder` or, with `profiles`, the velocity profiles.

    A velocity profile belongs to no receiver, so it is listed for all six of its room.
    """
    catalog = Catalog()
    copies: dict[tuple[GestureInstance, str], list[str]] = {}
    filtered = 0
    for parent, date, name in _files(folder):
        match = (_PROFILE if profiles else _CAPTURE).fullmatch(name)
        found = _instance(match, date) if match else _why_not_a_capture(name, profiles)
        if isinstance(found, str):
            catalog.skipped[parent + name] = found
        elif not found.passes(filters):
            filtered += 1
        elif match:
            copies.setdefault((found, "" if profiles else match[6]), []).append(parent + name)

    for (instance, number), names in copies.items():
        if len(names) > 1:  # an interrupted unpacking leaves the shorter copy
            names.sort(key=lambda name: (-(folder / name).stat().st_size, len(name), name))
        catalog.skipped |= dict.fromkeys(names[1:], f"is a second copy of {names[0]}")
        room, path = instance.room, folder / names[0]
        for receiver in facts.RECEIVERS if profiles else [int(number)]:
            view = doppler_per_velocity(instance, receiver) if profiles else None
            recording = instance.recording(names[0], path, view)
            catalog.add(
                facts.receiver_name(room, receiver), recording, facts.place_of(room, receiver)
            )
    if not catalog.receivers:
        raise DataError(_why_empty(folder, catalog, filtered))
    return catalog


def _files(folder: Path) -> Iterator[tuple[str, int | None, str]]:
    """Yield each file's folder within `folder`, the date in its path, and its name."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to somewhere we have been
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name != "__MACOSX" and name[0] != ".")
        dates = [int(date) for date in _DATE.findall(os.path.abspath(parent))]
        known = [date for date in dates if date in facts.DATES] or dates
        relative = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(names):
            if not name.startswith("."):
                yield relative, known[-1] if known else None, name


def _instance(match: re.Match[str], date: int | None) -> GestureInstance | str:
    """Work out what a file records, or say why that can't be done."""
    if date is None:
        return "has no date such as 20181130 in its path, and the date decides room and gesture"
    if date not in facts.DATES:
        return f"lies under {date}, which is not one of Widar3's dates"
    user = match[1].lower()
    number, location, orientation, repetition = map(int, match.groups()[1:5])
    gesture = facts.gesture_name(date, user, number)
    if gesture is None:
        return f"has gesture {number}, which was not recorded on {date}"
    if location not in facts.LOCATIONS or orientation not in facts.ORIENTATIONS:
        return "has a location or orientation that Widar3 does not have"
    return GestureInstance(
        facts.DATES[date][0], date, user, gesture, location, orientation, repetition
    )


def _why_not_a_capture(name: str, profiles: bool) -> str:
    if name.lower().endswith(_ARCHIVES):
        return "is an archive; unpack it to use what it holds"
    if not profiles and _PROFILE.fullmatch(name):
        return 'is a velocity profile, for dataset="widar3-bvp"'
    if profiles and _CAPTURE.fullmatch(name):
        return 'is a raw capture, for dataset="widar3"'
    return f"is not named like user1-2-5-3-1-{'....mat' if profiles else 'r4.dat'}"


def _why_empty(folder: Path, catalog: Catalog, filtered: int) -> str:
    if filtered:
        return (
            f"The filters leave out all {filtered} captures in {folder}. Widen gestures, rooms, "
            'dates, users, locations or orientations, such as with locations="all".'
        )
    examples = {reason: name for name, reason in catalog.skipped.items()}
    reasons = "".join(f"\n  {name} {reason}" for reason, name in list(examples.items())[:5])
    return f"Found no Widar3 captures in {folder}.{reasons}"
