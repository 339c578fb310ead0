"""Logs of the Atheros CSI Tool, in either byte order.

A record is a length, a 25-byte header, the CSI and the packet's payload. The CSI runs over tones,
then streams, then antennas, each as 10 bits of imaginary and 10 of real part.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.formats.decoder import RecordDecoder, Span, as_complex, bit_fields, decode_alike
from psan_flwr.csi.packets import Layout, Packet, tones_between

_HEADER_SIZE = 27
_SHAPE = slice(18, 21)  # tones, antennas, streams
_SHAPE_PATTERN = re.compile(rb"[\x38\x72][\x01-\x03]{2}")
_TONES = {56: tones_between(1, 28), 114: tones_between(2, 58)}


class AtherosDecoder(RecordDecoder):
    """Decodes an Atheros log whose numbers have the byte order `order`, "<" or ">"."""

    def __init__(self, order: str) -> None:
        super().__init__()
        self._order = order

    @classmethod
    def recognise(cls, opening: bytes) -> "AtherosDecoder | None":
        """Look for a header whose lengths add up. If they do in both orders, go by the CSI's."""
        for decoder in map(cls, "<>"):
            for start, _ in decoder._spans(opening):
                head = opening[start : start + _HEADER_SIZE]
                if decoder._sizes(head)[1] < _csi_size(head) + 64:
                    return decoder
        return None

    def _sizes(self, head: bytes) -> tuple[int, int]:
        """Give the size of a record and of its CSI, or zeros if its lengths don't add up."""
        if len(head) < _HEADER_SIZE:
            return 0, 0
        length, csi, payload = struct.unpack_from(self._order + "H8xH13xH", head)
        return (length + 2, csi) if length + 2 == _HEADER_SIZE + csi + payload else (0, 0)

    def _spans(self, data: bytes) -> Iterator[Span]:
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

    def _decode(self, records: list[bytes], is_last: bool) -> list[Packet]:
        matrices = decode_alike(records, lambda record: record[_SHAPE], _csi)
        return [
            Packet(
                self._seconds(struct.unpack_from(self._order + "Q", record, 2)[0]),
                "",
                _layout(*csi.shape[:2]),
                csi,
            )
            for record, csi in zip(records, matrices, strict=True)
        ]


@cache
def _layout(tones: int, antennas: int) -> Layout:
    return Layout("Atheros", _TONES[tones], tuple(range(antennas)))


def _csi_size(head: bytes) -> int:
    tones, antennas, streams = head[_SHAPE]
    return tones * antennas * streams * 20 // 8


def _csi(records: list[bytes]) -> NDArray[np.complex64]:
    tones, antennas, streams = records[0][_SHAPE]
    starts = 10 * np.arange(tones * streams * antennas * 2).reshape(tones, streams, antennas, 2)
    rows = [record[_HEADER_SIZE : _HEADER_SIZE + _csi_size(record)] for record in records]
    return as_complex(bit_fields(rows, starts.swapaxes(1, 2)[..., ::-1], 10))
