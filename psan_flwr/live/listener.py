"""A model that is fed packets, and names the movements in them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from psan_flwr.csi.capture import MAX_PACKETS, Capture
from psan_flwr.csi.packets import Block
from psan_flwr.csi.reading import naming
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import CaptureError, PhaseError, RateError, RecipeError, SettingsError
from psan_flwr.live.events import Event, Gate
from psan_flwr.live.link import Link
from psan_flwr.live.segmenter import Segment, Segmenter
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import WarnOnce
from psan_flwr.model.classifier import Classifier, Prediction


@dataclass(frozen=True)
class Verdict:
    """What a model makes of a movement."""

    segment: Segment
    event: Event
    probabilities: dict[str, float]
    """Of its gestures, which need not sum to 1. It is empty if the model could not be asked."""
    novelty: float = 0.0
    began: float = 0.0
    """When its capture did, in seconds since 1970, if it is from a stream."""


class Judge:
    """Cuts one link's packets into movements, and has a model name them."""

    def __init__(self, model: Classifier, warnings: WarnOnce, tolerance: float = 1.0) -> None:
        if not tolerance > 0:
            raise SettingsError(
                "tolerance must be above 0. A higher one gives more labels, and more false ones."
            )
        self._warnings, self.tolerance = warnings, tolerance
        self.segmenter = Segmenter(model.usual_seconds, warnings)
        self.use_model(model)

    def use_model(self, model: Classifier) -> None:
        """Switch to this model."""
        self.model, self.segmenter.seconds = model, model.usual_seconds
        self.segmenter.lowest_rate = model.recipe.lowest_rate(model.spec)
        if model.detector is None:
            self._warnings.warn(
                "the model has seen too few gestures at this receiver to detect unfamiliar "
                "movements, so it labels every movement. Teach it, or use the receiver's own copy"
            )

    def hear(self, blocks: Iterable[Block]) -> Iterator[Verdict]:
        """Judge the movements that these packets end."""
        for block in blocks:
            if self.model.spec.use_phase and block.csi.shape[2] < 2:
                raise PhaseError("has one antenna, and this model needs the phase between two")
            yield from map(self.judge, self.segmenter.add(block))

    def step(self, stream: Stream, blocks: Iterable[Block] | None = None) -> list[Verdict]:
        """Hear a little more of a stream, which are `blocks` if the caller takes the step."""
        with stream.named_in_errors():
            verdicts = list(self.hear(stream.step() if blocks is None else blocks))
        return [*verdicts, *map(self.judge, stream.cut_short(self.segmenter))]

    def judge(self, segment: Segment) -> Verdict:
        """Name a movement, or say why it gets no label."""
        model, start, end = self.model, round(segment.start, 2), round(segment.end, 2)
        try:
            radio = replace(Radio.of(segment.capture), seconds=model.usual_seconds)
            analysis = model.recipe.analyse(segment.capture, model.spec, accepts_still=True)
        except CaptureError as error:
            topic = "rate" if isinstance(error, RateError) else None
            self._warnings.warn(f"a movement got no label, because it {error}", topic)
            return Verdict(segment, Event(start, end, None, 0.0, segment.flaw or "unusable"), {})
        except RecipeError as error:
            raise RecipeError(f"The movement at {start}-{end} s: {error}.") from error.__cause__
        for doubt in (*analysis.doubts, *model.mismatches(radio)):
            self._warnings.warn(f"a movement {doubt}")
        outputs = model.outputs(analysis.features[None])
        answer = Prediction(model.calibrated_probabilities(outputs.logits[0]))
        reason: str | None = segment.flaw
        if reason is None and answer.label not in model.gestures:
            reason = "other"
        novelty = float(model.novelty(analysis.features[None])[0])
        if reason is None and novelty > self.tolerance:
            reason = "unfamiliar"
        event = Event(start, end, None if reason else answer.label, answer.probability, reason)
        return Verdict(
            segment, event, {name: answer.probabilities[name] for name in model.gestures}, novelty
        )


class Listener:
    """Classifies movements in packets that you read from a radio. Problems are logged once each.

    Parameters
    ----------
    model : Model
    threshold : float
        An event with a lower probability gets no label.
    cooldown : float
        Seconds after a labelled event in which another that begins gets none.
    tolerance : float
        How unlike the model's gestures a movement may be. Higher gives fewer misses, and more
        false events.
    wake : str, optional
        Only a gesture that soon follows this one gets a label.
    """

    def __init__(
        self,
        model: Classifier,
        *,
        threshold: float = 0.0,
        cooldown: float = 0.0,
        tolerance: float = 1.0,
        wake: str | None = None,
    ) -> None:
        warnings = WarnOnce(f"{model.receiver}: ")
        self._gate, self._warnings = Gate(threshold, cooldown, wake, [model]), warnings
        self._link = Link(None, warnings)
        self._judge = Judge(model, warnings, tolerance * self._gate.leniency)

    def feed(
        self, csi: ArrayLike, timestamps: ArrayLike, frequencies: ArrayLike | None = None
    ) -> list[Event]:
        """Take any number of packets, as `Capture` does, and return the events that they complete.

        Returns
        -------
        list of Event
            Often empty.
        """
        values, times = np.asarray(csi), np.asarray(timestamps)
        if times.ndim == 0:  # a single packet
            values, times = values[None], times[None]
        events = []
        with naming("The input"):
            if values.shape[:1] != times.shape:
                raise CaptureError(f"has 'csi' of {values.shape} and 'timestamps' of {times.shape}")
            is_sound = np.isfinite(times) & np.isfinite(values).all(
                axis=tuple(range(1, values.ndim))
            )
            if not is_sound.all():
                self._warnings.warn("packets whose values are not finite are skipped")
            # These are copies, so the caller may fill the same buffer again.
            values, times = values[is_sound], times[is_sound]
            for start in range(0, len(times), MAX_PACKETS):
                part = slice(start, start + MAX_PACKETS)
                block = Block.of(Capture(values[part], times[part], frequencies))
                events += [verdict.event for verdict in self._judge.hear(self._link.keep([block]))]
        return list(map(self._gate, events))

    def flush(self) -> list[Event]:
        """Return the event of a movement that is under way, once no more packets will come.

        Returns
        -------
        list of Event
            With one event or none.
        """
        segments = self._judge.segmenter.flush()
        return [self._gate(self._judge.judge(segment).event) for segment in segments]


def listen(
    model: Classifier, source: StreamSource, gate: Gate, tolerance: float
) -> Iterator[Event]:
    """Yield an event for each movement in a source."""
    with Stream(source) as stream:
        judge = Judge(model, stream.warnings, tolerance * gate.leniency)
        while not stream.is_over:
            yield from (gate(verdict.event) for verdict in judge.step(stream))
