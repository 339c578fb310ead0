"""One receiver of `psan listen`."""

import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from psan_flwr.cli.streams import FULL
from psan_flwr.csi.packets import Block
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import ModelError, PSANError, SettingsError
from psan_flwr.live.activities import ActivityTracker
from psan_flwr.live.listener import Judge, Verdict
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG
from psan_flwr.training.loading import load_model


class Station:
    """One receiver: its stream, its model file as it is just now, and perhaps a recorder."""

    def __init__(self, path: Path, stream: Stream, options: Namespace) -> None:
        self._path, self._own_code = path, (options.network, options.recipe)
        if options.follow and not path.exists():
            LOG.warning("Waiting for the model %s", path)
            while not path.exists():
                time.sleep(0.5)
        self._version = self._version_now()
        model = load_model(path, *self._own_code)
        self.stream, self.judge = stream, Judge(model, stream.troubles, options.tolerance)
        self.meter = self.judge.segmenter.meter
        self.tracker = ActivityTracker(model, self.meter) if options.activities else None
        self._recorder = None
        if options.record:
            if stream.source.is_finished:
                raise SettingsError("--record is for a live source. For a file, see `psan record`.")
            receiver = model.receiver
            self._recorder = Recorder(
                options.record, receiver, options.room, options.max_size, options.session
            )

    def step(self, blocks: Iterable[Block]) -> list[Verdict]:
        """Hear a step of the stream, and judge the movements that have ended."""
        self._take_up_new_model()
        return [
            replace(
                v, event=replace(v.event, time=self.clock(v.event.start), captures=self._record(v))
            )
            for v in self.judge.step(self.stream, blocks)
        ]

    def clock(self, seconds: float) -> str | None:
        """Give the local time of recent seconds of the stream. A finished file has none."""
        if self.stream.source.is_finished:
            return None
        moment = datetime.fromtimestamp(self.stream.clock_time(seconds)).astimezone()
        return moment.isoformat(timespec="seconds")

    def _record(self, verdict: Verdict) -> tuple[str, ...]:
        if self._recorder is None:
            return ()
        began = self.stream.clock_time(verdict.segment.capture_start)
        try:
            path = self._recorder.add(verdict.segment.capture, began)
        except (PSANError, OSError) as error:
            self.stream.troubles.warn(f"listening on, but not recording: {error}", "recording")
            return ()
        self.stream.troubles.forget("recording")
        if path is None:
            LOG.warning(FULL)
            self._recorder = None
        return (path,) if path else ()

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
            model = load_model(self._path, *self._own_code)
        except ModelError as error:
            LOG.warning("Going on with the old model: %s", error)
        else:
            self.judge.take_up(model)
            if self.tracker:
                self.tracker.take_up(model)
            LOG.warning("Took up the new model in %s", self._path)
