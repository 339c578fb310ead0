"""`psan simulate`."""

import sys
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from rich.progress import track

from psan_flwr.app.settings import Settings, parse_settings
from psan_flwr.cli.command import CONFIG, argument, as_path, command, positive_number, switch
from psan_flwr.cli.config import read_config
from psan_flwr.data import widar3_facts as widar3
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.simulator.dataset import ROOM_DATES, instances_in
from psan_flwr.data.simulator.stream import Piece, simulated_stream
from psan_flwr.errors import SettingsError

_USUAL_SECONDS = 60
_PLAYED_AT_ONCE = 0.05  # seconds


@command(
    argument("folder", "a new folder or, with --stream, a file or - for stdout", type=as_path),
    CONFIG,
    argument("--stream", "write this receiver's uncut stream", metavar="RECEIVER"),
    argument("--seconds", "the length of the stream (default: 60)", type=positive_number),
    switch("--play", "write the stream in real time"),
    argument(
        "--events",
        "where to write the true events (default: beside the stream)",
        type=as_path,
        metavar="CSV",
    ),
    example="psan simulate stream.dat --stream room1-rx1",
)
def simulate(options: Namespace) -> None:
    """Write simulated captures as a Widar3 folder, or write one receiver's stream."""
    settings = parse_settings(read_config(options.config))
    if settings.dataset != "simulated" or settings.simulation_rooms > len(ROOM_DATES):
        raise SettingsError('psan simulate writes dataset="simulated", with at most 3 rooms.')
    if options.stream:
        _stream(settings, options)
        return
    if options.seconds or options.play or options.events:
        raise SettingsError("--seconds, --play and --events need --stream RECEIVER.")
    if options.folder.exists() and any(options.folder.iterdir()):
        raise SettingsError(f"{options.folder} is not empty. Choose a new folder.")
    recordings = [r for each in open_catalog(settings.data).receivers.values() for r in each]
    for recording in track(recordings, "Simulating"):
        path = options.folder / recording.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(recording.read())
    print(f'Wrote {len(recordings)} captures to {options.folder}. Read them as dataset="widar3".')


def _stream(settings: Settings, options: Namespace) -> None:
    instances = list(instances_in(settings.data.simulation, settings.data.filters))
    places = {
        widar3.receiver_name(room, number): (room, number)
        for room in sorted({instance.room for instance in instances})
        for number in widar3.RECEIVERS
    }
    if options.stream not in places:
        raise SettingsError(f"--stream takes one of {', '.join(places)}, not {options.stream!r}.")
    room, number = places[options.stream]
    user = next(each.user for each in instances if each.room == room)
    own = [each for each in instances if each.user == user]

    target: Path = options.folder
    is_file = str(target) != "-" and not target.is_fifo()
    truth = options.events or (target.with_suffix(".events.csv") if is_file else None)
    for path in (target if is_file else None, truth):
        if path and path.exists():
            raise SettingsError(f"{path} exists already. Choose a new name.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        log = sys.stdout.buffer if str(target) == "-" else stack.enter_context(target.open("wb"))
        events = stack.enter_context(truth.open("w", 1, "utf-8")) if truth else sys.stderr
        print("start,end,label", file=events)
        began, elapsed = time.monotonic(), 0.0
        for piece in simulated_stream(settings.simulation_seed, own, number, settings.seed):
            _write(piece, log, began + elapsed if options.play else None)
            if piece.event:
                print("{:.2f},{:.2f},{}".format(*piece.event), file=events)
            elapsed += piece.seconds
            if elapsed >= (options.seconds or _USUAL_SECONDS):
                break


def _write(piece: Piece, log: BinaryIO, due: float | None) -> None:
    """Write a piece at once or, from the time at which it is `due`, at the pace of a radio."""
    parts = 1 if due is None else round(piece.seconds / _PLAYED_AT_ONCE)
    size = -(-len(piece.log) // parts)
    for part in range(parts):
        if due is not None:
            time.sleep(max(0, due + (part + 1) * piece.seconds / parts - time.monotonic()))
        log.write(piece.log[part * size : (part + 1) * size])
        log.flush()
