"""`psan check` and `psan motion`, which need no model."""

import json
import socket
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from psan_flwr.cli.command import JSON, argument, command, positive_number
from psan_flwr.cli.motion_watch import MotionWatch
from psan_flwr.cli.streams import MOTION, MQTT, READING, SOURCE, broker_of
from psan_flwr.errors import StreamError
from psan_flwr.live.health import Health, Monitor, Verdict
from psan_flwr.live.home_assistant import MotionSensor
from psan_flwr.live.movement_level import Levels
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream


@command(
    SOURCE,
    argument("--seconds", "stop after this time (default: at Ctrl-C)", type=positive_number),
    *READING,
    JSON,
    example="psan check /dev/ttyUSB0 --seconds 10",
)
def check(options: Namespace) -> None:
    """Show a radio link's packet rate, losses and movement level, and end with a verdict."""
    stream = Stream(StreamSource(options.source, options.follow, options.sender, options.baud))
    monitor, limit = Monitor(stream), options.seconds or float("inf")
    with suppress(KeyboardInterrupt), stream, _display(options.json, monitor) as show:
        while not stream.is_over and len(monitor.seconds) < limit and stream.silence < limit:
            for second in monitor.step():
                show(second)
                if len(monitor.seconds) >= limit:
                    break
    if not stream.link.is_found:
        advice = (
            stream.source.advice_on_unreadable_bytes
            if stream.decoder.bytes_fed
            else "Is the board on?"
        )
        raise StreamError(f"{options.source} gave no usable packets. {advice}")
    verdict = monitor.verdict()
    facts = asdict(verdict)
    print(json.dumps(facts.pop("whole") | facts) if options.json else _conclusion(verdict))


@contextmanager
def _display(as_json: bool, monitor: Monitor) -> Iterator[Callable[[Health], None]]:
    if as_json or not sys.stdout.isatty():
        yield lambda second: print(
            json.dumps(asdict(second)) if as_json else _line(second), flush=True
        )
        return
    from psan_flwr.cli.link_view import live_view  # Rich is slow to import

    with live_view() as draw:
        yield lambda _: draw(monitor.seconds)


def _line(health: Health) -> str:
    signal = "" if health.rssi is None else f"  {health.rssi:.0f} dBm"
    return (
        f"{health.time:4.0f} s  {health.rate:4.0f} packets/s  {health.lost} lost  senders "
        f"{health.senders}{signal}  clipped {health.clipped:.0%}  movement level "
        f"{health.level:.1f} (threshold {health.threshold:g})"
    )


def _conclusion(verdict: Verdict) -> str:
    return "\n".join(
        [
            f"Overall: {_line(verdict.whole).strip()}",
            f"The worst second had {verdict.lowest_rate:.0f} packets. Dips: {verdict.dips}. "
            f"Movement: {verdict.moving:.0%} of the time.",
            f"Verdict: the link is {verdict.verdict}.",
            *verdict.advice,
        ]
    )


@command(
    SOURCE,
    *MOTION,
    *MQTT,
    argument("--name", "the sensor's name in MQTT (default: HOST-SOURCE)"),
    *READING,
    JSON,
    example="psan motion /dev/ttyUSB0 --mqtt mqtt://USER@BROKER --name hall",
)
def motion(options: Namespace) -> None:
    """Report when movement starts and stops. This needs no model."""
    broker = broker_of(options)
    source = StreamSource(
        options.source, options.follow, options.sender, options.baud, waits=bool(broker)
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stream = stack.enter_context(Stream(source))
        watch = MotionWatch({stream: Levels()}, options, prints=True)
        if broker:
            name = options.name or f"{socket.gethostname()}-{source.path.stem}"
            watch.sensor = MotionSensor(broker, name, source.is_finished)
            stack.enter_context(closing(watch.sensor.connection))
        while not stream.is_over:
            watch.hear(stream, stream.step())
            watch.report()
