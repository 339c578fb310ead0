"""Packets as every radio's decoder gives them, and the capture that a run of them makes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.capture import SUBCARRIER_SPACING, Capture, Complex, Real

_STRAYS = 0.05  # a smaller share of packets with another count of streams is set aside


class Layout(NamedTuple):
    """What a packet's axes stand for. Packets of different layouts describe different channels."""

    radio: str
    tones: tuple[float, ...]
    """The subcarriers in ascending order, in units of `spacing` from the carrier."""
    antennas: tuple[int, ...] = (0,)
    spacing: float = SUBCARRIER_SPACING

    @property
    def frequencies(self) -> Real:
        """(subcarriers,) Hz from the carrier."""
        return np.array([tone * self.spacing for tone in self.tones])


class Packet(NamedTuple):
    """One Wi-Fi packet's CSI."""

    time: float
    """Seconds on the radio's clock, with its wrapping undone."""
    sender: str
    """The MAC address in lower case, or empty if the radio doesn't log it."""
    layout: Layout
    csi: Complex
    """(subcarriers, antennas, streams)"""


def tones_between(low: int, high: int, without: Sequence[int] = ()) -> tuple[int, ...]:
    """List the tones from `low` to `high` on both sides of the carrier, but for `without`."""
    return tuple(
        tone for tone in range(-high, high + 1) if abs(tone) >= low and abs(tone) not in without
    )


def assemble(packets: Sequence[Packet], lost: int = 0) -> Capture:
    """Make a capture of the packets of the commonest sender and layout.

    A sender changes its count of streams with its rate, so the streams that all packets have are
    kept. Tones that are zero throughout hold no data, and are left out.
    """
    kinds = [(packet.sender, packet.layout) for packet in packets]
    commonest = Counter(kinds).most_common(1)[0][0]
    kept = [packet for packet, kind in zip(packets, kinds, strict=True) if kind == commonest]

    counts = Counter(packet.csi.shape[2] for packet in kept)
    streams, count = counts.most_common(1)[0]
    if count >= (1 - _STRAYS) * len(kept):
        csi = np.array([packet.csi for packet in kept if packet.csi.shape[2] == streams])
        times = [packet.time for packet in kept if packet.csi.shape[2] == streams]
    else:
        csi = np.array([packet.csi[:, :, : min(counts)] for packet in kept])
        times = [packet.time for packet in kept]

    layout = commonest[1]
    frequencies, has_data = layout.frequencies, np.asarray(csi.any(axis=0)).any(axis=(1, 2))
    if has_data.any() and not has_data.all():
        csi, frequencies = csi[:, has_data], frequencies[has_data]
    return Capture(
        csi,
        np.array(times) - times[0],
        frequencies,
        radio=layout.radio,
        lost=lost,
        set_aside=len(packets) - len(csi),
    )
