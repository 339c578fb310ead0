"""Packets as every radio's decoder gives them: in blocks, since one at a time is slow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Capture, Complex, Real

_CHANNEL_SPACING = 5e6  # Hz
_CHANNEL_ZERO_LOW, _CHANNEL_ZERO_HIGH = 2.407e9, 5e9  # Hz, in the 2.4 and the 5 GHz band


class Layout(NamedTuple):
    """What a packet's axes stand for. Packets of different layouts describe different channels."""

    radio: str
    tones: tuple[float, ...]
    """The subcarriers in ascending order, in units of `spacing` from the carrier."""
    antennas: tuple[int, ...] = (0,)
    spacing: float = SUBCARRIER_SPACING
    carrier: float = 0.0
    """Hz, or 0 if the radio doesn't log its channel."""
    largest: int = 0
    """The value at which the radio clips a strong signal, or 0 if its gain prevents that."""

    @property
    def frequencies(self) -> Real:
        """(subcarriers,) Hz from the carrier."""
        return np.array([tone * self.spacing for tone in self.tones])


class Block(NamedTuple):
    """Successive packets of one sender, layout and shape."""

    sender: str
    """The MAC address in lower case, or empty if the radio doesn't log it."""
    layout: Layout
    times: Real
    """(packets,) seconds on the radio's clock, with its wrapping undone."""
    csi: Complex
    """(packets, subcarriers, antennas, streams)"""
    rssi: Real
    """(packets,) dBm, or NaN."""

    @classmethod
    def of(cls, capture: Capture) -> "Block":
        """Return a capture's packets."""
        tones, antennas = tuple(capture.frequencies.tolist()), tuple(range(capture.csi.shape[2]))
        layout = Layout(capture.radio, tones, antennas, 1.0, capture.carrier or 0.0)
        return cls("", layout, capture.times, capture.csi, np.full(len(capture.times), np.nan))

    @property
    def time(self) -> float:
        """Of the first packet."""
        return float(self.times[0])

    @property
    def link(self) -> tuple[str, Layout]:
        """The same for packets that describe the same radio channel."""
        return self.sender, self.layout

    def part(self, packets: slice | NDArray[np.bool_]) -> "Block":
        """Keep some of the packets."""
        return Block(*self.link, self.times[packets], self.csi[packets], self.rssi[packets])

    def clipped(self) -> float:
        """Return the share of its values that are at the radio's limit."""
        if not self.layout.largest:
            return 0.0
        parts = np.array([self.csi.real, self.csi.imag])
        return float(np.mean(np.abs(parts + 0.5) == self.layout.largest + 0.5))


def tones_between(low: int, high: int, without: Sequence[int] = ()) -> tuple[int, ...]:
    """List the tones from `low` to `high` on both sides of the carrier, but for `without`."""
    return tuple(
        tone for tone in range(-high, high + 1) if abs(tone) >= low and abs(tone) not in without
    )


def carrier_of(channel: int) -> float:
    """Return a Wi-Fi channel's frequency in Hz, or 0 if there is no such channel."""
    if not 1 <= channel <= 196:
        return 0.0
    return (_CHANNEL_ZERO_LOW if channel <= 14 else _CHANNEL_ZERO_HIGH) + _CHANNEL_SPACING * channel


def channel_names(carriers: set[float]) -> str:
    """Write the numbers of the channels at these frequencies."""
    offsets = (
        c - (_CHANNEL_ZERO_LOW if c < _CHANNEL_ZERO_HIGH else _CHANNEL_ZERO_HIGH)
        for c in sorted(carriers)
    )
    return ", ".join(str(round(offset / _CHANNEL_SPACING)) for offset in offsets)
