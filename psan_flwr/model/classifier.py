"""One receiver's gesture classifier, which predicts in NumPy."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from psan_flwr.csi import timing
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import AnyPath, naming, read_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.model.examples import NUMBERS_AT_ONCE, Batch, Demonstration, is_among, stacked
from psan_flwr.model.network import Network, Outputs, as_arrays
from psan_flwr.model.novelty import Descriptors, NoveltyDetector
from psan_flwr.recipes.arrays import ARRAY_RADIO, as_sample
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.recipes.scale import Scale
from psan_flwr.storage import Arrays

Readable = Capture | AnyPath | Real
"""A capture or its file or, for a model of `dataset="arrays"`, a sample or its .npy file."""
_LARGEST_LOGIT = 1e3  # on noise: trained models stay under 30


@dataclass(frozen=True)
class Prediction:
    """A model's answer.

    Attributes
    ----------
    probabilities : dict[str, float]
        By class name. They sum to 1.
    warnings : tuple of str
        Reasons to doubt it, such as lost packets or another radio. They are also logged.
    """

    probabilities: dict[str, float]
    warnings: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The most probable class."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def probability(self) -> float:
        """The probability of `label`."""
        return self.probabilities[self.label]


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A network with its weights, classes and features. `trained.model.Model` adds the rest."""

    receiver: str
    classes: tuple[str, ...]
    spec: FeatureSpec
    network: Network
    weights: Real
    recipe: Pipeline = RECIPES[1]
    radio: Radio | None = None
    """What the receiver's captures were like. Files of version 1 don't say."""
    scale: Scale = field(default_factory=Scale)
    still: tuple[str, ...] = ()
    """The classes that show no movement. Without any, a still capture is refused."""
    other: str | None = None
    """The class, if there is one, that stands for movements that are no gesture."""
    inherited: tuple[str, ...] = ()
    """The classes that it learned in a federation, and so not from demonstrations alone."""
    trained_on: frozenset[int] = frozenset()
    """The IDs of the captures whose labels the federation used, at any receiver."""
    demonstrations: tuple[Demonstration, ...] = ()
    """What it was taught, so that a later model can be taught the same."""
    detector: NoveltyDetector | None = None
    """Tells movements that are no gesture. Without one, every movement gets a label."""
    temperature: float = 1.0
    """Divides the logits, to calibrate the probabilities that are reported."""

    def __repr__(self) -> str:
        return f"Model({self.receiver!r}, classes={self.classes})"

    def features(self, capture: Readable) -> Real:
        """Return the network's input for a capture or its file.

        Returns
        -------
        array
            Of the recipe's shape, on the receiver's scale.
        """
        return self.scale(self._read(capture)[0])

    def predict(self, capture: Readable) -> Prediction:
        """Predict the gesture in a capture or its file. Raises `PSANError` if it is unusable.

        Returns
        -------
        Prediction
            With each class's probability.
        """
        return self.predict_with_features(capture)[0]

    def predict_with_features(
        self, capture: Readable, packet_rate: float = 0.0
    ) -> tuple[Prediction, Real]:
        """Return the prediction and the unscaled features, reading the capture only once."""
        features, warnings = self._read(capture, packet_rate)
        for warning in warnings:
            LOG.warning("%s %s", _called(capture), warning)
        logits = self.outputs(features[None]).logits[0]
        return Prediction(self.calibrated_probabilities(logits), warnings), features

    def save(self, path: AnyPath) -> None:
        """Write the model as a safetensors file, whole or not at all.

        Returns
        -------
        None
            An error leaves any old file as it was.
        """
        self.check_sound()
        taught: Arrays = {
            model_file.DEMONSTRATIONS: self.demonstrated,
            model_file.TRAINED_ON: np.array(sorted(self.trained_on), np.int64),
        }
        if any(each.heard is not None for each in self.demonstrations):
            taught[model_file.STREAMED] = np.array(
                [each.as_streamed for each in self.demonstrations]
            )
        if detector := self.detector:
            taught[model_file.LIMITS] = detector.limits
            taught |= zip(model_file.REFERENCES, detector.references, strict=True)
            taught |= zip(model_file.COUNTEREXAMPLES, detector.counterexamples, strict=True)
        arrays = as_arrays(self.weights, self.network.shapes)
        arrays |= {name: array for name, array in taught.items() if array.size}
        facts = {
            "receiver": self.receiver,
            "classes": self.classes,
            "recipe": self.recipe.name,
            "recipe-code": self.recipe.code,
            "shape": self.recipe.shape,
            "network": self.network.name,
            "features": asdict(self.spec),
            "radio": self.radio and asdict(self.radio),
            "scale": asdict(self.scale),
            "still": self.still,
            "other": self.other,
            "temperature": self.temperature,
            "probe": self.probe().tolist() if self.network.name != "cnn" else [],
            "inherited": self.inherited,
            "shown": self.demonstrated_labels.tolist(),
            "lessons": [each.manifest_id for each in self.demonstrations],
        }
        model_file.write(Path(path).expanduser(), arrays, facts)

    @property
    def usual_seconds(self) -> float:
        """How long the captures are that it was made from."""
        return self.radio.seconds if self.radio else self.spec.seconds

    @property
    def gestures(self) -> list[str]:
        """The classes that an event can have."""
        return [name for name in self.classes if name != self.other and name not in self.still]

    @cached_property
    def demonstrated(self) -> Real:
        """The features of its demonstrations, as (captures, ...)."""
        return stacked((each.features for each in self.demonstrations), self.recipe.shape)

    @property
    def demonstrated_labels(self) -> NDArray[np.int64]:
        """The class index of each demonstration."""
        return np.array([self.classes.index(each.label) for each in self.demonstrations], np.int64)

    def was_taught(self, features: Real, capture_id: int = 0) -> bool:
        """Return whether it learned from the label of the capture with these features or ID."""
        return capture_id in self.trained_on or is_among(features, self.demonstrated)

    def outputs(self, features: Real) -> Outputs:
        """Scale `features` (captures, ...), and run the network on them."""
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = self.network.outputs(self.weights, self.scale(features))
        if not np.isfinite(outputs.logits).all():
            raise _diverged(self.receiver, "its outputs are not finite")
        return outputs

    def describe(self, features: Real) -> Descriptors:
        """Return what novelty detection compares, for `features` (captures, ...)."""
        outputs = self.outputs(features)
        parts = self.recipe.descriptors(self.scale(features), outputs.embeddings)
        return Descriptors(*parts, outputs.logits)

    def rejecting(self, features: Real) -> Self:
        """Return a model that gives no label to movements like these. It needs no training."""
        if self.detector is None or not len(features):
            return self
        return replace(self, detector=self.detector.rejecting(self.describe(features)))

    def novelty(self, features: Real) -> Real:
        """Return (captures,) novelty scores. Above 1, a listener gives no label."""
        if self.detector is None:
            return np.zeros(len(features))
        return self.detector.scores(self.describe(features))

    def tolerance_needed(self, features: Real) -> Real:
        """Return `novelty`, or infinity where the predicted class is not a gesture."""
        names = np.array(self.classes)[self.outputs(features).logits.argmax(axis=1)]
        return np.where(np.isin(names, self.gestures), self.novelty(features), np.inf)

    def calibrated_probabilities(self, logits: Real) -> dict[str, float]:
        """Return the calibrated probability of each class, from one capture's `logits`."""
        probabilities = softmax(logits.astype(float) / self.temperature, axis=-1)
        return dict(zip(self.classes, probabilities.tolist(), strict=True))

    def probabilities(self, features: Batch) -> Real:
        """Return the network's own (captures, classes), for `features` (captures, ...)."""
        return np.exp(self.log_probabilities(features))

    def log_probabilities(self, features: Batch, calibrated: bool = False) -> Real:
        """Return log probabilities (captures, classes), with the temperature if `calibrated`."""
        if not len(features):
            return np.zeros((0, len(self.classes)))
        step = max(1, NUMBERS_AT_ONCE // math.prod(self.recipe.shape))
        parts = (features[start : start + step] for start in range(0, len(features), step))
        logits = np.vstack([self.outputs(part).logits for part in parts]).astype(float)
        logarithms: Real = log_softmax(logits / (self.temperature if calibrated else 1), axis=-1)
        return logarithms

    def check_sound(self) -> None:
        """Raise if the weights have diverged, judged by the outputs for random inputs."""
        if not np.isfinite(self.weights).all():
            raise _diverged(self.receiver, "its weights are not finite")
        if self.recipe.code:  # whose features may be of any size, so that noise tells nothing
            return
        if not np.ptp(self.probe(), axis=1).max() < _LARGEST_LOGIT:
            raise _diverged(self.receiver, "its outputs are huge")

    def probe(self) -> Real:
        """Return the logits for a few fixed random inputs."""
        noise = np.random.default_rng(0).standard_normal((4, *self.recipe.shape), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.network.outputs(self.weights, noise).logits

    def mismatches(self, radio: Radio) -> Iterator[str]:
        """Say how a capture is unlike those that the model was made from."""
        own = self.radio or replace(radio, seconds=self.usual_seconds)
        return radio.unlike(own, "the model")

    def _read(self, capture: Readable, packet_rate: float = 0.0) -> tuple[Real, tuple[str, ...]]:
        """Return a capture's features before scaling, and the reasons to doubt them."""
        if isinstance(capture, np.ndarray) or (
            self.radio == ARRAY_RADIO and not isinstance(capture, Capture)
        ):
            with naming(_called(capture)):
                return self.recipe.of_sample(as_sample(capture)), ()
        content = (
            capture if isinstance(capture, Capture) else read_capture(capture, packet_rate or None)
        )
        with naming(_called(capture)):
            analysis = self.recipe.analyse(content, self.spec, accepts_still=bool(self.still))
            doubts = *timing.doubts(content), *analysis.doubts, *self.mismatches(Radio.of(content))
        return analysis.features, doubts


def _called(capture: Readable) -> str:
    return "The capture" if isinstance(capture, Capture | np.ndarray) else str(capture)


def _diverged(receiver: str, sign: str) -> ModelError:
    return ModelError(
        f"The model of {receiver} has diverged: {sign}. Train with a lower learning-rate."
    )
