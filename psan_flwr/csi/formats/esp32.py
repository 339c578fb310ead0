"""Rows of text from an ESP32: the ESP32 CSI Tool's, and those of Espressif's esp-csi and esp-radar.

A row has columns with commas, and then its values in brackets or in base64. The header is
optional, and the serial port's other output is passed over.
"""

import base64
import codecs
import csv
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.formats import esp32_tones
from psan_flwr.csi.formats.decoder import LONGEST_RECORD, Decoder, Places, in_blocks
from psan_flwr.csi.formats.esp32_tones import Packing
from psan_flwr.csi.packets import Block, carrier_of

ROW_WORD = b"CSI_DATA"
_START = re.compile(ROW_WORD + rb"[\"']? ?[,;\t]")
_ROW = re.compile(
    rb"(CSI_DATA,(?:(?!CSI_DATA)[^\[\]\"]){20,400}?),\"?"
    rb"(?:\[ {0,3}+((?:-?\d{1,5}(?:, {0,3}| {1,4}|(?=\]))){52,2048}+)\]"
    rb"|((?:[A-Za-z0-9+/]{4}){17,700}(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)(?=\"? *$|\"?CSI_DATA))"
)
# ESP-IDF's ordinary log lines, the gain that csi_recv may log for every packet, and headers.
_EXPECTED = re.compile(rb"\A(\x1b\[[\d;]*m|\s)*([IDV] \(\d+\)|\Z)|compensate_gain|type,")
# How a row or the header opens once a spreadsheet has saved it.
_SAVED_AGAIN = re.compile(rb'(?:\xef\xbb\xbf)?(?:"(?:CSI_DATA|type)"[,;\t]|(?:CSI_DATA|type)[;\t])')
_LARGEST_PHASE = 3  # radians, cut to a whole number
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
    channel: int | None
    rssi: int | None


# By the count of columns, with the CSI's. Espressif's logger writes the 25-column header even
# over 15-column rows, and esp-radar prints its header only once.
_KNOWN_COLUMNS = {
    26: _Columns(2, 18, 24, None, 17, 16, 3),
    25: _Columns(2, 18, 22, 23, 17, 16, 3),
    15: _Columns(2, 9, 12, 13, None, 8, 3),
    28: _Columns(5, 21, 25, 26, 20, 19, 6),
    30: _Columns(5, 21, 27, 28, 20, 19, 6),
}
_HEADER_NAMES = (
    (b"mac",),
    (b"local_timestamp",),
    (b"len",),
    (b"first_word", b"first_word_invalid"),
    (b"secondary_channel", b"channel_secondary"),
    (b"channel", b"channel_primary"),
    (b"rssi",),
)


class _Row(NamedTuple):
    sender: str
    channel: int
    packing: Packing
    tick: int
    rssi: float
    values: NDArray[np.int32]


class Esp32Decoder(Decoder):
    """Decodes an ESP32's serial output, or a file of it."""

    radio = "ESP32"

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
            "them. That tool's build for phases alone can't be used"
        )

    def feed(self, data: bytes, is_last: bool = False) -> list[Block]:
        """Give the packets of the rows that `data` completes, by a line's end or a new row."""
        text = (self._pending + data).replace(b"\r", b"\n")
        settled = len(text) if is_last else max(text.rfind(b"\n"), text.rfind(ROW_WORD + b","), 0)
        self._pending, rows = text[settled:][-LONGEST_RECORD:], []
        for line in text[:settled].split(b"\n"):
            line = _with_commas(line) if _SAVED_AGAIN.match(line) else line
            if begun := len(_START.findall(line)):  # a row that was cut runs into the next
                sound = [row for match in _ROW.finditer(line) if (row := self._row(match))]
                self.lost += begun - len(sound)
                rows += sound
            elif b"local_timestamp" in line:
                self._read_header(line)
            elif not _EXPECTED.search(line):
                self.chatter += 1
        return self._blocks(rows) if rows else []

    def _read_header(self, line: bytes) -> None:
        names = [name.strip(b' "') for name in line.split(b",")]
        sender, clock, length, *optional = (
            next((names.index(name) for name in spellings if name in names[:-1]), None)
            for spellings in _HEADER_NAMES
        )
        if sender is not None and clock is not None and length is not None:
            self._columns[len(names)] = _Columns(sender, clock, length, *optional)

    def _row(self, match: re.Match[bytes]) -> _Row | None:
        cells = match[1].split(b",")
        columns = self._columns.get(len(cells) + 1)
        if columns is None:
            return None
        try:
            sender = cells[columns.sender].decode("ascii").lower()
            tick, length = int(cells[columns.clock]) % 2**32, int(cells[columns.length])
            first_word, secondary, channel, rssi = (
                None if place is None else int(cells[place]) for place in columns[3:]
            )
        except ValueError:
            return None
        if match[2]:
            values = np.fromstring(match[2].replace(b",", b" "), np.int32, sep=" ")
        else:
            values = np.frombuffer(base64.b64decode(match[3]), np.int8).astype(np.int32)
        has_bad_start = first_word != 0
        if first_word is None and not len(values) % (_LEGACY_FIELD // 2) and len(values) < length:
            if values.min() >= 0:  # the ESP32 CSI Tool's build that prints each tone's amplitude
                values, has_bad_start = np.column_stack([0 * values, values]).ravel(), False
            elif 2 * len(values) == length and np.abs(values).max() <= _LARGEST_PHASE:
                return None
        # The ESP32 CSI Tool may print fewer fields than the radio gave, and csi_recv may unpack
        # 12-bit values. Any other count means that a value was dropped, which shifts the rest.
        is_whole_fields = first_word is None and len(values) % _LEGACY_FIELD == 0
        is_unpacked = (length, len(values)) == (esp32_tones.PACKED, esp32_tones.UNPACKED)
        if len(values) % 2 or not (len(values) == length or is_whole_fields or is_unpacked):
            return None
        packing = esp32_tones.packing_of(values, secondary, has_bad_start)
        strength = rssi if rssi and -128 <= rssi < 0 else np.nan
        return _Row(sender, channel or 0, packing, tick, strength, values)

    def _blocks(self, rows: list[_Row]) -> list[Block]:
        times = self._seconds(np.array([row.tick for row in rows]))
        rssi = np.array([row.rssi for row in rows], float)

        def decode(places: Places) -> Block:
            sender, channel, packing, *_ = rows[places[0]]
            values = np.array([rows[place].values for place in places])
            layout, csi = esp32_tones.unpack(values, packing)
            layout = layout._replace(carrier=carrier_of(channel))
            return Block(sender, layout, times[places], csi[..., None, None], rssi[places])

        return in_blocks([row[:3] for row in rows], decode)


def _with_commas(line: bytes) -> bytes:
    """Undo a spreadsheet's quotes, separators and decimal commas."""
    text = line.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    separator = next(character for character in text if character in ",;\t")
    cells = next(csv.reader([text[: LONGEST_RECORD // 2]], delimiter=separator))
    plain = [cell if cell.startswith("[") else cell.replace(",", ".") for cell in cells]
    return ",".join(plain).rstrip(",").encode("latin-1")
