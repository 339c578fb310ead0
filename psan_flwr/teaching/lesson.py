"""Teaching a model at its receiver: guess the unlabelled captures' labels, and train on those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from psan_flwr.csi.capture import Real
from psan_flwr.model.examples import Examples
from psan_flwr.model.model import Model
from psan_flwr.model.network import as_arrays, log_softmax
from psan_flwr.recipes.similarity import similarities
from psan_flwr.teaching.labelling import Balance, guess_labels, is_uneven, worth_labelling
from psan_flwr.teaching.votes import Votes
from psan_flwr.training.devices import Device
from psan_flwr.training.fine_tuning import fine_tuned

MOST_CAPTURES = 400  # of each kind, labelled or not: comparing them grows with the square

_SHOWN_ALL = Balance(7, 0.08, 4, 0.5, starts_from_demonstrations=True)
_SHOWN_SOME = Balance(6, 0.35, 2, 0.5)
_ALONE = Balance(3, 0.35, 1.5, 1)
_WITH_NEIGHBOURS = Balance(3, 2, 1, 1)
# For a model that names every demonstration for sure: what its opinion gains, and the share of
# its weights that stays. With nothing to check it against, a fixed share stays.
_OPINION_IF_TRUSTED, _HELD_IF_TRUSTED, _HELD_IF_ALONE = 0.6, 0.35, 0.25
_HELD_IF_ALONE_AND_UNEVEN = 0.7  # a lopsided model and uneven use then look alike

_STEPS, _STEPS_IF_NEW = 100, 300
_DEMONSTRATION_WEIGHT = 2.0
# Unlabelled captures of each class, to learn without any label. Fewer do more harm than good.
_FEWEST_ALONE, _FEWEST_WITH_NEIGHBOURS = 4, 2
_SUGGESTIONS = 5


@dataclass(frozen=True)
class Lesson:
    """What came of teaching."""

    model: Model
    declined: str = ""
    """Why the model was left as it is."""
    worth_labelling: list[int] = field(default_factory=list)
    """Places among the unlabelled captures, the most useful first."""


@dataclass(frozen=True)
class Guess:
    """What the unlabelled captures seem to be."""

    probabilities: Real
    """(captures, classes)"""
    held: float = 0.0
    """The share of the model's weights that should stay as they are."""
    worth_labelling: list[int] = field(default_factory=list)


def teach(
    model: Model,
    unlabelled: Real,
    rng: np.random.Generator,
    device: Device,
    known_classes: int,
    votes: Votes | None = None,
) -> Lesson:
    """Learn from `model.shown`, from `unlabelled` (captures, bins, frames) and `votes` on those.

    The model's opinion counts for its first `known_classes` classes. With 0 it is a new model.
    """
    per_class = _FEWEST_ALONE if votes is None else _FEWEST_WITH_NEIGHBOURS
    shown, fewest = model.shown, per_class * len(model.classes)
    if not len(shown) and len(unlabelled) < fewest:
        return Lesson(model, f"it has no labels, and only {len(unlabelled)} of {fewest} captures")
    guess = _guess_unlabelled(model, unlabelled, rng, known_classes, votes)
    guessed = guess.probabilities
    inputs = np.concatenate([shown.spectrograms, unlabelled])
    sharpened = guessed**2 / (guessed**2).sum(axis=1, keepdims=True)
    targets = np.vstack([np.eye(len(model.classes))[shown.labels], sharpened])
    shares = np.repeat([_DEMONSTRATION_WEIGHT, 1.0], [len(shown), len(unlabelled)])
    steps = _STEPS if known_classes else _STEPS_IF_NEW
    weights = fine_tuned(model, inputs, targets, shares, max(steps, len(shown)), rng, device)
    weights += np.float32(guess.held) * (model.weights - weights)

    is_gesture = np.array(model.classes)[targets.argmax(axis=1)] != model.other
    seen = model.network.outputs(weights, inputs).embeddings[is_gesture][: 2 * MOST_CAPTURES]
    taught = replace(model, weights=weights, seen=seen)
    taught.check_sound()
    return Lesson(taught, worth_labelling=guess.worth_labelling)


def _guess_unlabelled(
    model: Model, unlabelled: Real, rng: np.random.Generator, known: int, votes: Votes | None
) -> Guess:
    """Weigh the demonstrations, the model's opinion and `votes`. Nothing is trained."""
    if not len(unlabelled):
        return Guess(np.zeros((0, len(model.classes))))
    compared = np.sort(rng.permutation(len(model.shown))[:MOST_CAPTURES])
    labels, classes = model.shown.labels[compared], np.arange(len(model.classes))
    spectrograms = np.concatenate([model.shown.spectrograms[compared], unlabelled])
    outputs = model.network.outputs(model.weights, spectrograms)
    # A class that is new to the model is as probable as its best guess.
    opinions = np.zeros((len(spectrograms), len(classes)))
    if known:
        opinions[:, :known] = log_softmax(outputs.logits[:, :known].astype(float))
        opinions[:, known:] = opinions[:, :known].max(axis=1, keepdims=True)
    of_shown, opinions = opinions[np.arange(len(labels)), labels], opinions[len(labels) :]

    held = 0.0
    if votes is not None:
        opinions, balance = np.log(votes.pooled_with(opinions)), _WITH_NEIGHBOURS
    elif np.isin(classes, labels).all():
        trust = np.exp(of_shown[labels < known]).mean() ** 2 if known else 0.0
        balance = replace(_SHOWN_ALL, opinion=_SHOWN_ALL.opinion + _OPINION_IF_TRUSTED * trust)
        held = _HELD_IF_TRUSTED * trust if known == len(classes) else 0.0
    elif len(labels):
        balance = _SHOWN_SOME
    else:
        balance, held = _ALONE, _HELD_IF_ALONE
    may_be_absent = ((classes >= known) & (known > 0)) | (np.array(model.classes) == model.other)
    with threadpool_limits(1):  # the same bits on any number of cores
        similarity = similarities(spectrograms, outputs.embeddings)
        guessed = guess_labels(similarity, labels, opinions, balance, may_be_absent)
    if balance is _ALONE and is_uneven(guessed):
        held = _HELD_IF_ALONE_AND_UNEVEN
    return Guess(guessed, held, worth_labelling(similarity, guessed, _SUGGESTIONS))


def with_demonstrations(
    model: Model, demonstrations: Sequence[tuple[Real, str]], rng: np.random.Generator
) -> Model:
    """Add spectrograms with their labels to `model.shown`. An unknown label becomes a class.

    A capture that was shown before gets its new label.
    """
    classes = (*model.classes, *sorted({name for _, name in demonstrations} - {*model.classes}))
    new = Examples.of((image, classes.index(name)) for image, name in demonstrations)
    earlier = zip(model.shown.spectrograms, model.shown.labels, strict=True)
    kept = [(image, label) for image, label in earlier if not new.holds(image)]
    model = replace(
        model, shown=Examples.of([*kept, *zip(new.spectrograms, new.labels, strict=True)])
    )
    if classes == model.classes:
        return model
    network = model.network.for_classes(len(classes))
    weights = network.initial_weights(rng)
    grown = as_arrays(weights, network.shapes)
    for name, old in as_arrays(model.weights, model.network.shapes).items():
        if name in grown and grown[name].ndim == old.ndim:
            overlap = tuple(map(slice, np.minimum(old.shape, grown[name].shape)))
            grown[name][overlap] = old[overlap]
    return replace(model, classes=classes, network=network, weights=weights)
