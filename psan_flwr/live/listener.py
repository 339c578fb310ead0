"""A model that is fed a stream's movements, and names them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from psan_flwr.csi.timing import Radio
from psan_flwr.errors import CaptureError, RateError
from psan_flwr.live.events import Event
from psan_flwr.live.familiarity import is_familiar
from psan_flwr.live.segmenter import Segment
from psan_flwr.live.sources import StreamSource
from psan_flwr.live.stream import Stream
from psan_flwr.log import Once
from psan_flwr.model.model import Model, Prediction
from psan_flwr.model.network import log_softmax


@dataclass(frozen=True)
class Verdict:
    """What a model makes of a movement in a stream."""

    event: Event
    probabilities: dict[str, float]
    """Of its gestures. It is empty if the model could not be asked."""


def judge(model: Model, cut: Segment, troubles: Once) -> Verdict:
    """Name a movement, unless it is too long, of the class `other`, or unfamiliar."""
    start, end = round(float(cut.start), 2), round(float(cut.end), 2)
    try:
        radio = replace(Radio.of(cut.capture), seconds=model.usual_seconds)
        image = model.recipe.analyse(cut.capture, model.spec, accepts_still=True).features
    except CaptureError as error:
        topic = "rate" if isinstance(error, RateError) else re.sub(r"[\d.]", "", str(error))
        troubles.warn(f"a movement got no label, since it {error}", topic)
        return Verdict(Event(start, end, None, 0.0), {})
    for mismatch in model.mismatches(radio):
        troubles.warn(f"it {mismatch}")
    outputs = model.outputs(image[None])
    values = np.exp(log_softmax(outputs.logits[0].astype(float))).tolist()
    answer = Prediction(dict(zip(model.classes, values, strict=True)))
    is_gesture = (
        not cut.is_too_long
        and answer.label in model.gestures
        and is_familiar(outputs.embeddings[0], model.embeddings)
    )
    event = Event(start, end, answer.label if is_gesture else None, answer.probability)
    return Verdict(event, {name: answer.probabilities[name] for name in model.gestures})


def listen(model: Model, source: StreamSource) -> Iterator[Event]:
    """Yield an event for each movement in a source."""
    with Stream(source, model.usual_seconds) as ear:
        ear.spec, ear.lowest_rate = model.spec, model.recipe.lowest_rate(model.spec)
        for cut in ear:
            yield judge(model, cut, ear.troubles).event
