"""A user's own recipe, and the checks on what its code gives."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psan_flwr.code_digest import code_digest
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.errors import RecipeError
from psan_flwr.recipes.pipeline import Analysis, Builder, Paths, Pipeline
from psan_flwr.recipes.semantics import Parts
from psan_flwr.recipes.similarity import blended


@dataclass(frozen=True)
class Recipe:
    """Features of your own, and what belongs with them. Pass it, or "module:NAME", as `recipe`.

    Parameters
    ----------
    shape : tuple of int, optional
        Of one capture's features. Without it and `features`, all that is left out comes from the
        built-in recipe.
    features : callable, optional
        From a `Capture` to an array of that shape, which the network gets as it is. With
        `dataset="arrays"` it is given a sample.
    network : callable, optional
        From the number of classes to a `torch.nn.Module`, which takes (batch, *shape) and gives
        logits. The default is a small CNN that suits any shape.
    augment : callable, optional
        From a batch of features and a NumPy `Generator` to a varied batch. The default is none.
    similarity : callable, optional
        From n captures' features to (n, n), higher for captures that are more alike. Teaching
        spreads labels by it. The default is a cosine.
    phi : callable, optional
        From n captures' features to one vector that describes their receiver. The default holds
        the features' means and deviations.

    Examples
    --------
    >>> psan.run(recipe=psan.Recipe(phi=lambda inputs: inputs.std(axis=0)))
    """

    shape: tuple[int, ...] = ()
    features: Callable[[Any], ArrayLike] | None = None
    network: Builder | None = None
    augment: Callable[[Real, np.random.Generator], ArrayLike] | None = None
    similarity: Callable[[Real], ArrayLike] | None = None
    phi: Callable[[Real], ArrayLike] | None = None

    def __post_init__(self) -> None:
        shape = np.asarray(self.shape)
        if (self.features is None) != (shape.size == 0):
            raise RecipeError("A recipe needs both a shape and features, or neither.")
        if shape.size and (shape.ndim != 1 or shape.dtype.kind not in "iu" or (shape < 1).any()):
            raise RecipeError(f"A recipe's shape must be like (2, 30, 48), not {self.shape!r}.")
        object.__setattr__(self, "shape", tuple(shape.tolist()))
        for name, part in vars(self).items():
            if name != "shape" and not (callable(part) or part is None):
                raise RecipeError(f"A recipe's {name} must be a function, not {part!r}.")


def with_parts(built_in: Pipeline, name: str, recipe: Recipe) -> Pipeline:
    """Return a built-in recipe with the parts of one that has no features of its own."""
    amended, own = copy(built_in), OwnPipeline(name, recipe)
    for part in ("network", "augment", "similarity", "phi"):
        if getattr(recipe, part):
            setattr(amended, part, getattr(own, part))
    if recipe.augment:  # in place of the built-in noise too
        vars(amended)["augment_with_noise"] = own.augment
    return amended


class OwnPipeline(Pipeline):
    """Runs a `Recipe`. Whether a capture shows movement is for its own code to judge."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name, self.shape, self._recipe = name, recipe.shape, recipe
        self.network, self.code = recipe.network or self.network, code_digest(recipe, name)

    def analyse(self, capture: Capture, spec: FeatureSpec, accepts_still: bool = False) -> Analysis:
        """Call the recipe's `features`."""
        return Analysis(self._call("features", self.shape, capture))

    def of_sample(self, sample: Real) -> Real:
        """Call the recipe's `features`."""
        return self._call("features", self.shape, sample)

    def augment(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Call the recipe's `augment`, if it has one."""
        return self._call("augment", inputs.shape, inputs, rng) if self._recipe.augment else inputs

    def similarity(self, inputs: Real, embeddings: Real) -> Real:
        """Call the recipe's `similarity`, if it has one."""
        if self._recipe.similarity is None:
            return super().similarity(inputs, embeddings)
        given = self._call("similarity", (len(inputs), len(inputs)), inputs)
        return blended([(given + given.T) / 2], of_equals=float(given.max()))

    def phi(self, inputs: Real, paths: Sequence[Paths], parts: Parts) -> Real:
        """Call the recipe's `phi`, if it has one."""
        if self._recipe.phi is None:
            return super().phi(inputs, paths, parts)
        return self._call("phi", None, inputs).ravel()

    def _call(self, part: str, shape: tuple[int, ...] | None, given: object, *more: object) -> Real:
        """Call one of the recipe's functions on a copy, which it may change, and check it."""
        culprit = f"`{part}` of the recipe {self.name}"
        try:
            result = np.asarray(getattr(self._recipe, part)(deepcopy(given), *more))
        except Exception as error:  # the user's code may raise anything
            raise RecipeError(f"{culprit} raised {type(error).__name__}: {error}") from error
        if result.dtype.kind not in "fiub":
            raise RecipeError(f"{culprit} gave values of type {result.dtype}, not real numbers")
        if shape is not None and result.shape != shape:
            raise RecipeError(f"{culprit} gave the shape {result.shape}, not {shape}")
        if not (np.abs(result) <= np.finfo(np.float32).max).all():
            raise RecipeError(f"{culprit} gave values that are not finite")
        return result.astype(np.float32)
