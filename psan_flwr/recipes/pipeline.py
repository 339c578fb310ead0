"""The base class of recipes, with defaults that suit features of any shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from psan_flwr.algorithm.context import context_vector
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.cleaning import Channel
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import CaptureError, RecipeError
from psan_flwr.recipes import similarity
from psan_flwr.recipes.scale import Scale
from psan_flwr.recipes.semantics import Parts

Builder = Callable[[int], Any]
"""From the number of classes to a `torch.nn.Module`."""
Paths = tuple[Real, Real]
"""A capture's static and moving paths."""


class Analysis(NamedTuple):
    """What a recipe makes of one capture."""

    features: Real
    is_still: Callable[[], bool] = lambda: False
    """Computed on demand, since a listener doesn't need it."""
    doubts: tuple[str, ...] = ()
    channel: Channel | None = None
    """The cleaned channel, if paths can be estimated from it."""


class Pipeline(ABC):
    """A recipe as it runs: from a capture to a network's input, and from a receiver to `phi`."""

    name: int | str
    """What settings and model files call it."""
    shape: tuple[int, ...]
    """Of one capture's features."""
    network: str | Builder = "general"
    """The network that is used unless another is named."""
    code = ""
    """For a user's recipe, a digest of its code."""
    temperature = zero_shot_temperature = 1.0
    """The temperatures for a model that has learned from its receiver's labels, and one without."""
    strength_discount = 0.0
    """From 0 to 1: how far a movement's strength is ignored in asking whether it is familiar."""
    has_scale = False
    """Whether a model needs its receiver's own scale."""
    has_still_classes = False
    """Whether a class may show no movement."""

    @abstractmethod
    def analyse(self, capture: Capture, spec: FeatureSpec, accepts_still: bool = False) -> Analysis:
        """Return a capture's features, or raise a `CaptureError` that says why it is unusable."""

    def of_profile(self, power: Real, shifts: Real, rate: float, spec: FeatureSpec) -> Real:
        """Return the features of a velocity profile, `power` (velocities, frames) at `shifts`."""
        raise RecipeError(f"The recipe {self.name} needs CSI, and velocity profiles have none.")

    def of_sample(self, sample: Real) -> Real:
        """Return the features of a sample of `dataset="arrays"`."""
        raise CaptureError("is a bare array, and this model takes a psan_flwr.Capture")

    def spec_for(
        self, radios: Sequence[Radio], rate: float = 0, seconds: float = 0, signal: str = "auto"
    ) -> FeatureSpec:
        """Return feature settings that suit these radios. Arguments of 0 are inferred."""
        return FeatureSpec.for_receivers(radios, signal="amplitude")

    def lowest_rate(self, spec: FeatureSpec) -> float:
        """Return the packets per second below which a capture is refused."""
        return 0.0

    def fit_scale(self, features: Real) -> Scale:
        """Return a receiver's scale, from some of its captures' `features` (captures, *shape)."""
        return Scale()

    def augment(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Vary a batch of `inputs` (captures, *shape) at random, for training."""
        return inputs

    def augment_with_noise(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Vary a batch more strongly, for self-training. By default this is `augment`."""
        return self.augment(inputs, rng)

    def similarity(self, inputs: Real, embeddings: Real) -> Real:
        """Return (captures, captures): 1 for equal captures, and 0 for a pair as alike as most."""
        return similarity.blended([similarity.cosines(embeddings), similarity.cosines(inputs)])

    def descriptors(self, inputs: Real, embeddings: Real) -> tuple[Real, Real, Real]:
        """Return the embeddings, profiles and images that novelty detection compares."""
        lengths = np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-30
        nothing = np.zeros((len(inputs), 0), np.float32)
        return embeddings / lengths**self.strength_discount, nothing, nothing

    def phi(self, inputs: Real, paths: Sequence[Paths], parts: Parts) -> Real:
        """Describe a receiver by its captures' `inputs`, without labels."""
        return context_vector(inputs)
