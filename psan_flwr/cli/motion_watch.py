"""Motion on the terminal and over MQTT, for `psan motion` and `psan listen`."""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping

from psan_flwr.cli.streams import say
from psan_flwr.csi.packets import Block
from psan_flwr.live.home_assistant import MotionSensor
from psan_flwr.live.motion import MotionDetector
from psan_flwr.live.movement_level import Levels
from psan_flwr.live.stream import Stream

_DIAGNOSTICS_SECONDS = 5.0  # Home Assistant stores every one


class MotionWatch:
    """Reports motion if any stream shows it. The diagnostics are those of the first stream."""

    def __init__(self, meters: Mapping[Stream, Levels], options: Namespace, prints: bool) -> None:
        self.sensor: MotionSensor | None = None
        self._detectors = {
            stream: MotionDetector(options.hold, options.sensitivity, meter)
            for stream, meter in meters.items()
        }
        self._prints, self._as_json, self._is_moving = prints, options.json, False
        self._reported, self._packets, self._is_paused = 0.0, 0, False

    def configure(self, sensitivity: float, is_paused: bool) -> None:
        """Go on with these settings. While it is paused, it reports no motion and no level."""
        self._is_paused = is_paused
        for detector in self._detectors.values():
            detector.sensitivity = sensitivity
        is_moving = any(d.is_moving for s, d in self._detectors.items() if s.is_hearing)
        self._is_moving = is_moving and not is_paused

    def hear(self, stream: Stream, blocks: Iterable[Block]) -> None:
        """Tell the changes that these packets show."""
        for change in self._detectors[stream].hear(blocks):
            others = (
                d.is_moving for s, d in self._detectors.items() if s is not stream and s.is_hearing
            )
            is_moving = (change.moving or any(others)) and not self._is_paused
            if is_moving == self._is_moving:
                continue
            self._is_moving = is_moving
            if self._prints:
                line = f"{change.time:.1f} s\t{'moving' if is_moving else 'still'}"
                fields = {"time": round(change.time, 2), "moving": is_moving}
                say(json.dumps(fields) if self._as_json else line, goes_on=bool(self.sensor))
            if self.sensor:
                self.sensor.update(is_moving, is_available=True)

    def report(self) -> None:
        """After a step, say whether packets come, and now and then how."""
        if self.sensor is None:
            return
        is_there = any(each.is_hearing or each.source.is_finished for each in self._detectors)
        self.sensor.update(self._is_moving, is_there)
        stream, detector = next(iter(self._detectors.items()))
        span = stream.seconds_heard - self._reported
        if span >= (_DIAGNOSTICS_SECONDS if self._reported else 1):
            rate = (stream.link.packets - self._packets) / span
            self.sensor.report(rate, 0 if self._is_paused else max(detector.levels, default=0))
            self._reported, self._packets = stream.seconds_heard, stream.link.packets
