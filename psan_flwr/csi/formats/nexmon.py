"""Nexmon CSI in pcap. Each UDP datagram holds one antenna and stream of one Wi-Fi packet."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.formats import broadcom
from psan_flwr.csi.formats.decoder import RecordDecoder, Span
from psan_flwr.csi.packets import Layout, Packet

# A pcap file's first bytes give its byte order and its clock's ticks per second.
_PCAP_KINDS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1e6),
    b"\xa1\xb2\xc3\xd4": (">", 1e6),
    b"\x4d\x3c\xb2\xa1": ("<", 1e9),
    b"\xa1\xb2\x3c\x4d": (">", 1e9),
}
_ETHERNET, _RAW_IP, _SLL, _SLL2 = 1, 101, 113, 276
_LINK_HEADERS = {_ETHERNET: 14, _RAW_IP: 0, _SLL: 16, _SLL2: 20}
_FILE_HEADER, _RECORD_HEADER, _IP_HEADER, _UDP_HEADER = 24, 16, 20, 8
_PORT = 5500
# A datagram's first bytes, behind its port or behind the sender that the firmware makes up.
_DATAGRAM_PATTERN = re.compile(rb"\x11\x11(?:(?<=\x15\x7c.{6})|(?<=NEXMON.{32}))", re.DOTALL)
_DATAGRAM_HEADER = struct.Struct("<4x6sHBB2xH")  # sender, sequence, two bytes of chain, chip
_DATAGRAM_SIZES = {_DATAGRAM_HEADER.size + 4 * bins for bins in (64, 128, 256)}

DATAGRAM_OPENING = b"\x11\x11"
PCAP_OPENING = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, _RAW_IP)


def pcap_record(datagram: bytes, seconds: int, microseconds: int) -> bytes:
    """Wrap a datagram from a socket as tcpdump would, so that one decoder serves both."""
    udp = struct.pack(">HHH2x", _PORT, _PORT, _UDP_HEADER + len(datagram))
    frame = bytes(_IP_HEADER) + udp + datagram
    return struct.pack("<4I", seconds, microseconds, len(frame), len(frame)) + frame


class _Origin(NamedTuple):
    """What the datagrams of one packet have in common."""

    sender: bytes
    sequence: int
    chip: str
    size: int


class NexmonDecoder(RecordDecoder):
    """Decodes a pcap stream, and puts each packet's datagrams together."""

    def __init__(self, order: str, ticks: float, link_type: int) -> None:
        super().__init__()
        self._order, self._ticks = order, ticks
        self._before_datagram = (
            _RECORD_HEADER + _LINK_HEADERS.get(link_type, 0) + _IP_HEADER + _UDP_HEADER
        )
        self._first_second: int | None = None
        self._origin: _Origin | None = None
        self._time = 0.0
        self._chains: dict[tuple[int, int], bytes] = {}
        self._cause = "is a pcap file with no Nexmon CSI in it"
        if link_type not in _LINK_HEADERS:
            self._cause += f" (its link type, {link_type}, is not Ethernet, SLL or raw IP)"

    @classmethod
    def recognise(cls, opening: bytes) -> "NexmonDecoder | None":
        """Look for a pcap file's header."""
        if opening[:4] not in _PCAP_KINDS or len(opening) < _FILE_HEADER:
            return None
        order, ticks = _PCAP_KINDS[opening[:4]]
        return cls(order, ticks, struct.unpack_from(order + "I", opening, 20)[0])

    def why_empty(self) -> str:
        """Tell other traffic from Nexmon frames that we can't read."""
        return self._cause.format(count=self.lost)

    def _spans(self, data: bytes) -> Iterator[Span]:
        for match in _DATAGRAM_PATTERN.finditer(data, self._before_datagram):
            start = match.start() - self._before_datagram
            size = _RECORD_HEADER + struct.unpack_from(self._order + "8xI", data, start)[0]
            if self._before_datagram < size < 2**13:
                yield start, start + size

    def _size_of_other(self, head: bytes) -> int:
        if head[:4] in _PCAP_KINDS:
            return _FILE_HEADER
        if len(head) < _RECORD_HEADER or _DATAGRAM_PATTERN.search(head):
            return 0
        return _RECORD_HEADER + int(struct.unpack_from(self._order + "8xI", head)[0])

    def _decode(self, records: list[bytes], is_last: bool) -> list[Packet]:
        packets = []
        for record in records:
            datagram = self._datagram(record)
            if datagram is None:
                self.lost += 1
                continue
            sender, sequence, low, high, chip = _DATAGRAM_HEADER.unpack_from(datagram)
            origin = _Origin(sender, sequence, broadcom.CHIPS[chip], len(datagram))
            # Firmware versions differ in which byte holds the antenna and the stream.
            stream, antenna = divmod((low | high) & 63, 8)
            if origin != self._origin or (antenna, stream) in self._chains:
                packets += self._finish_packet()
                self._origin, self._time = origin, self._time_of(record)
            self._chains[antenna, stream] = datagram[_DATAGRAM_HEADER.size :]
        return packets + self._finish_packet() if is_last else packets

    def _datagram(self, record: bytes) -> bytes | None:
        """Give a record's datagram without any padding, if it is of a known kind."""
        start = self._before_datagram
        udp_length = int.from_bytes(record[start - 4 : start - 2], "big")
        size = udp_length - _UDP_HEADER if udp_length else len(record) - start
        datagram = record[start : start + size]
        if size not in _DATAGRAM_SIZES:
            self._cause = (
                f"has {{count}} Nexmon frames with an unknown layout ({size} bytes each); "
                "convert it to .npz"
            )
        elif len(datagram) < size:
            self._cause = "has {count} Nexmon frames that were cut short; give tcpdump -s 0"
        elif (chip := _DATAGRAM_HEADER.unpack_from(datagram)[-1]) not in broadcom.CHIPS:
            self._cause = f"comes from an unknown Nexmon chip (0x{chip:04x}); convert it to .npz"
        else:
            return datagram
        return None

    def _time_of(self, record: bytes) -> float:
        seconds, fraction = struct.unpack_from(self._order + "II", record)
        if self._first_second is None:
            self._first_second = seconds
        return float(seconds - self._first_second + fraction / self._ticks)

    def _finish_packet(self) -> list[Packet]:
        origin, chains, self._chains = self._origin, self._chains, {}
        if origin is None or not chains:
            return []
        antennas = tuple(sorted({antenna for antenna, _ in chains}))
        if len(chains) != len(antennas) * len({stream for _, stream in chains}):
            self.lost += 1
            return []
        bins = np.array([broadcom.decode_bins(origin.chip, chains[key]) for key in sorted(chains)])
        tones = broadcom.filled_tones(bins)
        csi = bins[:, tones].T.reshape(len(tones), len(antennas), -1)
        layout = Layout(f"Nexmon {origin.chip}", tones, antennas)
        return [Packet(self._time, origin.sender.hex(":"), layout, csi)]
