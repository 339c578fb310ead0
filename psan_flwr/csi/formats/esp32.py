"""Rows of text from an ESP32: the ESP32 CSI Tool's, and those of Espressif's esp-csi and esp-radar.

A row has columns with commas, and then pairs of an imaginary and a real part in brackets. The
header is optional, and the serial port's other output is passed over.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import SUBCARRIER_SPACING
from psan_flwr.csi.formats.decoder import LONGEST_RECORD, Decoder, as_complex
from psan_flwr.csi.packets import Layout, Packet, tones_between

_START = re.compile(rb"CSI_DATA[\"']? ?[,;\t]")
_ROW = re.compile(
    rb"(CSI_DATA,(?:(?!CSI_DATA)[^\[\]\"]){20,400}),"
    rb"\"?\[((?:-?\d{1,5}(?:, ?| |(?=\]))){64,2048}+)\]"
)
_LEGACY_FIELD = 128  # values in the legacy training field, which comes first in every packet


class _Columns(NamedTuple):
    """Where a row has its facts, counted from 0."""

    sender: int
    clock: int
    length: int
    first_word: int | None
    """The flag that the first four values are invalid. The ESP32 CSI Tool has none."""
    secondary_channel: int | None
    """The C5 and C6 have none."""


# By the count of columns, with the CSI's. Espressif's logger writes the 25-column header even
# over 15-column rows.
_KNOWN_COLUMNS = {
    26: _Columns(2, 18, 24, None, 17),
    25: _Columns(2, 18, 22, 23, 17),
    15: _Columns(2, 9, 12, 13, None),
    28: _Columns(5, 21, 25, 26, 20),
}
_HEADER_NAMES = (
    (b"mac",),
    (b"local_timestamp",),
    (b"len",),
    (b"first_word", b"first_word_invalid"),
    (b"secondary_channel", b"channel_secondary"),
)


class Esp32Decoder(Decoder):
    """Decodes an ESP32's serial output, or a file of it."""

    def __init__(self) -> None:
        super().__init__()
        self._pending = b""
        self._columns = dict(_KNOWN_COLUMNS)

    @classmethod
    def recognise(cls, opening: bytes) -> "Esp32Decoder | None":
        """Look for the word that starts a row."""
        return cls() if _START.search(opening) else None

    def why_empty(self) -> str:
        """Name the likely cause."""
        return (
            "has CSI_DATA rows, but none that is whole and as esp-csi or the ESP32 CSI Tool write "
            "them, with commas. If a spreadsheet saved it, use the original"
        )

    def feed(self, data: bytes, is_last: bool = False) -> list[Packet]:
        """Give the packets of the lines that `data` completes."""
        lines = (self._pending + data).replace(b"\r", b"\n").split(b"\n")
        self._pending = b"" if is_last else lines.pop()[-LONGEST_RECORD:]
        packets = []
        for line in lines:
            rows = len(_START.findall(line))  # a row that was cut runs into the next
            if rows:
                sound = [p for match in _ROW.finditer(line) if (p := self._packet(match))]
                self.lost += rows - len(sound)
                packets += sound
            elif b"local_timestamp" in line:
                self._read_header(line)
            elif line.strip():
                self.chatter += 1
        return packets

    def _read_header(self, line: bytes) -> None:
        names = [name.strip(b' "') for name in line.split(b",")]
        sender, clock, length, first_word, secondary = (
            next((names.index(name) for name in spellings if name in names[:-1]), None)
            for spellings in _HEADER_NAMES
        )
        if sender is not None and clock is not None and length is not None:
            self._columns[len(names)] = _Columns(sender, clock, length, first_word, secondary)

    def _packet(self, row: re.Match[bytes]) -> Packet | None:
        cells = row[1].split(b",")
        columns = self._columns.get(len(cells) + 1)
        if columns is None:
            return None
        try:
            sender = cells[columns.sender].decode("ascii").lower()
            tick, length = int(cells[columns.clock]), int(cells[columns.length])
            bad_start = columns.first_word is None or int(cells[columns.first_word]) != 0
            secondary = columns.secondary_channel
            is_ascending = None if secondary is None else int(cells[secondary]) != 0
        except ValueError:
            return None
        values = np.fromstring(row[2].replace(b",", b" "), np.int32, sep=" ")
        # The ESP32 CSI Tool may print fewer fields than the radio gave. Any other count means
        # that a value was dropped, which would shift all those after it.
        is_whole_fields = columns.first_word is None and len(values) % _LEGACY_FIELD == 0
        if len(values) % 2 or not (len(values) == length or is_whole_fields):
            return None
        layout, places = _tones(len(values) // 2, is_ascending, bad_start)
        csi = as_complex(values.reshape(-1, 2)[places, ::-1])
        return Packet(self._seconds(tick), sender, layout, csi[:, None, None])


@lru_cache(maxsize=64)
def _tones(
    count: int, is_ascending: bool | None, bad_start: bool
) -> tuple[Layout, NDArray[np.intp]]:
    """Give the layout of a row of `count` numbers, and where each of its tones lies in the row."""
    spacing = SUBCARRIER_SPACING
    if count == 52:  # esp-radar has picked the legacy field's tones already
        tones, is_used = np.array(tones_between(1, 26)), np.ones(count, bool)
    elif is_ascending is not None and count >= 64:
        tones = np.arange(-32, 32) if is_ascending else np.fft.ifftshift(np.arange(-32, 32))
        is_used = (np.abs(tones) <= 26) & (tones != 0)
    else:  # a C5 gives an odd count, from the carrier up and then from the bottom; a C6 ascends
        tones = np.arange(count) - count // 2
        tones = np.fft.ifftshift(tones) if count % 2 else tones
        is_used = tones != 0
        spacing /= 4 if count > 200 else 1  # 802.11ax
    is_used[:2] &= not bad_start
    places = np.flatnonzero(is_used)[np.argsort(tones[is_used])]
    return Layout("ESP32", tuple(tones[places].tolist()), spacing=spacing), places
