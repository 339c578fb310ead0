"""From raw packets to an evenly sampled motion signal, free of the radio's own faults."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np
from scipy import sparse

from psan_flwr.csi.capture import Capture, Complex, Real
from psan_flwr.csi.timing import steady_times
from psan_flwr.errors import CaptureError

_MAX_SUBCARRIERS = 32  # neighbours are nearly equal indoors, so more add only cost
_MAX_VALUES = 2**25  # after resampling: 256 MB
_STATIC_PACKETS = 64
_QUARTER_TURNS = np.array([1, -1j, -1, 1j], np.complex64)


@dataclass(frozen=True)
class Channel:
    """A capture split into the two sums of eq. 1."""

    static: Complex
    """(subcarriers, antennas, streams): the static paths, up to one phase and one delay."""
    motion: Complex
    """(samples, subcarriers, antennas, streams): the moving paths relative to the static ones."""
    rate: float
    """Samples per second of `motion`."""
    frequencies: Real
    """(subcarriers,) Hz from the carrier."""


def clean(capture: Capture, rate: float, use_phase: bool) -> Channel:
    """Separate the static channel from the motion, and resample the motion to `rate` per second.

    With `use_phase`, each antenna is divided by the beam that points at the static paths. That
    cancels each packet's random phase, timing offset and gain and, unlike a conjugate product,
    keeps the sign of the Doppler shift. Without it only amplitudes are used, and the sign is lost.
    """
    stride = -(-capture.csi.shape[1] // _MAX_SUBCARRIERS)
    csi, frequencies = capture.csi[:, ::stride], capture.frequencies[::stride]
    peaks = np.abs(csi).reshape(len(csi), -1).max(axis=1)
    if not peaks.any():
        raise CaptureError("holds only zeros")
    heard = peaks > 0
    times = steady_times(capture.times[heard])
    if times[-1] * rate * csi[0].size > _MAX_VALUES:
        raise CaptureError("is too long for so many antennas; cut it into single gestures")
    csi = (csi if heard.all() else csi[heard]) * (1 / peaks[heard])[:, None, None, None]
    if use_phase:
        csi = undo_phase_jumps(csi)
        static = _static_channel(csi, frequencies)
        relative = _divide_by_static_beam(csi, static)
    else:
        amplitudes = np.abs(csi)
        relative = amplitudes / amplitudes.mean(axis=(1, 2, 3), keepdims=True)
        static = relative.mean(axis=0)
    motion = resample(relative.astype(np.complex64, copy=False), times, rate)
    motion -= motion.mean(axis=0)
    return Channel(static.astype(np.complex64), motion, rate, frequencies)


def undo_phase_jumps(csi: Complex) -> Complex:
    """Remove the quarter turns that an Intel 5300's antennas make between packets at 2.4 GHz.

    Fast motion also turns the phase, but by any angle. So an antenna is corrected only if its
    large steps gather at quarter turns. `csi` is (packets, subcarriers, antennas, streams).
    """
    change = csi[1:] * csi[:-1].conj()
    strongest = np.abs(csi[::8]).sum(axis=(0, 1, 3)).argmax()
    by_antenna = change.transpose(0, 2, 1, 3).reshape(len(change), csi.shape[2], -1)
    steps = np.angle(np.vecdot(by_antenna[:, strongest, None], by_antenna))
    turns = np.rint(steps / (np.pi / 2)).astype(int)
    jumped = turns != 0
    closeness = np.cos(4 * steps)  # 1 at a whole quarter turn, and 0 on average for any angle
    makes_quarter_turns = (closeness * jumped).sum(axis=0) > 0.5 * jumped.sum(axis=0)
    turns[:, ~makes_quarter_turns] = 0
    if not turns.any():
        return csi
    total = np.cumsum(np.vstack([np.zeros_like(turns[:1]), turns]), axis=0)
    corrected: Complex = csi * _QUARTER_TURNS[total % 4][:, None, :, None]
    return corrected


def _static_channel(csi: Complex, frequencies: Real) -> Complex:
    """Average some packets after matching the phase and timing of each to the first.

    The mean delay is then taken out: it is the card's, and would turn neighbouring subcarriers
    against each other.
    """
    packets = csi[:: max(1, len(csi) // _STATIC_PACKETS)]
    drift = np.einsum("tfas,fas->tf", packets, packets[0].conj())
    correction = _against_delay(drift[:, 1:] * drift[:, :-1].conj(), frequencies)
    correction *= np.exp(-1j * np.angle((drift * correction).sum(axis=1, keepdims=True)))
    static: Complex = np.einsum("tfas,tf->fas", packets, correction) / len(packets)
    steps = (static[1:] * static[:-1].conj()).sum(axis=(1, 2))
    return (static * _against_delay(steps[None], frequencies).T[..., None]).astype(np.complex64)


def _against_delay(steps: Complex, frequencies: Real) -> Complex:
    """Return factors (n, subcarriers) that undo the phase `steps` (n, subcarriers - 1)."""
    spacings = np.diff(frequencies)
    usual = median_low(spacings.tolist() or [0]) or 1.0
    turns = np.angle(steps[:, np.abs(spacings - usual) <= 0.1 * usual].sum(axis=1))
    factors: Complex = np.exp(-1j * np.outer(turns / usual, frequencies))
    return factors


def _divide_by_static_beam(csi: Complex, static: Complex) -> Complex:
    power = (np.abs(static) ** 2).sum(axis=1, keepdims=True)
    weights = static.conj() / np.maximum(power, 1e-12)
    beam = sum(csi[:, :, antenna] * weights[:, antenna] for antenna in range(csi.shape[2]))
    size = np.square(np.abs(beam))
    # The floor keeps exact zeros and deep fades from becoming spikes.
    floor = 0.1 * size.mean(axis=1, keepdims=True) + 1e-12
    gain, relative = np.conj(beam) * (1 / np.maximum(size, floor)), np.empty_like(csi)
    for antenna in range(csi.shape[2]):  # since NumPy is slow to broadcast along a short axis
        np.multiply(csi[:, :, antenna], gain, out=relative[:, :, antenna])
    return relative


def resample(values: Complex, times: Real, rate: float) -> Complex:
    """Resample `values` (packets, ...) from `times` in seconds to `rate` samples per second.

    Each sample is the mean of the linear interpolation over its own interval, so that surplus
    packets lower the noise instead of aliasing.
    """
    count = int(times[-1] * rate + 1e-3) + 1
    points = int(np.clip(round(len(times) / count), 1, 64))
    instants = (np.arange(count * points) - (points - 1) / 2) / (rate * points)
    position = np.interp(instants, times, np.arange(len(times)))
    before = np.minimum(position.astype(int), len(times) - 2)
    weights = np.stack([before + 1 - position, position - before], axis=1) / points
    columns = np.stack([before, before + 1], axis=1)
    matrix = sparse.csr_array(
        (weights.ravel().astype(np.float32), columns.ravel(), np.arange(count + 1) * 2 * points),
        shape=(count, len(times)),
    )
    parts = np.ascontiguousarray(values, np.complex64).reshape(len(times), -1).view(np.float32)
    resampled: Complex = (matrix @ parts).view(np.complex64)
    return resampled.reshape(count, *values.shape[1:])
