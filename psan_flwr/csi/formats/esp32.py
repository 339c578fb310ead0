"""Rows of text from an ESP32: the ESP32 CSI Tool's, and those of Espressif's esp-csi and esp-radar.

A row has columns with commas, and then its values in brackets or in base64. The header is
optional, and the serial port's other output is skipped.
"""

import base64
import codecs
import csv
import re
from collections import deque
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
_ROWS_TO_TELL = 32  # the Tool's builds apart. One row of pairs can lack a negative value by chance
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
    tick: int
    rssi: float
    values: NDArray[np.int32]
    length: int
    first_word: int | None
    secondary_channel: int | None

    @property
    def may_be_amplitudes(self) -> bool:
        """Whether it is from the ESP32 CSI Tool, which can print one value per tone, and short."""
        count = len(self.values)
        return self.first_word is None and not count % (_LEGACY_FIELD // 2) and count < self.length


class Esp32Decoder(Decoder):
    """Decodes an ESP32's serial output, or a file of it."""

    radio = "ESP32"

    def __init__(self) -> None:
        super().__init__()
        self._pending = b""
        self._columns = dict(_KNOWN_COLUMNS)
        self._held: list[_Row] = []
        self._has_pairs = False
        self._signs: deque[bool] = deque(maxlen=_ROWS_TO_TELL)  # whether a value was negative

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
        """Return the packets of the rows that `data` completes, by a line's end or a new row."""
        text = (self._pending + data).replace(b"\r", b"\n")
        settled = len(text) if is_last else max(text.rfind(b"\n"), text.rfind(ROW_WORD + b","), 0)
        self._pending, rows = text[settled:][-LONGEST_RECORD:], []
        for line in text[:settled].split(b"\n"):
            line = _with_commas(line) if _SAVED_AGAIN.match(line) else line
            if begun := len(_START.findall(line)):  # a row that was cut runs into the next
                sound = [row for match in _ROW.finditer(line) if (row := self._row(match))]
                self.lost += begun - len(sound)
                rows += [packed for row in sound for packed in self._take(row)]
            elif b"local_timestamp" in line:
                self._read_header(line)
            elif not _EXPECTED.search(line):
                self.chatter += 1
        rows += self._release() if is_last else []
        return self._blocks(rows) if rows else []

    def _take(self, row: _Row) -> list[tuple[_Row, Packing]]:
        """Hold the first rows back until they show which build of the Tool printed them."""
        self._held.append(row)
        if row.may_be_amplitudes and not self._has_pairs:
            self._signs.append(row.values.min() < 0)
            self._has_pairs = sum(self._signs) > 1  # a single one may be damage
        is_open = not self._has_pairs and self._signs and len(self._held) < _ROWS_TO_TELL
        return [] if is_open and len(self._signs) < _ROWS_TO_TELL else self._release()

    def _release(self) -> list[tuple[_Row, Packing]]:
        held, self._held = self._held, []
        has_pairs = self._has_pairs or 2 * sum(self._signs) >= len(self._signs)
        packed = [each for row in held if (each := _packed(row, has_pairs))]
        self.lost += len(held) - len(packed)
        return packed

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
        strength = rssi if rssi and -128 <= rssi < 0 else np.nan
        return _Row(sender, channel or 0, tick, strength, values, length, first_word, secondary)

    def _blocks(self, packed: list[tuple[_Row, Packing]]) -> list[Block]:
        times = self._seconds(np.array([row.tick for row, _ in packed]))
        rssi = np.array([row.rssi for row, _ in packed], float)

        def decode(places: Places) -> Block:
            first, packing = packed[places[0]]
            values = np.array([packed[place][0].values for place in places])
            layout, csi = esp32_tones.unpack(values, packing)
            layout = layout._replace(carrier=carrier_of(first.channel))
            return Block(first.sender, layout, times[places], csi[..., None, None], rssi[places])

        return in_blocks([(row.sender, row.channel, packing) for row, packing in packed], decode)


def _packed(row: _Row, has_pairs: bool) -> tuple[_Row, Packing] | None:
    """Return a row with its values as pairs, and their order. A damaged row gives None."""
    values, length, has_bad_start = row.values, row.length, row.first_word != 0
    if row.may_be_amplitudes:
        is_phases = 2 * len(values) == length and np.abs(values).max() <= _LARGEST_PHASE
        if is_phases if has_pairs else values.min() < 0:
            return None
        if not has_pairs:
            values, has_bad_start = np.column_stack([0 * values, values]).ravel(), False
    # The ESP32 CSI Tool may print fewer fields than the radio gave, and csi_recv may unpack
    # 12-bit values. Any other count means that a value was dropped, which shifts the rest.
    is_whole_fields = row.first_word is None and len(values) % _LEGACY_FIELD == 0
    is_unpacked = (length, len(values)) == (esp32_tones.PACKED, esp32_tones.UNPACKED)
    if len(values) % 2 or not (len(values) == length or is_whole_fields or is_unpacked):
        return None
    packing = esp32_tones.packing_of(values, row.secondary_channel, has_bad_start)
    return row._replace(values=values), packing


def _with_commas(line: bytes) -> bytes:
    """Undo a spreadsheet's quotes, separators and decimal commas."""
    text = line.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    separator = next(character for character in text if character in ",;\t")
    cells = next(csv.reader([text[: LONGEST_RECORD // 2]], delimiter=separator))
    plain = [cell if cell.startswith("[") else cell.replace(",", ".") for cell in cells]
    return ",".join(plain).rstrip(",").encode("latin-1")
