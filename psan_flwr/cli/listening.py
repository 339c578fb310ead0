"""`psan listen`."""

import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from psan_flwr.cli.board import Board
from psan_flwr.cli.command import (
    JSON,
    USER_CODE,
    argument,
    as_path,
    command,
    positive_number,
    switch,
)
from psan_flwr.cli.sensor import Sensor
from psan_flwr.cli.streams import (
    MOTION,
    MQTT,
    READING,
    RECORDING,
    SOURCE_KINDS,
    broker_of,
    drawn_on_exit,
)
from psan_flwr.errors import SettingsError
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG
from psan_flwr.text import items


@command(
    argument(
        "pairs",
        f"each receiver's model and its source: {SOURCE_KINDS}",
        nargs="+",
        metavar="MODEL SOURCE",
    ),
    argument(
        "--tolerance",
        "higher values miss fewer gestures, and give more false events (default: 1)",
        type=positive_number,
        default=1.0,
        metavar="T",
    ),
    argument("--wake", "label a gesture only if it comes right after this one", metavar="GESTURE"),
    argument(
        "--threshold",
        "give no label below this probability (default: 0)",
        type=float,
        default=0.0,
        metavar="P",
    ),
    argument(
        "--cooldown",
        "give no label for so many seconds after a gesture (default: 0)",
        type=float,
        default=0.0,
        metavar="S",
    ),
    switch("--activities", "also report lasting activities, such as walking"),
    switch("--motion", "also print motion, which MQTT always gets"),
    *MOTION,
    *MQTT,
    argument("--name", "the sensor's name in MQTT (default: the receiver's name)"),
    argument(
        "--state",
        "where to keep settings made in Home Assistant (default: beside the model)",
        type=as_path,
        metavar="FOLDER",
    ),
    argument(
        "--record",
        "also keep each movement as an unlabelled capture",
        type=as_path,
        metavar="DATA_DIR",
    ),
    *RECORDING,
    *READING,
    JSON,
    *USER_CODE,
    example="psan listen hall.safetensors /dev/ttyUSB0 --mqtt mqtt://USER@BROKER --wake wave",
)
def listen(options: Namespace) -> None:
    """Recognise gestures in one or more streams, and report an event for each movement."""
    broker = broker_of(options)
    if options.keep_days and not options.record:
        LOG.warning("--keep-days has no effect without --record")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        boards = _boards(options)
        groups = [boards] if options.room else [[board] for board in boards]
        sensors = [Sensor(group, options, is_alone=len(groups) == 1) for group in groups]
        if len(sensors) > 1 and (
            options.name or options.motion or len({s.name for s in sensors}) < len(sensors)
        ):
            raise SettingsError(
                "Without --room each board is a sensor of its own. Each then needs its own "
                "receiver's model, and --name and --motion don't apply."
            )
        owners = {stack.enter_context(s): sensor for sensor in sensors for s in sensor.boards}
        for sensor in sensors:
            if broker:
                sensor.connect(broker, stack)
        captions = stack.enter_context(drawn_on_exit(boards[0].judge.segmenter, options.plot))
        while going := [stream for stream in owners if not stream.is_over]:
            stream = min(going, key=lambda stream: stream.position)
            for event in owners[stream].step(stream):
                if owners[stream] is sensors[0]:
                    captions.append((event.start, event.end, event.label or f"({event.reason})"))


def _boards(options: Namespace) -> list[Board]:
    if len(options.pairs) % 2:
        raise SettingsError("Give each receiver's model and then its source.")
    models, names = options.pairs[::2], options.pairs[1::2]
    senders = items(options.sender or "") or [""]
    if len(senders) not in (1, len(names)):
        raise SettingsError("--sender takes one address, or one for each source with commas.")
    now = time.time()  # finished files are all assumed to have started at this time
    boards = []
    for place, (model, name) in enumerate(zip(models, names, strict=True)):
        sender = senders[place % len(senders)] or None
        source = StreamSource(name, options.follow, sender, options.baud, waits=True)
        boards.append(Board(Path(model).expanduser(), Stream(source, now), options))
    return boards
