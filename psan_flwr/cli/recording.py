"""`psan record`, and what `psan listen` shares with it."""

import sys
import time
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from psan_flwr.data.manifest import FILE_NAME, tidy
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import SettingsError, StreamError
from psan_flwr.live.segmenter import Segment
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG, filtered
from psan_flwr.text import items

_GETTING_READY = 3.0  # seconds for a person to leave the keyboard and stand still

Captions = MutableSequence[tuple[float, float, str]]


def open_ear(
    source: str, sender: str | None, options: Namespace, seconds: float, began: float | None
) -> Stream:
    """Set up to hear a source as the flags say."""
    return Stream(
        StreamSource(source, options.follow, sender or None, options.baud), seconds, began
    )


def report_full() -> None:
    """Say that the limit on unlabelled captures is reached."""
    LOG.warning("No more is kept: the unlabelled captures have reached --max-size")


@contextmanager
def drawn_on_exit(ear: Stream, image: Path | None) -> Iterator[Captions]:
    """Collect the cuts with their captions, and in the end draw them over the signal."""
    if image is None:
        yield deque(maxlen=0)
        return
    import pandas as pd  # a small installation lacks these

    from psan_flwr.report import plots, signal_plots

    plots.format_of(image)
    cuts: Captions = []
    ear.segmenter.trace = []
    with suppress(KeyboardInterrupt):
        yield cuts
    if not ear.segmenter.trace:
        raise StreamError(f"{ear.source.name} was too short to draw.")
    activity = pd.DataFrame(ear.segmenter.trace, columns=["time", "level", "threshold"])
    plots.save(lambda: signal_plots.stream(activity, cuts), image)


def record(options: Namespace) -> None:
    """Cut a stream into captures, and add them to the manifest."""
    labels = [tidy(label) for label in items(options.labels or "")] * options.repetitions
    if len({label.casefold() for label in labels}) < len(set(labels)):
        raise SettingsError("--labels spells one label in two ways.")
    if not 0.5 <= options.seconds <= 60:
        raise SettingsError("--seconds must be from 0.5 to 60.")
    ear = open_ear(options.source, options.sender, options, options.seconds, _beginning(options))
    recorder = Recorder(options.data, options.receiver, options.room, options.max_size)
    for label in set(labels):
        recorder.check_spelling("label", label)

    kept = 0
    with suppress(KeyboardInterrupt), ear, drawn_on_exit(ear, options.plot) as cuts:
        for cut, label in _prompted(ear, labels) if labels else ((cut, "") for cut in ear):
            path = recorder.add(cut.capture, ear.clock_time(cut.capture_start), label)
            if path is None:
                report_full()
                break
            print(f"Kept {cut.start:.1f}-{cut.end:.1f} s as {path}", flush=True)
            cuts.append((cut.start, cut.end, Path(path).stem))
            kept += 1
    print(f"Added {kept} captures to {options.data / FILE_NAME}")
    if ear.is_over and kept < len(labels):
        raise StreamError(f"The stream ended before {', '.join(labels[kept:])}.")


def _beginning(options: Namespace) -> float | None:
    """Give the time at which a finished file began. A live source has our own clock."""
    ear = open_ear(options.source, options.sender, options, options.seconds, None)
    if not ear.source.is_finished:
        if options.start:
            LOG.warning("--start has no effect on a live source")
        return None
    if options.start:
        try:
            return datetime.fromisoformat(options.start).timestamp()
        except ValueError:
            raise SettingsError("--start takes a time such as 2026-03-01T14:05:09.") from None
    with ear, filtered(lambda _: False):  # its troubles are said in the second reading
        deque(ear, maxlen=0)
    LOG.warning("Times suppose that the file ended when it was last changed; --start sets them")
    return Path(options.source).expanduser().stat().st_mtime - ear.seconds_heard


def _prompted(ear: Stream, labels: list[str]) -> Iterator[tuple[Segment, str]]:
    """Ask for each gesture in turn, until the person is content with it."""
    cuts, place = iter(ear), 0
    has_person = sys.stdin.isatty() and not ear.source.is_finished
    while place < len(labels):
        asked = 0.0
        if has_person:  # whose reaching for the keyboard is a movement too
            print("Stand still...", flush=True)
            time.sleep(_GETTING_READY)
            asked = time.time()
        print(f"Now do: {labels[place]} ({place + 1} of {len(labels)})", flush=True)
        cut = next((cut for cut in cuts if ear.clock_time(cut.end) > asked), None)
        if cut is None:
            return
        doubt = ", which is long for a gesture" if cut.is_too_long else ""
        print(f"Caught {cut.end - cut.start:.1f} s of movement{doubt}.", flush=True)
        try:
            is_wanted_again = not ear.source.is_stdin and _wants_it_again()
        except KeyboardInterrupt:
            yield cut, labels[place]
            raise
        if not is_wanted_again:
            yield cut, labels[place]
            place += 1


def _wants_it_again() -> bool:
    print("Enter keeps it, and r does it again: ", end="", flush=True)
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        print()
    return answer.strip().lower().startswith("r")
