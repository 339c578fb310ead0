"""`psan listen`."""

import json
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from psan_flwr.cli.motion_watch import MotionWatch
from psan_flwr.cli.station import Station
from psan_flwr.cli.streams import broker_of, drawn_on_exit, say
from psan_flwr.csi.packets import Block
from psan_flwr.errors import SettingsError
from psan_flwr.live.activities import ActivityChange
from psan_flwr.live.events import Event, Gate, as_json
from psan_flwr.live.home_assistant import GestureSensor, MotionSensor
from psan_flwr.live.mqtt import Broker
from psan_flwr.live.room import RoomListener
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.model.room import shared_classes
from psan_flwr.text import items


class _Sensor:
    """What a user sees as one device: a board, or the boards of a room."""

    def __init__(self, stations: list[Station], options: Namespace, is_alone: bool) -> None:
        self.stations, self._options = {each.stream: each for each in stations}, options
        models = [each.judge.model for each in stations]
        if len(models) > 1:
            shared_classes(models)
        self.name = "+".join(model.receiver for model in models)
        self._called = () if is_alone else (self.name,)
        self._gate = Gate(options.threshold, options.cooldown, options.wake, models)
        self._room = RoomListener({each.stream: each.judge for each in stations})
        meters = {each.stream: each.meter for each in stations}
        self._motion = MotionWatch(meters, options, prints=options.motion and is_alone)
        self._mqtt: GestureSensor | None = None

    def connect(self, broker: Broker, stack: ExitStack) -> None:
        """Announce its entities."""
        # A board that is alone here may have others in its room, on other machines.
        room = self._options.room if len(self.stations) > 1 else ""
        name = self._options.name or room or self.name
        is_there = any(stream.source.is_finished for stream in self.stations)
        self._mqtt = GestureSensor(broker, name, self._gestures, is_there, self._options.activities)
        stack.enter_context(closing(self._mqtt.connection))
        self._motion.sensor = MotionSensor(broker, name, is_there)
        stack.enter_context(closing(self._motion.sensor.connection))
        if self._options.activities:
            self._mqtt.show_activity(None, None)

    def step(self, stream: Stream) -> list[Event]:
        """Hear a little more of one stream, and tell what has happened."""
        station = self.stations[stream]
        self._room.add(stream, station.step(self._shared_blocks(station)))
        events = list(map(self._gate, self._room.events()))
        self._motion.report()
        if self._mqtt:
            is_there = any(each.is_hearing or each.source.is_finished for each in self.stations)
            self._mqtt.update(self._gestures, is_there or bool(events))
        for event in events:
            named = replace(event, receivers=event.receivers or self._called)
            self._say(as_json(named), _line(named))
            if self._mqtt:
                self._mqtt.publish(event)
        return events

    @property
    def _gestures(self) -> list[str]:
        models = (station.judge.model for station in self.stations.values())
        return list(dict.fromkeys(name for model in models for name in model.gestures))

    def _shared_blocks(self, station: Station) -> Iterator[Block]:
        """Take a step, and let motion and activities hear each block on its way."""
        stream = station.stream
        tracker = station.tracker if stream is next(iter(self.stations)) else None
        for block in stream.step():
            if self._options.motion or self._mqtt:
                self._motion.hear(stream, [block])
            if tracker:
                self._tell(station, tracker.hear(block))
            yield block
        if tracker and (stream.is_over or stream.is_stopped):
            self._tell(station, tracker.end())

    def _tell(self, station: Station, changes: Iterable[ActivityChange]) -> None:
        for seconds, activity in changes:
            since = station.clock(seconds)
            fields = {"time": round(seconds, 2), "activity": activity}
            when = _of_day(since) if since else f"{seconds:.1f} s"
            line = "\t".join([f"{activity or '(no activity)'} since {when}", *self._called])
            self._say(fields | ({"receivers": self._called} if self._called else {}), line)
            if self._mqtt:
                self._mqtt.show_activity(activity, since)

    def _say(self, fields: object, line: str) -> None:
        goes_on = bool(self._mqtt or self._options.record)
        say(json.dumps(fields) if self._options.json else line, goes_on=goes_on)


def listen(options: Namespace) -> None:
    """Print an event for each movement, until the streams end or a signal comes."""
    broker = broker_of(options)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stations = _stations(options)
        groups = [stations] if options.room else [[station] for station in stations]
        sensors = [_Sensor(group, options, is_alone=len(groups) == 1) for group in groups]
        if len(sensors) > 1 and (
            options.name or options.motion or len({s.name for s in sensors}) < len(sensors)
        ):
            raise SettingsError(
                "Without --room each board is a sensor of its own. Each then needs its own "
                "receiver's model, and --name and --motion don't apply."
            )
        owners = {stack.enter_context(s): sensor for sensor in sensors for s in sensor.stations}
        for sensor in sensors:
            if broker:
                sensor.connect(broker, stack)
        captions = stack.enter_context(drawn_on_exit(stations[0].judge.segmenter, options.plot))
        while going := [stream for stream in owners if not stream.is_over]:
            stream = min(going, key=lambda stream: stream.position)
            for event in owners[stream].step(stream):
                if owners[stream] is sensors[0]:
                    captions.append((event.start, event.end, event.label or f"({event.reason})"))


def _stations(options: Namespace) -> list[Station]:
    if len(options.pairs) % 2:
        raise SettingsError("Give each receiver's model and then its source.")
    models, names = options.pairs[::2], options.pairs[1::2]
    senders = items(options.sender or "") or [""]
    if len(senders) not in (1, len(names)):
        raise SettingsError("--sender takes one address, or one for each source with commas.")
    now, stations = time.time(), []  # finished files are taken to have begun together
    for place, (model, name) in enumerate(zip(models, names, strict=True)):
        sender = senders[place % len(senders)] or None
        source = StreamSource(name, options.follow, sender, options.baud, waits=True)
        stations.append(Station(Path(model).expanduser(), Stream(source, now), options))
    return stations


def _line(event: Event) -> str:
    answer = (
        f"{event.label}\t{event.probability:.0%}"
        if event.label
        else f"(no gesture)\t{event.reason}"
    )
    more = ", ".join(event.receivers), event.time and _of_day(event.time), *event.captures
    return "\t".join([f"{event.start:.1f}-{event.end:.1f} s", answer, *filter(None, more)])


def _of_day(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%H:%M:%S}"
