"""One receiver's gesture model."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from psan_flwr.csi import timing
from psan_flwr.csi.capture import UNKNOWN_RADIO, Capture, Real
from psan_flwr.csi.doppler import BINS, FRAMES, FeatureSpec
from psan_flwr.csi.reading import AnyPath, naming, read_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.model.examples import Examples
from psan_flwr.model.network import Network, as_arrays, log_softmax
from psan_flwr.recipes import RECIPES

if TYPE_CHECKING:
    from psan_flwr.live.events import Event

_FAR = 2.5  # times longer or shorter than the model's own captures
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
class Model:
    """A gesture model, as `load_model`, `run` and `teach` give it.

    Attributes
    ----------
    receiver : str
        The receiver that it was made for.
    classes : tuple of str
        The names of its gestures. Its other attributes are internal.
    """

    receiver: str
    classes: tuple[str, ...]
    spec: FeatureSpec
    network: Network
    weights: Real
    recipe: int = 1
    radio: Radio | None = None
    """What the receiver's captures were like. Files of version 1 don't say."""
    shown: Examples = field(default_factory=Examples.of)
    """The demonstrations that it was taught, so that a later model can be taught them too."""
    seen: Real = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """The embeddings of the gestures that it was taught from, to tell strange movements by."""
    other: str | None = None
    """The class, if there is one, that stands for movements that are no gesture."""

    def __repr__(self) -> str:
        return f"Model({self.receiver!r}, classes={self.classes})"

    def features(self, capture: Capture | AnyPath) -> Real:
        """Give the network's input for a capture or its file: (bins, frames)."""
        return self._read(capture)[1]

    def predict(self, capture: Capture | AnyPath) -> Prediction:
        """Name the gesture in a capture or its file. Raises `PSANError` if it is unusable."""
        return self.predict_with_features(capture)[0]

    def predict_with_features(self, capture: Capture | AnyPath) -> tuple[Prediction, Real]:
        """Give `predict` and `features` from one reading."""
        content, spectrogram = self._read(capture)
        warnings = (*timing.doubts(content), *self.mismatches(Radio.of(content)))
        for warning in warnings:
            LOG.warning("%s %s", _called(capture), warning)
        probabilities = self.probabilities(spectrogram[None])[0].tolist()
        return Prediction(
            dict(zip(self.classes, probabilities, strict=True)), warnings
        ), spectrogram

    def listen(
        self,
        source: AnyPath,
        *,
        follow: bool = False,
        sender: str | None = None,
        baud: int = 921_600,
    ) -> Iterator["Event"]:
        """Yield an event for each movement, soon after it ends. Troubles are logged once each.

        Parameters
        ----------
        source : str or path
            A file, a FIFO, "-" for standard input, a serial port, or "udp://HOST:PORT".
        follow : bool
            At the end of a file or FIFO, wait for more.
        sender : str, optional
            The MAC address whose packets are used. By default it is the commonest at the start.
        baud : int
            A serial port's speed.
        """
        from psan_flwr.live import listener, sources  # only listening needs the ports

        return listener.listen(self, sources.StreamSource(fspath(source), follow, sender, baud))

    def save(self, path: AnyPath) -> None:
        """Write the model as a safetensors file, whole or not at all."""
        self.check_sound()
        lessons = {model_file.SHOWN: self.shown.spectrograms, model_file.SEEN: self.seen}
        arrays = as_arrays(self.weights, self.network.shapes)
        arrays |= {name: array for name, array in lessons.items() if len(array)}
        facts = {
            "receiver": self.receiver,
            "classes": self.classes,
            "recipe": self.recipe,
            "network": self.network.name,
            "features": asdict(self.spec),
            "radio": self.radio and asdict(self.radio),
            "shown": self.shown.labels.tolist(),
            "other": self.other,
        }
        model_file.write(Path(path).expanduser(), arrays, facts)

    @property
    def usual_seconds(self) -> float:
        """How long the captures are that it was made from."""
        return self.radio.seconds if self.radio else self.spec.seconds

    @property
    def gestures(self) -> list[str]:
        """The classes that an event can have."""
        return [name for name in self.classes if name != self.other]

    def probabilities(self, spectrograms: Real) -> Real:
        """Give (captures, classes) for `spectrograms` (captures, bins, frames)."""
        return np.exp(self.log_probabilities(spectrograms))

    def log_probabilities(self, spectrograms: Real) -> Real:
        """Give the logarithms of `probabilities`."""
        if not len(spectrograms):
            return np.zeros((0, len(self.classes)))
        with np.errstate(over="ignore", invalid="ignore"):
            logits = self.network.outputs(self.weights, spectrograms).logits
        if not np.isfinite(logits).all():
            raise _diverged(self.receiver, "its outputs are not finite")
        return log_softmax(logits.astype(float))

    def check_sound(self) -> None:
        """Refuse weights that diverged, by what they make of a few images of noise."""
        if not np.isfinite(self.weights).all():
            raise _diverged(self.receiver, "its weights are not finite")
        noise = np.random.default_rng(0).standard_normal((4, BINS, FRAMES), np.float32)
        if -self.log_probabilities(noise).min() > _LARGEST_LOGIT:
            raise _diverged(self.receiver, "its outputs are huge")

    def mismatches(self, radio: Radio) -> Iterator[str]:
        """Say how a capture is unlike those that the model was made from."""
        own, usual = self.radio, self.usual_seconds
        if not 1 / _FAR < radio.seconds / usual < _FAR:
            yield f"lasts {radio.seconds:.1f} s, but the model knows captures of {usual:.1f} s"
        if own is None:
            return
        if radio.name != own.name and UNKNOWN_RADIO not in (radio.name, own.name):
            yield f"is from another radio ({radio.name}) than the model's ({own.name})"
        elif radio.antennas != own.antennas or not 0.8 < radio.subcarriers / own.subcarriers < 1.25:
            yield (
                f"has {radio.antennas} antennas and {radio.subcarriers} subcarriers, but the "
                f"model's radio has {own.antennas} and {own.subcarriers}"
            )

    def _read(self, capture: Capture | AnyPath) -> tuple[Capture, Real]:
        content = capture if isinstance(capture, Capture) else read_capture(capture)
        with naming(_called(capture)):
            return content, RECIPES[self.recipe].analyse(content, self.spec)[0]


