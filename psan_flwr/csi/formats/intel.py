"""Logs of the Linux 802.11n CSI Tool for the Intel 5300.

A record is a big-endian length, the code 0xBB, a 20-byte header, and for each of 30
subcarriers 3 spare bits and the 8-bit real and imaginary part of each antenna and stream.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.csi.formats.decoder import RecordDecoder, Span, as_complex, bit_fields, decode_alike
from psan_flwr.csi.packets import Layout, Packet

_HEADER = np.dtype(
    [
        ("length", ">u2"),
        ("code", "u1"),
        ("clock", "<u4"),
        ("count", "<u4"),
        ("antennas", "u1"),
        ("streams", "u1"),
        ("rssi", "u1", 3),
        ("noise", "i1"),
        ("gain", "u1"),
        ("order", "u1"),
        ("matrix_size", "<u2"),
        ("rate", "<u2"),
    ]
)
_CLOCK = slice(3, 7)
_ANTENNAS, _STREAMS, _ORDER, _RATE_HIGH = 11, 12, 18, 22  # byte positions in the header
_WIDE = 0x08  # the 40 MHz flag in the rate's high byte
_HEADER_PATTERN = re.compile(rb"\xbb(?=.{8}([\x01-\x03]{2}).{5}(.)(..))", re.DOTALL)
_TONES_20 = (*range(-28, 0, 2), -1, *range(1, 28, 2), 28)
_TONES_40 = tuple(range(-58, 59, 4))


def subcarrier_frequencies() -> Real:
    """Give the 30 subcarriers that the card reports at 20 MHz, in Hz from the carrier."""
    return Layout("", _TONES_20).frequencies


def _matrix_size(antennas: int, streams: int) -> int:
    return 60 * antennas * streams + 12


def _ports(order: int, antennas: int) -> list[int]:
    """Give the antenna port that each receive chain hears: two bits of `order` for each."""
    return [order >> 2 * chain & 3 for chain in range(antennas)]


# Every sound combination of antennas, streams, antenna order and matrix size, with its
# record's size.
_RECORD_SIZES = {
    (bytes([antennas, streams]), bytes([order]), struct.pack("<H", size)): _HEADER.itemsize + size
    for antennas, streams, order in product((1, 2, 3), (1, 2, 3), range(256))
    if len(set(_ports(order, antennas)) - {3}) == antennas
    for size in [_matrix_size(antennas, streams)]
}


class IntelDecoder(RecordDecoder):
    """Decodes an Intel 5300 log, with the antennas in the order of their ports."""

    @classmethod
    def recognise(cls, opening: bytes) -> "IntelDecoder | None":
        """Look for one sound header."""
        decoder = cls()
        return decoder if any(decoder._spans(opening)) else None

    def _spans(self, data: bytes) -> Iterator[Span]:
        for match in _HEADER_PATTERN.finditer(data, 2):
            start = match.start() - 2
            size = _RECORD_SIZES.get((match[1], match[2], match[3]))
            if size == (data[start] << 8 | data[start + 1]) + 2:
                yield start, start + size

    def _size_of_other(self, head: bytes) -> int:
        length = int.from_bytes(head[:2], "big")
        return length + 2 if length and head[2:3] != b"\xbb" else 0

    def _decode(self, records: list[bytes], is_last: bool) -> list[Packet]:
        matrices = decode_alike(records, lambda r: (r[_ANTENNAS], r[_STREAMS], r[_ORDER]), _csi)
        return [
            Packet(
                self._seconds(int.from_bytes(record[_CLOCK], "little")),
                "",
                _layout(record[_ORDER], record[_ANTENNAS], record[_RATE_HIGH] & _WIDE),
                csi,
            )
            for record, csi in zip(records, matrices, strict=True)
        ]


@cache
def _layout(order: int, antennas: int, wide: int) -> Layout:
    ports = tuple(sorted(_ports(order, antennas)))
    return Layout("Intel 5300", _TONES_40 if wide else _TONES_20, ports)


def _csi(records: list[bytes]) -> NDArray[np.complex64]:
    antennas, streams, order = (records[0][place] for place in (_ANTENNAS, _STREAMS, _ORDER))
    bytes_before = np.arange(30 * antennas * streams * 2).reshape(30, antennas, streams, 2)
    spare_bits = 3 * np.arange(1, 31).reshape(30, 1, 1, 1)
    starts = 8 * (_HEADER.itemsize + bytes_before) + spare_bits
    return as_complex(bit_fields(records, starts[:, np.argsort(_ports(order, antennas))], 8))


def write(csi: Complex, microseconds: Real) -> bytes:
    """Encode CSI of shape (packets, 30, antennas, streams) as a 20 MHz log, rounded to 8 bits."""
    packets, subcarriers, antennas, streams = csi.shape
    size = _matrix_size(antennas, streams)
    header = np.zeros(packets, _HEADER)
    header["length"], header["code"] = _HEADER.itemsize + size - 2, 0xBB
    header["clock"] = microseconds.astype(np.int64) % 2**32
    header["count"] = np.arange(packets) % 2**16
    header["antennas"], header["streams"], header["matrix_size"] = antennas, streams, size
    header["rssi"], header["noise"], header["gain"], header["rate"] = 38, -127, 35, 0x101
    header["order"] = 0b100100  # antennas A, B, C

    parts = np.ascontiguousarray(csi, np.complex64).view(np.float32)
    values = np.rint(parts).clip(-128, 127).astype(np.int8).view(np.uint8)
    columns = values.reshape(packets, subcarriers, -1).transpose(1, 2, 0).astype(np.uint16)
    width = columns.shape[1]
    matrix = np.zeros((size + 1, packets), np.uint16)
    for subcarrier, column in enumerate(columns):
        byte, bit = divmod(3 + subcarrier * (3 + 8 * width), 8)
        matrix[byte : byte + width] |= column << bit & 0xFF
        matrix[byte + 1 : byte + 1 + width] |= column << bit >> 8
    rows = [header.view(np.uint8).reshape(packets, -1), matrix[:size].T.astype(np.uint8)]
    return np.hstack(rows).tobytes()
