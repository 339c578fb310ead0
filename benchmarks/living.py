"""What the listening benchmarks share, and their parts on activities."""

import csv
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import psan_flwr as psan
from psan_flwr.csi.packets import Block
from psan_flwr.csi.timing import steady_times
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.recording import Recording
from psan_flwr.live.activities import ActivityTracker
from psan_flwr.live.segmenter import Segment, Segmenter
from psan_flwr.log import WarnOnce

Row = tuple[str, str]
PSAN = Path(sys.executable).with_name("psan")


def write_manifest(folder: Path, rows: Sequence[tuple[object, str, str]]) -> Path:
    """List captures with their labels and receivers."""
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "receiver"), *rows])
    return folder


def taught(folder: Path, recordings: Sequence[Recording], **options: str) -> psan.Model:
    """Make a first model."""
    rows = [(each.origin, each.label, "r") for each in recordings]
    return psan.teach(None, write_manifest(folder, rows), **options)


def quiet_noise(captures: Sequence[psan.Capture]) -> float:
    """Return the relative change between packets in a typical capture's quietest 20."""
    quietest = []
    for capture in captures:
        amplitudes = np.abs(capture.csi[..., 0])
        changes = np.abs(np.diff(amplitudes / amplitudes.mean(axis=1, keepdims=True), axis=0))
        stretches = changes.mean(axis=(1, 2))[: len(changes) // 20 * 20].reshape(-1, 20)
        quietest.append(np.median(stretches, axis=1).min())
    return float(np.median(quietest))


def played(capture: psan.Capture, seconds: float, noise: float) -> list[Segment]:
    """Cut a capture as a stream, with made-up stillness around it: its ends, under `noise`."""
    times, rng = steady_times(capture.times), np.random.default_rng(0)
    step = times[-1] / len(times)
    still = step * np.arange(1, (2 + seconds / 2) / step)
    before, after = (
        capture.csi[end] * (1 + noise * rng.standard_normal((len(still), *capture.csi.shape[1:])))
        for end in (0, -1)
    )
    csi, times = (
        np.concatenate([before, capture.csi, after]),
        np.r_[-still[::-1], times, times[-1] + still],
    )
    stream = psan.Capture(csi, times, capture.frequencies, radio=capture.radio)
    segmenter = Segmenter(seconds, WarnOnce())
    return segmenter.add(Block.of(stream)) + segmenter.flush()


def chair_model(data: Path, scratch: Path) -> psan.Model:
    """Teach the sessions of esp32-chairs that the uncut walks are not from."""
    (recordings,) = open_manifest(data / "esp32-chairs").receivers.values()
    return taught(scratch, [r for r in recordings if r.session != "min00"])


def activities(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Follow the uncut walks and the empty rooms, 10 packets at a time."""
    model, truth = chair_model(data, scratch), pd.read_csv(data / "streams/events.csv")
    right, delays, in_empty = [], [], 0
    for name, spans in truth[truth["path"].str.match("chair|empty|quiet")].groupby("path"):
        packets = Block.of(psan.read_capture(data / "streams" / name))
        tracker, changes = ActivityTracker(model), [(-1.0, None)]
        for first in range(0, len(packets.times), 10):
            block = packets.part(slice(first, first + 10))
            changes += (told := list(tracker.hear(block)))
            delays += [block.times[-1] - change.time for change in told]
        began, names = zip(*changes, *tracker.end(), strict=True)
        if "chair" not in name:
            in_empty += any(names) or any(e.label for e in model.listen(data / "streams" / name))
            continue
        for span in spans.itertuples():
            places = np.searchsorted(began, np.arange(span.start, span.end, 0.05), "right") - 1
            right += [names[place] == span.label.replace("_", "-") for place in places]
    yield "chair-walk: time with the right activity", f"{np.mean(right):.1%}"
    yield "... told after it began, at most", f"{max(delays):.2f} s"
    yield "quiet and empty rooms with an activity or a label", str(in_empty)


def activities_cost(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Play the walks as an ESP32's rows, at 100 a second, into the command."""
    chair_model(data, scratch).save(scratch / "model")
    walks = (psan.read_capture(path).csi for path in sorted(data.glob("streams/chair-walk/*")))
    amplitudes = np.abs(np.concatenate(list(walks))[:4000, :52, 0, 0])
    tones = np.zeros((len(amplitudes), 64, 2), int)
    tones[:, np.r_[38:64, 1:27][: amplitudes.shape[1]], 1] = 100 * amplitudes / amplitudes.max()
    row = "CSI_DATA,0,02:00:00:00:00:01,-40,11,0,0,0,0,0,0,0,0,0,-92,0,11,0,{},0,60,0,128,0,{}\n"
    command = [PSAN, "listen", scratch / "model", "-", "--activities", "--motion"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as listener:
        used = []
        for number, values in enumerate(tones):
            listener.stdin.write(row.format(10_000 * number, values.ravel().tolist()).encode())
            listener.stdin.flush()
            time.sleep(0.01)
            used.append(sum(listener.cpu_times()[:2]))
    share = (used[-1] - used[-3001]) / 30
    yield "100 packets/s, with activities and motion: share of one core", f"{share:.1%}"
