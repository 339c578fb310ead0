"""Nexmon CSI in a pcap file. Each UDP frame holds one antenna and stream of one packet."""

import re
import struct
from collections.abc import Iterator

import csiread
import numpy as np

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Capture, CaptureError
from psan_flwr.csi.formats.records import Span, commonest, is_tiled, whole_records

# A pcap file's first bytes give its byte order and its clock's ticks per second.
_PCAP_KINDS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1e6),
    b"\xa1\xb2\xc3\xd4": (">", 1e6),
    b"\x4d\x3c\xb2\xa1": ("<", 1e9),
    b"\xa1\xb2\x3c\x4d": (">", 1e9),
}
_CHIPS = {
    0x0001: "4339",
    0x0003: "4358",
    0xDEAD: "4358",
    0x0065: "43455c0",
    0xA6DC: "43455c0",
    0x006A: "4366c0",
    0xE834: "4366c0",
}
_FILE_HEADER, _RECORD_HEADER, _FRAME_HEADER = 24, 16, 60
_FRAME_PATTERN = re.compile(rb"NEXMON.{30}\x11\x11", re.DOTALL)
_SENDER, _SEQUENCE, _CHAIN, _CHIP = slice(62, 68), slice(68, 70), slice(70, 72), slice(74, 76)
_MAGIC = b"\x11" * 4  # newer firmware keeps the signal strength in its last two bytes
_MEGAHERTZ = {_FRAME_HEADER + 4 * 64 * width: 20 * width for width in (1, 2, 4)}  # by frame size


def read(data: bytes) -> Capture | None:
    """Read a Nexmon capture, or return None if `data` isn't a pcap file."""
    if data[:4] not in _PCAP_KINDS:
        return None
    order, ticks = _PCAP_KINDS[data[:4]]
    body = data[_FILE_HEADER:]

    def other_size(head: bytes) -> int:
        if len(head) < _RECORD_HEADER or b"NEXMON" in head:
            return 0
        return _RECORD_HEADER + int(struct.unpack_from(order + "8xI", head)[0])

    records, lost = whole_records(body, _spans(body, order), lambda gap: is_tiled(gap, other_size))
    if not records:
        raise CaptureError("is a pcap file with no Nexmon CSI in it")
    frames = [records[i] for i in commonest([(len(r), r[_SENDER], r[_CHIP]) for r in records])]
    chip = int.from_bytes(frames[0][_CHIP], "little")
    if chip not in _CHIPS:
        raise CaptureError(f"comes from an unknown Nexmon chip (0x{chip:04x}); convert it to .npz")
    megahertz = _MEGAHERTZ[len(frames[0]) - _RECORD_HEADER]
    decoder = csiread.Nexmon(None, _CHIPS[chip], megahertz, if_report=False)
    indices = np.asarray(csiread.scidx(megahertz, 1, "ac"))  # guards and pilots hold rubbish

    packets = _group(frames)
    packets = [packets[i] for i in commonest([frozenset(packet) for packet in packets])]
    antennas = sorted({antenna for antenna, _ in packets[0]})
    streams = sorted({stream for _, stream in packets[0]})
    csi = np.zeros((len(packets), len(indices), len(antennas), len(streams)), np.complex64)
    for values, packet in zip(csi, packets, strict=True):
        for (antenna, stream), frame in packet.items():
            decoder.pmsg(_MAGIC + frame[_SENDER.start :])
            values[:, antennas.index(antenna), streams.index(stream)] = decoder.csi[0, indices]
    stamps = np.array([struct.unpack_from(order + "II", next(iter(p.values()))) for p in packets])
    times = (stamps - stamps[0]) @ np.array([1, 1 / ticks])
    radio = f"Nexmon {_CHIPS[chip]}"
    return Capture(radio, csi, times, indices * SUBCARRIER_SPACING, len(records), lost)


def _spans(data: bytes, order: str) -> Iterator[Span]:
    lead = _RECORD_HEADER + 6
    for match in _FRAME_PATTERN.finditer(data, lead):
        start = match.start() - lead
        (size,) = struct.unpack_from(order + "8xI", data, start)
        if size in _MEGAHERTZ:
            yield start, start + _RECORD_HEADER + size


def _group(frames: list[bytes]) -> list[dict[tuple[int, int], bytes]]:
    """Collect the frames of each Wi-Fi packet, by antenna and stream."""
    packets: list[dict[tuple[int, int], bytes]] = []
    sequence = None
    for frame in frames:
        low, high = frame[_CHAIN]  # firmware versions differ in which byte they use
        chain = (low | high) & 7, (low | high) >> 3 & 7
        if frame[_SEQUENCE] != sequence or chain in packets[-1]:
            packets.append({})
        packets[-1][chain] = frame
        sequence = frame[_SEQUENCE]
    return packets
