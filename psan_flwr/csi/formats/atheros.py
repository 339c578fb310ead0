"""Logs of the Atheros CSI Tool, in either byte order.

A record is a length, a 25-byte header, the CSI and the packet's payload. The CSI runs over tones,
then streams, then antennas, each as 10 bits of imaginary and 10 of real part.
"""

import re
import struct
from collections.abc import Iterator

import numpy as np

from psan_flwr.csi.formats.decoder import (
    Places,
    RecordDecoder,
    as_complex,
    as_spans,
    bit_fields,
    in_blocks,
    rows_at,
)
from psan_flwr.csi.packets import Block, Layout, tones_between

_HEADER_SIZE = 27
_CLOCK, _CHANNEL, _RSSI = slice(2, 10), slice(12, 14), 21
_NOISE_FLOOR = -95.0  # dBm, above which the card states its RSSI
_SHAPE = slice(18, 21)  # tones, antennas, streams
_SHAPE_PATTERN = re.compile(rb"[\x38\x72][\x01-\x03]{2}")
_TONES = {56: tones_between(1, 28), 114: tones_between(2, 58)}


class AtherosDecoder(RecordDecoder):
    """Decodes an Atheros log whose numbers have the byte order `order`, "<" or ">"."""

    radio = "Atheros"

    def __init__(self, order: str) -> None:
        super().__init__()
        self._order = order

    @classmethod
    def recognise(cls, opening: bytes) -> "AtherosDecoder | None":
        """Look for a header whose lengths add up. If they do in both orders, go by the CSI's."""
        for decoder in map(cls, "<>"):
            for start, _ in decoder._found(opening):
                head = opening[start : start + _HEADER_SIZE]
                if decoder._sizes(head)[1] < _csi_size(head) + 64:
                    return decoder
        return None

    def _sizes(self, head: bytes) -> tuple[int, int]:
        """Return the size of a record and of its CSI, or zeros if its lengths don't add up."""
        if len(head) < _HEADER_SIZE:
            return 0, 0
        length, csi, payload = struct.unpack_from(self._order + "H8xH13xH", head)
        return (length + 2, csi) if length + 2 == _HEADER_SIZE + csi + payload else (0, 0)

    def _spans(self, data: bytes) -> tuple[Places, Places]:
        return as_spans(self._found(data))

    def _found(self, data: bytes) -> Iterator[tuple[int, int]]:
        for match in _SHAPE_PATTERN.finditer(data, _SHAPE.start):
            start = match.start() - _SHAPE.start
            head = data[start : start + _HEADER_SIZE]
            size, csi_size = self._sizes(head)
            if csi_size >= _csi_size(head):
                yield start, start + size

    def _size_of_other(self, head: bytes) -> int:
        if head in (b"\x00", b"\xff"):  # some versions open a file with its byte order
            return 1
        size, csi_size = self._sizes(head)
        return 0 if csi_size else size

    def _decode(self, data: bytes, starts: Places, ends: Places) -> list[Block]:
        heads = rows_at(data, starts, _HEADER_SIZE)
        times = self._seconds(heads[:, _CLOCK].view(self._order + "u8")[:, 0])
        megahertz = heads[:, _CHANNEL].view(self._order + "u2")[:, 0]
        rssi = heads[:, _RSSI] + _NOISE_FLOOR

        def decode(places: Places) -> Block:
            head = heads[places[0]].tobytes()
            tones, antennas, streams = head[_SHAPE]
            rows = rows_at(data, starts[places] + _HEADER_SIZE, _csi_size(head))
            bits = 10 * np.arange(tones * streams * antennas * 2).reshape(
                tones, streams, antennas, 2
            )
            csi = as_complex(bit_fields(rows, bits.swapaxes(1, 2)[..., ::-1], 10))
            carrier = 1e6 * float(megahertz[places[0]])
            carrier *= carrier > 2e9
            layout = Layout(self.radio, _TONES[tones], tuple(range(antennas)), carrier=carrier)
            return Block("", layout, times[places], csi, rssi[places])

        return in_blocks(
            heads[:, _SHAPE] @ np.array([1 << 16, 1 << 24, 1 << 26]) + megahertz, decode
        )


def _csi_size(head: bytes) -> int:
    tones, antennas, streams = head[_SHAPE]
    return tones * antennas * streams * 20 // 8
