"""Lasting activities: a model's answer on a sliding window, smoothed over time."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.assembly import assemble
from psan_flwr.csi.capture import Real
from psan_flwr.csi.packets import Block
from psan_flwr.errors import CaptureError
from psan_flwr.live.movement_level import Levels, Reading
from psan_flwr.model.classifier import Classifier

_WINDOW = 1.3  # times the span of a spectrogram
_HOPS, _SHORTEST_HOP = 7, 0.25  # in a window; seconds
_SMOOTHED = 2  # hops on either side, whose probabilities are averaged
_WARMING = 0.65  # seconds, in which a meter that is new to a radio's noise reads high
_CERTAIN, _CERTAIN_READINGS = 5.0, 5  # a level, and how many readings above it begin an activity
_LENIENCY = 1.3  # on the tolerance, since a window is not centred on a movement
_STIRRING = 2.5  # a level that somebody who sits passes
_TO_BEGIN, _TO_LAST = 0.7, 0.25  # shares of a window's readings above that


class ActivityChange(NamedTuple):
    """An activity has begun."""

    time: float
    """Seconds of the stream."""
    activity: str | None


class ActivityTracker:
    """Follows one link's packets. A still room has no activity, whatever the model would say."""

    def __init__(self, model: Classifier, meter: Levels | None = None) -> None:
        self.model, self._meter = model, meter or Levels()
        self.activity: str | None = None
        self.tolerance = 1.0
        self._blocks: deque[Block] = deque()
        self._readings: deque[Reading] = deque()
        self._answers: deque[tuple[float, Real | None]] = deque()
        self._centre = self._told = self._warm = -math.inf

    @property
    def _half(self) -> float:
        return _WINDOW * self.model.spec.seconds / 2

    @property
    def _hop(self) -> float:
        return max(_SHORTEST_HOP, 2 * self._half / _HOPS)

    def use_model(self, model: Classifier) -> None:
        """Switch to this model, which may have other classes."""
        self.model = model
        self._answers.clear()

    def hear(self, block: Block) -> Iterator[ActivityChange]:
        """Yield the changes of activity that these packets confirm."""
        if self._meter.is_break(block):
            yield from self.end()
        if not self._blocks:
            self._centre, self._warm = block.time + self._hop / 2, block.time + _WARMING
        self._blocks.append(block)
        self._readings += [each for each in self._meter.add(block) if each.middle > self._warm]
        yield from self._advance(float(block.times[-1]) - self._half)

    def end(self) -> Iterator[ActivityChange]:
        """Classify the remaining windows, and end the activity, since no more packets will come."""
        if self._blocks:
            last = float(self._blocks[-1].times[-1])
            yield from self._advance(last)
            yield from self._settle(last)
            if self.activity:
                self.activity = None
                yield ActivityChange(last, None)
        for each in (self._blocks, self._readings, self._answers):
            each.clear()

    def _advance(self, until: float) -> Iterator[ActivityChange]:
        while self._centre <= until:
            first = self._centre - self._half
            while len(self._blocks) > 1 and self._blocks[0].times[-1] < first:
                self._blocks.popleft()
            while self._readings and self._readings[0].middle < first:
                self._readings.popleft()
            self._answers.append((self._centre, self._answer(first, self._centre + self._half)))
            yield from self._settle(self._centre - (_SMOOTHED - 0.5) * self._hop)
            self._centre += self._hop

    def _answer(self, first: float, last: float) -> Real | None:
        levels = np.array([each.level for each in self._readings if each.middle <= last] or [0])
        is_on = bool(self._answers) and self._answers[-1][1] is not None
        is_stirring = np.mean(levels > _STIRRING) >= (_TO_LAST if is_on else _TO_BEGIN)
        if not (is_stirring or np.sum(levels > _CERTAIN) >= _CERTAIN_READINGS):
            return None
        parts = (each.part((each.times >= first) & (each.times <= last)) for each in self._blocks)
        if not (window := [part for part in parts if len(part.times)]):
            return None
        try:
            capture = assemble(window, is_live=True)
            features = self.model.recipe.analyse(capture, self.model.spec, True).features
        except CaptureError:  # the judge of movements says why
            return None
        answer: Real = np.exp(self.model.log_probabilities(features[None], calibrated=True)[0])
        is_still = self.model.classes[answer.argmax()] in self.model.still
        if not is_still and self.model.novelty(features[None])[0] > _LENIENCY * self.tolerance:
            return 0 * answer  # something moves, but it is none of the classes
        return answer

    def _settle(self, until: float) -> Iterator[ActivityChange]:
        reach = (_SMOOTHED + 0.5) * self._hop
        for centre in [time for time, _ in self._answers if self._told < time <= until]:
            near = [answer for time, answer in self._answers if abs(time - centre) < reach]
            given, name = [answer for answer in near if answer is not None and answer.any()], None
            if 2 * len(given) > len(near):
                name = self.model.classes[int(np.mean(given, axis=0).argmax())]
            self._told, name = centre, None if name == self.model.other else name
            if name != self.activity:
                self.activity = name
                yield ActivityChange(max(centre - self._hop / 2, 0.0), name)
        while self._answers and self._answers[0][0] < self._told - reach:
            self._answers.popleft()
