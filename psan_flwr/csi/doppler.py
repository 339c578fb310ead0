"""Doppler spectrograms, the model's input, with the motion centred in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median_low

import numpy as np
from scipy.ndimage import gaussian_filter1d

from psan_flwr.csi import timing
from psan_flwr.csi.capture import Capture, Complex, Real
from psan_flwr.csi.cleaning import Channel, clean
from psan_flwr.errors import CaptureError

BINS, FRAMES = 32, 32

_MAX_RATE, _MAX_BAND = 200.0, 60.0  # a hand at 1.5 m/s shifts 5.8 GHz by up to 60 Hz
_MIN_SAMPLES, _MAX_SAMPLES = 16, 1024  # within one spectrogram
_MERGED = 3  # neighbouring subcarriers that are summed, since they see the same movement
_COMPONENTS = 6  # principal components kept: the rest is mostly noise
_SLOW_WINDOW, _FAST_WINDOW = 1.6, 0.4  # Gaussian sigmas, in frames, at no shift and at least
_WINDOW_CYCLES = 1.5  # in between, a window's sigma is this many cycles of its shift
_LINEAR_CYCLES = 5.0  # bins are even below this many cycles per spectrogram, and then widen
_NOISE_SHARE = 0.2  # of a capture's samples, the slowest of which show only noise
_PROFILE_BLUR = 3.0  # Hz: about half a step of a velocity profile's grid


@dataclass(frozen=True)
class FeatureSpec:
    """How captures become spectrograms. One federation has one."""

    rate: float
    """Samples per second after resampling."""
    seconds: float
    """The time that a spectrogram spans."""
    use_phase: bool
    max_shift: float = _MAX_BAND
    """Hz. The band ends here, or at half the rate."""
    is_signed: bool = True
    """Whether half the bins are for negative shifts. Without phase those mirror the others."""

    def __post_init__(self) -> None:
        if not (self.rate > 0 and _MIN_SAMPLES <= self.rate * self.seconds < _MAX_SAMPLES + 1):
            raise CaptureError(f"lasts {self.seconds:g} s at {self.rate:g} packets/s: too short")

    @classmethod
    def for_packets(cls, rate: float, seconds: float, use_phase: bool) -> "FeatureSpec":
        """Suit captures of `rate` packets per second that last about `seconds`."""
        return cls(min(rate, _MAX_RATE, _MAX_SAMPLES / seconds), seconds, use_phase)

    @classmethod
    def for_receivers(
        cls,
        radios: Sequence[timing.Radio],
        rate: float = 0,
        seconds: float = 0,
        signal: str = "auto",
    ) -> "FeatureSpec":
        """Follow the typical receiver in all that is not given.

        The figures are rounded, so that other seeds find their features in the cache.
        """
        rate = rate or float(f"{median_low(radio.rate for radio in radios):.2g}")
        half_octaves = math.ceil(2 * math.log2(median_low(r.seconds for r in radios)) - 0.25)
        seconds = seconds or min(max(round(2 ** (half_octaves / 2), 2), 0.01), 60)
        has_phase = median_low(radio.has_phase for radio in radios)
        return cls.for_packets(rate, seconds, has_phase if signal == "auto" else signal == "phase")

    @property
    def band(self) -> float:
        """The largest Doppler shift, in Hz."""
        return min(self.max_shift, self.rate / 2)

    @property
    def shifts(self) -> Real:
        """(BINS,) Hz. Bins are dense near zero, where most of a gesture's power lies."""
        knee = _LINEAR_CYCLES / self.seconds
        steps = np.linspace(-1, 1, BINS) if self.is_signed else np.arange(1, BINS + 1) / BINS
        shifts: Real = knee * np.sinh(steps * np.arcsinh(self.band / knee))
        return shifts

    @property
    def frame_times(self) -> Real:
        """(FRAMES,) seconds from the motion's centre."""
        return ((np.arange(FRAMES) + 0.5) / FRAMES - 0.5) * self.seconds


def clean_for(capture: Capture, spec: FeatureSpec) -> Channel:
    """Clean a capture as `spec` asks."""
    channel = clean(capture, spec.rate, spec.use_phase)
    if len(channel.motion) < _MIN_SAMPLES:
        raise CaptureError(f"lasts only {len(channel.motion) / spec.rate:.2f} s")
    return channel


