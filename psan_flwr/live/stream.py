"""One source, read step by step into one link's packets, and placed on our own clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from psan_flwr.csi.packets import Block
from psan_flwr.errors import CaptureError, StreamError
from psan_flwr.live.decoding import StreamDecoder
from psan_flwr.live.link import LONGEST_PAUSE, Link
from psan_flwr.live.segmenter import Segment, Segmenter
from psan_flwr.live.sources import Chunk, StreamSource
from psan_flwr.log import WarnOnce

_DRIFT = 2e-4  # seconds per second: more than any crystal drifts
_RECOVERED = 60  # seconds of sound stream, after which another stop is reported again
_LONGEST_READ = 0.5  # seconds: a longer time between two reads is our own delay, and no silence
_LONGEST_STALL = 10.0  # seconds for which a movement waits for packets that may only be held up
_UNREADABLE = 2**12  # bytes: more than the part of a packet that a stop leaves


class Stream:
    """Reads a source until it ends. As a context manager it lets go of the source."""

    def __init__(self, source: StreamSource, began: float | None = None) -> None:
        """`began` is when a finished file did, in seconds since 1970."""
        self.source, self.warnings = source, WarnOnce(f"{source.name}: ")
        self.decoder, self.link = StreamDecoder(self.warnings), Link(source.sender, self.warnings)
        self.is_over = self.has_begun = False
        self._chunks = source.chunks(self.warnings)
        self._origin = time.time() if began is None else began
        self._last_read = math.inf
        self.silence = 0.0
        """Seconds for which no packet was kept."""
        self._stall = 0.0  # seconds for which not a byte came
        self._heard_in_silence = 0  # packets of other links
        self._leaps, self._resumed = -1, 0.0

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._chunks.close()

    @property
    def seconds_heard(self) -> float:
        """The time of the last packet, in seconds of the stream."""
        return max(self.link.seconds, 0.0)

    @property
    def is_stopped(self) -> bool:
        """Whether no packets have come for a while."""
        return self.silence > LONGEST_PAUSE

    @property
    def is_hearing(self) -> bool:
        """Whether packets have come, and still do."""
        return self.link.is_found and not self.is_stopped

    @property
    def position(self) -> float:
        """How far it has heard, in seconds since 1970."""
        if not self.has_begun:
            return -math.inf
        return self._last_read if self.is_stopped else self.clock_time(self.seconds_heard)

    def clock_time(self, seconds: float) -> float:
        """Turn recent seconds of the stream into seconds since 1970. Ask between steps."""
        return self._origin + seconds

    def step(self) -> Iterator[Block]:
        """Yield the next packets, after waiting a moment at most.

        All that a followed file already holds is one step, since only its end has a known time.
        """
        is_backlog = True
        while is_backlog:
            chunk = next(self._chunks, None)
            self.is_over, chunk = chunk is None, chunk or Chunk(b"", None)
            before, heard = self.link.seconds, self.link.senders.total()
            with self.named_in_errors():
                yield from self.link.keep(self.decoder.feed(chunk.data, self.is_over))
                if self.is_over and not self.link.is_found:
                    sender = f" from {self.source.sender}" if self.source.sender else ""
                    raise CaptureError(f"has too few usable packets{sender} to listen to")
            if chunk.arrival is not None:
                self._follow_clock(chunk, chunk.arrival, before)
                self._watch(
                    bool(chunk.data),
                    chunk.arrival,
                    self.link.seconds > before,
                    self.link.senders.total() - heard,
                )
            is_backlog = chunk.is_backlog
        self.has_begun = True

    def segments(self, segmenter: Segmenter) -> list[Segment]:
        """Take a step, and return the movements that it ends."""
        found = [segment for block in self.step() for segment in segmenter.add(block)]
        return found + self.cut_short(segmenter)

    def cut_short(self, segmenter: Segmenter) -> list[Segment]:
        """After a step, end a movement for which no more packets can be expected."""
        if self.is_over:
            return segmenter.flush()
        return segmenter.interrupt() if self._stall > _LONGEST_STALL else []

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Report a `CaptureError` as an error of this stream."""
        try:
            yield
        except CaptureError as error:
            raise StreamError(f"{self.source.name} {error}.") from None

    def _follow_clock(self, chunk: Chunk, arrival: float, before: float) -> None:
        clock, seconds = self.link.clock, self.seconds_heard
        if chunk.is_backlog and self.link.is_found:  # its last packet came when it was last written
            self._origin, self._leaps = arrival - seconds, clock.leaps
        elif self._leaps != clock.leaps and self.link.senders:
            self._origin, self._leaps = arrival - clock.resumed, clock.leaps
            self._resumed = clock.resumed
        elif (limit := _DRIFT * (seconds - max(before, 0))) > 0:
            self._origin += min(max(arrival - self.clock_time(seconds), -limit), limit)

    def _watch(self, has_bytes: bool, arrival: float, has_progressed: bool, heard: int) -> None:
        """Notice a stream that has stopped, and say why that may be."""
        waited, self._last_read = min(max(arrival - self._last_read, 0), _LONGEST_READ), arrival
        self._stall = 0.0 if has_bytes else self._stall + waited
        if has_progressed:
            self.silence, self._heard_in_silence = 0.0, 0
            if self.seconds_heard - self._resumed > _RECOVERED:
                self.warnings.forget("stopped")
            return
        self.silence = self.silence + waited
        self._heard_in_silence = self._heard_in_silence + heard
        if not self.is_stopped or (self._heard_in_silence and self.silence < _LONGEST_STALL):
            return
        self._resumed = self.seconds_heard
        unread = self.decoder.bytes_without_packets
        if self._heard_in_silence:
            self.warnings.warn("too few usable packets are coming; waiting for more", "stopped")
        elif unread > _UNREADABLE or (unread > 100 and not self.decoder.has_packets):
            self.warnings.warn(
                f"bytes come, but no packets. {self.source.advice_on_unreadable_bytes}"
            )
        else:
            self.warnings.warn(
                f"no packets are coming; waiting for them{self.source.hint}", "stopped"
            )
