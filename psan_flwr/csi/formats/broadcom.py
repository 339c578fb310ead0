"""What Broadcom's chips put in a Nexmon datagram: their number formats, and which tones count."""

from functools import cache

import numpy as np

from psan_flwr.csi.capture import Complex
from psan_flwr.csi.formats.decoder import Bytes, Places, as_complex
from psan_flwr.csi.packets import tones_between

CHIPS = {
    0x0001: "4339",
    0x0003: "4358",
    0xDEAD: "4358",
    0x0065: "43455c0",
    0xA6DC: "43455c0",
    0x006A: "4366c0",
    0xE834: "4366c0",
}
_FLOAT_BITS = {"4358": (9, 5), "4366c0": (12, 6)}  # mantissa and exponent; the rest use int16
_CHANNEL = 64  # bins in 20 MHz
# Guards and pilots hold rubbish. At 20 MHz, legacy frames have nothing beyond tone 26.
_DATA_TONES = {
    64: tones_between(1, 26, without=(7, 21)),
    128: tones_between(2, 58, without=(11, 25, 53)),
    256: tones_between(2, 122, without=(11, 39, 75, 103)),
}
_STATUS_BINS = (0, 1, 2)  # which the firmware overwrites at 40 and 80 MHz
_EMPTY = 0.12  # of the strongest 20 MHz: a part of the band that is weaker holds only noise
_INTERFERENCE = 0.5  # of a frame's level: its guard tones, and other radios beside it, are weaker
_GUARD = 3  # bins at either edge of a frame that carry nothing


def decode_bins(chip: str, rows: Bytes) -> Complex:
    """Return the FFT's bins (datagrams, 64, 128 or 256) from `rows` of four bytes for each."""
    if chip not in _FLOAT_BITS:
        return as_complex(rows.view("<i2").reshape(len(rows), -1, 2))
    mantissa_bits, exponent_bits = _FLOAT_BITS[chip]
    words = rows.view("<u4").astype(np.int64)[..., None]
    half = 1 << exponent_bits - 1
    exponents = (words + half) % (2 * half) - half
    fields = words >> np.array([exponent_bits + mantissa_bits, exponent_bits])
    signs = 1 - 2 * (fields >> mantissa_bits - 1 & 1)
    sizes = np.ldexp(fields & (1 << mantissa_bits - 1) - 1, exponents)
    # As Nexmon's own reader does, scale the largest part to 11 bits and drop the fractions.
    _, top_bit = np.frexp(sizes.max(axis=(1, 2), keepdims=True))
    return as_complex(signs * np.floor(np.ldexp(sizes, 11 - top_bit)))


def filled_channels(bins: Complex) -> Places:
    """Return a bit mask of the 20 MHz channels that `bins` (packets, chains, bins) fill.

    A narrow frame that is heard on a wide channel fills only 20 or 40 MHz of it. The rest may hold
    interference, which its empty guard tones tell from a wide frame that has faded there.
    """
    sizes = np.fft.fftshift(np.abs(bins).sum(axis=1), axes=1)
    levels = np.median(sizes.reshape(len(bins), -1, _CHANNEL), axis=2)
    strongest = levels.max(axis=1, keepdims=True)
    is_strong = levels >= _INTERFERENCE * strongest
    starts = _CHANNEL * is_strong.argmax(axis=1)[:, None]
    ends = sizes.shape[1] - _CHANNEL * is_strong[:, ::-1].argmax(axis=1)[:, None]
    edges = [starts + 1 + np.arange(_GUARD), ends - 1 - np.arange(_GUARD)]
    guards = np.max([np.median(np.take_along_axis(sizes, e, 1), axis=1) for e in edges], axis=0)
    has_guards = guards[:, None] < _INTERFERENCE / 2 * strongest
    is_filled = np.where(has_guards, is_strong, levels >= _EMPTY * strongest)
    mask: Places = is_filled @ (1 << np.arange(levels.shape[1]))
    return mask


@cache
def filled_tones(width: int, mask: int) -> tuple[int, ...]:
    """Return the tones that hold data among `width` bins, with `mask` from `filled_channels`."""
    if width == _CHANNEL:
        return _DATA_TONES[width]
    filled = [place for place in range(width // _CHANNEL) if mask >> place & 1]
    channels = 1  # a frame fills an aligned block of 1, 2 or 4 channels
    while filled[0] // channels != filled[-1] // channels:
        channels *= 2
    lowest, width = filled[0] // channels * channels * _CHANNEL - width // 2, channels * _CHANNEL
    tones = (lowest + width // 2 + tone for tone in _DATA_TONES[width])
    return tuple(tone for tone in tones if tone not in _STATUS_BINS)
