"""Opening networks and model files. The built-in CNN needs no torch."""

from pathlib import Path
from typing import Any

import numpy as np

from psan_flwr import user_code
from psan_flwr.code_digest import has_changed
from psan_flwr.csi.doppler import BINS, FRAMES, FeatureSpec
from psan_flwr.csi.reading import AnyPath
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.examples import Demonstration
from psan_flwr.model.network import NETWORKS, Network
from psan_flwr.model.novelty import Descriptors, NoveltyDetector
from psan_flwr.recipes.arrays import ARRAYS, ArrayPipeline
from psan_flwr.recipes.pipeline import Builder, Pipeline
from psan_flwr.recipes.registry import RECIPES, AnyRecipe, open_recipe
from psan_flwr.recipes.scale import Scale
from psan_flwr.trained.model import Model

_ROUNDING = 0.01  # of the logits: another processor's differ by less
_OF_THE_RECIPE = "recipe"  # what files call the network that a user's recipe brings


def load_model(
    path: AnyPath, network: str | Builder | None = None, recipe: AnyRecipe | None = None
) -> Model:
    """Open a model file. Raises `PSANError` if it is damaged or has diverged.

    A file never decides what is imported. So a model that was made with your own `network` or
    `recipe` needs it again, as the object or as "module:NAME".

    Returns
    -------
    Model
        Ready to predict, listen or be taught.

    Examples
    --------
    >>> psan.load_model("hall.safetensors").predict("push.dat").label
    """
    path = Path(path).expanduser()
    arrays, facts = model_file.read(path)
    pipeline, chosen = _recipe_of(path, facts, recipe), _network_of(path, facts["network"], network)
    built = open_network(chosen, len(facts["classes"]), pipeline)
    return _model_of(path, arrays, facts, built, pipeline)


def reload_model(path: Path, network: Network, recipe: Pipeline) -> Model:
    """Open a model file that was just saved with this network and recipe."""
    arrays, facts = model_file.read(path)
    return _model_of(path, arrays, facts, network.for_classes(len(facts["classes"])), recipe)


def _model_of(
    path: Path, arrays: dict[str, Any], facts: dict[str, Any], built: Network, pipeline: Pipeline
) -> Model:
    try:
        classes, spec = tuple(map(str, facts["classes"])), FeatureSpec(**facts["features"])
        receiver = facts["receiver"]
    except (KeyError, TypeError, ValueError) as error:  # version 1 has no checksum over these
        raise ModelError(f"{path} is damaged ({error}).") from error
    shapes = {
        name: each.shape for name, each in arrays.items() if not name.startswith(model_file.OURS)
    }
    if shapes != dict(built.shapes):
        raise ModelError(
            f"The arrays in {path}, made by {facts['network']}, don't fit {built.name}."
        )
    scale = facts.get("scale")
    model = Model(
        receiver,
        classes,
        spec,
        built,
        np.concatenate([arrays[name] for name in built.shapes], axis=None, dtype=np.float32),
        pipeline,
        radio=Radio(**facts["radio"]) if facts.get("radio") else None,
        scale=Scale(**scale | {"offsets": tuple(scale["offsets"])}) if scale else Scale(),
        still=tuple(facts.get("still", ())),
        other=facts["other"],
        trained_on=frozenset(arrays.get(model_file.TRAINED_ON, np.zeros(0)).tolist()),
        inherited=tuple(facts["inherited"]),
        demonstrations=demonstrations_in(arrays, facts),
        detector=_detector_in(arrays, pipeline),
        temperature=facts.get("temperature", 1.0),
    )
    try:
        model.check_sound()
    except ModelError as error:
        raise ModelError(f"{path} can't be used. {error}") from None
    if (then := np.array(facts.get("probe", ()))).size and (
        np.abs(model.probe() - then).max() > _ROUNDING * (1 + np.abs(then).max())
    ):
        raise ModelError(
            f"The network {built.name} gives other outputs than when {path} was saved. Its code "
            "has changed, or it has a random constant that is not kept with register_buffer."
        )
    return model


def demonstrations_in(arrays: dict[str, Any], facts: dict[str, Any]) -> tuple[Demonstration, ...]:
    """Return the demonstrations in what `model_file.read` gave."""
    labels = [facts["classes"][place] for place in facts.get("shown", ())]
    features = arrays.get(model_file.DEMONSTRATIONS, ())
    heard = arrays.get(model_file.STREAMED, [None] * len(labels))
    return tuple(map(Demonstration, features, labels, facts["lessons"], heard))


