"""A room of receivers that record the same planted movements."""

from datetime import UTC, datetime

import numpy as np

from tests.support.captures import GESTURES, as_dat, planted, write_manifest

FIRST_START = 1_800_000_000


def write_room(folder, clock_error=0.0, pace=None, is_cyclic=False):
    """Five receivers, each of which misses a few of 42 movements.

    rx4 sees pushes and pulls mirrored, and its clock is ahead by `clock_error` seconds.
    """
    rng, rows = np.random.default_rng(0), []
    folder.mkdir()
    labels = list(GESTURES) * 14 if is_cyclic else rng.permutation(list(GESTURES) * 14)
    starts = FIRST_START + np.cumsum(rng.uniform(10, 70, 42) if pace is None else [pace] * 42)
    for number in range(5):
        offset = rng.uniform(-0.3, 0.3) + clock_error * (number == 4)
        for index, (label, start) in enumerate(zip(labels, starts, strict=True)):
            if (index + number) % 10:
                shifts = np.array(GESTURES[label]) * rng.uniform(0.9, 1.1)
                shifts *= -1 if number == 4 and label != "wave" else 1
                path = f"rx{number}-{label}-{index}.dat"
                (folder / path).write_bytes(as_dat(planted(shifts, [number, index])))
                time = datetime.fromtimestamp(start + offset, UTC).isoformat()
                rows.append([path, f"rx{number}", label, "hall", time])
    return write_manifest(folder, rows, ["room", "time"])
