"""Labelling a receiver's rows of a manifest with the models of the receivers beside it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psan_flwr.data.alignment import (
    Alignment,
    Entry,
    Inventory,
    align,
    describe_clock,
    tolerance_for,
)
from psan_flwr.data.features import load_features, warm_cache
from psan_flwr.data.manifest_rows import open_manifest, rows_of, without_test_rows
from psan_flwr.data.recording import Catalog, Recording, movement_id, movement_ids
from psan_flwr.errors import DataError, NeighbourError, SettingsError
from psan_flwr.log import LOG
from psan_flwr.model.examples import stacked
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES
from psan_flwr.teaching.material import Material, material_of, radio_of, read_material
from psan_flwr.teaching.neighbours import UNLABELLED, Votes, agrees, cast_votes, pseudo_label
from psan_flwr.text import find_name
from psan_flwr.trained.model import Model

_MOST_MOVEMENTS = 2000  # the newest shared ones, which a neighbour predicts
_FEWEST_OTHERS = 4  # rejected movements that make a class. Fewer are probably missed gestures


def label_by_neighbours(
    folder: Path,
    receiver: str | None,
    model: Model | None,
    neighbours: Sequence[Model],
    recipe: Pipeline,
    other: str | None,
    seed: int,
) -> tuple[Model | None, Material]:
    """Read a receiver's captures, and label those that a neighbour recorded too.

    Return the model to start from, and the material to teach it. If no neighbour can be used, that
    is the material that `read_material` gives, provided that there is a model or a label.
    """
    catalog = without_test_rows(open_manifest(folder))
    models = _by_receiver(neighbours, catalog)
    candidates = sorted(catalog.receivers.keys() - models.keys())
    usual = model.receiver if model else candidates[0] if len(candidates) == 1 else None
    name, recordings = rows_of(catalog, receiver, usual)
    if name in models:
        raise SettingsError(f"{name} can't be its own neighbour. Name the receiver to teach.")
    try:
        material = _read(folder, catalog, name, model, models, recipe, other)
    except NeighbourError as error:
        if model is None and not any(recording.label for recording in recordings):
            raise
        LOG.warning("%s\n%s is taught without its neighbours", error, name)
        return model, read_material(folder, name, model, recipe, seed)
    return _without_outdated(model, material) if model else (None, material)


def _read(
    folder: Path,
    catalog: Catalog,
    name: str,
    model: Model | None,
    models: Mapping[str, Model],
    recipe: Pipeline,
    other: str | None,
) -> Material:
    radio = radio_of(name, catalog.receivers[name])
    is_timed = not all(catalog.places[each].has_instances for each in (name, *models))
    rows = _matched(catalog, [name, *models], radio.seconds, is_timed)

    other = other or (model and model.other) or "other"
    classes = _classes(model, models.values(), other)
    unlabelled = [recording for recording in rows[name] if not recording.label]
    votes = {n: _votes(each, rows[n], unlabelled, classes) for n, each in models.items()}
    chosen = _most_varied(unlabelled, votes, classes.index(other))
    labelled = [recording for recording in rows[name] if recording.label]
    if not chosen:
        raise NeighbourError(
            f"No unlabelled capture of {name} shows a movement that {' or '.join(models)} also "
            "recorded. Record with both at the same time, into one folder, and check their clocks."
        )
    material = material_of(folder, name, labelled + chosen, radio, model, recipe)
    return _pseudo_labelled(material, votes, classes, is_timed)


def _by_receiver(neighbours: Sequence[Model], catalog: Catalog) -> dict[str, Model]:
    models = {}
    for each in neighbours:
        if (name := find_name(each.receiver, catalog.receivers)) is None:
            raise DataError(
                f"The neighbour's model is for {each.receiver}, but the manifest has rows only of "
                f"{', '.join(sorted(catalog.receivers))}. Record all boards into one folder."
            )
        if name in models:
            raise SettingsError(f"Two of the neighbours' models are for {name}. Give only one.")
        models[name] = each
    return models


def _matched(
    catalog: Catalog, names: list[str], seconds: float, is_timed: bool
) -> dict[str, list[Recording]]:
    """Return the receivers' rows, in which captures of one movement have the same ID."""
    rows = {name: catalog.receivers[name] for name in names}
    if not is_timed:
        return rows
    inventories = {}
    for name, own in rows.items():
        entries = [Entry(movement_id(each.name), each.time, "", None) for each in own]
        inventories[name] = Inventory(entries, name != names[0], tolerance_for(seconds))
        if not inventories[name].times:
            raise DataError(
                f"The rows of {name} have no `time`, so they can't be matched with a neighbour's. "
                "Add that column, or give all receivers an `instance` for each movement."
            )
    alignment, clocks = align(Alignment(), inventories)
    for name, clock in clocks.items():
        LOG.warning("%s %s", name, describe_clock(clock))
    return {name: alignment.applied(name, own) for name, own in rows.items()}


def _classes(model: Model | None, neighbours: Iterable[Model], other: str) -> list[str]:
    """Return all the neighbours' gestures, and then `other`."""
    names: list[str] = []
    for name in (name for neighbour in neighbours for name in neighbour.gestures):
        if not find_name(name, [*names, other]):
            names.append(find_name(name, model.classes if model else ()) or name)
    return [*names, other]


