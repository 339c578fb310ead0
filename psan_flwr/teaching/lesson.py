"""Teaching a model at its receiver: guess the unlabelled captures' labels, and train on those."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from psan_flwr.csi.capture import Real
from psan_flwr.model.examples import FROM_NEIGHBOURS, stacked
from psan_flwr.model.familiarity import LESSON_SLACK, RUN_SLACK
from psan_flwr.model.model import Model
from psan_flwr.teaching.clusters import crispness, named_clusters
from psan_flwr.teaching.labelling import Balance, guess_labels, unevenness, worth_labelling
from psan_flwr.training.devices import Device
from psan_flwr.training.fine_tuning import fine_tuned

MOST_CAPTURES = 400  # of each kind, labelled or not: comparing them grows with the square

_EVERY_CLASS_LABELLED = Balance(
    similarity_weight=7,
    model_weight=0.08,
    evenness=4,
    guess_weight=0.5,
    starts_from_demonstrations=True,
)
_SOME_CLASSES_LABELLED = Balance(
    similarity_weight=6, model_weight=0.35, evenness=2, guess_weight=0.5
)
_NO_LABELS = Balance(similarity_weight=3, model_weight=0.35, evenness=1.5, guess_weight=1)
_CLUSTERS_NAMED = Balance(similarity_weight=4, model_weight=0.35, evenness=3, guess_weight=1)
_CLUSTERS_SHARE = 0.55  # of the opinion, beside the model's own, if they are crisp
# Nats from even shares: of the model's own answers, and of guesses that lean toward even ones.
_UNEVEN_ANSWERS, _UNEVEN_GUESSES = 0.25, 0.05
_MODEL_WEIGHT_IF_TRUSTED = 0.6  # that a model gains by naming every demonstration for sure
# The share of its weights that a model keeps.
_HELD_IF_TRUSTED = 0.35
_HELD_IF_CLASSES_ARE_UNSEEN = 0.5
_HELD_WITHOUT_LABELS, _HELD_IF_CLUSTERS_ARE_LOOSE = 0.25, 0.4
_HELD_WITHOUT_LABELS_IF_UNEVEN = 0.7  # a lopsided model and uneven use then look alike

_STEPS, _STEPS_IF_NEW = 100, 300
_DEMONSTRATION_WEIGHT = 2.0  # in training, where a guess counts 1
# Unlabelled captures of each class, to learn without any label. Fewer do more harm than good.
FEWEST_PER_CLASS = 4
_ENOUGH_SHOWN = 3  # of each gesture, to tell strange movements by the demonstrations alone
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
    is_augmented: bool = True,
) -> Lesson:
    """Learn from the model's demonstrations and from `unlabelled` features.

    The model's own guess counts for its first `known_classes` classes. With 0 it is a new model.
    """
    labels, fewest = model.demonstrated_labels, FEWEST_PER_CLASS * len(model.classes)
    if not len(labels) and len(unlabelled) < fewest:
        return Lesson(model, f"it has no labels, and only {len(unlabelled)} of {fewest} captures")
    guess = guess_unlabelled(model, unlabelled, rng, known_classes)
    has_neighbours = any(each.lesson == FROM_NEIGHBOURS for each in model.demonstrations)
    forgotten = _unrehearsed(model, labels, guess.probabilities, known_classes)
    if forgotten and not has_neighbours:  # a user can label those, but a room may never use them
        return Lesson(
            model,
            f"it would forget {', '.join(forgotten)}, since no capture has such a label, and too "
            "few unlabelled ones seem to be such",
        )
    sharpened = guess.probabilities**2 / (guess.probabilities**2).sum(axis=1, keepdims=True)
    # Each demonstration also counts as a listener would have cut it, so that streams look alike.
    recut = [place for place, each in enumerate(model.demonstrations) if each.heard is not None]
    heard = stacked((model.demonstrations[place].as_heard for place in recut), model.recipe.shape)
    features = np.concatenate([model.demonstrated, unlabelled, heard])
    targets = np.vstack([np.eye(len(model.classes))[labels], sharpened])
    shares = np.repeat([_DEMONSTRATION_WEIGHT, 1.0], [len(labels), len(unlabelled)])
    if has_neighbours:  # nobody chose how often each class occurs, so rare ones are drawn more
        counts = np.bincount(labels)[labels]
        shares[: len(labels)] *= np.sqrt(counts.mean() / counts)
    shares[recut] /= 2
    captures = np.r_[: len(targets), recut].astype(np.intp)
    steps = max(_STEPS if known_classes and not has_neighbours else _STEPS_IF_NEW, len(labels))
    inputs, targets, shares = model.scale(features), targets[captures], shares[captures]
    trained = [place for place, name in enumerate(model.classes) if name not in forgotten]
    weights = fine_tuned(model, inputs, targets, trained, shares, steps, rng, device, is_augmented)
    weights += np.float32(_HELD_IF_CLASSES_ARE_UNSEEN if forgotten else guess.held) * (
        model.weights - weights
    )
    is_seen = np.isin(np.array(model.classes)[targets.argmax(axis=1)], model.gestures)
    shown = Counter(each.label for each in model.demonstrations)
    if has_enough := all(shown[name] >= _ENOUGH_SHOWN for name in model.gestures):
        is_seen &= captures < len(labels)  # an unlabelled capture may be no gesture at all
    seen = np.flatnonzero(is_seen)
    seen = seen[:: len(seen) // (4 * MOST_CAPTURES) + 1]
    slack = LESSON_SLACK if has_enough and recut else RUN_SLACK
    taught = replace(model, weights=weights).knowing(features[seen], captures[seen], slack)
    if len(labels):
        taught = replace(taught, temperature=model.recipe.temperature)
    taught.check_sound()
    return Lesson(taught, worth_labelling=guess.worth_labelling)


def _unrehearsed(model: Model, labels: np.ndarray, guessed: Real, known: int) -> list[str]:
    """Name the classes that a lesson with labels for other classes would not train on."""
    missing = np.setdiff1d(np.arange(known), labels) if len(labels) else labels
    if len(guessed) >= FEWEST_PER_CLASS * len(missing):
        missing = np.setdiff1d(missing, guessed.argmax(axis=1))
    return [model.classes[place] for place in missing]


def guess_unlabelled(model: Model, unlabelled: Real, rng: np.random.Generator, known: int) -> Guess:
    """Pseudo-label captures from the demonstrations and the model's own predictions."""
    labels = model.demonstrated_labels
    if not len(unlabelled):
        return Guess(np.zeros((0, len(model.classes))))
    compared = np.sort(rng.permutation(len(labels))[:MOST_CAPTURES])
    labels, classes = labels[compared], np.arange(len(model.classes))
    features = np.concatenate([model.demonstrated[compared], unlabelled])
    outputs = model.outputs(features)
    # A class that is new to the model is as probable as its best guess.
    scores = np.zeros((len(features), len(classes)))
    if known:
        scores[:, :known] = log_softmax(outputs.logits[:, :known].astype(float), axis=-1)
        scores[:, known:] = scores[:, :known].max(axis=1, keepdims=True)
    of_labels, log_probabilities = scores[np.arange(len(labels)), labels], scores[len(labels) :]

    held = 0.0
    if np.isin(classes, labels).all():
        trust = (
            np.exp(of_labels[labels < known]).mean() ** model.recipe.trust_exponent
            if known
            else 0.0
        )
        model_weight = _EVERY_CLASS_LABELLED.model_weight + _MODEL_WEIGHT_IF_TRUSTED * trust
        balance = replace(_EVERY_CLASS_LABELLED, model_weight=model_weight)
        held = _HELD_IF_TRUSTED * trust if known == len(classes) else 0.0
    elif len(labels):
        balance = _SOME_CLASSES_LABELLED
        held = _HELD_WITHOUT_LABELS if known == len(classes) else 0.0
    else:
        balance = _NO_LABELS
    may_be_absent = ((classes >= known) & (known > 0)) | (np.array(model.classes) == model.other)
    with threadpool_limits(1):  # the same bits on any number of cores
        similarity = model.recipe.similarity(model.scale(features), outputs.embeddings)
        guessed = guess_labels(similarity, labels, log_probabilities, balance, may_be_absent)
        if balance is _NO_LABELS:
            guessed, held = _by_clusters(similarity, log_probabilities, guessed, may_be_absent, rng)
    return Guess(guessed, held, worth_labelling(similarity, guessed, _SUGGESTIONS))


def _by_clusters(
    similarity: Real,
    log_probabilities: Real,
    guessed: Real,
    may_be_absent: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Real, float]:
    """Better `guessed` by naming clusters, where that is safe. Also give the share to hold."""
    answers = np.exp(log_probabilities)
    if unevenness(answers) > _UNEVEN_ANSWERS and unevenness(guessed) > _UNEVEN_GUESSES:
        return guessed, _HELD_WITHOUT_LABELS_IF_UNEVEN  # a common class would be several clusters
    named = named_clusters(similarity, log_probabilities, rng)
    trust = crispness(named)
    opinion = answers + _CLUSTERS_SHARE * trust * (named - answers)
    balance = _CLUSTERS_NAMED if trust > 0.5 else _NO_LABELS
    nothing = np.zeros(0, np.int64)
    guessed = guess_labels(similarity, nothing, np.log(opinion + 1e-9), balance, may_be_absent)
    return guessed, float(
        np.interp(trust, [0, 1], [_HELD_IF_CLUSTERS_ARE_LOOSE, _HELD_WITHOUT_LABELS])
    )
