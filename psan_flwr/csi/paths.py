"""Estimates of the paths of eq. 1-3, by matching pursuit with SAGE refinement.

A card's absolute delay and its antennas' phase offsets are unknown, so delays and angles are
relative to the strongest static path. An angle is the phase step between neighbouring antennas,
in radians: pi sin(bearing) at half a wavelength apart.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.csi.cleaning import Channel

AMPLITUDE, DELAY, ANGLE, DOPPLER = range(4)  # the columns of a table of paths

_STATIC_PATHS, _SAGE_SWEEPS = 3, 3
_SEGMENTS, _PATHS_PER_SEGMENT = 4, 2  # a gesture's paths hold still for only a part of it
_MAX_SEGMENT_SAMPLES = 256
_DELAYS = np.arange(-100, 301, 5) * 1e-9
_ANY_DELAY = np.arange(-800, 800, 2.5) * 1e-9  # all that subcarriers 625 kHz apart can tell
_ANGLES = np.linspace(-np.pi, np.pi, 48, endpoint=False)


@dataclass(frozen=True)
class _Dictionary:
    """Every path on a grid of delays and angles, as two factors."""

    delays: Complex
    """(delays, subcarriers)"""
    angles: Complex
    """(angles, antennas)"""
    beam: Complex
    """(subcarriers, antennas) unit vectors of what cleaning removed from each path, or zeros."""

    def best_match(self, signal: Complex) -> tuple[Real, Complex]:
        """Return the path that explains most of `signal` (subcarriers, antennas), and its share."""
        hidden = (np.abs(self.beam.conj() @ self.angles.T) ** 2).sum(axis=0)
        energies = np.maximum(signal.size - hidden, 0.02 * signal.size)
        matches = self.delays.conj() @ signal @ self.angles.conj().T
        scores = (matches.real**2 + matches.imag**2) / energies
        delay, angle = np.unravel_index(scores.argmax(), scores.shape)
        gain = matches[delay, angle] / energies[angle]
        path = np.outer(self.delays[delay], self.angles[angle])
        path -= self.beam * (self.beam.conj() * path).sum(axis=1, keepdims=True)
        bearing = _ANGLES[angle] if signal.shape[1] > 1 else 0.0
        return np.array([abs(gain), _DELAYS[delay], bearing]), gain * path


@lru_cache(maxsize=8)
def _delay_factors(frequencies: tuple[float, ...]) -> tuple[Complex, Complex]:
    near, far = (np.exp(-2j * np.pi * np.outer(d, frequencies)) for d in (_DELAYS, _ANY_DELAY))
    return near.astype(np.complex64), far.astype(np.complex64)


def estimate_paths(channel: Channel, use_phase: bool) -> tuple[Real, Real]:
    """Return the static paths (3, 3) and the moving ones (8, 4), one to a row.

    The columns are amplitude (the static channel's RMS is 1), delay in seconds, angle in radians
    and, for moving paths, Doppler shift in Hz. Amplitudes alone give no angles.
    """
    antennas = channel.static.shape[1] if use_phase else 1
    static, motion = channel.static[:, :antennas, 0], channel.motion[:, :, :antennas, 0]
    delays, any_delay = _delay_factors(tuple(channel.frequencies))

    echoes = any_delay.conj() @ static
    strongest = (np.abs(echoes) ** 2).sum(axis=1).argmax()
    scale = max(np.sqrt(np.mean(np.abs(static) ** 2)), 1e-12)
    frame = np.outer(any_delay[strongest], np.exp(1j * np.angle(echoes[strongest]))).conj() / scale
    static, motion = static * frame, motion * frame

    angles = np.exp(-1j * np.outer(_ANGLES, np.arange(antennas))).astype(np.complex64)
    nothing = np.zeros_like(static)
    beam = static / np.maximum(np.linalg.norm(static, axis=1, keepdims=True), 1e-12)
    moving = _Dictionary(delays, angles, beam if antennas > 1 else nothing)
    segments = np.array_split(motion, _SEGMENTS)
    return (
        _static_paths(static, _Dictionary(delays, angles, nothing)),
        np.vstack([_moving_paths(segment, channel.rate, moving) for segment in segments]),
    )


def _static_paths(static: Complex, dictionary: _Dictionary) -> Real:
    """Find paths greedily, then estimate each again with the others taken out."""
    paths = np.zeros((_STATIC_PATHS, 3))
    shares = np.zeros((_STATIC_PATHS, *static.shape), np.complex64)
    for _ in range(1 + _SAGE_SWEEPS):
        for index in range(_STATIC_PATHS):
            others = shares.sum(axis=0) - shares[index]
            paths[index], shares[index] = dictionary.best_match(static - others)
    return paths[np.argsort(-paths[:, AMPLITUDE], kind="stable")]


def _moving_paths(segment: Complex, rate: float, dictionary: _Dictionary) -> Real:
    """Take the strongest Doppler shift, match its delay and angle, subtract it, and repeat."""
    surplus = max(0, len(segment) - _MAX_SEGMENT_SAMPLES) // 2
    segment = segment[surplus : len(segment) - surplus]
    tones = _tones(len(segment))
    shifts = np.fft.fftfreq(len(tones), 1 / rate)
    residual = (segment - segment.mean(axis=0)).reshape(len(segment), -1)
    spectrum = tones.conj() @ residual / len(segment)
    paths = []
    for _ in range(_PATHS_PER_SEGMENT):
        peak = (spectrum.real**2 + spectrum.imag**2).sum(axis=1).argmax()
        path, share = dictionary.best_match(spectrum[peak].reshape(segment.shape[1:]))
        spectrum -= np.outer(tones.conj() @ tones[peak] / len(segment), share)
        paths.append([*path, shifts[peak]])
    return np.array(paths)


@lru_cache(maxsize=64)
def _tones(samples: int) -> Complex:
    """Return (2 x samples, samples) tones, at half the spacing that the segment resolves."""
    cycles = np.outer(np.fft.fftfreq(2 * samples), np.arange(samples))
    return np.exp(2j * np.pi * cycles).astype(np.complex64)
