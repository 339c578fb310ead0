"""CSV files of the ESP32 CSI Tool, with or without a header and the serial port's chatter."""

import re
from itertools import islice

import csiread
import numpy as np

from psan_flwr.csi.capture import (
    MAX_PACKETS,
    SUBCARRIER_SPACING,
    Capture,
    CaptureError,
    check_packet_count,
)
from psan_flwr.csi.formats.records import clock_seconds, commonest

_VALUES = 128  # the legacy training field, which every packet has: 64 complex numbers
_START = re.compile(rb"CSI_DATA[\"']? ?[,;\t]")
_LINE = re.compile(
    rb"(CSI_DATA,\w{1,16},[\w:]{1,17},(?:-?\d{1,10},){20}[-+\d.eE]{1,32},\d{1,4}),\"?\["
    rb"((?:-?\d{1,3} ){%d}-?\d{1,3})[-\d ]{0,4096}\]" % (_VALUES - 1)
)
_SENDER, _SECONDARY_CHANNEL, _CLOCK, _WALL_CLOCK = 2, 17, 18, 23  # columns


def read(data: bytes) -> Capture | None:
    """Read an ESP32 capture, or return None if `data` isn't one."""
    starts = sum(1 for _ in islice(_START.finditer(data), MAX_PACKETS + 1))
    check_packet_count(starts)
    lines = [(match[1].decode().split(","), match[2].decode()) for match in _LINE.finditer(data)]
    if not lines:
        if starts:
            raise CaptureError(
                "has CSI_DATA rows, but none as the ESP32 CSI Tool writes them: 26 columns, with "
                "commas and no quotes. If a spreadsheet saved it, use the original"
            )
        return None
    kept = [lines[i] for i in commonest([(c[_SENDER], c[_SECONDARY_CHANNEL]) for c, _ in lines])]
    decoder = csiread.ESP32(None, if_report=False)
    csi = np.empty((len(kept), _VALUES // 2), np.complex64)
    for packet, (columns, values) in zip(csi, kept, strict=True):
        columns[_WALL_CLOCK] = "0"  # unused, and spreadsheets rewrite it
        decoder.pmsg(f"{','.join(columns)},[{values} ]\n")
        packet[:] = decoder.csi[0]

    indices = np.arange(-32, 32)
    if int(kept[0][0][_SECONDARY_CHANNEL]) == 0:
        indices = np.fft.ifftshift(indices)
    used = (np.abs(indices) <= 26) & (indices != 0)
    used[:2] = False  # the chip's first four bytes are not CSI
    by_frequency = np.flatnonzero(used)[np.argsort(indices[used])]
    return Capture(
        radio="ESP32",
        csi=csi[:, by_frequency, None, None],
        times=clock_seconds([int(columns[_CLOCK]) % 2**32 for columns, _ in kept]),
        frequencies=indices[by_frequency] * SUBCARRIER_SPACING,
        records=len(lines),
        lost=starts - len(lines),
    )
