"""Whether anything moves, with no model.

The listener's threshold follows the background, which a lasting movement raises, and so
this one is fixed.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from psan_flwr.csi.packets import Block
from psan_flwr.errors import SettingsError
from psan_flwr.live.movement_level import Levels

THRESHOLD = 5.0
"""The level of movement. A still room's is near 1 on any radio."""
_STRONG = (5 * THRESHOLD, 10 * THRESHOLD)  # a reading counts once more above each of these
_NEEDED, _OF_LAST = 3, 5  # readings above the threshold, and among how many
# Until the meter has learned the radio's noise it reads high, so its first readings need more.
_FIRST_READINGS, _FIRST_THRESHOLD = 3, 3 * THRESHOLD


class Change(NamedTuple):
    """Movement has started or stopped."""

    time: float
    """Seconds of the stream."""
    moving: bool


class MotionDetector:
    """Follows one link's packets."""

    def __init__(self, hold: float, sensitivity: float = 1.0, meter: Levels | None = None) -> None:
        """It stays on for `hold` seconds after the last movement. `sensitivity` scales levels."""
        if not 0 <= hold < math.inf:
            raise SettingsError("--hold must be 0 seconds or more.")
        self.sensitivity = sensitivity
        self.is_moving = False
        self.levels: deque[float] = deque(maxlen=_OF_LAST)
        """The latest readings."""
        self._counts: deque[int] = deque(maxlen=_OF_LAST)
        self._hold, self._meter, self._until = hold, meter or Levels(), -math.inf

    def hear(self, blocks: Iterable[Block]) -> Iterator[Change]:
        """Yield the changes that these packets show."""
        for block in blocks:
            if self._meter.is_break(block):
                self._counts.clear()
            for _, now, level in self._meter.add(block):
                self.levels.append(level)
                limit = _FIRST_THRESHOLD if len(self._counts) < _FIRST_READINGS else THRESHOLD
                self._counts.append(
                    sum(self.sensitivity * level > each for each in (limit, *_STRONG))
                )
                is_raised = sum(self._counts) >= _NEEDED
                if self.is_moving and not is_raised and now >= self._until:
                    self.is_moving = False
                    yield Change(now, False)
                elif is_raised:
                    self._until = now + self._hold
                    if not self.is_moving:
                        self.is_moving = True
                        yield Change(now, True)
