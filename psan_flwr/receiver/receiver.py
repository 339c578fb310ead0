"""A receiver's part in a federation: describe, train, choose, learn and evaluate."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from psan_flwr.algorithm.averaging import Fit
from psan_flwr.algorithm.context import Role, information
from psan_flwr.csi.capture import Real
from psan_flwr.csi.timing import Radio
from psan_flwr.data import splits, usability
from psan_flwr.data.features import survey
from psan_flwr.data.recording import Recording, movement_ids
from psan_flwr.errors import DataError, ModelError
from psan_flwr.model import model_file, scoring
from psan_flwr.model.examples import Batch, Demonstration, Examples, is_among, mapped
from psan_flwr.receiver.local_data import LocalData, Part
from psan_flwr.receiver.task import Task
from psan_flwr.recipes.arrays import ARRAY_RADIO
from psan_flwr.seeds import seeded
from psan_flwr.storage import Arrays
from psan_flwr.teaching import confidence, saving
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES, FineTuning, teach
from psan_flwr.teaching.label_propagation import nearby_pseudo_labels
from psan_flwr.teaching.neighbours import Votes, room_answer
from psan_flwr.teaching.references import ENOUGH_LABELS, Recut, no_recut, recutter, with_detector
from psan_flwr.text import find_name
from psan_flwr.trained.loading import reload_model
from psan_flwr.trained.model import Model
from psan_flwr.training import modules, sgd
from psan_flwr.training.devices import select_device
from psan_flwr.training.local import Local

_DIVERGED_LOSS = 30.0  # a round's mean, in nats: guessing among 20 classes costs 3


@dataclass(frozen=True)
class Trained:
    """The outcome of a round at one source."""

    weights: Real
    metrics: dict[str, float]
    examples: int
    state: Arrays = field(default_factory=dict)
    extras: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Given:
    """What a method's own code gets besides the model. `Local` describes each part."""

    role: Role
    has_labels: bool
    params: Mapping[str, Any]
    config: Mapping[str, Any]
    state: Arrays
    round: int = 0
    received: Arrays = field(default_factory=dict)
    proximal: float | None = None


