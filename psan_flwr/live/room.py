"""One event for a movement that several receivers of a room heard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from psan_flwr.live.events import Event
from psan_flwr.live.listener import Judge, Verdict
from psan_flwr.live.stream import Stream
from psan_flwr.model.room import pooled_by_name
from psan_flwr.text import find_name

_NEAR = 0.3  # seconds between two receivers' movements that still count as one
_UNSEEN = 0.3  # seconds of a stream's end in which a movement can't yet have been noticed


@dataclass(frozen=True)
class Heard:
    """One receiver's answer, with its start and end in seconds since 1970."""

    stream: Stream
    receiver: str
    verdict: Verdict
    start: float
    end: float

    @property
    def event(self) -> Event:
        """The receiver's own answer."""
        return self.verdict.event


class RoomListener:
    """Gathers its receivers' verdicts, and merges those that overlap in time."""

    def __init__(self, judges: Mapping[Stream, Judge]) -> None:
        self._judges = judges
        self._pending: list[Heard] = []
        self._last_end = -math.inf
        self._zero: float | None = None  # when the first stream began: the room's own clock

    def add(self, stream: Stream, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Take the verdicts of a receiver's last step. Return those too late for any event."""
        receiver, late = self._judges[stream].model.receiver, []
        for verdict in verdicts:
            event = verdict.event
            start, end = stream.clock_time(event.start), stream.clock_time(event.end)
            is_late = (start + end) / 2 < self._last_end  # the room has had its event for it
            if is_late or (event.label is None and start < self._last_end):
                late.append(verdict)
            else:
                self._pending.append(Heard(stream, receiver, verdict, start, end))
        return late

    def events(self) -> list[tuple[Event, list[Heard]]]:
        """Return the movements to which no receiver can add any more, with who heard each."""
        if len(self._judges) == 1:
            pending, self._pending = self._pending, []
            return [(heard.event, [heard]) for heard in pending]
        settled, events = min(map(self._settled, self._judges)), []
        self._pending.sort(key=lambda heard: heard.start)
        while self._pending:
            count, end = 0, self._pending[0].end
            while count < len(self._pending) and self._pending[count].start <= end + _NEAR:
                count, end = count + 1, max(end, self._pending[count].end)
            if end + _NEAR > settled:
                break
            if self._zero is None:
                self._zero = min(s.clock_time(0) for s in self._judges if s.link.is_found)
            group = self._pending[:count]
            events.append((replace(_merged(group, self._zero), time=group[0].event.time), group))
            self._pending, self._last_end = self._pending[count:], end
        return events

    def _settled(self, stream: Stream) -> float:
        """Return the time before which no further gesture of this stream's can have begun."""
        if stream.is_over or stream.is_stopped:
            return math.inf
        pending = self._judges[stream].segmenter.pending_since
        return stream.position - _UNSEEN if pending is None else stream.clock_time(pending)


def _merged(group: list[Heard], zero: float) -> Event:
    """Return the room's answer, which has a label only if at least half its receivers gave one."""
    start, end = round(group[0].start - zero, 2), round(max(h.end for h in group) - zero, 2)
    receivers = tuple(sorted({heard.receiver for heard in group}))
    labelling = {heard.stream for heard in group if heard.event.label is not None}
    if 2 * len(labelling) < len({heard.stream for heard in group}):
        surest = max(
            (h.event for h in group if h.event.reason), key=lambda event: event.probability
        )
        return Event(start, end, None, surest.probability, surest.reason, receivers)
    answers = [h.verdict.probabilities for h in group if h.event.reason in (None, "other")]
    classes = [name for name in answers[0] if all(find_name(name, each) for each in answers)]
    # What the receivers give to `other`, or to classes of their own, stays with no gesture.
    total = sum(p for each in answers for n, p in each.items() if find_name(n, classes))
    mass = total / len(answers)
    pooled = (
        {name: mass * p for name, p in pooled_by_name(answers, classes).items()} if classes else {}
    )
    label = max(pooled, key=pooled.__getitem__, default=None)
    if label is None or pooled[label] < 1 - mass:
        return Event(start, end, None, 1 - mass, "other", receivers)
    return Event(start, end, label, pooled[label], None, receivers)
