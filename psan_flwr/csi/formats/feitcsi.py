"""Logs of FeitCSI, for Intel's AX200 and AX210.

A record is a 272-byte header and then, for each antenna, stream and tone, a 16-bit real and
imaginary part. Pilot tones are zero.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np

from psan_flwr.csi.capture import SUBCARRIER_SPACING
from psan_flwr.csi.formats.decoder import RecordDecoder, Span, as_complex
from psan_flwr.csi.packets import Layout, Packet, tones_between

_HEADER_SIZE = 272
# The CSI's size, antennas, streams, tones, sender, microsecond clock and rate flags.
_HEADER = struct.Struct("<I42xBB4xI12x6s14xII")
_SHAPE_START = 46
_SHAPE_PATTERN = re.compile(rb"[\x01\x02](?=[\x01\x02].{5}[\x00-\x07]\0\0)", re.DOTALL)
_FIRST_HE_MODE = 4  # from 802.11ax on, tones lie four times as close


def _doubled(tones: tuple[int, ...], offset: int) -> tuple[int, ...]:
    """Give the tones of 160 MHz, which are those of two 80 MHz channels."""
    return tuple(tone + side for side in (-offset, offset) for tone in tones)


# By their count, and by whether the packet is 802.11ax.
_TONES = {
    (52, False): tones_between(1, 26),
    (56, False): tones_between(1, 28),
    (114, False): tones_between(2, 58),
    (242, False): tones_between(2, 122),
    (484, False): _doubled(tones_between(2, 122), 128),
    (242, True): tones_between(2, 122),
    (484, True): tones_between(3, 244),
    (996, True): tones_between(3, 500),
    (1992, True): _doubled(tones_between(3, 500), 512),
}


class FeitDecoder(RecordDecoder):
    """Decodes a FeitCSI log."""

    @classmethod
    def recognise(cls, opening: bytes) -> "FeitDecoder | None":
        """Look for a header whose size fits its shape."""
        decoder = cls()
        return decoder if any(decoder._spans(opening)) else None

    def why_empty(self) -> str:
        """Allow for a mode of Wi-Fi that we have no table for."""
        return "is a FeitCSI log with no whole packet whose count of tones is a known one"

    def _spans(self, data: bytes) -> Iterator[Span]:
        for match in _SHAPE_PATTERN.finditer(data, _SHAPE_START):
            start = match.start() - _SHAPE_START
            if start + _HEADER.size <= len(data):
                size, antennas, streams, tones, *_ = _HEADER.unpack_from(data, start)
                if tones >= 52 and size == 4 * antennas * streams * tones:
                    yield start, start + _HEADER_SIZE + size

    def _decode(self, records: list[bytes], is_last: bool) -> list[Packet]:
        packets = []
        for record in records:
            _, antennas, streams, tones, sender, tick, rate = _HEADER.unpack_from(record)
            is_he = rate >> 8 & 7 >= _FIRST_HE_MODE
            if (tones, is_he) not in _TONES:
                self.lost += 1
                continue
            parts = np.frombuffer(record, "<i2", offset=_HEADER_SIZE)
            csi = as_complex(parts.reshape(antennas, streams, tones, 2)).transpose(2, 0, 1)
            layout = _layout(tones, is_he, antennas)
            packets.append(Packet(self._seconds(tick), sender.hex(":"), layout, csi))
        return packets


@cache
def _layout(tones: int, is_he: bool, antennas: int) -> Layout:
    spacing = SUBCARRIER_SPACING / (4 if is_he else 1)
    return Layout("FeitCSI", _TONES[tones, is_he], tuple(range(antennas)), spacing)
