"""A taught ESP32 sensor, and a radio that performs movements for it on demand."""

import os
from pathlib import Path

import numpy as np

from psan_flwr import teach
from tests.support import logs
from tests.support.captures import planted, write_manifest

SHIFTS = {"push": (12, -12), "wave": (22, 4), "other": (3, 3), "": (0, 0)}


def rows_of(name, seed, first=0, still=18, speed=1.0):
    shifts = [*[0] * still, *speed * np.repeat(SHIFTS[name], 7), *[0] * still]
    bins = logs.bins_of(planted(shifts, seed, seconds=0.1 * len(shifts)))
    return [logs.esp32_row(b, 10_000 * n, 25, channel=6) for n, b in enumerate(bins, first)]


def taught_at_hall():
    """Write `hall.safetensors`, from captures in the folder `tuning`."""
    (folder := Path("lesson")).mkdir()
    rows = []
    for seed, name in enumerate(["push", "wave"] * 6):
        speed = 0.9 + 0.02 * seed
        (folder / f"{seed}.csv").write_bytes(b"".join(rows_of(name, seed, still=8, speed=speed)))
        rows.append([f"{seed}.csv", "hall", name])
    teach(None, write_manifest(folder, rows)).save("hall.safetensors")


class Radio:
    """Writes to a port or a pipe, on a clock that runs on from movement to movement."""

    def __init__(self, descriptor):
        self._descriptor, self._sent = descriptor, 0

    def perform(self, *names, speed=1.0):
        for name in names:
            rows = rows_of(name, 99, self._sent, speed=speed)
            self._sent += len(rows)
            with os.fdopen(self._descriptor, "wb", closefd=False) as line:
                line.write(b"".join(rows))
