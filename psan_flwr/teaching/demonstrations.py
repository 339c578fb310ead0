"""A model's demonstrations, and the classes that come and go with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.model.examples import FROM_NEIGHBOURS, Demonstration, is_among, stacked
from psan_flwr.model.network import as_arrays
from psan_flwr.text import find_name
from psan_flwr.trained.model import Model


def with_demonstrations(
    model: Model, added: Sequence[Demonstration], rng: np.random.Generator
) -> Model:
    """Add demonstrations. An unknown label becomes a class, and a known capture is relabelled."""
    added = [replace(d, label=find_name(d.label, model.classes) or d.label) for d in added]
    features = stacked((each.features for each in added), model.recipe.shape)
    kept = [each for each in model.demonstrations if not is_among(each.features, features)]
    new_classes = sorted({each.label for each in added} - {*model.classes})
    grown = with_classes(model, (*model.classes, *new_classes), rng)
    other = model.other or find_name("other", new_classes)
    return replace(grown, demonstrations=(*kept, *added), other=other)


def withdrawn(
    model: Model, manifest_id: str, labelled: Real, unlabelled: Real
) -> list[Demonstration]:
    """Return the demonstrations that came from a manifest, and are no longer labelled in it.

    A manifest is known by `manifest_id` or, if it has moved, by any capture that it still lists.
    """
    listed = [each for each in model.demonstrations if each.manifest_id != FROM_NEIGHBOURS]
    gone = [each for each in listed if not is_among(each.features, labelled)]
    manifest_ids = {manifest_id} | {each.manifest_id for each in listed if each not in gone}
    manifest_ids |= {
        each.manifest_id
        for each in gone
        if each.manifest_id and is_among(each.features, unlabelled)
    }
    return [each for each in gone if each.manifest_id in manifest_ids]


def with_classes(model: Model, classes: tuple[str, ...], rng: np.random.Generator) -> Model:
    """Give a model outputs for `classes`: some of its own, in order, and then any new ones."""
    if classes == model.classes:
        return model
    kept = [place for place, name in enumerate(model.classes) if name in classes]
    network = model.network.for_classes(len(classes))
    weights = network.initial_weights(rng)
    arrays = as_arrays(weights, network.shapes)
    for name, old in as_arrays(model.weights, model.network.shapes).items():
        if name in arrays and arrays[name].ndim == old.ndim:
            for axis, size in enumerate(arrays[name].shape):
                if size != old.shape[axis] == len(model.classes):
                    old = old.take(kept, axis)
            overlap = tuple(map(slice, np.minimum(old.shape, arrays[name].shape)))
            arrays[name][overlap] = old[overlap]
    return replace(
        model,
        classes=classes,
        network=network,
        weights=weights,
        still=tuple(name for name in model.still if name in classes),
        other=model.other if model.other in classes else None,
    )
