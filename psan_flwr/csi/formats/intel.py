"""Logs of the Linux 802.11n CSI Tool for the Intel 5300.

A record is a big-endian length, the code 0xBB, a 20-byte header, and for each of 30
subcarriers 3 spare bits and the 8-bit real and imaginary part of each antenna and stream.
"""

import re
import struct
from collections.abc import Iterator
from itertools import product
from tempfile import NamedTemporaryFile

import csiread
import numpy as np

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Capture, Complex, Real
from psan_flwr.csi.formats.records import Span, clock_seconds, commonest, is_tiled, whole_records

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
_ANTENNAS, _STREAMS, _ORDER, _RATE_HIGH = 11, 12, 18, 22  # byte positions in the header
_WIDE = 0x08  # the 40 MHz flag in the rate's high byte
_HEADER_PATTERN = re.compile(rb"\xbb(?=.{8}([\x01-\x03]{2}).{5}(.)(..))", re.DOTALL)


def subcarrier_frequencies(megahertz: int = 20) -> Real:
    """Give the 30 subcarriers that the card reports, in Hz from the carrier."""
    return np.asarray(csiread.scidx(megahertz, megahertz // 10) * SUBCARRIER_SPACING)


def _matrix_size(antennas: int, streams: int) -> int:
    return 60 * antennas * streams + 12


def _antenna_ports(order: int, antennas: int) -> tuple[int, ...]:
    return tuple(sorted({order >> 2 * chain & 3 for chain in range(antennas)} - {3}))


# Every sound combination of antennas, streams, antenna order and matrix size, with its
# record's size. csiread writes out of bounds on any other.
_RECORD_SIZES = {
    (bytes([antennas, streams]), bytes([order]), struct.pack("<H", size)): _HEADER.itemsize + size
    for antennas, streams, order in product((1, 2, 3), (1, 2, 3), range(256))
    if len(_antenna_ports(order, antennas)) == antennas
    for size in [_matrix_size(antennas, streams)]
}


def _spans(data: bytes) -> Iterator[Span]:
    for match in _HEADER_PATTERN.finditer(data, 2):
        start = match.start() - 2
        size = _RECORD_SIZES.get((match[1], match[2], match[3]))
        if size == (data[start] << 8 | data[start + 1]) + 2:
            yield start, start + size


def _other_record_size(head: bytes) -> int:
    length = int.from_bytes(head[:2], "big")
    return length + 2 if length and head[2:3] != b"\xbb" else 0


def read(data: bytes) -> Capture | None:
    """Read an Intel 5300 log, or return None if `data` isn't one."""
    records, lost = whole_records(data, _spans(data), lambda gap: is_tiled(gap, _other_record_size))
    if not records:
        return None
    kinds = [(r[_ORDER], r[_ANTENNAS], r[_STREAMS], r[_RATE_HIGH] & _WIDE) for r in records]
    layouts = {kind: (_antenna_ports(*kind[:2]), *kind[2:]) for kind in set(kinds)}
    kept = commonest([layouts[kind] for kind in kinds])
    ports, streams, wide = layouts[kinds[kept[0]]]
    with NamedTemporaryFile() as sound:
        sound.write(b"".join([records[index] for index in kept]))
        sound.flush()
        log = csiread.Intel(sound.name, 3, streams, if_report=False, bufsize=len(kept))
        log.read()
    return Capture(
        radio="Intel 5300",
        csi=log.csi.astype(np.complex64).take(ports, axis=2),
        times=clock_seconds(log.timestamp_low),
        frequencies=subcarrier_frequencies(40 if wide else 20),
        records=len(records),
        lost=lost,
    )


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
