"""Selecting one sender's packets from a stream, and putting them on a monotonic clock."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from psan_flwr.csi.packets import Block, Layout, channel_names
from psan_flwr.errors import CaptureError
from psan_flwr.log import WarnOnce

LONGEST_PAUSE = 2.0  # seconds between packets that still belong together
_REORDERED = 0.05  # seconds: a step back that is no longer is not a new start of the clock
_STOOD_STILL = 200  # packets
_SURVEY_SECONDS, _SURVEY_PACKETS = 0.5, 16  # of other links' packets, before one is chosen
_GOOD_RATE = 50.0  # packets per second: such a link is kept, however busy another is
_BETTER = 2  # times as many packets, for which a slower link is left


class Clock:
    """Counts seconds from the first packet, through restarts and damaged times."""

    def __init__(self, warnings: WarnOnce) -> None:
        self._warnings = warnings
        self._last: float | None = None
        self._origin = 0.0
        self._suspect: float | None = None
        self._repeats = 0
        self.leaps = 0
        self.resumed = 0.0
        """When the first packet after the last leap came."""

    def seconds(self, raw: float) -> float:
        """Return a packet's time, or NaN if it has none of its own."""
        if self._last is None:
            self._origin = raw
        elif -_REORDERED <= raw - self._last <= 0:  # as the rows of one aggregated frame do
            self._repeats += 1
            if self._repeats > _STOOD_STILL:
                self._warnings.warn("the radio's clock stands still, so its packets are useless")
            return math.nan
        elif not 0 < raw - self._last <= LONGEST_PAUSE:
            # One odd time is damage. It is a leap only if the next packet follows it.
            suspect, self._suspect = self._suspect, raw
            if suspect is None or not 0 < raw - suspect <= 10 * LONGEST_PAUSE:
                return math.nan
            if raw < self._last:
                self._warnings.warn(
                    f"the radio's clock restarted at {self._last - self._origin:.1f} s"
                )
                self._origin += suspect - self._last
            else:
                pause = f"no packets for {suspect - self._last:.0f} s, or the radio's clock leapt"
                self._warnings.warn(pause, "stopped")
            self.leaps, self.resumed = self.leaps + 1, raw - self._origin
        self._last, self._suspect, self._repeats = raw, None, 0
        return raw - self._origin


class Link:
    """Keeps one sender's packets of one layout, since others describe another channel.

    It takes the commonest at the start, and changes over when those stop, or are few beside
    others. How the packets are cut into blocks changes nothing.
    """

    def __init__(self, sender: str | None, warnings: WarnOnce) -> None:
        """With `sender`, only that one's packets are ever used."""
        self._picked = sender.lower().replace("-", ":") if sender else None
        self._warnings = warnings
        self.clock = Clock(warnings)
        self.senders: Counter[str] = Counter()
        """How many packets each has sent."""
        self.packets = 0
        """How many were kept."""
        self.seconds = -math.inf
        """The time of the last packet that was kept."""
        self._link: tuple[str, Layout] | None = None
        self._survey: list[Block] = []
        self._kept_in_survey = 0
        self._carriers: set[float] = set()

    @property
    def is_found(self) -> bool:
        """Whether any packets were kept."""
        return self._link is not None

    def keep(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the packets to go on with, in seconds of the stream. No block holds a pause."""
        for block in blocks:
            self.senders[block.sender] += len(block.times)
            block = block._replace(
                times=np.array(list(map(self.clock.seconds, block.times.tolist())))
            )
            is_blank = ~np.asarray(block.csi.any(axis=(1, 2, 3)))
            if is_blank.any():
                self._warnings.warn("packets that hold only zeros are skipped")
            if (is_useless := is_blank | np.isnan(block.times)).any():
                block = block.part(~is_useless)
            if len(block.times) and self._is_allowed(block):
                yield from self._choose_from(block)

    def _is_allowed(self, block: Block) -> bool:
        if not self._picked or block.sender == self._picked:
            return True
        if not block.sender:
            raise CaptureError("doesn't say who sent its packets, so no sender can be picked")
        self._mention_sender(self._picked, block.sender)
        if block.times[-1] - max(self.seconds, 0) > 2 * LONGEST_PAUSE:
            self._warnings.warn(f"{self._picked} sends no packets", "stopped")
        return False

    def _choose_from(self, block: Block) -> Iterator[Block]:
        while block.link != self._link:
            self._survey.append(block.part(slice(1)))
            is_long = block.time - self._survey[0].time >= _SURVEY_SECONDS
            if is_long and len(self._survey) >= _SURVEY_PACKETS:
                yield from self._decide()
            block = block.part(slice(1, None))
            if not len(block.times):
                return
        if self._survey:
            self._kept_in_survey += len(block.times)
            self._mention_others([self._survey[-1]])
        yield from self._kept(block)

    def _decide(self) -> Iterator[Block]:
        survey, kept, self._survey, self._kept_in_survey = self._survey, self._kept_in_survey, [], 0
        best, count = Counter(packet.link for packet in survey).most_common(1)[0]
        is_slow = kept < _GOOD_RATE * (survey[-1].time - survey[0].time)
        if self._link is None or (is_slow and count > _BETTER * kept):
            self._mention_change(best)
            self._link = best
        self._mention_others(survey)
        for packet in survey:
            if packet.link == self._link and packet.time > self.seconds:
                yield from self._kept(packet)

    def _kept(self, block: Block) -> Iterator[Block]:
        pauses = np.flatnonzero(block.times[1:] - block.times[:-1] > LONGEST_PAUSE) + 1
        for start, end in pairwise([0, *pauses.tolist(), len(block.times)]):
            self.seconds, self.packets = float(block.times[end - 1]), self.packets + end - start
            yield block.part(slice(start, end))

    def _mention_change(self, new: tuple[str, Layout]) -> None:
        if self._link and new[0] != self._link[0]:
            self._warnings.warn(
                f"changed sender from {self._link[0]} to {new[0]}; --sender selects one", new[0]
            )
        elif self._link and new[1]._replace(carrier=0) != self._link[1]._replace(carrier=0):
            self._warnings.warn("the packets' width or antennas have changed")
        self._carriers.add(new[1].carrier)

    def _mention_others(self, packets: list[Block]) -> None:
        for sender, layout in dict.fromkeys(packet.link for packet in packets):
            self._carriers.add(layout.carrier)
            if self._link and sender != self._link[0]:
                self._mention_sender(self._link[0], sender)
            elif self._link and layout != self._link[1] and layout.carrier == self._link[1].carrier:
                self._warnings.warn("packets of another width or other antennas are skipped")
        if len(carriers := self._carriers - {0}) > 1:
            self._warnings.warn(
                f"packets come on the channels {channel_names(carriers)}, and only one can be used "
                "at a time; fix the radios to one channel",
                f"channels {min(len(carriers), 3)}",
            )

    def _mention_sender(self, used: str, other: str) -> None:
        self._warnings.warn(
            f"only packets from {used} are used, and not those from {other} or others; --sender "
            "picks another",
            "senders",
        )
