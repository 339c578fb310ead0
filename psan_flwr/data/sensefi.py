"""SenseFi's three layouts. Each has a fixed split and no receivers."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.formats.table import read_array
from psan_flwr.csi.reading import read_bytes
from psan_flwr.data.array_files import column_in, samples_in
from psan_flwr.data.cache import cache_folder, cached, file_entry_path
from psan_flwr.data.manifest_writer import files_below
from psan_flwr.data.recording import Recording, Sample
from psan_flwr.errors import ArrayError, CaptureError

# SenseFi tests on UT-HAR's validation and test parts together.
_UT_HAR_PARTS = {"train": "train", "val": "test", "test": "test"}
_OTHER = {"train": "test", "test": "train"}
_NTU_ROWS, _NTU_STRIDE = (3, 114), 4  # antennas and subcarriers; every fourth time is used
_WIDAR_FRAME = (20, 20)


def sensefi_recordings(folder: Path, skipped: dict[str, str]) -> list[Recording]:
    """List the set in `folder`, or in the one folder below it that holds one."""
    below = [path for path in sorted(folder.iterdir()) if path.is_dir()]
    for roots in ([folder], below):
        found = [
            (root, read)
            for root in roots
            for signature, read in _LAYOUTS
            if (root / signature).exists()
        ]
        if len(found) > 1:
            names = ", ".join(root.name for root, _ in found)
            raise ArrayError(f"{folder} holds several sets. Name one as data-dir: {names}.")
        if found:
            return found[0][1](found[0][0], skipped)
    return []


def _ut_har(root: Path, skipped: dict[str, str]) -> list[Recording]:
    recordings = []
    for part, side in _UT_HAR_PARTS.items():
        samples = samples_in(root / f"data/X_{part}.csv")  # which is a .npy, despite its name
        labels = column_in(root / f"label/y_{part}.csv", None, len(samples))
        for sample, label in zip(samples, labels, strict=True):
            name = f"X_{part}[{sample.index}]"
            recordings.append(Recording(name, name, label or None, sample, split=side))
    return recordings


def _by_class(
    suffix: str, ending: str, read: Callable[[Path], Real], root: Path, skipped: dict[str, str]
) -> list[Recording]:
    files = []
    # SenseFi's own loader trains on this set's larger folder, whatever that is called.
    is_swapped = "humanid" in root.resolve().name.casefold()
    for side in ("train", "test"):
        if not (root / f"{side}{suffix}").is_dir():
            raise ArrayError(f"{root} has no folder {side}{suffix}.")
        for parts in files_below(root, (side + suffix,)):
            if len(parts) == 3 and parts[2].lower().endswith(ending):
                files.append(("/".join(parts), parts[1], _OTHER[side] if is_swapped else side))
            else:
                skipped["/".join(parts)] = f"is not CLASS/NAME{ending}"
    if not files:
        return []
    first = files[0][0]
    shape = _checked(read, root, first, None, first).shape
    recordings = []
    for name, label, side in files:
        load = partial(_checked, read, root, name, shape, first)
        sample = Sample(root / name, 0, shape, load)
        recordings.append(Recording(name, name, label, sample, split=side))
    return recordings


def _checked(
    read: Callable[[Path], Real], root: Path, name: str, shape: tuple[int, ...] | None, first: str
) -> Real:
    try:
        entry = file_entry_path(cache_folder(), root / name)
        sample = cached(entry, lambda: ({"x": read(root / name).astype(np.float32)}, {}))[0]["x"]
    except CaptureError as error:
        raise ArrayError(f"{root / name} {error}.") from error
    if shape and sample.shape != shape:
        raise ArrayError(
            f"{root / name} gives the shape {sample.shape}, but {first} gives {shape}. For "
            "captures of different lengths, use `psan manifest --packet-rate`."
        )
    return sample


def _ntu_fi(path: Path) -> Real:
    amplitudes = read_array(read_bytes(path))[0]
    if amplitudes.ndim != 2 or len(amplitudes) != math.prod(_NTU_ROWS):
        return amplitudes  # another set that only has these folders' names
    return amplitudes[:, ::_NTU_STRIDE].reshape(*_NTU_ROWS, -1)


def _widar(path: Path) -> Real:
    frames = read_array(read_bytes(path))[0]
    is_widar = frames.shape[1:] == (math.prod(_WIDAR_FRAME),)
    return frames.reshape(-1, *_WIDAR_FRAME) if is_widar else frames


_LAYOUTS: list[tuple[str, Callable[[Path, dict[str, str]], list[Recording]]]] = [
    ("data/X_train.csv", _ut_har),
    ("train_amp", partial(_by_class, "_amp", ".mat", _ntu_fi)),
    ("train", partial(_by_class, "", ".csv", _widar)),
]
