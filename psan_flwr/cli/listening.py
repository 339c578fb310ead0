"""`psan listen`."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path

from psan_flwr.cli.recording import drawn_on_exit, open_ear, report_full
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import ModelError, SettingsError
from psan_flwr.live.events import Event
from psan_flwr.live.listener import Verdict, judge
from psan_flwr.live.mqtt import PASSWORD_VARIABLE, Publisher
from psan_flwr.live.room import RoomListener
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG
from psan_flwr.model.room import shared_classes
from psan_flwr.text import items
from psan_flwr.training.loading import load_model


class _Station:
    """One receiver: its source, its model file as it is just now, and perhaps a recorder."""

    def __init__(
        self, path: Path, source: str, sender: str, options: Namespace, now: float
    ) -> None:
        self._path, self._own_code = path, (options.network, options.recipe)
        if options.follow and not path.exists():
            LOG.warning("Waiting for the model %s", path)
            while not path.exists():
                time.sleep(0.5)
        self._version = self._version_now()
        self.model = load_model(path, *self._own_code)
        self.ear: Stream = open_ear(source, sender, options, self.model.usual_seconds, now)
        self.ear.spec, self.ear.lowest_rate = (
            self.model.spec,
            self.model.recipe.lowest_rate(self.model.spec),
        )
        self._recorder = None
        if options.record:
            if self.ear.source.is_finished:
                raise SettingsError("--record is for a live source. For a file, see `psan record`.")
            self._recorder = Recorder(
                options.record, self.model.receiver, options.room, options.max_size
            )

    def step(self) -> Iterator[Verdict]:
        """Hear a little more, and judge the movements that have ended."""
        self._take_up_new_model()
        for cut in self.ear.step():
            yield judge(self.model, cut, self.ear.troubles)
            began = self.ear.clock_time(cut.capture_start)
            if self._recorder and not self._recorder.add(cut.capture, began):
                report_full()
                self._recorder = None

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
            self.model = load_model(self._path, *self._own_code)
        except ModelError as error:
            LOG.warning("Going on with the old model: %s", error)
            return
        self.ear.spec, self.ear.segmenter.seconds = self.model.spec, self.model.usual_seconds
        LOG.warning("Took up the new model in %s", self._path)


def listen(options: Namespace) -> None:
    """Print an event for each movement, until the streams end or a signal comes."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stations = {}
        for station in _stations(options):
            stations[stack.enter_context(station.ear)] = station
        models = [station.model for station in stations.values()]
        if len(models) > 1:
            shared_classes(models)
        publisher = None
        if options.mqtt:
            name = options.name or options.room or "+".join(model.receiver for model in models)
            publisher = Publisher(options.mqtt, name, models[0].gestures, _password(options))
            stack.enter_context(closing(publisher))
        room = RoomListener(list(stations))
        cuts = stack.enter_context(drawn_on_exit(next(iter(stations)), options.plot))

        while ear := room.furthest_behind():
            for verdict in stations[ear].step():
                room.add(ear, verdict)
            if publisher:
                is_hearing = not all(each.is_stopped for each in stations)
                publisher.update(next(iter(stations.values())).model.gestures, is_hearing)
            for event in room.events():
                print(json.dumps(asdict(event)) if options.json else _line(event), flush=True)
                cuts.append((event.start, event.end, event.label or "no gesture"))
                if publisher:
                    publisher.publish(event)


def _stations(options: Namespace) -> list[_Station]:
    if len(options.pairs) % 2:
        raise SettingsError("Give each receiver's model and then its source.")
    models, sources = options.pairs[::2], options.pairs[1::2]
    senders = items(options.sender or "") or [""]
    if len(senders) not in (1, len(sources)):
        raise SettingsError("--sender takes one address, or one for each source with commas.")
    if not options.mqtt and (options.name or options.mqtt_password_file):
        LOG.warning("--name and --mqtt-password-file have no effect without --mqtt")
    now = time.time()  # finished files are taken to have begun together
    return [
        _Station(Path(model).expanduser(), source, senders[place % len(senders)], options, now)
        for place, (model, source) in enumerate(zip(models, sources, strict=True))
    ]


def _password(options: Namespace) -> str | None:
    if not options.mqtt_password_file:
        return os.environ.get(PASSWORD_VARIABLE)
    try:
        text: str = options.mqtt_password_file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingsError(f"{options.mqtt_password_file} is not UTF-8 text.") from error
    return text.lstrip("\n").partition("\n")[0]


def _line(event: Event) -> str:
    answer = "(no gesture)" if event.label is None else f"{event.label}\t{event.probability:.0%}"
    return f"{event.start:.1f}-{event.end:.1f} s\t{answer}"
