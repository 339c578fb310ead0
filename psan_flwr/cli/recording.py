"""`psan record`."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from psan_flwr.cli.command import argument, as_path, command, limited_count, positive_number
from psan_flwr.cli.streams import FULL, READING, RECORDING, SOURCE, drawn_on_exit, say
from psan_flwr.data.manifest_file import FILE_NAME, normalise_name
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import SettingsError, StreamError
from psan_flwr.live.link import LONGEST_PAUSE
from psan_flwr.live.segmenter import Segment, Segmenter
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import LOG, filtered
from psan_flwr.text import items

_GETTING_READY = 3.0  # seconds for a person to leave the keyboard and stand still

Labelled = Iterator[tuple[Segment, str]]


@command(
    SOURCE,
    argument("data", "the folder to record into", type=as_path, metavar="data_dir"),
    argument("--receiver", "the receiver's name", required=True, metavar="NAME"),
    argument("--labels", "prompt for these gestures, separated by commas"),
    argument(
        "--repetitions", "how often to prompt for each (default: 1)", type=limited_count, default=1
    ),
    argument(
        "--seconds", "the length of a capture (default: 3)", type=positive_number, default=3.0
    ),
    argument(
        "--start",
        "when a finished file began, in ISO 8601 (default: estimated from the file)",
        metavar="TIME",
    ),
    *RECORDING,
    *READING,
    example="psan record /dev/ttyUSB0 recordings --receiver hall --labels push,wave,other",
)
def record(options: Namespace) -> None:
    """Cut a stream into one capture for each movement, and add them to a manifest."""
    labels = [normalise_name(label) for label in items(options.labels or "")] * options.repetitions
    if len({label.casefold() for label in labels}) < len(set(labels)):
        raise SettingsError("--labels has two labels that differ only in case. Spell them alike.")
    if not 0.5 <= options.seconds <= 60:
        raise SettingsError("--seconds must be from 0.5 to 60.")
    source = StreamSource(options.source, options.follow, options.sender or None, options.baud)
    stream = Stream(source, _beginning(source, options.start))
    segmenter = Segmenter(options.seconds, stream.warnings)
    recorder = Recorder(
        options.data,
        options.receiver,
        options.room,
        options.max_size,
        options.session,
        options.keep_days,
    )
    for label in set(labels):
        recorder.check_name("label", label)
    kept = 0
    with suppress(KeyboardInterrupt), stream, drawn_on_exit(segmenter, options.plot) as captions:
        for segment, label in _labelled(stream, segmenter, labels):
            recorder.delete_old()
            path = recorder.add(segment.capture, stream.clock_time(segment.capture_start), label)
            if path is None:
                LOG.warning(FULL)
                break
            say(f"Kept {segment.start:.1f}-{segment.end:.1f} s as {path}")
            captions.append((segment.start, segment.end, Path(path).stem))
            kept += 1
    say(f"Added {kept} captures to {options.data / FILE_NAME}")


def _beginning(source: StreamSource, start: str | None) -> float | None:
    """Return the time at which a finished file began. A live source has our own clock."""
    if not source.is_finished:
        if start:
            LOG.warning("--start has no effect on a live source")
        return None
    if start:
        try:
            return datetime.fromisoformat(start).timestamp()
        except ValueError:
            raise SettingsError("--start takes a time such as 2026-03-01T14:05:09.") from None
    with Stream(source) as stream, filtered(lambda _: False):  # warnings come in the second pass
        while not stream.is_over:
            list(stream.step())
    LOG.warning(
        "The captures' times assume that the file ended when it was last modified. Use --start to "
        "set them"
    )
    return source.path.stat().st_mtime - stream.seconds_heard


def _labelled(stream: Stream, segmenter: Segmenter, labels: list[str]) -> Labelled:
    """Pair movements with labels. One movement too many or too few would shift all that follow."""
    is_asking = True

    def heard() -> Iterator[Segment]:
        while not stream.is_over and (is_asking or not stream.is_stopped):
            yield from stream.segments(segmenter)

    if not labels:
        yield from ((segment, "") for segment in heard())
        return
    source, began, since = stream.source, time.monotonic(), 0.0
    if source.follow and source.path.is_file():
        if earlier := stream.segments(segmenter):
            LOG.warning("Skipped: %d movements that were in the file before", len(earlier))
        since = stream.seconds_heard
    movements = (segment for segment in heard() if segment.start > since)
    pairs = _prompted(stream, movements, labels)
    if source.is_finished:
        try:
            found = list(pairs)
            _check_no_more(list(_whole(movements)), labels)
        except StreamError as error:
            raise StreamError(
                f"{error} Nothing is kept; record without --labels, and then use `psan label`."
            ) from None
        yield from found
        return
    yield from pairs
    # A pipe that runs ahead of the clock replays a recording, and may have more.
    if source.is_pipe and stream.seconds_heard > time.monotonic() - began + LONGEST_PAUSE:
        is_asking = False
        _check_no_more(list(_whole(movements)), labels)


def _whole(segments: Iterator[Segment], label: str = "") -> Iterator[Segment]:
    """Leave out the movements that can't be one whole gesture. `other` may last any time."""
    for segment in segments:
        if (flaw := segment.flaw) and (flaw, label.casefold()) != ("too long", "other"):
            span = f"{segment.start:.1f}-{segment.end:.1f} s"
            hint = " for a gesture; --seconds allows longer ones" if flaw == "too long" else ""
            LOG.warning("Skipped: the movement at %s, which was %s%s", span, flaw, hint)
        else:
            yield segment


def _check_no_more(surplus: list[Segment], labels: list[str]) -> None:
    if surplus:
        raise StreamError(
            f"The stream has {len(labels) + len(surplus)} movements for {len(labels)} labels, so "
            "the labels may be shifted."
        )


def _prompted(stream: Stream, movements: Iterator[Segment], labels: list[str]) -> Labelled:
    """Ask for each gesture in turn, until the person is content with it."""
    place, has_person = 0, sys.stdin.isatty() and not stream.source.is_finished
    while place < len(labels):
        asked = 0.0
        if has_person:  # whose reaching for the keyboard is a movement too
            say("Stand still...")
            time.sleep(_GETTING_READY)
            asked = time.time()
        say(f"Now do: {labels[place]} ({place + 1} of {len(labels)})")
        candidates = _whole(movements, labels[place])
        segment = next((each for each in candidates if stream.clock_time(each.end) > asked), None)
        if segment is None:
            raise StreamError(f"The stream ended before {', '.join(labels[place:])}.")
        say(f"Caught {segment.end - segment.start:.1f} s of movement.")
        try:
            is_wanted_again = not stream.source.is_stdin and _wants_it_again()
        except KeyboardInterrupt:
            yield segment, labels[place]
            raise
        if not is_wanted_again:
            yield segment, labels[place]
            place += 1


def _wants_it_again() -> bool:
    say("Enter keeps it, and r does it again: ", end="")
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        say("")
    return answer.strip().lower().startswith("r")
