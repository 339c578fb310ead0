"""What a user of `psan listen` sees as one device: a board, or the boards of a room."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime

from psan_flwr.cli.board import Board
from psan_flwr.cli.controls import Controls, Movement, StoredSettings
from psan_flwr.cli.motion_watch import MotionWatch
from psan_flwr.cli.streams import say
from psan_flwr.csi.packets import Block
from psan_flwr.live.activities import ActivityChange
from psan_flwr.live.events import Event, Gate, as_json
from psan_flwr.live.home_assistant import GestureSensor, MotionSensor, activity_topics
from psan_flwr.live.mqtt import Broker
from psan_flwr.live.panel import Panel, Status
from psan_flwr.live.room import Heard, RoomListener
from psan_flwr.live.stream import Stream
from psan_flwr.model.room import shared_classes
from psan_flwr.text import as_file_stem


class Sensor:
    """Turns its boards' movements into events, for the terminal and for MQTT."""

    def __init__(self, boards: list[Board], options: Namespace, is_alone: bool) -> None:
        self.boards, self._options = {each.stream: each for each in boards}, options
        self._first, models = boards[0], [each.model for each in boards]
        if len(models) > 1:
            shared_classes(models)
        self.name = "+".join(model.receiver for model in models)
        self._called = () if is_alone else (self.name,)
        self._gate = Gate(options.threshold, options.cooldown, options.wake, models)
        self._room = RoomListener({each.stream: each.judge for each in boards})
        meters = {each.stream: each.meter for each in boards}
        self._motion = MotionWatch(meters, options, prints=options.motion and is_alone)
        self._flags = {
            "pause": 0,
            "sensitivity": options.sensitivity,
            "tolerance": options.tolerance,
        }
        self._controls = Controls(StoredSettings(None, self._flags))
        self._mqtt: GestureSensor | None = None
        self._panel: Panel | None = None
        self._awake_until = -math.inf
        self._paused_until = dict.fromkeys(self.boards, -math.inf)
        self._apply_settings()

    def connect(self, broker: Broker, stack: ExitStack) -> None:
        """Announce its entities, and take up the settings that were made through them."""
        options = self._options
        # A board that is alone here may have others in its room, on other machines.
        name = options.name or (options.room if len(self.boards) > 1 else "") or self.name
        path = self._first.state_folder / f"{as_file_stem(name)}.json"
        self._controls = Controls(StoredSettings(path, self._flags))
        self._apply_settings()
        is_there = any(stream.source.is_finished for stream in self.boards)
        obsolete = [] if options.activities else activity_topics(name)
        self._mqtt = GestureSensor(broker, name, self._gestures, is_there, obsolete)
        stack.enter_context(closing(self._mqtt.connection))
        self._motion.sensor = MotionSensor(broker, name, is_there)
        stack.enter_context(closing(self._motion.sensor.connection))
        self._panel = Panel(broker, name, self._status)
        stack.enter_context(closing(self._panel.connection))
        if options.activities:
            self._mqtt.show_activity(None, None)

    def step(self, stream: Stream) -> list[Event]:
        """Hear a little more of one stream, and report what has happened."""
        board, controls = self.boards[stream], self._controls
        for key, text in self._panel.commands() if self._panel else ():
            controls.obey(key, text, self._labels, self._now)
            self._apply_settings()
        verdicts = board.step(self._shared_blocks(board))
        if controls.is_paused:
            self._paused_until[stream] = stream.seconds_heard
        verdicts = [each for each in verdicts if each.event.start > self._paused_until[stream]]
        for verdict in self._room.add(stream, verdicts):
            board.record(verdict, "(late)")
        events = [self._handled(*each) for each in self._room.events() if not controls.is_paused]
        controls.tick(self._now)
        self._motion.report()
        if self._mqtt:
            is_there = any(each.is_hearing or each.source.is_finished for each in self.boards)
            self._mqtt.update(self._gestures, is_there or bool(events))
        for event in events:
            named = replace(event, receivers=event.receivers or self._called)
            self._say(as_json(named), _line(named))
            if self._mqtt:
                self._mqtt.publish(event)
            if self._panel and event.label:
                self._panel.show_gesture(event)
        if self._panel:
            self._panel.show(self._status)
        return events

    def _handled(self, event: Event, heard: list[Heard]) -> Event:
        """Keep a movement as an example, or else decide on its label and record it."""
        movements = [Movement(self.boards[each.stream], each.verdict) for each in heard]
        if self._controls.take_example(movements, self._labels[-1]):
            return replace(event, label=None, reason="example")
        event = self._gate(event)
        if event.reason == "wake":
            self._awake_until = self._now + self._gate.awake_seconds
        answer = event.label or f"({event.reason})"
        movements = [replace(m, path=m.board.record(m.verdict, answer)) for m in movements]
        if event.label:
            self._controls.note(event, movements)
        return replace(event, captures=tuple(each.path for each in movements if each.path))

    def _apply_settings(self) -> None:
        values, is_paused = self._controls.settings.values, self._controls.is_paused
        self._motion.configure(values["sensitivity"], is_paused)
        for board in self.boards.values():
            board.set_tolerance(values["tolerance"] * self._gate.leniency)
        if is_paused and self._first.tracker:
            self._tell(self._first.tracker.end())

    @property
    def _now(self) -> float:
        return self._first.stream.seconds_heard

    @property
    def _gestures(self) -> list[str]:
        models = (board.model for board in self.boards.values())
        return list(dict.fromkeys(name for model in models for name in model.gestures))

    @property
    def _labels(self) -> list[str]:
        return [*self._gestures, self._first.model.other or "other"]

    @property
    def _status(self) -> Status:
        controls, options = self._controls, self._options
        has_stopped = any(each.has_stopped_recording for each in self.boards.values())
        is_awake = self._now < self._awake_until and self._gate.expects_command
        return Status(
            controls.is_paused,
            controls.settings.values["sensitivity"],
            controls.settings.values["tolerance"],
            self._labels,
            controls.example_label,
            controls.message,
            is_awake and not controls.is_paused if options.wake else None,
            has_stopped or controls.is_paused if options.record else None,
        )

    def _shared_blocks(self, board: Board) -> Iterator[Block]:
        """Take a step, and let motion and activities hear each block on its way."""
        stream = board.stream
        tracker = board.tracker if board is self._first and not self._controls.is_paused else None
        for block in stream.step():
            if self._options.motion or self._mqtt:
                self._motion.hear(stream, [block])
            if tracker:
                self._tell(tracker.hear(block))
            yield block
        if tracker and (stream.is_over or stream.is_stopped):
            self._tell(tracker.end())

    def _tell(self, changes: Iterable[ActivityChange]) -> None:
        for seconds, activity in changes:
            since = self._first.clock(seconds)
            fields = {"time": round(seconds, 2), "activity": activity}
            when = _of_day(since) if since else f"{seconds:.1f} s"
            line = "\t".join([f"{activity or '(no activity)'} since {when}", *self._called])
            self._say(fields | ({"receivers": self._called} if self._called else {}), line)
            if self._mqtt:
                self._mqtt.show_activity(activity, since)

    def _say(self, fields: object, line: str) -> None:
        goes_on = bool(self._mqtt or self._options.record)
        say(json.dumps(fields) if self._options.json else line, goes_on=goes_on)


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
