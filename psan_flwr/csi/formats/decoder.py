"""What the radios' decoders share: a wrapping clock, and finding whole records among damage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.packets import Packet

Span = tuple[int, int]

LONGEST_RECORD = 2**17  # bytes: no decoder waits for more than this to make sense
_WRAP = 2**32


class Decoder(ABC):
    """Turns a radio's bytes into packets. How the bytes are chopped changes no packet."""

    def __init__(self) -> None:
        self.lost = 0
        """Damaged packets so far, estimated from the bytes that they span."""
        self.chatter = 0
        """Lines of text between the packets."""
        self.wraps = 0
        """How often the clock has wrapped."""
        self._last_tick: int | None = None
        self._microseconds = 0

    @classmethod
    @abstractmethod
    def recognise(cls, opening: bytes) -> "Decoder | None":
        """Give a decoder if a stream that opens with these bytes is of this format."""

    @abstractmethod
    def feed(self, data: bytes, is_last: bool = False) -> list[Packet]:
        """Give the packets that `data` completes."""

    def why_empty(self) -> str:
        """Say why no packet came out, in words that continue a file's name."""
        return "holds no whole packet"

    def _seconds(self, tick: int) -> float:
        """Follow a 32-bit microsecond counter, which wraps every 72 minutes."""
        tick %= _WRAP
        if self._last_tick is not None:
            step = (tick - self._last_tick + _WRAP // 2) % _WRAP - _WRAP // 2
            self.wraps += tick < self._last_tick and 0 < step < 1e7
            self._microseconds += step
        self._last_tick = tick
        return self._microseconds / 1e6


class RecordDecoder(Decoder):
    """A decoder of binary records, each with a header that states its length.

    It searches for headers instead of trusting each length to lead to the next, and so carries on
    after damage. A record counts as whole once the next header shows that it kept its length.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending = b""
        self._usual_size = 0

    @abstractmethod
    def _spans(self, data: bytes) -> Iterator[Span]:
        """Yield the start and the claimed end of everything that looks like a CSI record."""

    @abstractmethod
    def _decode(self, records: list[bytes], is_last: bool) -> list[Packet]:
        """Decode whole records."""

    def _size_of_other(self, head: bytes) -> int:
        """Give the size of a sound record that holds no CSI, or 0 if `head` starts none."""
        return 0

    def feed(self, data: bytes, is_last: bool = False) -> list[Packet]:
        """Give the packets that `data` completes."""
        data = self._pending + data
        spans = list(self._spans(data))
        if is_last:
            settled = len(data)
        elif spans and len(data) - spans[-1][0] < 2 * LONGEST_RECORD:
            settled = spans.pop()[0]
        else:
            settled = max(0, len(data) - LONGEST_RECORD // 2)
        self._pending = data[settled:]

        records, position = [], 0
        limits = [start for start, _ in spans[1:]] + [settled]
        for (start, end), limit in zip(spans, limits, strict=False):
            self._usual_size = end - start
            if start > position:
                self._count_lost(data[position:start])
            is_followed = not (is_last and limit == settled)
            if end <= limit and not (is_followed and self._is_splice(data[end:limit])):
                records.append(data[start:end])
            else:
                self.lost += 1
            position = min(end, limit)
        if settled > position:
            self._count_lost(data[position:settled])
        return self._decode(records, is_last)

    def _is_splice(self, gap: bytes) -> bool:
        """Tell whether the record before `gap` may have lost or gained bytes."""
        return len(gap) % self._usual_size > 0 and not self._is_sound(gap)

    def _is_sound(self, gap: bytes) -> bool:
        position = 0
        while position < len(gap) and (size := self._size_of_other(gap[position : position + 96])):
            position += size
        return position == len(gap)

    def _count_lost(self, gap: bytes) -> None:
        if not self._is_sound(gap):
            self.lost += max(1, round(len(gap) / (self._usual_size or len(gap))))


def decode_alike(
    records: Sequence[bytes],
    kind_of: Callable[[bytes], Hashable],
    decode: Callable[[list[bytes]], Sequence[NDArray[np.complex64]] | NDArray[np.complex64]],
) -> list[NDArray[np.complex64]]:
    """Decode the records of each kind in one go, which is fast, and give them in their order."""
    places: dict[Hashable, list[int]] = {}
    for place, record in enumerate(records):
        places.setdefault(kind_of(record), []).append(place)
    decoded: dict[int, NDArray[np.complex64]] = {}
    for alike in places.values():
        decoded.update(zip(alike, decode([records[place] for place in alike]), strict=True))
    return [decoded[place] for place in range(len(records))]


def bit_fields(rows: Sequence[bytes], starts: NDArray[np.int64], bits: int) -> NDArray[np.int16]:
    """Read signed numbers of up to 10 `bits`, lowest bit first, from rows of one length.

    `starts` gives each number's first bit, and the result has shape (rows, *starts.shape).
    """
    table = np.frombuffer(b"\0".join([*rows, b""]), np.uint8).reshape(len(rows), -1)
    words = table[:, 1:].astype(np.uint16) << 8 | table[:, :-1]
    at_top = words.take(starts // 8, axis=1) << (16 - bits - starts % 8).astype(np.uint16)
    numbers: NDArray[np.int16] = at_top.view(np.int16) >> 16 - bits
    return numbers


def as_complex(parts: NDArray[np.integer] | NDArray[np.floating]) -> NDArray[np.complex64]:
    """Turn a last axis of (real, imaginary) into complex numbers."""
    return np.ascontiguousarray(parts, np.float32).view(np.complex64)[..., 0]
