"""Teaching a model from its receiver's rows of a manifest, outside any federation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from statistics import fmean

import numpy as np

from psan_flwr.csi.reading import AnyPath
from psan_flwr.data.recording import without_rejected
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.log import LOG
from psan_flwr.model import trade_off
from psan_flwr.model.examples import FROM_NEIGHBOURS, is_among
from psan_flwr.recipes.pipeline import Builder
from psan_flwr.recipes.registry import DEFAULT_RECIPE, AnyRecipe, open_recipe
from psan_flwr.seeds import seeded
from psan_flwr.teaching import confidence, fine_tuning
from psan_flwr.teaching.demonstrations import with_classes, with_demonstrations, withdrawn
from psan_flwr.teaching.fine_tuning import FineTuning
from psan_flwr.teaching.from_neighbours import label_by_neighbours
from psan_flwr.teaching.material import Material, read_material
from psan_flwr.text import find_name
from psan_flwr.trained.loading import open_network
from psan_flwr.trained.model import Model
from psan_flwr.training.devices import select_device

_RECOGNISED = 0.75  # of new demonstrations: a model that recognises fewer is outdated


def teach(
    model: Model | None,
    data_dir: AnyPath,
    *,
    receiver: str | None = None,
    neighbours: Sequence[Model] = (),
    other: str | None = None,
    network: str | Builder | None = None,
    recipe: AnyRecipe | None = None,
    seed: int = 0,
) -> Model:
    """Return a better model, from a receiver's rows of a manifest, labelled or not.

    Parameters
    ----------
    model : Model or None
        It is left as it is. With None, a first model is made from the labelled rows, and from
        the `neighbours`.
    data_dir : path
        A folder with a `manifest.csv`. A label that the model doesn't know becomes a new class.
    receiver : str, optional
        Whose rows to use. By default the model's receiver's, or those of the only one listed.
    neighbours : sequence of Model, optional
        Models of receivers that recorded the same movements into this manifest. Each predicts its
        own captures, and this receiver's simultaneous captures get those labels. That also repairs
        the model of a receiver that was moved. One that can't be used is logged and left out.
    other : str, optional
        The label of movements that are no gesture. By default it is "other".
    network, recipe : optional
        For a first model, as in `run`.

    Returns
    -------
    Model
        A new one.

    Examples
    --------
    >>> psan.teach(psan.load_model("hall.safetensors"), "recordings").save("better.safetensors")
    >>> psan.teach(None, "recordings", receiver="door", neighbours=[hall_model])
    """
    if model is not None and not isinstance(model, Model):
        raise SettingsError("teach takes a model from load_model, or None for a first model.")
    if not isinstance(neighbours, Sequence) or not all(isinstance(n, Model) for n in neighbours):
        raise SettingsError("neighbours takes a list of models from load_model.")
    if model and network:
        LOG.warning("network has no effect, since the model has one")
    pipeline = open_recipe(recipe or DEFAULT_RECIPE)
    if (
        model
        and recipe
        and (pipeline.name, pipeline.code) != (model.recipe.name, model.recipe.code)
    ):
        LOG.warning("recipe has no effect, since the model has recipe %s", model.recipe.name)
    pipeline = model.recipe if model else pipeline
    if neighbours:
        model, material = label_by_neighbours(
            Path(data_dir), receiver, model, neighbours, pipeline, other, seed
        )
    else:
        material = read_material(Path(data_dir), receiver, model, pipeline, seed)
    return teach_material(model, material, other, network, seed).model


def teach_material(
    model: Model | None,
    material: Material,
    other: str | None,
    network: str | Builder | None,
    seed: int,
) -> FineTuning:
    """Teach `model`, or a first one, all of `material`."""
    rng, everything = seeded("teach", seed), [r.name for r, _ in material.unlabelled.captures]
    material = _without_everyday(model, material)
    if model is None:
        model, known = _untrained(material, network, rng), 0
    else:
        model, known = _prepared(model, material, rng)
    model = with_demonstrations(model, material.demonstrations, rng)
    if other and not (other := find_name(named := other, model.classes)):
        raise SettingsError(f"No usable capture of {material.receiver} has the label {named!r}.")
    still = {str(find_name(label, model.classes)) for label in material.still} - {*model.still}
    for name in sorted(still):
        LOG.warning("%r shows no movement, so the model will predict it for still captures", name)
    model = replace(model, other=other or model.other, still=(*model.still, *sorted(still)))
    unlabelled = material.unlabelled.features
    taught = fine_tuning.teach(
        model, unlabelled, rng, select_device("auto"), known, recut=material.recut
    )
    if taught.lacks_captures:
        raise DataError(
            f"The model can't be taught: {taught.declined}. Label a capture of each class, "
            "or record more without labels."
        )
    if taught.declined:
        LOG.warning("The model keeps its weights: %s. %s", taught.declined, confidence.ADVICE)
    # Judged before adapting, which makes a model confident whether or not it is right.
    elif not model.demonstrations and (flag := confidence.doubt(model.probabilities(unlabelled))):
        LOG.warning("The model was %s on these captures. %s", flag, confidence.ADVICE)
    # The suggestions are indices into the captures that were used.
    names = [material.unlabelled.captures[place][0].name for place in taught.worth_labelling]
    return replace(taught, worth_labelling=[everything.index(name) for name in names])


def _without_everyday(model: Model | None, material: Material) -> Material:
    """Leave out the unlabelled captures that the model, or the one that recorded them, rejects."""
    unlabelled = material.unlabelled
    if model and unlabelled.captures and _can_judge(model, material):
        is_kept = (model.tolerance_needed(unlabelled.features) <= 1).tolist()
    else:
        names = {r.name for r in without_rejected([r for r, _ in unlabelled.captures])}
        is_kept = [recording.name in names for recording, _ in unlabelled.captures]
    if count := is_kept.count(False):
        LOG.warning("Not learning from %d unlabelled movements that seem to be no gesture", count)
    kept = list(compress(unlabelled.captures, is_kept))
    return replace(material, captures=material.labelled.captures + kept)


def _can_judge(model: Model, material: Material) -> bool:
    """A model judges only at its own receiver, and not if new labels show that it is outdated."""
    if not (model.detector and find_name(model.receiver, [material.receiver])):
        return False
    new = [d for d in material.demonstrations if not model.was_taught(d.features)]
    shown = [d for d in new if find_name(d.label, model.gestures)]
    if len({d.label for d in shown}) < len(model.gestures):
        return True
    answers = trade_off.answers(
        model, np.array([d.features for d in shown]), [d.label for d in shown]
    )
    return fmean(a.tolerance_needed <= 1 and a.predicted == a.truth for a in answers) >= _RECOGNISED


def _untrained(
    material: Material, network: str | Builder | None, rng: np.random.Generator
) -> Model:
    classes = tuple(sorted({each.label for each in material.demonstrations}))
    _check_enough(classes, material)
    built, recipe = open_network(network, len(classes), material.recipe), material.recipe
    weights, scale = built.initial_weights(rng), recipe.fit_scale(material.features)
    return Model(
        material.receiver,
        classes,
        material.spec,
        built,
        weights,
        recipe,
        material.radio,
        scale,
        other=find_name("other", classes),
    )


def _check_enough(classes: tuple[str, ...], material: Material) -> None:
    if len(classes) < 2:
        raise DataError(
            f"A model needs usable labelled captures of two classes, and {material.receiver} has "
            f"{len(classes)}. `psan record --labels` makes some."
        )


def _prepared(model: Model, material: Material, rng: np.random.Generator) -> tuple[Model, int]:
    """Prepare a model for this receiver's rows. Also return how many classes it still knows."""
    for mismatch in model.mismatches(material.radio):
        LOG.warning("A typical capture of %s %s", material.receiver, mismatch)
    labels = Counter(find_name(d.label, model.classes) or d.label for d in material.demonstrations)
    _announce_new_classes(model, labels)
    is_moved = model.receiver.casefold() != material.receiver.casefold()
    # A scale from a few classes alone would shift all the others.
    has_every_class = labels.keys() >= {*model.classes}
    if has_every_class and 2 * len(material.captures) >= model.scale.captures:
        model = replace(model, scale=model.recipe.fit_scale(material.features))
    elif is_moved:
        model = replace(model, scale=model.scale.toward(model.recipe.fit_scale(material.features)))
    if is_moved and model.demonstrations:
        LOG.warning(
            "The model's %d demonstrations are from %s, and are not used for %s",
            len(model.demonstrations),
            model.receiver,
            material.receiver,
        )
    if is_moved:
        model = replace(model, demonstrations=(), inherited=model.classes)
    model = replace(model, receiver=material.receiver, radio=material.radio)
    return _without_withdrawn(model, material, {*labels}, rng)


