"""Logs of the Linux 802.11n CSI Tool for the Intel 5300.

A record is a big-endian length, the code 0xBB, a 20-byte header, and for each of 30
subcarriers 3 spare bits and the 8-bit real and imaginary part of each antenna and stream.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.csi.formats.decoder import Places, RecordDecoder, bit_fields, in_blocks, rows_at
from psan_flwr.csi.packets import Block, Layout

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
_CODE, _CODE_PLACE = 0xBB, 2
_AT_ONCE = 300  # packets: larger temporary arrays get fresh pages from the system each time
_WIDE = 0x800  # the 40 MHz flag in the rate
_RSSI_OFFSET = 44  # dB, which with the gain separates the card's figure from dBm
_TONES_20 = (*range(-28, 0, 2), -1, *range(1, 28, 2), 28)
_TONES_40 = tuple(range(-58, 59, 4))


def subcarrier_frequencies() -> Real:
    """Return the 30 subcarriers that the card reports at 20 MHz, in Hz from the carrier."""
    return Layout("", _TONES_20).frequencies


def _matrix_size(antennas: Any, streams: Any) -> Any:
    return 60 * antennas * streams + 12


def _ports(order: int, antennas: int) -> list[int]:
    """Return the antenna port that each receive chain hears: two bits of `order` for each."""
    return [order >> 2 * chain & 3 for chain in range(antennas)]


# By the count of antennas and their order, whether each chain hears a port of its own.
_IS_ORDER = np.array(
    [[len(set(_ports(order, count)) - {3}) == count for order in range(256)] for count in range(4)]
)
# The same, but which ports are heard: a bit for each.
_PORTS_HEARD = np.array(
    [
        [sum(1 << port for port in _ports(order, count)) for order in range(256)]
        for count in range(4)
    ]
)


class IntelDecoder(RecordDecoder):
    """Decodes an Intel 5300 log, with the antennas in the order of their ports."""

    radio = "Intel 5300"

    @classmethod
    def recognise(cls, opening: bytes) -> "IntelDecoder | None":
        """Look for one sound header."""
        decoder = cls()
        return decoder if len(decoder._spans(opening)[0]) else None

    def _spans(self, data: bytes) -> tuple[Places, Places]:
        flat = np.frombuffer(data, np.uint8)
        room = max(0, len(flat) - _HEADER.itemsize + 1)
        starts = np.flatnonzero(flat[_CODE_PLACE : _CODE_PLACE + room] == _CODE)
        headers = _headers(data, starts)
        antennas, streams = headers["antennas"].astype(int), headers["streams"].astype(int)
        sizes = _matrix_size(antennas, streams)
        is_sound = (antennas > 0) & (antennas < 4) & (streams > 0) & (streams < 4)
        is_sound &= _IS_ORDER[antennas % 4, headers["order"]] & (headers["matrix_size"] == sizes)
        is_sound &= headers["length"] == sizes + _HEADER.itemsize - 2
        return starts[is_sound], (starts + sizes + _HEADER.itemsize)[is_sound]

    def _size_of_other(self, head: bytes) -> int:
        length = int.from_bytes(head[:2], "big")
        return length + 2 if length and head[2:3] != b"\xbb" else 0

    def _decode(self, data: bytes, starts: Places, ends: Places) -> list[Block]:
        headers = _headers(data, starts)
        times, chains = self._seconds(headers["clock"]), headers["rssi"].T
        rssi = np.maximum.reduce(list(chains)) - (headers["gain"] + float(_RSSI_OFFSET))
        antennas, streams, orders = headers["antennas"], headers["streams"], headers["order"]
        is_wide = headers["rate"] & _WIDE > 0

        def decode(places: Places) -> Block:
            first, own_orders = places[0], orders[places]
            shape = int(antennas[first]), int(streams[first])
            size = int(ends[first] - starts[first])
            csi = np.empty((len(places), 30, *shape), np.complex64)
            parts = csi.view(np.float32).reshape(*csi.shape, 2)
            # The card reorders its chains by strength, often from one packet to the next.
            counts = np.bincount(own_orders)
            usual = int(counts.argmax())
            for order in np.flatnonzero(counts).tolist():
                alike = np.flatnonzero(own_orders == order)
                for start in range(0, len(alike), _AT_ONCE):
                    some = alike[start : start + _AT_ONCE]
                    rows = rows_at(data, starts[places[some]], size)
                    is_run = some[-1] - some[0] < len(some)
                    parts[slice(some[0], some[-1] + 1) if is_run else some] = bit_fields(
                        rows, _first_bits(*shape, order), 8
                    )
            ports = tuple(sorted(_ports(usual, shape[0])))
            layout = Layout(self.radio, _TONES_40 if is_wide[first] else _TONES_20, ports)
            return Block("", layout, times[places], csi, rssi[places])

        return in_blocks(_PORTS_HEARD[antennas, orders] << 3 | streams << 1 | is_wide, decode)


def _headers(data: bytes, starts: Places) -> NDArray[Any]:
    return rows_at(data, starts, _HEADER.itemsize).view(_HEADER)[:, 0]


@cache
def _first_bits(antennas: int, streams: int, order: int) -> Places:
    """Return where each part lies in a record, as (subcarriers, antennas by port, streams, 2)."""
    bytes_before = np.arange(30 * antennas * streams * 2).reshape(30, antennas, streams, 2)
    spare_bits = 3 * np.arange(1, 31).reshape(30, 1, 1, 1)
    starts: Places = 8 * (_HEADER.itemsize + bytes_before) + spare_bits
    return starts[:, np.argsort(_ports(order, antennas))]


def write(csi: Complex, microseconds: Real) -> bytes:
    """Encode CSI of shape (packets, 30, antennas, streams) as a 20 MHz log, rounded to 8 bits."""
    packets, subcarriers, antennas, streams = csi.shape
    size = _matrix_size(antennas, streams)
    header = np.zeros(packets, _HEADER)
    header["length"], header["code"] = _HEADER.itemsize + size - 2, _CODE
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
