"""What an Intel 5300 makes of a channel. The figures are matched to raw Widar3 captures."""

import numpy as np

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.csi.formats import intel
from psan_flwr.data.widar3_facts import PACKET_RATE

FREQUENCIES = intel.subcarrier_frequencies()
_STRONGEST_ANTENNA = 30.0  # mean magnitude after gain control, in 8-bit steps
_NOISE = 0.2  # in 8-bit steps, on each of the real and imaginary part; rounding adds 0.29
_DETECTION_DELAY, _TIMING_JITTER = 180e-9, 12e-9  # seconds
_LOST, _LATE = 0.05, 0.06  # shares of the packets
_GAIN_STEP_DB = 0.5


def packet_times(seconds: float, rng: np.random.Generator) -> Real:
    """Draw arrival times: some packets are lost, and some wait for a busy channel."""
    times = np.arange(0, seconds, 1 / PACKET_RATE)
    times += (rng.random(len(times)) < _LATE) * rng.uniform(0, 0.85 / PACKET_RATE, len(times))
    return times[rng.random(len(times)) > _LOST]


def antenna_offsets(rng: np.random.Generator) -> Complex:
    """Draw each antenna's gain and phase, which hold until the card is booted again."""
    return np.exp(rng.normal(0, 0.25, 3) + 2j * np.pi * rng.random(3)).astype(np.complex64)


def at_packets(channel: Complex, steps: Real, times: Real) -> Complex:
    """Interpolate `channel` (steps, subcarriers, antennas) from `steps` to `times`, in seconds."""
    position = np.interp(times, steps, np.arange(len(steps)))
    before = np.minimum(position.astype(int), len(steps) - 2)
    share = (position - before).astype(np.float32)[:, None, None]
    return np.ascontiguousarray(channel[before] + share * np.diff(channel, axis=0)[before])


def record(
    channel: Complex,
    times: Real,
    offsets: Complex,
    rng: np.random.Generator,
    clock: int | None = None,
) -> bytes:
    """Log `channel` (packets, subcarriers, antennas), seen at `times` seconds, as a .dat file.

    `clock` is the card's count of microseconds at time 0. By default it is drawn.
    """
    packets = len(times)
    delay = rng.normal(_DETECTION_DELAY, _TIMING_JITTER, (packets, 1))
    angle = (2 * np.pi * (rng.random((packets, 1)) - delay * FREQUENCIES)).astype(np.float32)
    roll_off = (1 - 0.25 * (FREQUENCIES / FREQUENCIES.max()) ** 6).astype(np.float32)
    csi = channel * offsets
    csi *= ((np.cos(angle) + np.complex64(1j) * np.sin(angle)) * roll_off)[:, :, None]

    level = np.abs(csi[:, ::3]).mean(axis=1).max(axis=1)
    wanted_db = 20 * np.log10(_STRONGEST_ANTENNA / level) + rng.normal(0, 0.2, packets)
    gain = 10 ** (np.round(wanted_db / _GAIN_STEP_DB) * _GAIN_STEP_DB / 20)
    csi *= gain.astype(np.float32)[:, None, None]
    csi += _NOISE * rng.standard_normal((*csi.shape[:2], 6), np.float32).view(np.complex64)
    start = int(rng.integers(2**32)) if clock is None else clock
    return intel.write(csi[..., None], start + times * 1e6)