def _without_withdrawn(
    model: Model, material: Material, labels: set[str], rng: np.random.Generator
) -> tuple[Model, int]:
    labelled = material.labelled.features
    gone = withdrawn(model, material.manifest_id, labelled, material.unlabelled.features)
    kept = [d for d in model.demonstrations if d not in gone and not is_among(d.features, labelled)]
    if material.pseudo_labelled:  # new pseudo-labels replace a class's old ones, or they pile up
        kept = [d for d in kept if d.manifest_id != FROM_NEIGHBOURS or d.label not in labels]
    for label, count in sorted(Counter(each.label for each in gone).items()):
        LOG.warning(
            "Withdrawn: %d demonstrations of %r, which the manifest no longer has", count, label
        )
    if count := sum(each.manifest_id != FROM_NEIGHBOURS for each in kept):
        LOG.warning("Also using %d demonstrations that the model has from elsewhere", count)
    taught = labels | {each.label for each in kept}
    for name in sorted({each.label for each in model.demonstrations} - taught):
        fate = "stays, since the model may know it from a federation. --new starts afresh"
        LOG.warning("The class %r %s", name, fate if name in model.inherited else "is dropped")
    classes = tuple(name for name in model.classes if name in taught or name in model.inherited)
    _check_enough(tuple({*classes, *taught}), material)
    is_fresh = not model.inherited and bool(gone or classes != model.classes)
    model = replace(model, demonstrations=tuple(kept))
    if not is_fresh:
        return with_classes(model, classes, rng), len(classes)
    # It knows only what it was taught, so a new start leaves no trace of what was withdrawn.
    model = with_classes(model, tuple(sorted(taught)), rng)
    return replace(model, weights=model.network.initial_weights(rng)), 0


def _announce_new_classes(model: Model, labels: Counter[str]) -> None:
    known = {name.casefold(): name for name in model.classes}
    for label, count in sorted(labels.items()):
        if label not in model.classes:
            alike = get_close_matches(label.casefold(), known, n=1, cutoff=0.8)
            hint = f". Was it meant to be {known[alike[0]]!r}?" if alike else ""
            LOG.warning("%r becomes a new class, from %d labelled captures%s", label, count, hint)
