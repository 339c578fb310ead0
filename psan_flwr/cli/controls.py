"""What Home Assistant's controls do to a running `psan listen`."""

import json
import math
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from psan_flwr.cli.board import Board
from psan_flwr.errors import PSANError
from psan_flwr.live.events import Event
from psan_flwr.live.listener import Verdict
from psan_flwr.live.panel import PRESS, RANGES, no_label
from psan_flwr.log import LOG, WarnOnce
from psan_flwr.storage import write_file

# Recording examples ends by itself, or everyday movements would be labelled as gestures.
_MOST_EXAMPLES, _LONGEST_EXAMPLES = 5, 60.0  # movements, and seconds after the last one


@dataclass(frozen=True)
class Movement:
    """One receiver's capture of an event."""

    board: Board
    verdict: Verdict
    path: str | None = None
    """In the manifest, if it was recorded."""


class StoredSettings:
    """The values that were set through the controls. Each lasts until its flag is changed."""

    def __init__(self, path: Path | None, flags: dict[str, float]) -> None:
        self._path, self._flags, self.values = path, flags, dict(flags)
        if path is None or not path.exists():
            return
        try:
            stored = json.loads(path.read_bytes())
            kept = {k: float(stored["values"][k]) for k in flags if stored["flags"][k] == flags[k]}
            if not all(value == flags[k] or _is_allowed(k, value) for k, value in kept.items()):
                raise ValueError("a value is out of range")
        except (OSError, ValueError, KeyError, TypeError) as error:
            LOG.warning("%s can't be read (%r), so the sensor starts with its flags", path, error)
        else:
            self.values |= kept

    def set(self, key: str, value: float) -> None:
        """Change a value, and store it."""
        self.values[key] = value
        if self._path:
            self._path.parent.mkdir(mode=stat.S_IRWXU, exist_ok=True)
            content = json.dumps({"values": self.values, "flags": self._flags})
            write_file(self._path, content, private=True)


def _is_allowed(key: str, value: float) -> bool:
    return value in (0, 1) if key == "pause" else RANGES[key][0] <= value <= RANGES[key][1]


class Controls:
    """Carries out commands, and keeps what they refer to. Times are seconds of the stream."""

    def __init__(self, settings: StoredSettings) -> None:
        self.settings, self._warnings = settings, WarnOnce()
        self.message = "None yet"
        """What the last command did."""
        self.example_label: str | None = None
        self._examples, self._examples_since = 0, math.inf
        self._last: tuple[Event, Sequence[Movement]] | None = None
        self._undo: list[tuple[str, list[Callable[[], None]]]] = []

    @property
    def is_paused(self) -> bool:
        """Whether the sensor reports and records nothing."""
        return bool(self.settings.values["pause"])

    def obey(self, key: str, text: str, labels: Sequence[str], now: float) -> None:
        """Carry out a command. One that is malformed does nothing.

        `labels` are the gestures, and last the label of other movements.
        """
        number = math.nan
        with suppress(ValueError):
            number = {"ON": 1, "OFF": 0}.get(text, math.nan) if key == "pause" else float(text)
        with self._reporting_errors():
            if key in self.settings.values and _is_allowed(key, number):
                self.example_label = None if key == "pause" else self.example_label
                self.settings.set(key, number)
            elif key == "examples" and text in (no_label(labels), *labels):
                self._start_examples(text if text in labels else None, now)
            elif (key, text) == ("wrong", PRESS):
                self._reject_last(labels[-1])
            elif (key, text) == ("undo", PRESS):
                self._undo_last()
            else:
                self._warnings.warn(f"Ignored the command {text[:40]!r} for {key}", key)

    def note(self, event: Event, movements: Sequence[Movement]) -> None:
        """Remember an event that had a label, for "that was wrong"."""
        self._last = event, movements

    def take_example(self, movements: Sequence[Movement], other: str) -> bool:
        """While examples are being recorded, keep a movement as one. Return whether it was kept."""
        label, flaws = self.example_label, {each.verdict.segment.flaw for each in movements}
        flaws -= {None, "too long"} if label == other else {None}
        if not label or flaws or movements[0].verdict.event.start < self._examples_since:
            return False
        self._examples, self._examples_since = self._examples + 1, movements[0].verdict.event.end
        with self._reporting_errors():
            self._label(movements, "(example)", label, f"example {self._examples} of {label}")
            self.message = f"Recorded example {self._examples} of {_MOST_EXAMPLES} for {label}"
        self.example_label = label if self._examples < _MOST_EXAMPLES else None
        return True

    def tick(self, now: float) -> None:
        """Stop recording examples once none has come for a while."""
        if now > self._examples_since + _LONGEST_EXAMPLES:
            self.example_label = None

    def _start_examples(self, label: str | None, now: float) -> None:
        if label and self.is_paused:
            self.message = "Nothing is recorded while the sensor is paused"
            return
        self.example_label, self._examples, self._examples_since = label, 0, now
        self.message = f"Now do {label}, {_MOST_EXAMPLES} times" if label else self.message

    def _reject_last(self, other: str) -> None:
        if self._last is None:
            self.message = "There is no new gesture to correct"
            return
        event, movements = self._last
        when = f" at {datetime.fromisoformat(event.time):%H:%M:%S}" if event.time else ""
        self._label(movements, str(event.label), other, f"rejecting the {event.label}{when}")
        self._last, self.message = None, f"Rejecting movements like the {event.label}{when}"
        if not all(each.board.model.detector for each in movements):
            self.message += ", once the model is taught again"

    def _label(self, movements: Sequence[Movement], event: str, label: str, what: str) -> None:
        steps = [
            m.board.feedback.add(m.board.model.receiver, m.verdict, event, m.path, label)
            for m in movements
        ]
        self._undo.append((what, steps))

    def _undo_last(self) -> None:
        if not self._undo:
            self.message = "There is nothing to undo"
            return
        what, steps = self._undo[-1]
        for step in steps:
            step()
        self._undo.pop()
        self.message = f"Undid {what}"

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (PSANError, OSError) as error:
            self.message = f"Not saved: {error}"
            self._warnings.warn(f"{self.message}. --state names another folder")
