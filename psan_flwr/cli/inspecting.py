"""`psan inspect`."""

import os
from argparse import Namespace
from pathlib import Path

import pandas as pd

from psan_flwr.cli.config import read_config
from psan_flwr.csi import doppler
from psan_flwr.csi.capture import CaptureError
from psan_flwr.csi.paths import estimate_paths
from psan_flwr.csi.reading import read_capture
from psan_flwr.data import manifest
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.features import check_recordings, radio_of
from psan_flwr.data.recording import DataError
from psan_flwr.experiment.settings import parse_settings
from psan_flwr.receiver.model_file import load_model

_FILTERS = ("gestures", "locations", "orientations")  # those that a run narrows by default


def inspect(options: Namespace) -> None:
    """Describe a data folder, a model file or a capture."""
    path = options.path.parent if options.path.name == manifest.FILE_NAME else options.path
    is_capture = not path.is_dir() and path.suffix != ".safetensors"
    if options.plot is not None and not is_capture:
        raise DataError("--plot draws one capture. For a run's plots, see `psan report`.")
    if is_capture:
        try:
            _capture(path, options.plot)
        except CaptureError as error:
            raise CaptureError(f"{path} {error}") from error
    elif path.is_dir():
        _folder(path, read_config(options.config))
    else:
        _model(path)


def _show(facts: dict[str, object]) -> None:
    print("\n".join(f"{name + ':':<14}{value}" for name, value in facts.items()))


def _model(path: Path) -> None:
    model = load_model(path)
    features = model.features
    _show(
        {
            "receiver": model.receiver,
            "classes": ", ".join(model.classes),
            "signal": "phase" if features.use_phase else "amplitude",
            "features": f"{features.seconds:g} s, Doppler up to {features.band:g} Hz",
            "parameters": f"{model.weights.size:,}",
        }
    )


def _capture(path: Path, plot: str | None) -> None:
    capture = read_capture(path)
    usable, subcarriers, antennas, streams = capture.csi.shape
    facts: dict[str, object] = {"radio": capture.radio, "packets": capture.records}
    if capture.lost:
        facts["lost"] = f"{capture.lost} more, damaged"
    if usable != capture.records:
        facts["usable"] = f"{usable}, with the commonest antennas and streams"
    _show(facts | {"subcarriers": subcarriers, "antennas": antennas, "streams": streams})
    try:
        radio = radio_of(capture)
        _show({"length": f"{radio.seconds:.2f} s", "rate": f"{radio.rate:.0f} packets/s"})
        _show({"signal": "phase" if antennas > 1 else "amplitude only, so no angles"})
        features = radio.own_features()
        channel = doppler.clean_for(capture, features)
        spectrogram = doppler.spectrogram(channel, features)
    except CaptureError as error:
        if plot is not None:
            raise
        _show({"unusable": f"it {error}"})
        return
    if plot is not None:
        from psan_flwr.report import plots  # Matplotlib is slow to import

        static, moving = estimate_paths(channel, features.use_phase)
        columns = ["amplitude", "delay", "angle", "doppler"]
        tables = (
            pd.DataFrame(spectrogram, features.shifts, features.frame_times),
            pd.DataFrame(static, columns=columns[:3]),
            pd.DataFrame(moving, columns=columns),
        )
        image = Path(plot or f"{path.stem}.png")
        image.write_bytes(plots.render(lambda: plots.capture(*tables)))
        _show({"plot": image.absolute()})


def _folder(folder: Path, config: dict[str, object]) -> None:
    """Count the captures that read well, and name each file that a run would skip."""
    endings = {Path(name).suffix.lower() for _, _, names in os.walk(folder) for name in names}
    dataset = "widar3-bvp" if ".mat" in endings and ".dat" not in endings else "widar3"
    if (folder / manifest.FILE_NAME).exists():
        dataset = "manifest"
    everything = {"dataset": dataset, "data-dir": str(folder), **dict.fromkeys(_FILTERS, "all")}
    spec = parse_settings(everything | config).data
    try:
        catalog = open_catalog(spec)
    except DataError as error:
        if dataset == "manifest":
            raise
        raise DataError(f"{error}\nFor your own captures, add a {manifest.FILE_NAME}.") from error

    pairs = [(name, r) for name, recordings in catalog.receivers.items() for r in recordings]
    skipped, rows = dict(catalog.skipped), []
    damaged: dict[str, str] = {}
    for (receiver, recording), found in zip(
        pairs, check_recordings([r for _, r in pairs]), strict=True
    ):
        if isinstance(found, str):
            skipped[recording.name] = found
        else:
            rows.append((receiver, recording.label or "(no label)"))
            damaged |= {recording.name: f"lost {found} damaged packets"} if found else {}
    print(f'dataset="{spec.dataset}": {len(rows)} captures at {len(catalog.receivers)} receivers')
    if rows:
        table = pd.DataFrame(rows, columns=["receiver", "class"])
        counts = pd.crosstab(table["receiver"], table["class"])
        print(counts.reindex(sorted(catalog.receivers), fill_value=0).to_string())
    for title, files in (("Used in part", damaged), ("Skipped", skipped)):
        print(f"{title}: {len(files)}")
        print("".join(f"  {name} {cause}\n" for name, cause in sorted(files.items())), end="")
