"""One event for a movement that several receivers of a room heard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from psan_flwr.live.events import Event
from psan_flwr.live.listener import Verdict
from psan_flwr.live.stream import Stream
from psan_flwr.model.room import pooled_by_name

_NEAR = 0.3  # seconds between two receivers' movements that still count as one
_UNSEEN = 0.3  # seconds of a stream's end in which a movement can't yet have been noticed


@dataclass(frozen=True)
class _Heard:
    """A verdict, and its start and end on the clock that all receivers share."""

    verdict: Verdict
    start: float
    end: float


class RoomListener:
    """Gathers its receivers' verdicts, and merges those that overlap in time."""

    def __init__(self, ears: Sequence[Stream]) -> None:
        self._ears = ears
        self._pending: list[_Heard] = []
        self._last_end = -math.inf

    def furthest_behind(self) -> Stream | None:
        """Give the ear to step next, or None once all streams are over."""
        going = [ear for ear in self._ears if not ear.is_over]
        return min(going, key=lambda ear: ear.position, default=None)

    def add(self, ear: Stream, verdict: Verdict) -> None:
        """Take one receiver's verdict."""
        start, end = ear.clock_time(verdict.event.start), ear.clock_time(verdict.event.end)
        if verdict.event.label is not None or start > self._last_end:  # or it has had its event
            self._pending.append(_Heard(verdict, start, end))

    def events(self) -> list[Event]:
        """Give the movements to which no receiver can add any more."""
        if len(self._ears) == 1:
            pending, self._pending = self._pending, []
            return [heard.verdict.event for heard in pending]
        settled, events = min(map(_settled, self._ears)), []
        self._pending.sort(key=lambda heard: heard.start)
        while self._pending:
            count, end = 0, self._pending[0].end
            while count < len(self._pending) and self._pending[count].start <= end + _NEAR:
                count, end = count + 1, max(end, self._pending[count].end)
            if end + _NEAR > settled:
                break
            events.append(_merged(self._pending[:count]))
            self._pending, self._last_end = self._pending[count:], end
        return events


def _settled(ear: Stream) -> float:
    """Give the time before which no further gesture of this ear's can have begun."""
    if ear.is_over or ear.is_stopped:
        return math.inf
    pending = ear.segmenter.pending_since
    return ear.position - _UNSEEN if pending is None else ear.clock_time(pending)


def _merged(group: list[_Heard]) -> Event:
    """Pool the receivers that took it for a gesture, if at least half did."""
    first = group[0].verdict.event
    end = round(first.start + max(heard.end for heard in group) - group[0].start, 2)
    answers = [h.verdict.probabilities for h in group if h.verdict.event.label is not None]
    if 2 * len(answers) < len(group):
        return Event(first.start, end, None, max(h.verdict.event.probability for h in group))
    classes = [name for name in answers[0] if all(name in answer for answer in answers)]
    pooled = pooled_by_name(answers, classes)
    label = max(pooled, key=pooled.__getitem__)
    return Event(first.start, end, label, pooled[label])