def read_model(path: Path, network_for: Callable[[str, int], Network]) -> Model:
    """Read a model file. `network_for` is given the network's name and the number of classes."""
    arrays, facts = model_file.read(path)
    if facts["recipe"] not in RECIPES:
        raise ModelError(f"{path} has recipe {facts['recipe']}; upgrade psan-flwr to open it.")
    try:
        classes, spec = tuple(map(str, facts["classes"])), FeatureSpec(**facts["features"])
        receiver = facts["receiver"]
    except (KeyError, TypeError, ValueError) as error:  # version 1 has no checksum over these
        raise ModelError(f"{path} is damaged ({error}).") from error
    shown = zip(arrays.pop(model_file.SHOWN, ()), facts.get("shown", ()), strict=True)
    seen = arrays.pop(model_file.SEEN, np.zeros((0, 0), np.float32))
    network = network_for(facts["network"], len(classes))
    if {name: array.shape for name, array in arrays.items()} != dict(network.shapes):
        raise ModelError(
            f"The arrays in {path}, made by {facts['network']}, don't fit {network.name}."
        )
    model = Model(
        receiver,
        classes,
        spec,
        network,
        np.concatenate([arrays[name] for name in network.shapes], axis=None, dtype=np.float32),
        facts["recipe"],
        Radio(**facts["radio"]) if facts.get("radio") else None,
        Examples.of(shown),
        seen,
        facts.get("other"),
    )
    try:
        model.check_sound()
    except ModelError as error:
        raise ModelError(f"{path} can't be used. {error}") from None
    return model


def _called(capture: Capture | AnyPath) -> str:
    return "The capture" if isinstance(capture, Capture) else str(capture)


def _diverged(receiver: str, sign: str) -> ModelError:
    return ModelError(
        f"The model of {receiver} has diverged: {sign}. Train with a lower learning-rate."
    )
