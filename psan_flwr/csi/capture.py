"""A capture: one movement at one receiver, as arrays, whatever radio or file it came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from psan_flwr.errors import CaptureError

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]

SUBCARRIER_SPACING = 312_500.0  # Hz, in 802.11a/g/n/ac
UNKNOWN_RADIO = "NumPy archive"

# A Widar3 capture is 0.3 MB, 1,500 packets and 1.5 s.
MAX_BYTES = 64 * 2**20
MAX_PACKETS = 100_000
MAX_SECONDS = 600
_MAX_ANTENNAS, _MAX_STREAMS = 16, 8
_SMALLEST, _LARGEST = 1e-30, 1e30  # of a packet's peak: single precision can divide by these
_LONGEST_STEP = 0.24  # seconds between most packets: no movement shows at a lower rate
_MOST_NEGATIVE = 0.1  # of the amplitudes: smoothing can take a few below zero
_REORDERED = 16  # packets: a step back in time that is no longer is not a new start of the clock


class Capture:
    """Channel state information (CSI) of one movement at one receiver.

    Parameters
    ----------
    csi : array (packets, subcarriers[, antennas[, streams]])
        Complex, or real amplitudes.
    timestamps : array (packets,)
        Seconds, from any origin.
    frequencies : array (subcarriers,), optional
        Hz from the carrier. By default they are spread evenly over a 20 MHz channel.
    radio : str
        What recorded it. A model warns of captures from another radio than its own.
    carrier : float, optional
        The carrier's frequency in Hz, which bounds the Doppler shift of a moving body.

    Attributes
    ----------
    csi : complex array (packets, subcarriers, antennas, streams)
        The usable packets, with the subcarriers in ascending order.
    timestamps, frequencies : arrays (packets,) and (subcarriers,)
        Of those. `times` is short for `timestamps`.
    lost : int
        Packets that were damaged, or whose values were not finite.
    set_aside : int
        Sound packets of another sender or layout, or that repeat an earlier time.
    doubts : tuple of str
        Other problems with its file.
    sender : str
        The MAC address that its packets came from, if the radio logs that.
    """

    def __init__(
        self,
        csi: ArrayLike,
        timestamps: ArrayLike,
        frequencies: ArrayLike | None = None,
        *,
        radio: str = UNKNOWN_RADIO,
        carrier: float | None = None,
        lost: int = 0,
        set_aside: int = 0,
        doubts: Sequence[str] = (),
        sender: str = "",
    ) -> None:
        values = _four_axes(np.asarray(csi))
        packets, subcarriers = values.shape[:2]
        times = _numbers("timestamps", timestamps, packets)
        if frequencies is None:
            frequencies = np.linspace(-28, 28, subcarriers) * SUBCARRIER_SPACING
        hertz = _numbers("frequencies", frequencies, subcarriers)
        if not (np.abs(hertz) < 1e11).all():
            raise CaptureError("has 'frequencies' that are not finite numbers of Hz")
        if (np.diff(hertz) < 0).any():
            order = np.argsort(hertz)
            values, hertz = values.take(order, axis=1), hertz[order]

        sound = np.flatnonzero(_is_in_range(values) & (np.abs(times) < 1e20))
        if not len(sound):
            raise CaptureError("has no packet whose values are all finite, from 1e-30 to 1e30")
        kept = sound[_is_fresh(times[sound])]

        self.csi: Complex = np.ascontiguousarray(
            values if len(kept) == packets else values[kept], np.complex64
        )
        self.times: Real = times[kept]
        if radio == UNKNOWN_RADIO:
            _check_seconds(self.times)
        self.frequencies: Real = hertz
        self.radio = radio
        self.carrier = carrier
        self.sender = sender
        self.doubts = tuple(doubts)
        self.lost = lost + packets - len(sound)
        self.set_aside = set_aside + len(sound) - len(kept)

    @property
    def timestamps(self) -> Real:
        """The usable packets' times in seconds."""
        return self.times

    @property
    def has_phase(self) -> bool:
        """Whether there is a phase between antennas, unlike in amplitudes cast to complex."""
        some = self.csi[:: len(self.csi) // 16 + 1]
        between = some[:, :, 1:] * some[:, :, :1].conj()
        return bool((np.abs(between.imag) > 1e-5 * np.abs(between.real)).any())

    def __repr__(self) -> str:
        return f"Capture({self.radio}, csi of shape {self.csi.shape})"


def check_packet_count(count: int) -> None:
    """Refuse a capture that is too long, before more memory is spent on it."""
    if count > MAX_PACKETS:
        raise CaptureError(f"has more than {MAX_PACKETS:,} packets; cut it into single gestures")


def _check_seconds(times: Real) -> None:
    step = float(np.median(np.diff(times))) if len(times) > _REORDERED else 0.0
    if step > _LONGEST_STEP:
        unit = "milliseconds" if step < 250 else "microseconds" if step < 250e3 else "nanoseconds"
        raise CaptureError(
            f"has packets {step:g} apart, as if its times were in {unit}; give the timestamps in "
            "seconds"
        )


def _four_axes(csi: NDArray[Any]) -> Complex:
    if csi.dtype.kind not in "fiuc" or not 2 <= csi.ndim <= 4 or csi.size == 0:
        raise CaptureError(
            f"has a 'csi' of type {csi.dtype} and shape {csi.shape}; it must be complex, or "
            "amplitudes, and of shape (packets, subcarriers[, antennas[, streams]])"
        )
    if csi.dtype.kind != "c" and (share := float(np.mean(csi < 0))):
        if share > _MOST_NEGATIVE or -np.nanmin(csi) > np.nanmax(csi):
            raise CaptureError(
                f"has amplitudes of which {share:.0%} are below 0, down to {np.nanmin(csi):g}; "
                "CSI must be complex, or amplitudes on a linear scale with no phases among them"
            )
        csi = csi.clip(min=0)
    csi = csi.reshape(csi.shape + (1,) * (4 - csi.ndim))
    check_packet_count(len(csi))
    antennas, streams = np.shape(csi)[-2:]
    if antennas > _MAX_ANTENNAS or streams > _MAX_STREAMS:
        raise CaptureError(
            f"has {antennas} antennas and {streams} streams, and the limits are "
            f"{_MAX_ANTENNAS} and {_MAX_STREAMS}; order the axes of 'csi' as packets, "
            "subcarriers, antennas, streams"
        )
    return csi


def _is_in_range(csi: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the packets whose largest real or imaginary part is 0 or in range."""
    rows = np.ascontiguousarray(csi).reshape(len(csi), -1)
    parts = rows.view(rows.real.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if parts.dtype.kind == "f":  # energies are quicker than peaks, and settle most captures
            energies = np.vecdot(parts, parts).astype(float)
            if _SMALLEST < energies.min() <= energies.max() < _LARGEST:
                return np.ones(len(csi), bool)
        peaks = np.abs(parts).max(axis=1).astype(float)
    mask: NDArray[np.bool_] = (peaks == 0) | ((peaks > _SMALLEST) & (peaks < _LARGEST))
    return mask


def _numbers(name: str, values: ArrayLike, count: int) -> Real:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or array.shape != (count,):
        raise CaptureError(f"has '{name}' of shape {array.shape}; it must be {count} numbers")
    return array.astype(float)


def _is_fresh(times: Real) -> NDArray[np.bool_]:
    """Return a mask of the packets with a new time. An aggregated frame repeats its time."""
    steps = np.diff(times)
    if (steps > 0).all() or np.mean(steps > 0) < 0.02:  # cleaning names a clock that stands still
        return np.ones(len(times), bool)
    before = np.concatenate([np.full(_REORDERED, -np.inf), times[:-1]])
    behind = sliding_window_view(before, _REORDERED).max(axis=1) - times
    fresh: NDArray[np.bool_] = (behind < 0) | (behind > _REORDERED * np.median(steps[steps > 0]))
    return fresh
