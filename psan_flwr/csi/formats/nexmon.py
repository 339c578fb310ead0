"""Nexmon CSI in pcap. Each UDP datagram holds one antenna and stream of one Wi-Fi packet."""

import re
import struct
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.formats import broadcom
from psan_flwr.csi.formats.decoder import Places, RecordDecoder, as_spans, in_blocks
from psan_flwr.csi.packets import Block, Layout, carrier_of

# A pcap file's first bytes give its byte order and its clock's ticks per second.
PCAP_KINDS = {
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
_DATAGRAM_HEADER = struct.Struct("<2xbx6sHBBBxH")  # RSSI, sender, sequence, chain, channel, chip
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
    channel: int


class _Packet(NamedTuple):
    """The datagrams of one Wi-Fi packet so far."""

    origin: _Origin
    time: float
    rssi: float
    chains: dict[tuple[int, int], bytes]
    """By antenna and stream."""


class NexmonDecoder(RecordDecoder):
    """Decodes a pcap stream, and puts each packet's datagrams together."""

    radio = "Nexmon"

    def __init__(self, order: str, ticks: float, link_type: int) -> None:
        super().__init__()
        self._order, self._ticks = order, ticks
        self._before_datagram = (
            _RECORD_HEADER + _LINK_HEADERS.get(link_type, 0) + _IP_HEADER + _UDP_HEADER
        )
        self._first_second: int | None = None
        self._unfinished: list[_Packet] = []
        self._cause = "is a pcap file with no Nexmon CSI in it"
        if link_type not in _LINK_HEADERS:
            self._cause += f" (its link type, {link_type}, is not Ethernet, SLL or raw IP)"

    @classmethod
    def recognise(cls, opening: bytes) -> "NexmonDecoder | None":
        """Look for a pcap file's header."""
        if opening[:4] not in PCAP_KINDS or len(opening) < _FILE_HEADER:
            return None
        order, ticks = PCAP_KINDS[opening[:4]]
        return cls(order, ticks, struct.unpack_from(order + "I", opening, 20)[0])

    def why_empty(self) -> str:
        """Tell other traffic from Nexmon frames that we can't read."""
        return self._cause.format(count=self.lost)

    def feed(self, data: bytes, is_last: bool = False) -> list[Block]:
        """Return the packets that `data` completes. A packet is complete once the next begins."""
        blocks = super().feed(data, is_last)
        return blocks + self._blocks(self._unfinished) if is_last else blocks

    def _spans(self, data: bytes) -> tuple[Places, Places]:
        return as_spans(self._found(data))

    def _found(self, data: bytes) -> Iterator[tuple[int, int]]:
        for match in _DATAGRAM_PATTERN.finditer(data, self._before_datagram):
            start = match.start() - self._before_datagram
            size = _RECORD_HEADER + struct.unpack_from(self._order + "8xI", data, start)[0]
            if self._before_datagram < size < 2**13:
                yield start, start + size

    def _size_of_other(self, head: bytes) -> int:
        if head[:4] in PCAP_KINDS:
            return _FILE_HEADER
        if len(head) < _RECORD_HEADER or _DATAGRAM_PATTERN.search(head):
            return 0
        return _RECORD_HEADER + int(struct.unpack_from(self._order + "8xI", head)[0])

    def _decode(self, data: bytes, starts: Places, ends: Places) -> list[Block]:
        packets = self._unfinished
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            datagram = self._datagram(record := data[start:end])
            if datagram is None:
                self.lost += 1
                continue
            rssi, sender, sequence, low, high, channel, chip = _DATAGRAM_HEADER.unpack_from(
                datagram
            )
            origin = _Origin(sender, sequence, broadcom.CHIPS[chip], len(datagram), channel)
            # Firmware versions differ in which byte holds the antenna and the stream.
            stream, antenna = divmod((low | high) & 63, 8)
            if (
                not packets
                or origin != packets[-1].origin
                or (antenna, stream) in packets[-1].chains
            ):
                strength = rssi if rssi < 0 else np.nan  # older firmware has none
                packets.append(_Packet(origin, self._time_of(record), strength, {}))
            packets[-1].chains[antenna, stream] = datagram[_DATAGRAM_HEADER.size :]
        self._unfinished = packets[-1:]
        return self._blocks(packets[:-1])

    def _datagram(self, record: bytes) -> bytes | None:
        """Return a record's datagram without any padding, if it is of a known kind."""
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

    def _blocks(self, packets: list[_Packet]) -> list[Block]:
        blocks = []
        for (origin, chains), group in groupby(
            packets, lambda packet: (packet.origin._replace(sequence=0), sorted(packet.chains))
        ):
            alike, antennas = list(group), tuple(sorted({antenna for antenna, _ in chains}))
            if len(chains) == len(antennas) * len({stream for _, stream in chains}):
                blocks += _decoded(origin, antennas, alike)
            else:
                self.lost += len(alike)
        return blocks


def _decoded(origin: _Origin, antennas: tuple[int, ...], packets: list[_Packet]) -> list[Block]:
    """Decode packets that have the same sender, size and chains."""
    content = b"".join(packet.chains[key] for packet in packets for key in sorted(packet.chains))
    rows = np.frombuffer(content, np.uint8).reshape(-1, origin.size - _DATAGRAM_HEADER.size)
    bins = broadcom.decode_bins(origin.chip, rows).reshape(len(packets), len(packets[0].chains), -1)
    times, rssi = np.array([(packet.time, packet.rssi) for packet in packets]).T
    filled = [
        broadcom.filled_tones(bins.shape[2], m) for m in broadcom.filled_channels(bins).tolist()
    ]

    def decode(places: Places) -> Block:
        tones = filled[places[0]]
        csi = (
            bins[places][:, :, tones]
            .swapaxes(1, 2)
            .reshape(len(places), len(tones), len(antennas), -1)
        )
        layout = Layout(
            f"Nexmon {origin.chip}", tones, antennas, carrier=carrier_of(origin.channel)
        )
        return Block(origin.sender.hex(":"), layout, times[places], csi, rssi[places])

    return in_blocks(filled, decode)
