"""`psan inspect` on a folder: what a run would find there."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from psan_flwr.app.plan import feature_spec
from psan_flwr.app.settings import Settings, parse_settings
from psan_flwr.app.tasks import recipe_of
from psan_flwr.cli.config import read_config
from psan_flwr.csi.capture import Real
from psan_flwr.csi.timing import Radio
from psan_flwr.data import arrays
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.features import Loaded, load_features, survey, typical, warm_cache
from psan_flwr.data.manifest_file import FILE_NAME
from psan_flwr.data.recording import Catalog
from psan_flwr.data.usability import mixed_senders, still_classes, stillness
from psan_flwr.errors import DataError

_FILTERS = ("gestures", "locations", "orientations")  # those that a run narrows by default
_ODD_LENGTH, _ODD_RATE = 2.5, 1.5  # times more or less than the typical capture's
_MOST_TILES, _SCALED = 48, 96  # captures that are drawn of a class, and that set a scale
_ALIKE = 0.85  # of two labels' letters


def describe_folder(folder: Path, arguments: list[str], image: Path | None) -> None:
    """Count the captures that a run could use, and name each that it would skip or doubt."""
    settings, catalog = _open(folder, arguments)
    loaded = _load(settings, catalog)
    skipped = catalog.skipped | {
        n: str(why) for own in loaded.values() for n, why in own.unusable.items()
    }
    usable = [(name, *pair) for name, own in loaded.items() for pair in own.usable]
    print(f'dataset="{settings.dataset}": {len(usable)} captures at {len(loaded)} receivers')
    odd, partial = {}, {}
    if usable:
        rows = [
            (name, r.label or "(no label)", features.radio.seconds, features.radio.rate)
            for name, r, features in usable
        ]
        table = pd.DataFrame(rows, columns=["receiver", "class", "seconds", "packets/s"])
        counts = pd.crosstab(table["receiver"], table["class"])
        print(counts.reindex(sorted(loaded), fill_value=0).to_string(), end="\n\n")
        ranges = table.groupby("receiver")[["seconds", "packets/s"]].agg(["min", "median", "max"])
        shape = f"Each sample has the shape {usable[0][2].values.shape}."
        print(shape if settings.dataset == "arrays" else ranges.round(1).to_string(), end="\n\n")
        usual = typical([features.radio for _, _, features in usable])
        odd = {r.name: why for _, r, f in usable if (why := "; ".join(_oddities(f.radio, usual)))}
        partial = {r.name: "; ".join(f.doubts) for _, r, f in usable if f.doubts}
    for name, own in loaded.items():
        for remark in mixed_senders(name, (features for _, features in own.usable)):
            print(remark)
    labels = Counter(r.label for own in catalog.receivers.values() for r in own if r.label)
    for first, second in combinations(sorted(labels), 2) if settings.dataset == "manifest" else ():
        if _look_alike(first, second):
            print(f"A typo? {first!r} ({labels[first]}) is much like {second!r} ({labels[second]})")
    for title, files in (("Odd", odd), ("Used in part", partial), ("Skipped", skipped)):
        print(f"{title}: {len(files)}")
        print("".join(f"  {name} {cause}\n" for name, cause in sorted(files.items())), end="")
    if image:
        _draw_sheet(settings, loaded, image)


def _draw_sheet(settings: Settings, loaded: dict[str, Loaded], image: Path) -> None:
    """Draw the captures by class, each on its receiver's scale."""
    from psan_flwr.report import plots, signal_plots  # Matplotlib is slow to import

    tiles: dict[str, list[tuple[str, Real]]] = {}
    for own in (each.usable for each in loaded.values() if each.usable):
        recipe = recipe_of(settings, own[0][1].values.shape)
        scale = recipe.fit_scale(np.array([features.values for _, features in own[:_SCALED]]))
        for recording, features in own:
            if len(row := tiles.setdefault(recording.label or "(no label)", [])) < _MOST_TILES:
                picture = scale(features.values)
                row.append((recording.name, picture.reshape(-1, picture.shape[-1])))
    if not tiles:
        raise DataError("No capture is usable, so none can be drawn.")
    plots.save(lambda: signal_plots.contact_sheet(dict(sorted(tiles.items()))), image)
    is_cut = sum(map(len, tiles.values())) < sum(len(each.usable) for each in loaded.values())
    print(f"Plot: {image.absolute()}" + f", with up to {_MOST_TILES} captures a class" * is_cut)


def _open(folder: Path, arguments: list[str]) -> tuple[Settings, Catalog]:
    endings = {Path(name).suffix.lower() for _, _, names in os.walk(folder) for name in names}
    dataset = "widar3-bvp" if ".mat" in endings and ".dat" not in endings else "widar3"
    if (folder / FILE_NAME).exists():
        dataset = "manifest"
    elif (folder / arrays.FILE_NAME).exists():
        dataset = "arrays"
    everything = {"dataset": dataset, "data-dir": str(folder), **dict.fromkeys(_FILTERS, "all")}
    overrides = read_config(arguments)
    settings = parse_settings(everything | overrides)
    try:
        return settings, open_catalog(settings.data)
    except DataError as error:
        if dataset == "manifest" or overrides:
            raise
        raise DataError(
            f"{folder} has no {FILE_NAME}. `psan manifest {folder}` writes one for "
            f"captures that are sorted by receiver and label.\nNor is it Widar3: {error}"
        ) from error


def _load(settings: Settings, catalog: Catalog) -> dict[str, Loaded]:
    """Make the features that a run would, so that both agree on what is usable."""
    radios = []
    for name, recordings in catalog.receivers.items():
        try:
            radios.append(survey(recordings))
        except DataError as error:
            catalog.skipped[name] = str(error)
    # If nothing is readable, any setting gives each file's cause.
    spec = feature_spec(settings, radios or [Radio(100, 1, 1)])
    first = next(iter(catalog.receivers.values()), [])[:1]
    recipe = recipe_of(settings, getattr(first[0].origin, "shape", ()) if first else ())
    warm_cache([r for own in catalog.receivers.values() for r in own], recipe, spec)
    loaded = {name: load_features(own, recipe, spec) for name, own in catalog.receivers.items()}
    if still := still_classes(map(stillness, loaded.values()), recipe):
        print(f"Classes that show no movement: {', '.join(still)}")
    return {name: own.under(still) for name, own in loaded.items()}


def _oddities(radio: Radio, usual: Radio) -> Iterator[str]:
    if not 1 / _ODD_LENGTH < radio.seconds / usual.seconds < _ODD_LENGTH:
        yield f"lasts {radio.seconds:.1f} s, but most last {usual.seconds:.1f} s"
    if not 1 / _ODD_RATE < radio.rate / usual.rate < _ODD_RATE:
        yield f"has {radio.rate:.0f} packets/s, but most have {usual.rate:.0f}"
    if (radio.name, radio.antennas) != (usual.name, usual.antennas):
        yield (
            f"is from {radio.name} with {radio.antennas} antennas, but most are from {usual.name} "
            f"with {usual.antennas}"
        )


def _look_alike(first: str, second: str) -> bool:
    first, second = (re.sub(r"[\W_]", "", label.casefold()) for label in (first, second))
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):  # digit-1 and digit-2 are meant
        return False
    return sorted(first) == sorted(second) or SequenceMatcher(None, first, second).ratio() >= _ALIKE
