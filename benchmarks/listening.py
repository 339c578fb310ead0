"""Measure listening on real recordings, and print the table of docs/results.md.

    python benchmarks/listening.py FOLDER

FOLDER holds the real recordings (see CONTRIBUTING.md).
"""

import argparse
import csv
import logging
import subprocess
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from living import PSAN, Row, activities, activities_cost, taught

import psan_flwr as psan
from psan_flwr.app.settings import Settings
from psan_flwr.csi.formats import npz
from psan_flwr.csi.formats.intel import IntelDecoder
from psan_flwr.csi.movement import is_still
from psan_flwr.csi.timing import steady_times
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.recording import Recording
from psan_flwr.data.simulator.dataset import instances_in
from psan_flwr.data.simulator.stream import PASSER_BY, simulated_stream
from psan_flwr.data.splits import shuffled
from psan_flwr.live.motion import MotionDetector
from psan_flwr.live.segmenter import Segmenter
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import FLOWER_LOG, LOG


def joined(recordings: Sequence[Recording], path: Path) -> np.ndarray:
    """Write captures end to end as one stream, and return the times of the joins."""
    captures = [psan.read_capture(recording.origin) for recording in recordings]
    streams = min(capture.csi.shape[3] for capture in captures)
    times = [steady_times(capture.times) for capture in captures]
    joins = np.cumsum([0, *(own[-1] + 0.01 for own in times)])
    csi = np.concatenate([capture.csi[..., :streams] for capture in captures])
    all_times = np.concatenate([own + start for own, start in zip(times, joins, strict=False)])
    path.write_bytes(npz.write(psan.Capture(csi, all_times, captures[0].frequencies)))
    return joins


