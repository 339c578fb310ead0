"""What the commands on a live stream share."""

import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager, suppress
from pathlib import Path

from psan_flwr.cli.command import argument, as_path, positive_integer, positive_number, switch
from psan_flwr.errors import SettingsError, StreamError
from psan_flwr.live.mqtt import PASSWORD_VARIABLE, Broker
from psan_flwr.live.segmenter import Segmenter
from psan_flwr.log import LOG

FULL = "Recording has stopped, because the unlabelled captures have reached --max-size"
Captions = MutableSequence[tuple[float, float, str]]

SOURCE_KINDS = (
    "a file, a FIFO, - for standard input, a serial port, udp://HOST:PORT or tcp://HOST:PORT"
)
SOURCE = argument("source", SOURCE_KINDS)
READING = (
    switch("--follow", "at the end of a file or FIFO, wait for more"),
    argument(
        "--sender", "use only this sender's packets (default: the most frequent)", metavar="MAC"
    ),
    argument(
        "--baud", "a serial port's speed (default: 921600)", type=positive_integer, default=921600
    ),
)
MOTION = (
    argument(
        "--hold",
        "seconds for which motion stays on after a movement (default: 5)",
        type=float,
        default=5.0,
        metavar="S",
    ),
    argument(
        "--sensitivity",
        "higher values detect fainter motion (default: 1)",
        type=positive_number,
        default=1.0,
        metavar="X",
    ),
)
MQTT = (
    argument("--mqtt", "publish to mqtt[s]://[USER@]HOST[:PORT]", metavar="URL"),
    argument(
        "--mqtt-password-file",
        f"a file with the broker's password (default: the variable {PASSWORD_VARIABLE})",
        type=as_path,
        metavar="FILE",
    ),
    argument(
        "--mqtt-ca-file", "the certificate of a private authority", type=as_path, metavar="FILE"
    ),
)
RECORDING = (
    argument(
        "--room", "the name of the room, which links receivers that see the same people", default=""
    ),
    argument("--session", "the session's name in the manifest (default: a new one)", default=""),
    argument(
        "--max-size",
        "stop keeping unlabelled captures at this size (default: 500)",
        type=positive_number,
        default=500.0,
        metavar="MB",
    ),
    argument(
        "--keep-days",
        "delete unlabelled captures that are older than this (default: never)",
        type=positive_number,
        metavar="DAYS",
    ),
    argument(
        "--plot",
        "at the end, draw the movements over the signal (default file: stream.png)",
        nargs="?",
        const="stream.png",
        type=as_path,
        metavar="FILE",
    ),
)


def say(text: str, *, goes_on: bool = True, end: str = "\n") -> None:
    """Print and flush a line. If the work `goes_on` elsewhere, a closed pipe is ignored."""
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        if not goes_on:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def broker_of(options: Namespace) -> Broker | None:
    """Return the MQTT broker that the flags name, if any."""
    if not options.mqtt:
        if options.name or options.mqtt_password_file or options.mqtt_ca_file:
            LOG.warning("--name and the flags --mqtt-... have no effect without --mqtt")
        return None
    password = os.environ.get(PASSWORD_VARIABLE)
    if options.mqtt_password_file:
        try:
            text: str = options.mqtt_password_file.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise SettingsError(f"{options.mqtt_password_file} is not UTF-8 text.") from error
        password = text.lstrip("\n").partition("\n")[0]
    return Broker(options.mqtt, password, options.mqtt_ca_file)


@contextmanager
def drawn_on_exit(segmenter: Segmenter, image: Path | None) -> Iterator[Captions]:
    """Collect the movements with their captions, and in the end draw them over the signal."""
    if image is None:
        yield deque(maxlen=0)
        return
    import pandas as pd  # a small installation lacks these

    from psan_flwr.report import plots, signal_plots

    plots.format_of(image)
    captions: Captions = []
    segmenter.trace = []
    with suppress(KeyboardInterrupt):
        yield captions
    if not segmenter.trace:
        raise StreamError("The stream was too short to draw.")
    activity = pd.DataFrame(segmenter.trace, columns=["time", "level", "threshold"])
    plots.save(lambda: signal_plots.stream(activity, captions), image)
