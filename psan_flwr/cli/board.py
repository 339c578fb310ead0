"""One receiver of `psan listen`."""

import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from psan_flwr.cli.feedback import Feedback, state_folder
from psan_flwr.cli.streams import FULL
from psan_flwr.csi.packets import Block
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import ModelError, PSANError, SettingsError
from psan_flwr.live.activities import ActivityTracker
from psan_flwr.live.listener import Judge, Verdict
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG
from psan_flwr.trained.loading import load_model


class Board:
    """One receiver's stream, its current model and, under --record, its recorder."""

    def __init__(self, path: Path, stream: Stream, options: Namespace) -> None:
        self._path, self._own_code = path, (options.network, options.recipe)
        if options.follow and not path.exists():
            LOG.warning("Waiting for the model %s", path)
            while not path.exists():
                time.sleep(0.5)
        self._version = self._version_now()
        self.model = model = load_model(path, *self._own_code)
        self.stream, self.judge = stream, Judge(model, stream.warnings, options.tolerance)
        self.meter = self.judge.segmenter.meter
        self.tracker = ActivityTracker(model, self.meter) if options.activities else None
        self.state_folder: Path = options.state or state_folder(path)
        self.has_stopped_recording = False
        self._recorder = None
        if options.record:
            if stream.source.is_finished:
                raise SettingsError("--record is for a live source. For a file, see `psan record`.")
            self._recorder = Recorder(
                options.record,
                model.receiver,
                options.room,
                options.max_size,
                options.session,
                options.keep_days,
            )
            self.has_stopped_recording = self._recorder.is_full
        self.feedback = Feedback(
            options.record or self.state_folder, self._recorder, stream.warnings
        )

    def set_tolerance(self, tolerance: float) -> None:
        """Judge movements and activities by this tolerance from now on."""
        self.judge.tolerance = tolerance
        if self.tracker:
            self.tracker.tolerance = tolerance

    def step(self, blocks: Iterable[Block]) -> list[Verdict]:
        """Hear a step of the stream, and judge the movements that have ended."""
        if self._has_new_model() | self.feedback.has_changed():
            self.judge.use_model(model := self.feedback.applied_to(self.model))
            if self.tracker:
                self.tracker.use_model(model)
        if self._recorder:
            try:
                self._recorder.delete_old()
            except (PSANError, OSError) as error:
                self.stream.warnings.warn(f"old captures can't be deleted: {error}")
        return [
            replace(
                each,
                event=replace(each.event, time=self.clock(each.event.start)),
                began=self.stream.clock_time(each.segment.capture_start),
            )
            for each in self.judge.step(self.stream, blocks)
        ]

    def clock(self, seconds: float) -> str | None:
        """Return the local time of recent seconds of the stream. A finished file has none."""
        if self.stream.source.is_finished:
            return None
        moment = datetime.fromtimestamp(self.stream.clock_time(seconds)).astimezone()
        return moment.isoformat(timespec="seconds")

    def record(self, verdict: Verdict, event: str) -> str | None:
        """Under --record, keep a movement with the sensor's answer, and return its path."""
        if self._recorder is None:
            return None
        try:
            path = self._recorder.add(verdict.segment.capture, verdict.began, "", event)
            problem = FULL
        except (PSANError, OSError) as error:
            path, problem = None, f"still listening, but not recording: {error}"
        if path:
            self.stream.warnings.forget("recording")
        else:
            self.stream.warnings.warn(problem, "recording")
        self.has_stopped_recording = path is None
        return path

    def _version_now(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _has_new_model(self) -> bool:
        """Load the model's file again if it has been replaced."""
        version = self._version_now()
        if version in (self._version, None):
            return False
        self._version = version
        try:
            self.model = load_model(self._path, *self._own_code)
        except ModelError as error:
            LOG.warning("Continuing with the old model: %s", error)
            return False
        LOG.warning("Loaded the new model from %s", self._path)
        return True
