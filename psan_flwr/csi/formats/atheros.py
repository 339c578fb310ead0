"""Logs of the Atheros CSI Tool, in either byte order."""

import re
import struct
from collections.abc import Iterator
from typing import Literal

import csiread
import numpy as np

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Capture
from psan_flwr.csi.formats.records import Span, clock_seconds, commonest, is_tiled, whole_records

ByteOrder = Literal["little", "big"]

_HEADER_SIZE = 27
_LAYOUT = slice(18, 21)  # subcarriers, antennas, streams
_LAYOUT_PATTERN = re.compile(rb"[\x38\x72][\x01-\x03]{2}")


def _sizes(head: bytes, order: ByteOrder) -> tuple[int, int]:
    """Give the size of a record and of its CSI, or zeros if its lengths don't add up."""
    if len(head) < _HEADER_SIZE:
        return 0, 0
    length, csi, payload = struct.unpack_from(
        ("<" if order == "little" else ">") + "H8xH13xH", head
    )
    return (length + 2, csi) if length + 2 == _HEADER_SIZE + csi + payload else (0, 0)


def _spans(data: bytes, order: ByteOrder) -> Iterator[Span]:
    for match in _LAYOUT_PATTERN.finditer(data, _LAYOUT.start):
        start = match.start() - _LAYOUT.start
        size, csi_size = _sizes(data[start : start + _HEADER_SIZE], order)
        subcarriers, antennas, streams = match[0]
        if csi_size * 8 >= subcarriers * antennas * streams * 20:  # two 10-bit parts each
            yield start, start + size


def read(data: bytes) -> Capture | None:
    """Read an Atheros log, or return None if `data` isn't one."""
    return _read(data, "little") or _read(data, "big")


def _read(data: bytes, order: ByteOrder) -> Capture | None:
    def size_without_csi(head: bytes) -> int:
        size, csi_size = _sizes(head, order)
        return 0 if csi_size else size

    def is_other_record(gap: bytes) -> bool:
        # Some versions of the tool open the file with a byte that tells its byte order.
        return gap in (b"\x00", b"\xff") or is_tiled(gap, size_without_csi)

    records, lost = whole_records(data, _spans(data, order), is_other_record)
    if not records:
        return None
    kept = [records[index] for index in commonest([record[_LAYOUT] for record in records])]
    subcarriers, antennas, streams = kept[0][_LAYOUT]
    decoder = csiread.Atheros(None, antennas, streams, tones=subcarriers, if_report=False)
    csi = np.empty((len(kept), subcarriers, antennas, streams), np.complex64)
    for packet, record in zip(csi, kept, strict=True):
        decoder.pmsg(record[2:] + bytes(2), order)  # it reads in words, up to one past the end
        packet[:] = decoder.csi[0]
    clock = [int.from_bytes(record[2:10], order) % 2**32 for record in kept]
    indices = np.asarray(csiread.scidx(20 if subcarriers == 56 else 40, 1))
    frequencies = indices * SUBCARRIER_SPACING
    return Capture("Atheros", csi, clock_seconds(clock), frequencies, len(records), lost)
