"""`psan listen`."""

import json
import time
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from psan_flwr.cli.streams import FULL, broker_of, drawn_on_exit, say
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import ModelError, PSANError, SettingsError
from psan_flwr.live.events import Event, Gate, as_json
from psan_flwr.live.home_assistant import GestureSensor
from psan_flwr.live.listener import Judge, Verdict
from psan_flwr.live.room import RoomListener
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG
from psan_flwr.model.room import shared_classes
from psan_flwr.text import items
from psan_flwr.training.loading import load_model


class _Station:
    """One receiver: its stream, its model file as it is just now, and perhaps a recorder."""

    def __init__(self, path: Path, stream: Stream, options: Namespace) -> None:
        self._path, self._own_code = path, (options.network, options.recipe)
        if options.follow and not path.exists():
            LOG.warning("Waiting for the model %s", path)
            while not path.exists():
                time.sleep(0.5)
        self._version = self._version_now()
        self.stream, self.judge = stream, Judge(load_model(path, *self._own_code), stream.troubles)
        self._recorder = None
        if options.record:
            if stream.source.is_finished:
                raise SettingsError("--record is for a live source. For a file, see `psan record`.")
            receiver = self.judge.model.receiver
            self._recorder = Recorder(
                options.record, receiver, options.room, options.max_size, options.session
            )

    def step(self) -> list[Verdict]:
        """Hear a little more, and judge the movements that have ended."""
        self._take_up_new_model()
        verdicts = self.judge.step(self.stream)
        for verdict in verdicts:
            self._record(verdict)
        return verdicts

    def _record(self, verdict: Verdict) -> None:
        began = self.stream.clock_time(verdict.segment.capture_start)
        try:
            if self._recorder and not self._recorder.add(verdict.segment.capture, began):
                LOG.warning(FULL)
                self._recorder = None
        except (PSANError, OSError) as error:
            self.stream.troubles.warn(f"listening on, but not recording: {error}", "recording")
        else:
            self.stream.troubles.forget("recording")

    def _version_now(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _take_up_new_model(self) -> None:
        version = self._version_now()
        if version in (self._version, None):
            return
        self._version = version
        try:
            self.judge.take_up(load_model(self._path, *self._own_code))
        except ModelError as error:
            LOG.warning("Going on with the old model: %s", error)
        else:
            LOG.warning("Took up the new model in %s", self._path)


def listen(options: Namespace) -> None:
    """Print an event for each movement, until the streams end or a signal comes."""
    gate, broker = Gate(options.threshold, options.cooldown), broker_of(options)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stations = {stack.enter_context(each.stream): each for each in _stations(options)}
        judges = [station.judge for station in stations.values()]
        if len(judges) > 1:
            shared_classes([judge.model for judge in judges])
        sensor = None
        if broker:
            name = options.name or options.room or "+".join(j.model.receiver for j in judges)
            is_there = any(stream.source.is_finished for stream in stations)
            sensor = GestureSensor(broker, name, _gestures(judges), is_there)
            stack.enter_context(closing(sensor.connection))
        room = RoomListener(dict(zip(stations, judges, strict=True)))
        captions = stack.enter_context(drawn_on_exit(judges[0].segmenter, options.plot))
        while stream := room.furthest_behind():
            room.add(stream, stations[stream].step())
            events = list(map(gate, room.events()))
            if sensor:
                is_there = any(each.is_hearing or each.source.is_finished for each in stations)
                sensor.update(_gestures(judges), is_there or bool(events))
            for event in events:
                line = json.dumps(as_json(event)) if options.json else _line(event)
                say(line, goes_on=bool(sensor or options.record))
                captions.append((event.start, event.end, event.label or f"({event.reason})"))
                if sensor:
                    sensor.publish(event)


def _gestures(judges: list[Judge]) -> list[str]:
    return list(dict.fromkeys(name for judge in judges for name in judge.model.gestures))


def _stations(options: Namespace) -> list[_Station]:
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
        stations.append(_Station(Path(model).expanduser(), Stream(source, now), options))
    return stations


def _line(event: Event) -> str:
    answer = (
        f"{event.label}\t{event.probability:.0%}"
        if event.label
        else f"(no gesture)\t{event.reason}"
    )
    heard = f"\t{', '.join(event.receivers)}" if event.receivers else ""
    return f"{event.start:.1f}-{event.end:.1f} s\t{answer}{heard}"
