"""One source, heard step by step: bytes, packets, one link, movements."""

import math
import time
from collections.abc import Iterator
from types import TracebackType

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.packets import Packet
from psan_flwr.errors import CaptureError, StreamError
from psan_flwr.live.decoding import StreamDecoder
from psan_flwr.live.link import LONGEST_PAUSE, Clock, Link
from psan_flwr.live.segmenter import Segment, Segmenter
from psan_flwr.live.sources import Chunk, StreamSource
from psan_flwr.log import Once

_DRIFT = 2e-4  # seconds per second: more than any crystal strays
_RECOVERED = 60  # seconds of sound stream, after which another stop is worth a word


class Stream:
    """Hears a source until it ends. As a context manager it lets go of the source."""

    def __init__(self, source: StreamSource, seconds: float, began: float | None = None) -> None:
        """`seconds` is a capture's usual length. `began` is when a finished file did."""
        self.source, self.troubles = source, Once(f"{source.name}: ")
        self.segmenter = Segmenter(seconds)
        self.spec: FeatureSpec | None = None
        """If set, the stream is held to what these features need."""
        self.seconds_heard = self.lowest_rate = 0.0
        self.is_over = self.is_stopped = False
        self._chunks, self._decoder = source.chunks(self.troubles), StreamDecoder(self.troubles)
        self._clock, self._link = Clock(self.troubles), Link(source.sender, self.troubles)
        self._last_arrival = time.time()
        self._origin = self._last_arrival if began is None else began
        self._leaps, self._resumed, self._silent_until = -1, 0.0, -math.inf

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._chunks.close()

    def __iter__(self) -> Iterator[Segment]:
        while not self.is_over:
            yield from self.step()

    @property
    def position(self) -> float:
        """How far it has heard, in seconds since 1970."""
        return max(self.clock_time(self.seconds_heard), self._silent_until)

    def clock_time(self, seconds: float) -> float:
        """Turn recent seconds of the stream into seconds since 1970."""
        return self._origin + seconds

    def step(self) -> Iterator[Segment]:
        """Take the next bytes, after waiting a moment at most, and yield the movements they end."""
        chunk = next(self._chunks, None)
        self.is_over, chunk = chunk is None, chunk or Chunk(b"", None)
        before = self.seconds_heard
        try:
            for packet in self._decoder.feed(chunk.data, self.is_over):
                yield from self._take(packet, chunk.arrival)
            if self.is_over and not self._link.is_found:
                sender = f" from {self.source.sender}" if self.source.sender else ""
                raise CaptureError(f"has too few usable packets{sender} to listen to")
        except CaptureError as error:
            raise StreamError(f"{self.source.name} {error}.") from None
        self._watch(chunk.arrival, self.seconds_heard - before)
        if (self.is_over or self.is_stopped) and (cut := self.segmenter.flush()):
            yield cut

    def _take(self, packet: Packet, arrival: float | None) -> Iterator[Segment]:
        seconds = self._clock.seconds(packet.time)
        if seconds is None:
            return
        for kept in self._link.keep(Packet(seconds, packet.sender, packet.layout, packet.csi)):
            if self.spec and self.spec.use_phase and kept.csi.shape[1] < 2:
                raise CaptureError("has one antenna, and this model needs the phase between two")
            if cut := self.segmenter.add(kept):
                self._check_rate()
                yield cut
            self.seconds_heard = kept.time
        if self._leaps != self._clock.leaps:
            self._leaps, self._resumed = self._clock.leaps, seconds
            self._origin = self._origin if arrival is None else arrival - seconds

    def _check_rate(self) -> None:
        rate = self.segmenter.rate
        if rate and rate < self.lowest_rate:
            self.troubles.warn(
                f"{rate:.0f} packets/s are too few for the model, which needs "
                f"{self.lowest_rate:.0f}; movements get no label",
                "rate",
            )

    def _watch(self, arrival: float | None, progress: float) -> None:
        """Notice a stream that has stopped or is too slow, and keep up with our own clock."""
        self._check_rate()
        if arrival is None:
            return
        if progress:
            behind, limit = arrival - self.clock_time(self.seconds_heard), _DRIFT * progress
            self._origin += min(max(behind, -limit), limit)
            self._last_arrival, self.is_stopped = arrival, False
            if self.seconds_heard - self._resumed > _RECOVERED:
                self.troubles.forget("stopped")
        elif arrival - self._last_arrival > LONGEST_PAUSE:
            self.is_stopped, self._resumed, self._silent_until = True, self.seconds_heard, arrival
            self.troubles.warn("no packets are coming; waiting for them", "stopped")
