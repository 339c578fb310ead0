"""Listening to bytes, and to chunks that come at given times."""

from pathlib import Path
from threading import Thread

from psan_flwr.live.segmenter import Segmenter
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream


def heard(model, data, **options):
    Path("stream").write_bytes(data)
    return list(model.listen("stream", **options))


def labels(events):
    return [event.label for event in events]


def segments(source, seconds=1.4, **options):
    with Stream(StreamSource(source, **options)) as stream:
        segmenter = Segmenter(seconds, stream.warnings)
        while not stream.is_over:
            yield from stream.segments(segmenter)


def spans(*arguments, **options):
    return [(round(s.start, 1), round(s.end, 1)) for s in segments(*arguments, **options)]


def later(action, *arguments):
    Thread(target=action, args=arguments, daemon=True).start()
