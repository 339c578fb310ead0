"""Correcting a model by a few changed labels, without making it worse."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.errors import DataError
from psan_flwr.model.examples import stacked
from psan_flwr.teaching.material import Material
from psan_flwr.teaching.references import ENOUGH_LABELS
from psan_flwr.text import find_name
from psan_flwr.trained.model import Model

_CHANCE = 2  # captures, which any retraining may change
_CLEARLY = 0.1  # of the captures


def corrected(
    model: Model, material: Material, labels: Mapping[str, str], teach: Callable[[], Model]
) -> Model:
    """Return the model after a correction, or raise if that would make it clearly worse.

    `labels` has the new label of each changed capture, as `material` already does. `teach`
    fine-tunes on that material.
    """
    for name in labels.keys() & material.refused.keys():
        raise DataError(f"{name} {material.refused[name]}, so it can't be learned from.")
    other = model.other or "other"
    meant = {label for label in labels.values() if label and not find_name(label, [other])}
    # False events need no training, which is safe only with enough labels of every gesture.
    shown = [each.label for each in material.demonstrations + list(model.demonstrations)]
    is_taught = all(shown.count(name) >= ENOUGH_LABELS for name in model.gestures)
    changed = [(r.label, f.values) for r, f in material.captures if r.name in labels]
    is_rejection = not meant and not any(model.was_taught(features) for _, features in changed)
    if is_rejection and model.detector and not is_taught:
        return _with_counterexamples(model, material, changed)
    candidate = teach()
    if not (harm := _harm(model, candidate, material, meant)):
        return candidate
    if is_rejection and model.detector:
        return _with_counterexamples(model, material, changed)
    raise DataError(
        f"The correction would make the model worse: {harm}. Check the capture with `psan inspect "
        "--plot`, or record a few examples of each gesture and run `psan teach`."
    )


def _with_counterexamples(
    model: Model, material: Material, changed: list[tuple[str | None, Real]]
) -> Model:
    """Add the captures that were labelled, and withdraw those whose labels were cleared."""
    for label, features in changed:
        cut = material.recut(features)
        crops = stacked([features] if cut is None else [features, cut], model.recipe.shape)
        if model.detector:
            model = replace(model, detector=model.detector.without(model.describe(crops)))
        model = model.rejecting(crops) if label else model
    return model


def _harm(old: Model, new: Model, material: Material, meant: set[str]) -> str:
    """Compare two models' events. The gestures that are `meant` may become more common."""
    labelled, unlabelled = material.labelled, material.unlabelled
    truths = [find_name(str(r.label), new.gestures) or "" for r, _ in labelled.captures]
    right = [np.sum(_events(each, labelled.features) == truths) for each in (old, new)]
    if right[0] - right[1] > max(_CHANCE, _CLEARLY * len(truths)):
        return f"it would be right on {right[1]} labelled captures, and is now on {right[0]}"
    before, after = (_events(each, unlabelled.features) for each in (old, new))
    gained = np.sum((before == "") & ~np.isin(after, ["", *meant]))
    lost = np.sum((before != "") & (after == ""))
    if gained > (max(_CHANCE, _CLEARLY * len(before)) if meant else lost):
        return f"{gained} recorded movements that it now ignores would get a label"
    return ""


def _events(model: Model, features: Real) -> np.ndarray:
    """Return the label that a listener would give each capture, or ""."""
    if not len(features):
        return np.array([], str)
    names = np.array(model.classes)[model.log_probabilities(features).argmax(axis=1)]
    return np.where(model.tolerance_needed(features) <= 1, names, "")