def _detector_in(arrays: dict[str, Any], recipe: Pipeline) -> NoveltyDetector | None:
    if (seen := arrays.get(model_file.REFERENCES[0])) is None:
        return None
    references = Descriptors(*(arrays.get(name, seen[:, :0]) for name in model_file.REFERENCES))
    if model_file.LIMITS not in arrays:  # before version 4, a file held only the plain embeddings
        references = references._replace(embeddings=Pipeline.descriptors(recipe, seen, seen)[0])
        return NoveltyDetector.fit(references, np.arange(len(seen)), is_cut=False)
    count = len(arrays.get(model_file.COUNTEREXAMPLES[0], ()))
    counterexamples = (
        arrays.get(name, np.zeros((count, *like.shape[1:]), like.dtype))
        for name, like in zip(model_file.COUNTEREXAMPLES, references, strict=True)
    )
    return NoveltyDetector(references, arrays[model_file.LIMITS], Descriptors(*counterexamples))


def open_network(network: str | Builder | None, classes: int, recipe: Pipeline) -> Network:
    """Build a network, or else the recipe's, for `classes` classes and the recipe's inputs."""
    chosen = network or recipe.network
    if chosen == "cnn":
        if recipe.shape != (BINS, FRAMES):
            raise ModelError(f"The network cnn takes {(BINS, FRAMES)}, not {recipe.shape}.")
        return Cnn(classes)
    from psan_flwr.training import general_network, modules  # torch is slow to import, or absent

    if not isinstance(chosen, str):
        name, build = user_code.name_of(chosen) if network else _OF_THE_RECIPE, chosen
    elif chosen in NETWORKS:
        name, build = chosen, general_network.builder(chosen, recipe.shape)
    elif user_code.is_user_code(chosen):
        name, build = chosen, user_code.resolve(chosen, "network")
    else:
        raise ModelError(
            f'A network must be {", ".join(NETWORKS)} or "module:function", not {chosen!r}.'
        )
    return modules.ModuleNetwork(name, build, classes, recipe.shape)


def _recipe_of(path: Path, facts: dict[str, Any], given: AnyRecipe | None) -> Pipeline:
    stored = facts["recipe"]
    if not user_code.is_user_code(stored):
        if stored != ARRAYS and stored not in RECIPES:
            raise ModelError(f"{path} has recipe {stored}; upgrade psan-flwr to open it.")
        built_in = ArrayPipeline(tuple(facts["shape"])) if stored == ARRAYS else RECIPES[stored]
        if given and (amended := open_recipe(given, built_in)).name == stored:
            return amended
        if facts["network"] == _OF_THE_RECIPE:
            raise _not_named(path, "recipe", "of your own")
        if given:
            LOG.warning("%s has the built-in recipe %s, so yours is not used", path, stored)
        return built_in
    if not given:
        raise _not_named(path, "recipe", stored)
    pipeline = open_recipe(given)
    is_changed = has_changed(facts["recipe-code"], pipeline.code)
    if list(pipeline.shape) != facts["shape"] or (is_changed and pipeline.name != stored):
        raise ModelError(
            f"{path} was made with the recipe {stored}, of shape {tuple(facts['shape'])}. "
            f"{pipeline.name}, of shape {pipeline.shape}, is a different recipe."
        )
    if is_changed:
        LOG.warning(
            "The code of %s has changed since %s was made. If its features have, train again",
            stored,
            path,
        )
    return pipeline


def _network_of(path: Path, stored: str, given: str | Builder | None) -> str | Builder | None:
    if stored in (*NETWORKS, _OF_THE_RECIPE):
        if given:
            LOG.warning("%s was made with the network %r, so yours is not used", path, stored)
        return None if stored == _OF_THE_RECIPE else stored
    if not given:
        raise _not_named(path, "network", stored)
    return given


def _not_named(path: Path, kind: str, stored: str) -> ModelError:
    return ModelError(
        f"{path} was made with the {kind} {stored!r}. For safety, code is only imported if you "
        f"name it. If you trust that code, name it with --{kind}, or {kind}= in Python."
    )
