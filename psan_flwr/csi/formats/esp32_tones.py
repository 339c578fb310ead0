"""Which tones an ESP32's values belong to. A row doesn't say, and the chips differ.

Values come in pairs of an imaginary and a real part.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Complex
from psan_flwr.csi.formats.decoder import as_complex
from psan_flwr.csi.packets import Layout, tones_between

Values = NDArray[np.int32]
Order = Literal["ascending", "from the carrier", "twelve bits"]

PACKED, UNPACKED = 106, 52  # values in a C5's legacy row: as bytes, and as 12-bit numbers
_RADAR = 104  # values, when esp-radar has picked the legacy field's tones already
_WIDE = 234  # values in a C5's field of 40 MHz
_TWO_FIELDS = (228, 468)  # values in a C5's STBC row, whose first field is used
_FEWEST_HE = 400  # values: only 802.11ax has so many, and its tones lie four times as close
_FEW = 16  # distinct high bytes among 12-bit values


class Packing(NamedTuple):
    """How a row's values lie."""

    length: int
    order: Order
    """From the carrier means as an FFT's bins: up from it, and then up from the bottom."""
    is_legacy_first: bool
    """Whether it opens with a legacy field of 64 tones, as on all chips before the C5 and C6."""
    has_bad_start: bool
    half: int = 0
    """-1 or 1 if a frame of 20 MHz fills only the lower or the upper half of 40."""


def packing_of(values: Values, secondary_channel: int | None, has_bad_start: bool) -> Packing:
    """Work out one row's packing."""
    count = len(values)
    if secondary_channel is not None and count >= 128:
        order: Order = "ascending" if secondary_channel else "from the carrier"
        return Packing(count, order, True, has_bad_start)
    if count == PACKED and _is_twelve_bits(values):
        return Packing(count, "twelve bits", False, has_bad_start)
    if count == PACKED and values[PACKED // 2 - 1 : PACKED // 2 + 1].any():  # no carrier's gap
        return Packing(count, "from the carrier", False, has_bad_start)
    half = 0
    if count in (_WIDE, 2 * _WIDE):
        lower, upper = values[4 : _WIDE // 2 - 1].any(), values[_WIDE // 2 + 1 : _WIDE].any()
        half = int(upper) - int(lower)
    return Packing(count, "ascending", False, has_bad_start, half)


def unpack(values: Values, packing: Packing) -> tuple[Layout, Complex]:
    """Return the layout and the CSI (rows, tones) of `values` (rows, values)."""
    layout, places = _tones(packing)
    numbers = _twelve_bits(values) if packing.order == "twelve bits" else values
    return layout, as_complex(numbers.reshape(len(values), -1, 2)[:, places, ::-1])


def _twelve_bits(values: Values) -> Values:
    """Join pairs of bytes, the low one first, into signed numbers. The last two are spare."""
    low, high = values[..., 0 : PACKED - 2 : 2] & 0xFF, values[..., 1 : PACKED - 2 : 2] & 0x0F
    return ((low | high << 8) ^ 0x800) - 0x800


def _is_twelve_bits(values: Values) -> bool:
    """A weak row of 8-bit values has few high bytes too, but is smoother read as it is."""

    def roughness(numbers: Values) -> float:
        sizes = np.hypot(numbers[::2], numbers[1::2])
        sizes = sizes[sizes > 0]
        return float(np.abs(np.diff(sizes)).sum() / (sizes.sum() or 1))

    has_few = len(set(values[1::2].tolist())) <= _FEW
    return has_few and roughness(_twelve_bits(values)) < roughness(values)


@lru_cache(maxsize=64)
def _tones(packing: Packing) -> tuple[Layout, NDArray[np.intp]]:
    """Return a row's layout, and which of its pairs each tone is."""
    count = packing.length // 2 if packing.length in _TWO_FIELDS else packing.length
    has_twelve_bits = packing.order == "twelve bits" or count == UNPACKED
    if packing.is_legacy_first:
        tones = np.arange(-32, 32)
    elif has_twelve_bits:
        tones = np.arange(-25, 26, 2)
    elif count == _RADAR:
        tones = np.array(tones_between(1, 26))
    else:
        tones = np.arange(count // 2) - count // 4
    if packing.order == "from the carrier":
        tones = np.fft.ifftshift(tones)
    is_used = (tones != 0) & (tones * packing.half >= 0)
    if packing.is_legacy_first:
        is_used &= np.abs(tones) <= 26
    is_used[: 1 if has_twelve_bits else 2] &= not packing.has_bad_start
    places = np.flatnonzero(is_used)[np.argsort(tones[is_used])]
    is_he = count > _FEWEST_HE and not packing.is_legacy_first
    layout = Layout(
        "ESP32",
        tuple(tones[places].tolist()),
        spacing=SUBCARRIER_SPACING / (4 if is_he else 1),
        largest=2047 if has_twelve_bits else 127,
    )
    return layout, places
