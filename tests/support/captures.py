"""Captures with a planted truth. They share no physics with the product's simulator."""

import csv
import io

import numpy as np

from psan_flwr.csi.capture import Capture
from psan_flwr.csi.formats import intel

FREQUENCIES = intel.subcarrier_frequencies()
RECORD = 215  # bytes of an Intel record with three antennas and one stream
GESTURES = {"push": (12, -12), "pull": (-12, 12), "wave": (30, 5)}  # Hz in each half


def path(amplitude, delay, angle, antennas=3):
    """Return one path's (subcarriers, antennas) response."""
    over_antennas = np.exp(-1j * angle * np.arange(antennas))
    return amplitude * np.outer(np.exp(-2j * np.pi * delay * FREQUENCIES), over_antennas)


def planted(shifts=(12, -12), seed=0, antennas=3, rate=100, seconds=1.4, static=None, moving=None):
    """Make a capture of one moving path that takes each Doppler shift in turn."""
    rng = np.random.default_rng(seed)
    times = np.arange(round(rate * seconds)) / rate
    if static is None:
        static = path(1, 0, 0, antennas) + path(0.3, 80e-9, 1.0, antennas)
    if moving is None:
        moving = path(0.1, 50e-9, -2.0, antennas)
    doppler = np.array(shifts)[(times / seconds * len(shifts)).astype(int)]
    csi = static + moving * np.exp(2j * np.pi * np.cumsum(doppler) / rate)[:, None, None]
    csi += 0.003 * rng.standard_normal((*csi.shape, 2)) @ [1, 1j]
    # Each packet has a phase and a timing offset of its own.
    offsets = rng.random((len(times), 1)) + rng.normal(0, 1e-8, (len(times), 1)) * FREQUENCIES
    csi *= 40 * np.exp(2j * np.pi * offsets)[:, :, None]
    return Capture(csi, times, FREQUENCIES)


def planted_stream(names, pause=3.0, seed=0, **radio):
    """Make a stream with 1.4 s of each gesture, and a still `pause` before and after each."""
    still = [0] * round(pause / 0.1)
    shifts = [*still, *(s for name in names for s in [*np.repeat(GESTURES[name], 7), *still])]
    return planted(shifts, seed, seconds=0.1 * len(shifts), **radio)


def changed(capture, csi=None, times=None):
    csi, times = capture.csi if csi is None else csi, capture.times if times is None else times
    return Capture(csi, times, capture.frequencies)


def as_dat(capture, start=0):
    return intel.write(capture.csi, start + np.rint(capture.times * 1e6))


def as_npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def write_receiver(folder, name, number, repetitions=8, **radio):
    """Write a receiver's captures, and return its manifest rows. Odd ones see shifts halved."""
    (folder / name).mkdir(parents=True)
    rows = []
    for index, (label, shifts) in enumerate(GESTURES.items()):
        for repetition in range(repetitions):
            seed = [number, index, repetition]
            speed = np.random.default_rng(seed).uniform(0.85, 1.15) / (1 + number % 2)
            capture = planted(speed * np.array(shifts), seed, **radio)
            (folder / name / f"{label}-{repetition}.dat").write_bytes(as_dat(capture))
            rows.append([f"{name}/{label}-{repetition}.dat", name, label])
    return rows


def write_manifest(folder, rows, more=()):
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "receiver", "label", *more], *rows])
    return folder


def read_manifest(folder):
    with (folder / "manifest.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def write_manifest_folder(folder, receivers=6, **radio):
    rows = [row for n in range(receivers) for row in write_receiver(folder, f"rx{n}", n, **radio)]
    return write_manifest(folder, rows)
