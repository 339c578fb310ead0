"""A manifest's rows, for the commands that work on one folder without a federation."""

from dataclasses import replace
from pathlib import Path

from psan_flwr.data.digests import without_copies
from psan_flwr.data.manifest import manifest_catalog
from psan_flwr.data.manifest_file import FILE_NAME, normalise_name
from psan_flwr.data.recording import SIDES, Catalog, Recording
from psan_flwr.errors import DataError
from psan_flwr.log import LOG
from psan_flwr.text import find_name


def open_manifest(path: Path) -> Catalog:
    """List the captures of a folder or of its manifest, and say what was skipped."""
    path = path.expanduser()
    manifest = path if path.is_file() else path / FILE_NAME
    catalog = without_copies(manifest_catalog(manifest.parent, file_name=manifest.name))
    for name, cause in catalog.skipped.items():
        LOG.warning("Skipped: %s %s", name, cause)
    return catalog


def without_test_rows(catalog: Catalog) -> Catalog:
    """Leave out the rows that the column `split` marks as test, and refuse an unknown value."""
    rows = [recording for own in catalog.receivers.values() for recording in own]
    if odd := next((each for each in rows if each.split and not each.side), None):
        raise DataError(
            f"The {FILE_NAME} has the split {odd.split!r} for {odd.name}. Write one of "
            f"{', '.join(SIDES)}, or rename that column."
        )
    if count := sum(each.side == "test" for each in rows):
        LOG.warning("The %d rows that are marked as test are left for `psan score`", count)
    kept = {n: [r for r in own if r.side != "test"] for n, own in catalog.receivers.items()}
    return replace(catalog, receivers={name: own for name, own in kept.items() if own})


def rows_of(catalog: Catalog, named: str | None, usual: str | None) -> tuple[str, list[Recording]]:
    """Return the receiver that was `named`, or else the `usual` one, or else the only one."""
    names = sorted(catalog.receivers)
    name = normalise_name(named) if named else usual
    name = name and (find_name(name, names) or name)
    if not named and name not in names and len(names) == 1:
        if usual:
            LOG.warning("The model is for %s, but the manifest lists only %s", usual, names[0])
        name = names[0]
    if name is None or name not in names:
        lack = f"has no rows of {name}" if name else "lists several receivers"
        raise DataError(f"The {FILE_NAME} {lack}. Choose the receiver from: {', '.join(names)}.")
    return name, catalog.receivers[name]
