"""`psan inspect` on one file, and `psan manifest`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from psan_flwr.cli.command import CONFIG, PACKET_RATE, argument, as_path, command
from psan_flwr.csi import timing
from psan_flwr.csi.capture import Real
from psan_flwr.csi.cleaning import Channel
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.paths import estimate_paths
from psan_flwr.csi.reading import naming, read_capture
from psan_flwr.data.manifest import is_manifest
from psan_flwr.data.manifest_file import FILE_NAME
from psan_flwr.data.manifest_writer import write_manifest
from psan_flwr.errors import CaptureError, DataError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.recipes.registry import DEFAULT_RECIPE, RECIPES
from psan_flwr.user_code import is_user_code

_MOST_NAMED = 30  # values of a column


@command(
    argument("path", "a capture, a data folder or a model file", type=as_path),
    CONFIG,
    argument(
        "--plot",
        "draw the capture, or a folder's captures by class",
        nargs="?",
        const="",
        metavar="FILE",
    ),
    PACKET_RATE,
    example="psan inspect recordings --plot captures.png",
)
def inspect(options: Namespace) -> None:
    """Describe a capture, a data folder or a model file."""
    is_sheet = options.path.name == FILE_NAME and is_manifest(options.path)
    path = options.path.parent if is_sheet else options.path
    is_capture = not path.is_dir() and path.suffix != ".safetensors"
    if options.plot is not None and not is_capture and not path.is_dir():
        raise DataError("--plot draws captures. For a run's plots, see `psan report`.")
    if path.is_dir():
        from psan_flwr.cli.folder_view import describe_folder  # pandas and Flower are slow

        image = None if options.plot is None else Path(options.plot or "captures.png").expanduser()
        rate = [f"packet-rate={options.packet_rate}"] if options.packet_rate else []
        describe_folder(path, rate + options.config, image)
        return
    if options.config:
        LOG.warning("-c has no effect on a single file")
    if is_capture:
        _capture(path, options.plot, options.packet_rate)
    else:
        _model(path)


@command(
    argument("folder", "the folder of the captures", type=as_path),
    argument(
        "--pattern",
        "what the paths mean (default: recognise CLASS/file, RECEIVER/CLASS/file and "
        "RECEIVER/CLASS-01.dat, also under train and test)",
        default="",
    ),
    argument(
        "--receiver",
        "a name for the receiver, or fields of the pattern, such as '{person}'",
        default="",
        metavar="NAME",
    ),
    PACKET_RATE,
    example="psan manifest recordings --pattern '{label}_{person}_{room}/*.pcap'",
)
def manifest(options: Namespace) -> None:
    """Write a manifest.csv for a folder of captures, and show how their paths were read."""
    listing = write_manifest(options.folder, options.pattern, options.receiver, options.packet_rate)
    for path, cause in listing.passed_over.items():
        LOG.warning("Skipped: %s %s", path, cause)
    first = listing.rows[0]
    cells = ", ".join(f"{column} {text!r}" for column, text in first.items() if column != "path")
    facts: dict[str, object] = {"layout": listing.layout, "example": f"{first['path']} has {cells}"}
    for column in ("receiver", "label", "person", "room", "session", "split"):
        counts = Counter(row[column] or "(none)" for row in listing.rows if column in row)
        named = [f"{name} ({count})" for name, count in sorted(counts.items())]
        more = [f"and {len(named) - _MOST_NAMED} more"] * (len(named) > _MOST_NAMED)
        facts |= {f"{column}s": ", ".join(named[:_MOST_NAMED] + more)} if named else {}
    _show(facts | {"wrote": options.folder / FILE_NAME})
    print("If that is wrong, delete the manifest and describe the paths with --pattern.")
    if len({row["receiver"] for row in listing.rows}) == 1:
        print("With one receiver, continue with `psan validate` and `psan teach --new`.")


def _show(facts: dict[str, object]) -> None:
    print("\n".join(f"{name + ':':<14}{value}" for name, value in facts.items()))


def _model(path: Path) -> None:
    arrays, facts = model_file.read(path)
    spec = FeatureSpec(**facts["features"])
    layers = [array for name, array in arrays.items() if not name.startswith(model_file.OURS)]
    _show(
        {
            "receiver": facts["receiver"],
            "classes": ", ".join(facts["classes"]),
            "signal": "phase" if spec.use_phase else "amplitude",
            "features": f"of shape {tuple(facts['shape'])}"
            if is_user_code(facts["recipe"])
            else f"{spec.seconds:g} s, Doppler up to {spec.band:g} Hz",
            "parameters": f"{sum(array.size for array in layers):,}",
            "network": f"{facts['network']}, recipe {facts['recipe']}",
            "shown": f"{len(facts.get('shown', ()))} demonstrations",
        }
    )


def _capture(path: Path, plot: str | None, packet_rate: float) -> None:
    capture = read_capture(path, packet_rate or None)
    usable, subcarriers, antennas, streams = capture.csi.shape
    facts: dict[str, object] = {"radio": capture.radio, "packets": usable + capture.set_aside}
    if capture.lost:
        facts["lost"] = f"{capture.lost} more, damaged"
    if capture.set_aside:
        facts["usable"] = f"{usable}; {capture.set_aside} set aside as repeats or of another kind"
    _show(facts | {"subcarriers": subcarriers, "antennas": antennas, "streams": streams})
    try:
        with naming(path if plot is not None else "it"):
            radio = timing.Radio.of(capture)
            _show({"length": f"{radio.seconds:.2f} s", "rate": f"{radio.rate:.0f} packets/s"})
            _show({"signal": "phase" if radio.has_phase else "amplitude only, so no angles"})
            for doubt in timing.doubts(capture):
                if not doubt.startswith("lost"):
                    _show({"doubtful": f"it {doubt}"})
            recipe = RECIPES[DEFAULT_RECIPE]
            spec = recipe.spec_for([radio], radio.rate, radio.seconds)
            spectrogram, _, _, channel = recipe.analyse(capture, spec)
    except CaptureError as error:
        if plot is not None:
            raise
        _show({"unusable": error})
        return
    if plot is not None and channel:
        _plot(spectrogram, channel, spec, Path(plot or f"{path.stem}.png").expanduser())


def _plot(spectrogram: Real, channel: Channel, spec: FeatureSpec, image: Path) -> None:
    import pandas as pd

    from psan_flwr.report import plots, signal_plots  # Matplotlib is slow to import

    static, moving = estimate_paths(channel, spec.use_phase)
    columns = ["amplitude", "delay", "angle", "doppler"]
    tables = (
        pd.DataFrame(spectrogram, spec.shifts, spec.frame_times),
        pd.DataFrame(static, columns=columns[:3]),
        pd.DataFrame(moving, columns=columns),
    )
    plots.save(lambda: signal_plots.capture(*tables), image)
    _show({"plot": image.absolute()})