def _votes(
    neighbour: Model, own: Sequence[Recording], wanted: Sequence[Recording], classes: list[str]
) -> Votes:
    """Let a neighbour predict its own captures of the `wanted` movements, in terms of `classes`."""
    movements = {recording.instance for recording in wanted}
    shared = _newest_first([r for r in own if r.instance in movements])
    if len(shared) > _MOST_MOVEMENTS:
        LOG.warning("Using the newest %d of %d shared movements", _MOST_MOVEMENTS, len(shared))
    shared = shared[:_MOST_MOVEMENTS]
    warm_cache(shared, neighbour.recipe, neighbour.spec)
    loaded = load_features(shared, neighbour.recipe, neighbour.spec).under(neighbour.still)
    if loaded.unusable:
        path, cause = next(iter(loaded.unusable.items()))
        count, name = len(loaded.unusable), neighbour.receiver
        LOG.warning("%d captures of %s are unusable, such as %s: it %s", count, name, path, cause)
    features = stacked((each.values for _, each in loaded.usable), neighbour.recipe.shape)
    votes = cast_votes(neighbour, movement_ids(r for r, _ in loaded.usable), features)
    columns = [
        classes.index(find_name(name, classes) or "") if name in neighbour.gestures else -1
        for name in neighbour.classes
    ]
    return replace(votes, probabilities=votes.probabilities @ np.eye(len(classes))[columns])


def _newest_first(recordings: Sequence[Recording]) -> list[Recording]:
    return sorted(recordings, key=lambda each: (each.time or 0, each.order), reverse=True)


def _most_varied(
    recordings: Sequence[Recording], votes: Mapping[str, Votes], other: int
) -> list[Recording]:
    """Choose shared captures from each class in turn, so that a rare gesture is not crowded out."""
    answers = {
        movement: answer
        for each in votes.values()
        for movement, answer in zip(each.ids, each.with_rejection(other).argmax(1), strict=True)
    }
    counts: Counter[int] = Counter()
    turns = []
    for recording in _newest_first(recordings):
        if (answer := answers.get(movement_id(recording.instance))) is not None:
            counts[answer] += 1
            turns.append((counts[answer], recording))
    return [recording for _, recording in sorted(turns, key=lambda turn: turn[0])[:MOST_CAPTURES]]


def _pseudo_labelled(
    material: Material, votes: Mapping[str, Votes], classes: list[str], is_timed: bool
) -> Material:
    shared, other = material.unlabelled, len(classes) - 1
    if not shared.captures:
        raise NeighbourError(f"None of {material.receiver}'s shared captures is usable.")
    inputs = material.recipe.fit_scale(shared.features)(shared.features)
    ids = movement_ids(recording for recording, _ in shared.captures)
    found = pseudo_label(material.recipe.similarity(inputs, inputs), ids, votes, other, is_timed)
    reasons = [f"{name} can't teach {material.receiver}: {r}." for name, r in found.refused.items()]
    if not found.teachers:
        raise NeighbourError("\n".join(reasons))
    for reason in reasons:
        LOG.warning("%s", reason)
    labels = np.minimum(found.labels, other)
    if 0 < (count := np.sum(labels == other)) < _FEWEST_OTHERS:
        LOG.warning("Skipped: %d movements that the neighbours took for no gesture", count)
        labels[labels == other] = UNLABELLED
    if missing := [name for place, name in enumerate(classes[:other]) if place not in labels]:
        LOG.warning("No shared movement was %s. Perform it, and teach again", " or ".join(missing))
    inherited = [
        (replace(recording, label=classes[label]), features)
        for (recording, features), label in zip(shared.captures, labels, strict=True)
        if label != UNLABELLED
    ]
    return replace(
        material,
        captures=material.labelled.captures + inherited,
        pseudo_labelled=frozenset(recording.name for recording, _ in inherited),
    )


def _without_outdated(model: Model, material: Material) -> tuple[Model, Material]:
    """If the model contradicts the neighbours, as after a move, forget what it was taught."""
    shared = [each for each in material.captures if each[0].name in material.pseudo_labelled]
    gestures = replace(material, captures=[c for c in shared if c[0].label in model.gestures])
    labels = np.array([model.classes.index(d.label) for d in gestures.demonstrations], np.int64)
    if agrees(model.log_probabilities(gestures.features).argmax(axis=1), labels):
        return model, material
    current = [
        (recording, features)
        for recording, features in material.captures
        if recording.name in material.pseudo_labelled or not model.was_taught(features.values)
    ]
    material = replace(material, captures=current)
    lost = sorted({*model.classes} - {each.label for each in material.demonstrations})
    LOG.warning(
        "The model disagrees with its neighbours, as it does when a board has been moved. It is "
        "taught anew, without its %d earlier demonstrations%s",
        len(model.demonstrations),
        f" and without the classes {', '.join(lost)}" if lost else "",
    )
    scale = model.recipe.fit_scale(material.features)
    return replace(model, demonstrations=(), inherited=(), scale=scale), material
