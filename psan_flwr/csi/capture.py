"""A capture as every reader returns it, and the limits on its size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]

SUBCARRIER_SPACING = 312_500.0  # Hz, in 802.11a/g/n/ac

# A Widar3 capture is 0.3 MB, 1,500 packets and 1.5 s.
MAX_BYTES = 64 * 2**20
MAX_PACKETS = 100_000
MAX_SECONDS = 600


class CaptureError(ValueError):
    """A capture can't be used. The message gives the cause, and the caller names the file."""


@dataclass(frozen=True)
class Capture:
    """Channel state information (CSI) of one performance at one receiver."""

    radio: str
    csi: Complex
    """(packets, subcarriers, antennas, streams): the packets of the commonest layout."""
    times: Real
    """(packets,) seconds, as logged apart from the clock's wrapping."""
    frequencies: Real
    """(subcarriers,) Hz from the carrier."""
    records: int
    """Sound CSI records in the file, whatever their layout."""
    lost: int = 0
    """Damaged records, estimated from the bytes that they span."""


def check_packet_count(count: int) -> None:
    """Refuse a capture that is too long, before any memory is spent on decoding it."""
    if count > MAX_PACKETS:
        raise CaptureError(f"has more than {MAX_PACKETS:,} packets; cut it into single gestures")
