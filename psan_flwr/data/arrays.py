"""Samples that are arrays already: a `data.npz`, or one of SenseFi's folders."""

import math
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psan_flwr.data.array_files import column_in, count_in, samples_in, values_in
from psan_flwr.data.array_outliers import screened
from psan_flwr.data.manifest_file import normalise_name
from psan_flwr.data.partitions import Partition, assign_receivers
from psan_flwr.data.recording import Catalog, Place, Recording, Sample, places_of
from psan_flwr.data.sensefi import sensefi_recordings
from psan_flwr.data.times import not_a_time, parse_times
from psan_flwr.errors import ArrayError, DataError, SettingsError

FILE_NAME = "data.npz"
_MOST_HELD = 2**26  # numbers in a set that is held in memory


def array_catalog(
    folder: Path, classes: Collection[str], partition: Partition, links_receivers: bool = True
) -> Catalog:
    """List the samples in `folder`, of only some `classes` if any are named.

    Without `links_receivers`, the arrays `room` and `instance` are ignored.
    """
    catalog = Catalog(columns=["split"])
    receivers: list[str] = []
    places: dict[str, Place] = {}
    if (folder / FILE_NAME).exists():
        recordings, receivers, catalog.columns = _archived(folder / FILE_NAME, catalog.skipped)
        if links_receivers:
            recordings, places = _linked(folder / FILE_NAME, recordings, receivers, catalog)
    elif not (recordings := sensefi_recordings(folder, catalog.skipped)):
        raise DataError(f"{folder} has no {FILE_NAME}, and is not in one of SenseFi's layouts.")
    if receivers and (partition.receivers or partition.kind != "iid"):
        raise SettingsError(
            f"{FILE_NAME} names its receivers, so set neither partition nor num-receivers."
        )
    catalog.is_partitioned = not receivers
    receivers = receivers or assign_receivers(
        [recording.label or "" for recording in recordings], partition
    )
    samples = [r.origin for r in recordings if isinstance(r.origin, Sample)]
    if odd := next((sample for sample in samples if sample.shape != samples[0].shape), None):
        raise ArrayError(
            f"{odd.file} has samples of {odd.shape}, but {samples[0].file} of {samples[0].shape}."
        )
    many = len(samples) * math.prod(samples[0].shape) > _MOST_HELD
    first_rows: dict[str, int] = {}
    for receiver, recording, sample in zip(receivers, recordings, samples, strict=True):
        order = first_rows.setdefault(recording.instance, len(first_rows))
        if not classes or not recording.label or recording.label.casefold() in classes:
            listed = replace(recording, origin=replace(sample, is_one_of_many=many), order=order)
            catalog.add(receiver, listed, places.get(receiver, Place()))
    return screened(catalog)


def write_arrays(folder: Path, data: Mapping[str, ArrayLike]) -> None:
    """Write arrays, lists, tensors or columns of a table as a `data.npz`. None becomes ""."""
    if not isinstance(data, Mapping):
        raise ArrayError('data must be a dict such as {"x": x, "y": y}.')
    arrays: dict[str, Any] = {}
    for name, values in data.items():
        try:
            array = np.asarray(values)
            if array.dtype.hasobject and name == "x":
                array = array.astype(float)
            elif array.dtype.hasobject:
                array = np.array(
                    ["" if each is None or each != each else str(each) for each in array]
                )
        except (RuntimeError, TypeError, ValueError) as error:
            raise ArrayError(f"data[{name!r}] can't be made into an array: {error}") from error
        arrays[name] = array
    folder.mkdir()
    np.savez(folder / FILE_NAME, **arrays)


def _archived(path: Path, skipped: dict[str, str]) -> tuple[list[Recording], list[str], list[str]]:
    """Return an archive's samples, their receivers if it names any, and its further arrays."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise ArrayError(f"{path} is not a readable .npz file ({error}).") from error
    if not {"x", "y"} <= set(names):
        raise ArrayError(f"{path} needs the arrays 'x' and 'y', and has {', '.join(names)}.")
    count = count_in(path, "x")
    labels, receivers, sessions, people, sides = (
        list(map(normalise_name, column_in(path, name, count))) if name in names else [""] * count
        for name in ("y", "receiver", "session", "person", "split")
    )
    times = _times_in(path, count) if "time" in names else [None] * count
    labels = _without_marker(labels, skipped)
    if "receiver" in names and not all(receivers):
        raise ArrayError(f"'receiver' in {path} is empty for sample {receivers.index('')}.")
    recordings = [
        Recording(
            f"x[{i}]",
            f"x[{i}]",
            labels[i] or None,
            sample,
            time=times[i],
            session=sessions[i],
            person=people[i],
            split=sides[i],
        )
        for i, sample in enumerate(samples_in(path, "x"))
    ]
    further = [name for name in names if name not in ("x", "y", "receiver")]
    return recordings, receivers if "receiver" in names else [], further


def _linked(
    path: Path, recordings: list[Recording], receivers: list[str], catalog: Catalog
) -> tuple[list[Recording], dict[str, Place]]:
    """Apply the arrays `room` and `instance`. Return the samples, and each receiver's place."""
    count = len(recordings)
    rooms, instances = (
        list(map(normalise_name, column_in(path, name, count)))
        if name in catalog.columns
        else [""] * count
        for name in ("room", "instance")
    )
    used = {"room", "instance"} if receivers else {"instance"}
    catalog.columns = [name for name in catalog.columns if name not in used]
    linked = [
        replace(recording, instance=instance or recording.instance)
        for recording, instance in zip(recordings, instances, strict=True)
    ]
    return linked, places_of(zip(receivers, rooms, instances, strict=False), catalog.skipped)


def _without_marker(labels: list[str], skipped: dict[str, str]) -> list[str]:
    """Take a lone negative number for "no label", as scikit-learn does, unless all are -1 or 1."""
    negative = {label for label in set(labels) if label[:1] == "-" and label[1:].isdecimal()}
    if len(negative) != 1 or set(labels) <= {"-1", "1", ""}:
        return labels
    marker = negative.pop()
    skipped[f"The label {marker} of {labels.count(marker)} samples"] = "counts as no label"
    return ["" if label == marker else label for label in labels]


def _times_in(path: Path, count: int) -> list[float | None]:
    values = values_in(path, "time", count)
    texts = [text.replace("NaT", "").strip() for text in column_in(path, "time", count)]
    if values.dtype.kind == "f":  # with all digits, and without an exponent
        texts = [np.format_float_positional(v, trim="-") if v == v else "" for v in values.tolist()]
    times = parse_times(texts, may_be_days=values.dtype.kind in "US")
    for index, (text, time) in enumerate(zip(texts, times, strict=True)):
        if text and time is None:
            raise ArrayError(f"'time' in {path}, sample {index}: {not_a_time(text)}")
    return times
