"""From all that a radio hears to the packets of one link, on a clock that only moves forward."""

from collections import Counter

from psan_flwr.csi.packets import Layout, Packet
from psan_flwr.errors import CaptureError
from psan_flwr.log import Once

LONGEST_PAUSE = 2.0  # seconds between packets that still belong together

_REORDERED = 0.05  # seconds: a step back that is no longer is not a new start of the clock
_SURVEY_SECONDS, _SURVEY_PACKETS = 0.5, 16
_STOOD_STILL = 200  # packets


class Clock:
    """Counts seconds from the first packet, through restarts and damaged times."""

    def __init__(self, troubles: Once) -> None:
        self._troubles = troubles
        self._last: float | None = None
        self._origin = 0.0
        self._suspect: float | None = None
        self._repeats = 0
        self.leaps = 0

    def seconds(self, raw: float) -> float | None:
        """Give a packet's time, or None if it has none of its own."""
        if self._last is None:
            self._origin = raw
        elif -_REORDERED <= raw - self._last <= 0:  # as the rows of one aggregated frame do
            self._repeats += 1
            if self._repeats > _STOOD_STILL:
                self._troubles.warn("the radio's clock stands still, so its packets are useless")
            return None
        elif not 0 < raw - self._last <= LONGEST_PAUSE:
            # One odd time is damage. It is a leap only if the next packet follows it.
            suspect, self._suspect = self._suspect, raw
            if suspect is None or not 0 < raw - suspect <= 10 * LONGEST_PAUSE:
                return None
            self.leaps += 1
            if raw < self._last:
                self._troubles.warn("the radio's clock restarted")
                self._origin += suspect - self._last
            else:
                pause = f"no packets for {suspect - self._last:.0f} s, or the radio's clock leapt"
                self._troubles.warn(pause, "stopped")
        self._last, self._suspect, self._repeats = raw, None, 0
        return raw - self._origin


class Link:
    """Keeps one sender's packets of one layout, since others describe another channel."""

    def __init__(self, sender: str | None, troubles: Once) -> None:
        """Without `sender`, the one that is commonest at the start is kept."""
        self._sender = sender.lower().replace("-", ":") if sender else None
        self._troubles = troubles
        self._layout: Layout | None = None
        self._survey: list[Packet] = []
        self._last_kept = 0.0

    @property
    def is_found(self) -> bool:
        """Whether any packets were kept."""
        return self._layout is not None

    def keep(self, packet: Packet) -> list[Packet]:
        """Give the packets to go on with, now that this one has come."""
        if self._sender and not packet.sender:
            raise CaptureError("doesn't say who sent its packets, so no sender can be picked")
        if self._sender is not None and packet.sender != self._sender:
            self._troubles.warn(
                f"only packets from {self._sender} are used, and not those from {packet.sender} "
                "or others; --sender picks another",
                "senders",
            )
            if packet.time - self._last_kept > 2 * LONGEST_PAUSE:
                self._troubles.warn(f"{self._sender} sends no packets", "stopped")
            return []
        if not packet.csi.any():
            self._troubles.warn("packets that hold only zeros are passed over")
            return []
        if packet.layout == self._layout:
            if self._survey:
                self._troubles.warn("packets of another width or other antennas are passed over")
            self._survey, self._last_kept = [], packet.time
            return [packet]
        self._survey.append(packet)
        is_long = packet.time - self._survey[0].time >= _SURVEY_SECONDS
        return self._decide() if is_long and len(self._survey) >= _SURVEY_PACKETS else []

    def _decide(self) -> list[Packet]:
        if self.is_found:
            self._troubles.warn("the packets' width or antennas have changed")
        survey, self._survey = self._survey, []
        kinds = Counter((packet.sender, packet.layout) for packet in survey)
        self._sender, self._layout = kinds.most_common(1)[0][0]
        self._last_kept = survey[-1].time
        kept = [each for packet in survey for each in self.keep(packet)]
        self._survey = []
        return kept
