"""`psan check` and `psan motion`, which need no model."""

import json
import socket
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from psan_flwr.cli.streams import broker_of, say
from psan_flwr.errors import SettingsError, StreamError
from psan_flwr.live.health import Health, Monitor, Verdict
from psan_flwr.live.home_assistant import MotionSensor
from psan_flwr.live.motion import MotionDetector
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream

_DIAGNOSTICS_SECONDS = 5.0  # Home Assistant stores every one


def check(options: Namespace) -> None:
    """Show a link until it ends or Ctrl-C comes, and then say what to make of it."""
    stream = Stream(StreamSource(options.source, options.follow, options.sender, options.baud))
    monitor, limit = Monitor(stream), options.seconds or float("inf")
    with suppress(KeyboardInterrupt), stream, _display(options.json, monitor) as show:
        while not stream.is_over and len(monitor.seconds) < limit and stream.silence < limit:
            for second in monitor.step():
                show(second)
                if len(monitor.seconds) >= limit:
                    break
    if not stream.link.is_found:
        advice = stream.source.advice_on_rubbish if stream.decoder.bytes_fed else "Is the board on?"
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
        f"{health.senders}{signal}  clipped {health.clipped:.0%}  level {health.level:.1f} of "
        f"{health.threshold:g}"
    )


def _conclusion(verdict: Verdict) -> str:
    return "\n".join(
        [
            f"In all: {_line(verdict.whole).strip()}",
            f"The worst second had {verdict.lowest_rate:.0f} packets. Dips: {verdict.dips}. "
            f"Movement: {verdict.moving:.0%} of the time.",
            f"Verdict: the link is {verdict.verdict}.",
            *verdict.advice,
        ]
    )


def motion(options: Namespace) -> None:
    """Say when movement starts and stops, until the stream ends or a signal comes."""
    if not 0 <= options.hold < float("inf"):
        raise SettingsError("--hold is 0 seconds or more.")
    broker, detector, sensor = broker_of(options), MotionDetector(options.hold), None
    source = StreamSource(
        options.source, options.follow, options.sender, options.baud, waits=bool(broker)
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stream = stack.enter_context(Stream(source))
        if broker:
            name = options.name or f"{socket.gethostname()}-{source.path.stem}"
            sensor = MotionSensor(broker, name, source.is_finished)
            stack.enter_context(closing(sensor.connection))
        reported, packets = 0.0, 0
        while not stream.is_over:
            for change in detector.hear(stream.step()):
                line = f"{change.time:.1f} s\t{'moving' if change.moving else 'still'}"
                fields = {"time": round(change.time, 2), "moving": change.moving}
                say(json.dumps(fields) if options.json else line, goes_on=bool(sensor))
                if sensor:
                    sensor.update(change.moving, is_available=True)
            if sensor:
                sensor.update(detector.is_moving, stream.is_hearing or source.is_finished)
                if (span := stream.seconds_heard - reported) >= (
                    _DIAGNOSTICS_SECONDS if reported else 1
                ):
                    sensor.report(
                        (stream.link.packets - packets) / span, max(detector.levels, default=0)
                    )
                    reported, packets = stream.seconds_heard, stream.link.packets