def spectrogram(channel: Channel, spec: FeatureSpec) -> Real:
    """Return the power (BINS, FRAMES) over `spec.shifts` and `spec.frame_times`.

    A positive shift is a path that shortens. The power is relative to the static channel's, and
    so does not grow with the count of subcarriers and antennas.
    """
    components = _principal_components(channel.motion)
    filters = _filter_bank(spec)
    length = filters.shape[1]
    around_centre = np.arange(length) - length // 2 + _centre(components, spec)
    parts = components.take(around_centre, axis=0, mode="clip").view(np.float32)
    cosines, sines = (
        (filters @ parts).view(np.complex64).reshape(2, -1, FRAMES, parts.shape[1] // 2)
    )
    responses = cosines + 1j * sines
    if spec.is_signed:  # a negative shift's filter is the positive one's conjugate
        responses = np.concatenate([(cosines - 1j * sines)[::-1], responses])
    power: Real = np.vecdot(responses, responses).real.copy()
    power /= _MERGED * channel.motion[0].size
    return power


def spectrogram_of_profile(power: Real, shifts: Real, rate: float, spec: FeatureSpec) -> Real:
    """Return the same from `power` (velocities, frames) at `shifts` Hz, `rate` frames a second."""
    shifts = shifts if spec.is_signed else np.abs(shifts)
    blur = np.hypot(_PROFILE_BLUR, 0.7 * np.gradient(spec.shifts))
    binned = np.exp(-0.5 * ((spec.shifts[:, None] - shifts) / blur[:, None]) ** 2) @ power
    padded = np.pad(binned, ((0, 0), (1, 1)))
    times = (np.arange(padded.shape[1]) - (padded.shape[1] - 1) / 2) / rate
    return np.array([np.interp(spec.frame_times, times, row) for row in padded])


def _principal_components(motion: Complex) -> Complex:
    """Reduce (samples, subcarriers, ...) to (samples, components)."""
    merged = np.add.reduceat(motion, range(0, motion.shape[1], _MERGED), axis=1).reshape(
        len(motion), -1
    )
    _, directions = np.linalg.eigh(merged.conj().T @ merged)
    components: Complex = merged @ directions[:, -_COMPONENTS:]
    return components


def _centre(components: Complex, spec: FeatureSpec) -> int:
    """Return the sample at the centre of mass of the channel's speed of change."""
    sigma = _SLOW_WINDOW / 2 * spec.seconds / FRAMES * spec.rate
    changes = gaussian_filter1d(components.view(np.float32), sigma, axis=0, order=1)
    speed = np.sqrt(np.vecdot(changes, changes))
    speed **= 0.4  # so that one strong stroke does not outweigh the rest
    places = np.arange(len(speed))
    noise = np.interp(_NOISE_SHARE * places[-1], places, np.sort(speed))
    above_noise = np.maximum(speed - noise, 0) + 1e-20
    return round(float(places @ above_noise / above_noise.sum()))


@lru_cache(maxsize=4)
def _filter_bank(spec: FeatureSpec) -> Real:
    """Return Gaussian-windowed tones of the positive shifts, which ignore a constant.

    The shape is (2 x shifts x FRAMES, samples): first the real parts, and then the imaginary ones.
    """
    shifts = spec.shifts[spec.shifts > 0]
    length = int(1.25 * spec.seconds * spec.rate)
    times = (np.arange(length) - length / 2) / spec.rate
    frame = spec.seconds / FRAMES
    sigmas = 1 / np.hypot(1 / (_SLOW_WINDOW * frame), shifts / _WINDOW_CYCLES)
    sigmas = sigmas.clip(min=max(_FAST_WINDOW * frame, 1 / spec.rate))
    offsets = (times - spec.frame_times[:, None]) / sigmas[:, None, None]
    windows = np.exp(-0.5 * offsets**2) * (np.abs(offsets) < 5)  # subnormal tails are slow
    windows /= windows.sum(axis=-1, keepdims=True)
    filters = windows * np.exp(-2j * np.pi * shifts[:, None, None] * times)
    filters -= windows * filters.sum(axis=-1, keepdims=True)
    bank: Real = np.array([filters.real, filters.imag], np.float32).reshape(-1, length)
    return bank
