"""What the radios' decoders share: a wrapping clock, and finding whole records among damage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.csi.packets import Block

Bytes = NDArray[np.uint8]
Places = NDArray[np.int64]
LONGEST_RECORD = 2**17  # bytes: no decoder waits for more than this to make sense
_WRAP = 2**32
_LONGEST_WRAP_STEP = 10**7  # microseconds: a longer step across the wrap is a restart


class Decoder(ABC):
    """Turns a radio's bytes into packets. How the bytes are chopped changes no packet."""

    radio: str

    def __init__(self) -> None:
        self.lost = 0
        """Damaged packets so far, estimated from the bytes that they span."""
        self.chatter = 0
        """Unexpected lines of text between the packets."""
        self.wraps = 0
        """How often the clock has wrapped."""
        self._last_tick: int | None = None
        self._microseconds = 0

    @classmethod
    @abstractmethod
    def recognise(cls, opening: bytes) -> "Decoder | None":
        """Return a decoder if a stream that opens with these bytes is of this format."""

    @abstractmethod
    def feed(self, data: bytes, is_last: bool = False) -> list[Block]:
        """Return the packets that `data` completes."""

    def why_empty(self) -> str:
        """Say why no packet came out, as text to follow a file's name."""
        return "holds no whole packet"

    def _seconds(self, counter: NDArray[Any]) -> Real:
        """Follow a 32-bit microsecond counter, which wraps every 72 minutes."""
        ticks = counter.astype(np.int64) % _WRAP
        steps = np.diff(ticks, prepend=ticks[0] if self._last_tick is None else self._last_tick)
        if (crosses := np.abs(steps) > _WRAP - _LONGEST_WRAP_STEP).any():
            self.wraps += int((steps[crosses] < 0).sum())
            steps[crosses] -= _WRAP * np.sign(steps[crosses])
        microseconds = self._microseconds + np.cumsum(steps)
        self._last_tick, self._microseconds = int(ticks[-1]), int(microseconds[-1])
        seconds: Real = microseconds / 1e6
        return seconds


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
    def _spans(self, data: bytes) -> tuple[Places, Places]:
        """Return the starts and the claimed ends of everything that looks like a CSI record."""

    @abstractmethod
    def _decode(self, data: bytes, starts: Places, ends: Places) -> list[Block]:
        """Decode one or more whole records."""

    def _size_of_other(self, head: bytes) -> int:
        """Return the size of a sound record that holds no CSI, or 0 if `head` starts none."""
        return 0

    def feed(self, data: bytes, is_last: bool = False) -> list[Block]:
        """Return the packets that `data` completes."""
        data = self._pending + data
        starts, ends = self._spans(data)
        if is_last:
            settled = len(data)
        elif len(starts) and len(data) - starts[-1] < 2 * LONGEST_RECORD:
            settled, starts, ends = int(starts[-1]), starts[:-1], ends[:-1]
        else:
            settled = max(0, len(data) - LONGEST_RECORD // 2)
        self._pending = data[settled:]
        if not len(starts):
            self._count_lost(data[:settled])
            return []
        self._usual_size = int(ends[0] - starts[0])
        self._count_lost(data[: starts[0]])
        limits = np.append(starts[1:], settled)
        is_whole = ends <= limits
        for place in np.flatnonzero(ends < limits):
            gap = data[ends[place] : limits[place]]
            self._usual_size = int(ends[place] - starts[place])
            is_followed = not (is_last and limits[place] == settled)
            is_whole[place] = not (is_followed and self._is_splice(gap))
            self._count_lost(gap)
        self.lost += len(starts) - int(is_whole.sum())
        return self._decode(data, starts[is_whole], ends[is_whole]) if is_whole.any() else []

    def _is_splice(self, gap: bytes) -> bool:
        """Return whether the record before `gap` may have lost or gained bytes."""
        return len(gap) % self._usual_size > 0 and not self._is_sound(gap)

    def _is_sound(self, gap: bytes) -> bool:
        position = 0
        while position < len(gap) and (size := self._size_of_other(gap[position : position + 96])):
            position += size
        return position == len(gap)

    def _count_lost(self, gap: bytes) -> None:
        if not self._is_sound(gap):
            self.lost += max(1, round(len(gap) / (self._usual_size or len(gap))))


def as_spans(pairs: Iterator[tuple[int, int]]) -> tuple[Places, Places]:
    """Turn pairs of a start and an end into the starts and the ends."""
    table = np.array(list(pairs), np.int64).reshape(-1, 2)
    return table[:, 0], table[:, 1]


def rows_at(data: bytes, starts: Places, size: int) -> Bytes:
    """Copy `size` bytes from each of `starts`, as (rows, size)."""
    flat = np.frombuffer(data, np.uint8)
    rows: Bytes = as_strided(flat, (max(0, len(flat) - size + 1), size), (1, 1))[starts]
    return rows


def in_blocks(kinds: Sequence[Hashable] | Places, decode: Callable[[Places], Block]) -> list[Block]:
    """Decode all packets of a kind in one go, given their places, and give them in their order."""
    if not isinstance(kinds, np.ndarray):
        numbers: dict[Hashable, int] = {}
        kinds = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
    edges = [0, *(np.flatnonzero(kinds[1:] != kinds[:-1]) + 1).tolist(), len(kinds)]
    decoded: dict[int, tuple[Block, int]] = {}  # with the count of packets that have been given
    blocks = []
    for start, end in pairwise(edges):
        kind = int(kinds[start])
        block, given = decoded.get(kind) or (decode(np.flatnonzero(kinds == kind)), 0)
        decoded[kind] = block, given + end - start
        blocks.append(block.part(slice(given, given + end - start)))
    return blocks


def bit_fields(rows: Bytes, starts: Places, bits: int) -> NDArray[np.int16]:
    """Read signed numbers of up to 10 `bits`, lowest bit first, from `rows` (rows, bytes).

    `starts` gives each number's first bit, and the result has shape (rows, *starts.shape).
    """
    first, shifts = np.divmod(starts.ravel(), 8)
    pairs = np.ndarray(
        (len(rows), rows.shape[1] - 1), "<u2", np.ascontiguousarray(rows), 0, (rows.shape[1], 1)
    )
    words = pairs[:, first]
    words <<= (16 - bits - shifts).astype(np.uint16)
    numbers: NDArray[np.int16] = words.view(np.int16)
    numbers >>= 16 - bits
    return numbers.reshape(len(rows), *starts.shape)


def as_complex(parts: NDArray[np.integer] | NDArray[np.floating]) -> Complex:
    """Turn a last axis of (real, imaginary) into complex numbers."""
    return np.ascontiguousarray(parts, np.float32).view(np.complex64)[..., 0]
