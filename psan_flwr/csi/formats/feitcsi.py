"""Logs of FeitCSI, for Intel's AX200 and AX210.

A record is a 272-byte header and then, for each antenna, stream and tone, a 16-bit real and
imaginary part. Pilot tones hold zeros or rubbish, and are left out by their place.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import SUBCARRIER_SPACING
from psan_flwr.csi.formats.decoder import (
    Places,
    RecordDecoder,
    as_complex,
    as_spans,
    in_blocks,
    rows_at,
)
from psan_flwr.csi.packets import Block, Layout, tones_between

_HEADER_SIZE = 272
# The CSI's size, antennas, streams, tones, -RSSI, sender, microsecond clock and rate flags.
_HEADER = struct.Struct("<I42xBB4xI4xI4x6s14xII")
_SHAPE_START = 46
_SHAPE_PATTERN = re.compile(rb"[\x01\x02](?=[\x01\x02].{5}[\x00-\x07]\0\0)", re.DOTALL)
_FIRST_HE_MODE = 4  # from 802.11ax on, tones lie four times as close


def _doubled(tones: tuple[int, ...], offset: int) -> tuple[int, ...]:
    """Return the tones of 160 MHz, which are those of two 80 MHz channels."""
    return tuple(tone + side for side in (-offset, offset) for tone in tones)


def _both_sides(*tones: int) -> tuple[int, ...]:
    return (*tones, *(-tone for tone in tones))


_VHT_80 = tones_between(2, 122), _both_sides(11, 39, 75, 103)
_HE_80 = tones_between(3, 500), _both_sides(24, 92, 158, 226, 266, 334, 400, 468)
# All tones and the pilots among them, by their count and by whether the packet is 802.11ax.
_TONES = {
    (52, False): (tones_between(1, 26), _both_sides(7, 21)),
    (56, False): (tones_between(1, 28), _both_sides(7, 21)),
    (114, False): (tones_between(2, 58), _both_sides(11, 25, 53)),
    (242, False): _VHT_80,
    (484, False): tuple(_doubled(tones, 128) for tones in _VHT_80),
    (242, True): (tones_between(2, 122), _both_sides(22, 48, 90, 116)),
    (484, True): (tones_between(3, 244), _both_sides(10, 36, 78, 104, 144, 170, 212, 238)),
    (996, True): _HE_80,
    (1992, True): tuple(_doubled(tones, 512) for tones in _HE_80),
}


class FeitDecoder(RecordDecoder):
    """Decodes a FeitCSI log."""

    radio = "FeitCSI"

    @classmethod
    def recognise(cls, opening: bytes) -> "FeitDecoder | None":
        """Look for a header whose size fits its shape."""
        decoder = cls()
        return decoder if any(decoder._found(opening)) else None

    def why_empty(self) -> str:
        """Allow for a mode of Wi-Fi that we have no table for."""
        return "is a FeitCSI log with no whole packet whose count of tones is a known one"

    def _spans(self, data: bytes) -> tuple[Places, Places]:
        return as_spans(self._found(data))

    def _found(self, data: bytes) -> Iterator[tuple[int, int]]:
        for match in _SHAPE_PATTERN.finditer(data, _SHAPE_START):
            start = match.start() - _SHAPE_START
            if start + _HEADER.size <= len(data):
                size, antennas, streams, tones, *_ = _HEADER.unpack_from(data, start)
                if tones >= 52 and size == 4 * antennas * streams * tones:
                    yield start, start + _HEADER_SIZE + size

    def _decode(self, data: bytes, starts: Places, ends: Places) -> list[Block]:
        kinds, found = [], []
        for start in starts.tolist():
            _, antennas, streams, tones, loss, sender, tick, rate = _HEADER.unpack_from(data, start)
            mode = tones, rate >> 8 & 7 >= _FIRST_HE_MODE
            if mode in _TONES:
                kinds.append((sender, antennas, streams, mode))
                found.append((start + _HEADER_SIZE, tick, loss))
        self.lost += len(starts) - len(found)
        if not found:
            return []
        bodies, ticks, losses = np.array(found).T
        times = self._seconds(ticks)

        def decode(places: Places) -> Block:
            sender, antennas, streams, (tones, is_he) = kinds[places[0]]
            parts = rows_at(data, bodies[places], 4 * antennas * streams * tones).view("<i2")
            layout, is_data = _layout(tones, is_he, antennas)
            parts = parts.reshape(-1, antennas, streams, tones, 2).transpose(0, 3, 1, 2, 4)
            csi = as_complex(parts[:, is_data])
            return Block(sender.hex(":"), layout, times[places], csi, -1.0 * losses[places])

        return in_blocks(kinds, decode)


@cache
def _layout(count: int, is_he: bool, antennas: int) -> tuple[Layout, NDArray[np.bool_]]:
    tones, pilots = _TONES[count, is_he]
    used = tuple(t for t in tones if t not in pilots)
    spacing = SUBCARRIER_SPACING / (4 if is_he else 1)
    return Layout(FeitDecoder.radio, used, tuple(range(antennas)), spacing), np.isin(tones, used)