def five_people(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Teach each person's model 3 labels a class, and listen to that person's other captures."""
    total = found = extra = right = right_when_cut = unlabelled = 0
    for seed in seeds:
        for recordings in open_manifest(data / "five-people").receivers.values():
            mixed = shuffled(recordings, "listening", seed)
            labels = {recording.label for recording in mixed}
            shown = [
                r for name in sorted(labels) for r in [m for m in mixed if m.label == name][:3]
            ]
            played = [recording for recording in mixed if recording not in shown]
            model = taught(scratch, shown)
            joins = joined(played, scratch / "joined.npz")
            events: dict[int, list[psan.Event]] = {}
            for event in model.listen(scratch / "joined.npz"):
                place = int(np.searchsorted(joins, (event.start + event.end) / 2)) - 1
                events.setdefault(place, []).append(event)
            total, found = total + len(played), found + len(events)
            extra += sum(len(each) - 1 for each in events.values())
            longest = {p: max(each, key=lambda e: e.end - e.start) for p, each in events.items()}
            right += sum(event.label == played[place].label for place, event in longest.items())
            unlabelled += sum(event.label is None for event in longest.values())
            right_when_cut += sum(model.predict(r.origin).label == r.label for r in played)
    yield "five-people, joined: gestures found", f"{found / total:.1%} of {total}"
    yield "... extra events", f"{extra / total:.1%}"
    yield "... found, but given no label", f"{unlabelled / total:.1%}"
    yield (
        "... right labels, against `predict` on the cut captures",
        f"{right / right_when_cut:.2f} ({right / total:.1%} against {right_when_cut / total:.1%})",
    )


def moving_spans(data: Path) -> dict[str, list[tuple[float, float]]]:
    """Return when somebody moves in each uncut recording."""
    truth: dict[str, list[tuple[float, float]]] = {}
    with (data / "streams/events.csv").open() as file:
        for row in csv.DictReader(file):
            spans = truth.setdefault(row["path"], [])
            if row["label"] not in ("still", "seated"):
                spans.append((float(row["start"]), float(row["end"])))
    return truth


def motion(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Compare `psan motion` with the truth. Sitting before and after a walk counts as neither."""
    delays, when_moving, when_still, taken, heard = [], [], [], 0.0, 0.0
    for name, spans in moving_spans(data).items():
        began = time.process_time()
        with Stream(StreamSource(str(data / "streams" / name))) as stream:
            detector, changes = MotionDetector(hold=5.0), []
            while not stream.is_over:
                changes += [change.time for change in detector.hear(stream.step())]
        taken, heard = taken + time.process_time() - began, heard + stream.seconds_heard
        moments = np.arange(0, stream.seconds_heard, 0.05)
        is_on = np.searchsorted(changes, moments) % 2 == 1
        first = spans[0][0] if spans else np.inf
        when_still += [] if "chair" in name else list(is_on[moments < first])
        when_moving += [on for a, b in spans for on in is_on[(moments >= a) & (moments < b)]]
        if spans:
            delays.append(moments[is_on & (moments >= first)].min(initial=np.inf) - first)
    yield (
        "motion: from a movement's start to on",
        f"{np.median(delays):.2f} s; at most {max(delays):.2f} s",
    )
    yield (
        "... share of the moving time, and of the still time",
        f"{np.mean(when_moving):.1%}; {np.mean(when_still):.2%}",
    )
    yield "... share of one core, from a file", f"{taken / heard:.2%}"


def rooms(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Count movements in uncut recordings of still and busy rooms."""
    truth = moving_spans(data)
    false_events, hits, windows = 0, [], []
    for name, spans in truth.items():
        with Stream(StreamSource(str(data / "streams" / name))) as stream:
            segmenter, cuts = Segmenter(3.0, stream.warnings), []
            while not stream.is_over:
                cuts += stream.segments(segmenter)
        if spans:
            hits.append(any(c.start < end and c.end > start for c in cuts for start, end in spans))
            continue
        false_events += len(cuts)
        whole = psan.read_capture(data / "streams" / name)
        for first in range(0, len(whole.times) - 299, 300):
            part = slice(first, first + 300)
            windows.append(is_still(psan.Capture(whole.csi[part], whole.times[part])))
    yield "quiet and empty rooms, 6.5 minutes: events", str(false_events)
    yield (
        "... windows of 300 packets that `predict` calls still",
        f"{sum(windows)} of {len(windows)}",
    )
    yield "rooms with movement: recordings in which it is found", f"{sum(hits)} of {len(hits)}"


def other_movements(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Teach on half of the ESP32's clips, and listen to the other half."""
    (recordings,) = open_manifest(data / "esp32-gestures").receivers.values()
    for title, options in (("taught other movements", {"other": "no_gesture"}), ("not", {})):
        false, right = [], []
        for seed in seeds:
            mixed = shuffled(recordings, "listening", seed)
            shown = [r for r in mixed[::2] if options or r.label != "no_gesture"]
            model = taught(scratch, shown, **options)
            for recording in mixed[1::2]:
                labels = {event.label for event in model.listen(recording.origin)} - {None}
                if recording.label == "no_gesture":
                    false.append(bool(labels))
                else:
                    right.append(labels == {recording.label})
        yield (
            f"esp32-gestures, {title}: clips with no gesture that get a label",
            f"{np.mean(false):.1%}, with {np.mean(right):.1%} of the gestures right",
        )


def simulated(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Listen to simulated streams, whose true times are known, 20 packets at a time."""
    spec = Settings().data
    own = [p for p in instances_in(spec.simulation, spec.filters) if p.user == "1"]
    run = psan.run(method="psan-demo", targets=["room1-rx1"], output_dir=scratch / "run")
    model, delays, right, passers = run.models["room1-rx1"], [], [], []
    for seed in seeds:
        pieces = list(islice(simulated_stream(0, own, 1, seed), 20))
        blocks = IntelDecoder().feed(b"".join(piece.log for piece in pieces), True)
        (packets,), listener, heard = blocks, psan.Listener(model), []
        for first in range(0, len(packets.times), 20):
            part, began = slice(first, first + 20), time.perf_counter()
            events = listener.feed(
                packets.csi[part], packets.times[part], packets.layout.frequencies
            )
            heard += [(e, packets.times[part][-1] + time.perf_counter() - began) for e in events]
        for start, end, name in (piece.event for piece in pieces[:-1] if piece.event):
            near = [(e, when) for e, when in heard if e.start < end and e.end > start]
            if name == PASSER_BY:
                passers.append(any(event.label for event, _ in near))
            else:
                right.append([event.label for event, _ in near] == [name])
                delays += [when - end for _, when in near[-1:]]
    (when_cut,) = run.receivers.query("receiver == 'room1-rx1'")["accuracy"]
    yield (
        "simulated: gestures with one event and the right label",
        f"{np.mean(right):.1%}, by a model that is right on {when_cut:.1%} of cut captures",
    )
    yield "... passers-by that get a label", f"{sum(passers)} of {len(passers)}"
    yield (
        "... from a gesture's end to its event",
        f"{np.median(delays):.2f} s; 95% within {np.quantile(delays, 0.95):.2f} s",
    )


def cost(data: Path, scratch: Path, seeds: range) -> Iterator[Row]:
    """Pipe streams into the command: a minute at the radio's pace, and an hour at full speed."""
    keys = {"rooms": 1, "num_server_rounds": 20, "targets": "room1-rx1"}
    model = (
        psan.run(method="psan-demo", output_dir=scratch / "cost", **keys).folder
        / "models/room1-rx1.safetensors"
    )

    def listening(*flags: str) -> Iterator[tuple[float, psutil.Process]]:
        simulate = [PSAN, "simulate", "-", "--stream", "room1-rx1", *flags]
        with (
            subprocess.Popen(simulate, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as radio,
            psutil.Popen([PSAN, "listen", model, "-"], stdin=radio.stdout, stdout=-1) as listener,
        ):
            for line in listener.stdout:
                yield float(line.split(b"-")[0]), listener

    used = [(at, sum(p.cpu_times()[:2])) for at, p in listening("--play") if at < 55]
    share = (used[-1][1] - used[0][1]) / (used[-1][0] - used[0][0])
    yield "1,000 packets/s of Intel 5300, played: share of one core", f"{share:.1%}"
    sizes = [(at, p.memory_info().rss) for at, p in listening("--seconds", "3660") if at < 3620]
    minute, hour = next(size for at, size in sizes if at > 60), sizes[-1][1]
    yield "memory after an hour, against a minute", f"{hour / minute:.2f} ({hour / 1e6:.0f} MB)"


def main() -> None:
    """Print the table."""
    parts = {
        part.__name__: part
        for part in (
            activities,
            activities_cost,
            five_people,
            rooms,
            motion,
            other_movements,
            simulated,
            cost,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    for log in (LOG, FLOWER_LOG):
        log.setLevel(logging.ERROR)
    print("| Stream | Measured |\n|---|---|")
    with TemporaryDirectory() as scratch:
        seeds = range(options.seed, options.seed + options.seeds)
        for name in options.only:
            for row in parts[name](options.folder.absolute(), Path(scratch), seeds):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
