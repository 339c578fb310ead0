"""A receiver's part in learning from neighbours: sources predict, and targets learn from that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.data.recording import movement_ids
from psan_flwr.model.examples import FROM_NEIGHBOURS, Demonstration
from psan_flwr.receiver.local_data import Part
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.seeds import seeded
from psan_flwr.teaching import neighbours
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES, FineTuning
from psan_flwr.teaching.neighbours import UNLABELLED, Integers, Votes
from psan_flwr.teaching.references import with_detector
from psan_flwr.trained.model import Model


@dataclass(frozen=True)
class Taught:
    """The outcome of learning from neighbours."""

    tuning: FineTuning | None
    """None if no neighbour could be used."""
    teachers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For the user. Each follows the target's name in a sentence."""


def vote(source: Receiver, weights: Real, wanted: Iterable[Integers]) -> Votes:
    """Predict the movements that each target asks about, outside the test split."""
    shared = source.local_data.shared_with(wanted, MOST_CAPTURES)
    labelled = source.demonstrations(source.task.labels_per_class)
    model = replace(source.model(weights), demonstrations=labelled)
    # Only labelled captures count as familiar, since the others may be everyday movements.
    model = with_detector(model, model.demonstrated, model.demonstrated[:0])
    return neighbours.cast_votes(model, movement_ids(shared.recordings), shared.values[:])


def vote_on_test(receiver: Receiver, weights: Real) -> Votes:
    """Predict the test captures, for the room's answer. Nothing learns from these votes."""
    test = receiver.local_data.test
    probabilities = np.exp(receiver.model(weights).log_probabilities(test.values, calibrated=True))
    return Votes(movement_ids(test.recordings), probabilities, np.zeros(len(probabilities)))


def learn(
    target: Receiver, weights: Real, per_class: int, votes: Mapping[str, Votes], is_timed: bool
) -> Taught:
    """Fine-tune on the neighbours' `votes`, and on `per_class` labels of the target's own."""
    model = target.model(weights)
    shared = target.local_data.shared_with([each.ids for each in votes.values()], MOST_CAPTURES)
    if not shared.recordings:
        advice = ". If they recorded at the same time, check the clocks" if is_timed else ""
        return Taught(None, notes=[f"shares no movement with a labelled neighbour{advice}"])
    features, ids = shared.values[:], movement_ids(shared.recordings)
    outputs = model.outputs(features)
    other = model.classes.index(model.other) if model.other else None
    similarity = model.recipe.similarity(model.scale(features), outputs.embeddings)
    found = neighbours.pseudo_label(similarity, ids, votes, other, is_timed)
    notes = [f"did not learn from {name}: {reason}" for name, reason in found.refused.items()]
    is_rejected = found.labels == len(model.classes)
    kept = np.flatnonzero((found.labels != UNLABELLED) & ~is_rejected)
    if len(np.unique(found.labels[kept])) < 2:
        if found.teachers:
            notes.append("did not learn from its neighbours, who recognised fewer than two classes")
        return Taught(None, notes=notes)

    unlabelled = target.local_data.sample.without(
        shared.only(np.flatnonzero(found.labels != UNLABELLED).tolist())
    )
    is_sound = neighbours.agrees(outputs.logits[kept].argmax(axis=1), found.labels[kept])
    labels = {
        shared.recordings[place].name: Demonstration(
            features[place], model.classes[found.labels[place]], FROM_NEIGHBOURS
        )
        for place in kept
    }
    tuning, missing = _fine_tune(target, model, labels, per_class, unlabelled, is_sound)
    if missing:
        notes.append(
            f"shares no movement of {', '.join(missing)} with its neighbours, and may not "
            "recognise those. Perform them a few times"
        )
    return Taught(tuning, found.teachers, notes)


def _fine_tune(
    target: Receiver,
    model: Model,
    pseudo_labelled: Mapping[str, Demonstration],
    per_class: int,
    unlabelled: Part,
    is_sound: bool,
) -> tuple[FineTuning, list[str]]:
    """Return the result, and the classes without any label.

    A model that `is_sound` agrees with the neighbours, so it is trusted on the other captures.
    """
    own, by_capture = target.demonstrations(per_class) if per_class else (), dict(pseudo_labelled)
    if per_class:
        drawn = target.local_data.labelled(per_class)
        by_capture |= {r.name: each for r, each in zip(drawn.recordings, own, strict=True)}
        unlabelled = unlabelled.without(drawn)
    missing = sorted({*model.classes} - {each.label for each in by_capture.values()})
    if missing and not is_sound:  # nothing could tell which captures are of those classes
        unlabelled = unlabelled.only([])
    tuning = target.fine_tune(
        replace(model, demonstrations=tuple(by_capture.values())),
        unlabelled,
        seeded("learn", target.task.selection.seed, target.name),
        known_classes=len(model.classes) if is_sound else 0,
    )
    # The next run makes its own pseudo-labels, so the model file keeps none.
    return replace(tuning, model=replace(tuning.model, demonstrations=own)), missing