class Receiver:
    """One receiver and its captures. Its methods can be called in any order.

    Models go in and out as flat vectors of `task.network`'s weights.
    """

    def __init__(self, name: str, recordings: list[Recording], task: Task) -> None:
        self.name, self.task = name, task
        self.local_data = LocalData(name, recordings, task.selection)

    @cached_property
    def radio(self) -> Radio:
        """What its captures are like."""
        return survey(self.local_data.recordings)

    @cached_property
    def examples(self) -> Examples:
        """The captures that it trains on, if it is a source."""
        drawn = self.local_data.labelled(self.task.labels_per_class)
        if not drawn.recordings:
            raise DataError("has no usable labelled capture outside its test split")
        inputs = mapped(self.local_data.scale, drawn.values)
        labelled = Examples(inputs, drawn.labels(self.task.selection.classes))
        if not self.task.is_self_training:
            return labelled
        unlabelled = self.local_data.scale(
            self.local_data.sample.without(drawn).values[:MOST_CAPTURES]
        )
        return replace(labelled, pseudo_labelled=self._pseudo_labelled(labelled, unlabelled))

    def _pseudo_labelled(self, labelled: Examples, unlabelled: Real) -> Examples:
        compared = np.arange(0, len(labelled), len(labelled) // MOST_CAPTURES + 1)
        inputs = np.concatenate([labelled.inputs[compared], unlabelled])
        with threadpool_limits(1):  # the same bits on any number of cores
            similarity = self.task.selection.recipe.similarity(inputs, inputs)
            kept, labels = nearby_pseudo_labels(similarity, labelled.labels[compared])
        return Examples(unlabelled[kept], labels)

    def describe(self) -> Real:
        """Return `phi`, made without labels."""
        sample = self.local_data.sample
        paths = [features.paths for features in sample.features if features.paths]
        inputs = self.local_data.scale(sample.values[:])
        return self.task.selection.recipe.phi(inputs, paths, self.task.semantics)

    def train(
        self, weights: Real, round_number: int, helpers: Sequence["Receiver"] = ()
    ) -> Trained:
        """Run a round's epochs (eq. 8). The baseline `central` adds the labels of `helpers`."""
        return _train([self], [self._pooled(helpers)], weights[None], round_number)[0]

    def update(
        self,
        local_update: Callable[[Local], object],
        weights: Real,
        given: Given,
        helpers: Sequence["Receiver"] = (),
    ) -> Trained:
        """Run a method's own code in place of the epochs."""
        with self._local(weights, given, helpers) as local:
            metrics = sgd.run_update(local_update, local, self.task.network)
            weights = modules.trained_weights(self.task.network, local.module)
        _check_sound(weights, 0)
        examples = self._pooled(helpers) if given.has_labels else self.local_data.sample.recordings
        return Trained(weights, metrics, len(examples), local.state, local.reply)

    def personal(self, personalise: Callable[[Local], object], weights: Real, given: Given) -> Real:
        """Let a method's own code turn the weights that came into this receiver's."""
        with self._local(weights, given, ()) as local:
            sgd.run_personalise(personalise, local, self.task.network)
            return modules.trained_weights(self.task.network, local.module)

    @contextmanager
    def _local(self, weights: Real, given: Given, helpers: Sequence["Receiver"]) -> Iterator[Local]:
        task, rng = self.task, self._generator(given.round)
        settings = (
            task.sgd if given.proximal is None else replace(task.sgd, proximal=given.proximal)
        )
        examples = Examples(self._unlabelled[:0], np.zeros(0, np.int64))
        with sgd.opened(task.network, weights, rng, select_device(task.device)) as module:
            yield Local(
                module,
                self.name,
                given.round,
                task.network,
                self._pooled(helpers) if given.has_labels else examples,
                settings,
                rng,
                given.state,
                given.received,
                given.config,
                role=given.role,
                params=given.params,
                _unlabelled=self._unlabelled,
            )

    @cached_property
    def _unlabelled(self) -> Batch:
        return mapped(self.local_data.scale, self.local_data.sample.values)

    def _pooled(self, helpers: Sequence["Receiver"]) -> Examples:
        parts = [each.examples for each in (self, *helpers)]
        return Examples.joined(parts) if helpers else self.examples

    def _generator(self, round_number: int) -> np.random.Generator:
        return seeded("train", self.task.selection.seed, self.name, round_number)

    def fit_of(self, weights: Real) -> Fit:
        """Return the mean probability that a model finds for the labels that it trains on."""
        drawn, labels = self.local_data.labelled(self.task.labels_per_class), self.examples.labels
        probabilities = self.model(weights).probabilities(drawn.values)
        of_labels = probabilities[np.arange(len(labels)), labels]
        # A model that was trained without a class never predicts it.
        shared = of_labels[np.isin(labels, probabilities.argmax(axis=1))]
        return Fit(float(of_labels.mean()), float(shared.mean()) if len(shared) else np.nan)

    def choose(self, candidates: Sequence[Real]) -> int:
        """Pick the model that is most confident yet varied on its captures, without labels."""
        features = self.local_data.sample.values
        predictions = [self.model(weights).probabilities(features) for weights in candidates]
        return int(np.argmax([information(each) for each in predictions]))

    def model(self, weights: Real) -> Model:
        """Return these weights as this receiver's model."""
        return self.task.model(self.name, weights, self.radio, self.local_data.scale)

    def keep(self, model: Model, folder: Path) -> None:
        """Save its new model, which is first taught what the one in `folder` was."""
        sample = self.local_data.sample.values[:]
        if model.radio != ARRAY_RADIO:  # nobody listens to arrays
            gestures, others = self._known_movements(model)
            model = (
                model.rejecting(others)
                if model.detector
                else with_detector(model, gestures, others, self._recut())
            )
        saving.keep(model, folder, sample, select_device(self.task.device), self._recut())

    def _known_movements(self, model: Model) -> tuple[Real, Real]:
        """Return the features of captures that are gestures, and of some that are not."""
        local_data, sample = self.local_data, self.local_data.sample.values[:]
        is_source, per_class = self.name in self.task.sources, self.task.labels_per_class
        labels = {recording.label for recording in local_data.recordings} - {None}
        # A target's labels are only for testing, unless all are corrections of false events.
        other = (
            find_name(self.task.other, map(str, labels)) if is_source or len(labels) == 1 else None
        )
        others = (
            local_data.of_class(other, per_class * is_source).values[:] if other else sample[:0]
        )
        if is_source:
            labelled = [local_data.of_class(name, per_class).values[:] for name in model.gestures]
            if min(filter(None, map(len, labelled)), default=0) >= ENOUGH_LABELS:
                return np.concatenate(labelled), others
        answers = np.array(model.classes)[model.log_probabilities(sample).argmax(axis=1)]
        is_other = np.array([is_among(features, others) for features in sample])
        return sample[np.isin(answers, model.gestures) & ~is_other], others

    def _recut(self) -> Recut:
        """Only files of CSI can be played as streams."""
        first, chosen = self.local_data.recordings[0], self.task.selection
        if not isinstance(first.origin, Path) or first.projection is not None:
            return no_recut
        return recutter(self.local_data.usable, chosen.recipe, chosen.spec, self.radio.seconds)

    def completed(self, folder: Path, trained_on: frozenset[int]) -> Model:
        """Reload the model that `keep` saved, and add the IDs of the captures trained on."""
        path = model_file.model_path(folder, self.name)
        model = reload_model(path, self.task.network, self.task.selection.recipe)
        model = replace(model, trained_on=trained_on)
        model.save(path)
        return model

    def demonstrations(self, per_class: int) -> tuple[Demonstration, ...]:
        """Return `per_class` labelled captures of each class, or with 0 all of them."""
        drawn = self.local_data.labelled(per_class)
        labels = [str(recording.label) for recording in drawn.recordings]
        return tuple(map(Demonstration, drawn.values[:], labels))

    def learn(self, weights: Real | None, per_class: int = 0) -> FineTuning:
        """Learn from `per_class` labels and unlabelled captures, from `weights` or random ones."""
        rng, is_new = seeded("learn", self.task.selection.seed, self.name), weights is None
        model = self.model(self.task.network.initial_weights(rng) if weights is None else weights)
        unlabelled = self.local_data.sample
        if per_class:
            model = replace(model, demonstrations=self.demonstrations(per_class))
            unlabelled = unlabelled.without(self.local_data.labelled(per_class))
        return self.fine_tune(model, unlabelled, rng, 0 if is_new else len(model.classes))

    def fine_tune(
        self, model: Model, unlabelled: Part, rng: np.random.Generator, known_classes: int
    ) -> FineTuning:
        """Run `fine_tuning.teach` under the task's settings."""
        device, is_augmented = select_device(self.task.device), self.task.sgd.augment is not None
        return teach(
            model, unlabelled.values[:], rng, device, known_classes, is_augmented, self._recut()
        )

    def evaluate(self, model: Model, neighbours: Collection[Votes] = ()) -> scoring.Score | None:
        """Score on the test captures, if any. With `neighbours`' votes, score the room's answer."""
        test, classes = self.local_data.test, self.task.selection.classes
        if model.demonstrations:  # earlier teaching may have used test captures
            is_new = [not model.was_taught(features) for features in test.values]
            test = test.only(np.flatnonzero(is_new).tolist())
        if not test.recordings:
            return None
        probabilities = np.exp(model.log_probabilities(test.values, calibrated=bool(neighbours)))
        if neighbours:
            ids = movement_ids(test.recordings)
            probabilities = room_answer(probabilities[:, : len(classes)], ids, neighbours)
        shares = np.array([self.local_data.shares[name] for name in classes])
        return scoring.score(probabilities, test.labels(classes), shares)

    def shortfall(self, score: scoring.Score | None) -> str:
        """Say why a score from `evaluate` is too thin to report, or return ""."""
        return scoring.shortfall(self._tested(score), self._labelled)

    def remarks_on_split(self, score: scoring.Score | None) -> Iterator[str]:
        """Say what the split left out, and what a score from `evaluate` could not measure."""
        rule = self.task.selection.rule
        if unplaced := splits.describe_unplaced(self.local_data.recordings, rule):
            yield unplaced
        if not self._labelled or not (rule.test_fraction or rule.kind == "manifest"):
            return
        if cause := self.shortfall(score):
            yield f"has no accuracy, since {cause}"
        elif rare := sorted(self._labelled.keys() - self._tested(score).keys()):
            yield f"has no test capture of {', '.join(map(repr, rare))}, which its accuracy omits"

    @cached_property
    def _labelled(self) -> Counter[str]:
        classes = self.task.selection.classes
        return Counter(str(r.label) for r in self.local_data.recordings if r.label in classes)

    def _tested(self, score: scoring.Score | None) -> Counter[str]:
        counts = map(sum, score.confusion if score else [])
        return +Counter(dict(zip(self.task.selection.classes, counts, strict=False)))

    def doubt(self, model: Model) -> str:
        """Flag a model that is unsure or lopsided on this receiver's captures, or return ""."""
        return confidence.doubt(model.probabilities(self.local_data.sample.values))

    def check_captures(self, per_class: int | None) -> list[str]:
        """Read all that a run uses, with `per_class` labels or none, and list the problems."""
        local_data, remarks = self.local_data, []
        used = [local_data.sample, local_data.test]
        if per_class is not None:
            used.append(local_data.labelled(per_class))
            drawn = Counter(recording.label for recording in used[-1].recordings)
            classes, wanted = self.task.selection.classes, max(1, per_class)
            if few := [f"{drawn[name]} of {name!r}" for name in classes if drawn[name] < wanted]:
                remarks.append(f"{self.name} has too few labels, and trains with {', '.join(few)}")
        read = {
            r.name: f for part in used for r, f in zip(part.recordings, part.features, strict=True)
        }
        doubts = [
            f"{name} {doubt}"
            for name, features in read.items()
            for doubt in (*features.doubts, *features.radio.unlike(self.radio, "its receiver"))
        ]
        losses = usability.losses(self.name, local_data.tried, local_data.unusable)
        remarks += usability.mixed_senders(self.name, read.values())
        return [*remarks, *usability.first_few(doubts), *losses]

    def unknown_classes(self) -> Iterator[str]:
        """Name the labels that the federation has no class for, with their counts."""
        local_data = self.local_data
        counts = Counter(recording.label for recording in local_data.recordings)
        in_test = Counter(recording.label for recording in local_data.split.test)
        for label in sorted(filter(None, counts.keys() - set(self.task.selection.classes))):
            yield (
                f"has {counts[label]} captures of {label!r}, a class that no source can train. "
                f"The {in_test[label]} in its test split are not scored"
            )


def train_together(
    receivers: Sequence[Receiver], weights: Real, round_number: int
) -> list[Trained]:
    """Do `train` for receivers of one task, from `weights` (K, parameters), but faster."""
    examples = [receiver.examples for receiver in receivers]
    return _train(receivers, examples, weights, round_number)


def _train(
    receivers: Sequence[Receiver], examples: Sequence[Examples], weights: Real, round_number: int
) -> list[Trained]:
    task = receivers[0].task
    generators = [receiver._generator(round_number) for receiver in receivers]
    device = select_device(task.device)
    models, losses = sgd.train(task.network, weights, examples, generators, task.sgd, device)
    _check_sound(models, 0 if task.sgd.loss else losses.max())
    return [
        Trained(model, {"loss": float(loss)}, len(own))
        for model, loss, own in zip(models, losses, examples, strict=True)
    ]


def _check_sound(weights: Real, loss: float) -> None:
    if not (loss < _DIVERGED_LOSS and np.isfinite(weights).all()):
        sign = f"a loss of {loss:.3g}" if loss else "weights that are not finite"
        raise ModelError(f"training diverged, with {sign}; lower the learning-rate")
