"""A receiver's part in a federation: describe, train, choose, learn and evaluate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.timing import Radio
from psan_flwr.data.features import survey
from psan_flwr.data.recording import Recording
from psan_flwr.errors import DataError, ModelError
from psan_flwr.model import scoring
from psan_flwr.model.examples import Examples
from psan_flwr.model.model import Model
from psan_flwr.model.network import Network
from psan_flwr.receiver.local_data import LocalData, Part, Selection
from psan_flwr.recipes import RECIPES
from psan_flwr.recipes.semantics import Parts
from psan_flwr.seeds import seeded, stable_hash
from psan_flwr.teaching import confidence
from psan_flwr.teaching import lesson as teaching
from psan_flwr.teaching.votes import Votes
from psan_flwr.training import sgd as training
from psan_flwr.training.devices import select_device
from psan_flwr.training.sgd import Sgd

_DIVERGED_LOSS = 30.0  # a round's mean, in nats: guessing among 20 classes costs 3


@dataclass(frozen=True)
class Task:
    """All that the receivers of a federation must agree on."""

    selection: Selection
    network: Network
    sgd: Sgd
    labels_per_class: int = 3
    semantics: Parts = "both"
    device: str = "cpu"


@dataclass(frozen=True)
class Trained:
    """The outcome of a round at one source."""

    weights: Real
    loss: float
    examples: int


class Receiver:
    """One receiver with its own captures. No method changes it, so any may be called first.

    Models go in and out as flat vectors of `task.network`'s weights.
    """

    def __init__(
        self, name: str, recordings: list[Recording], task: Task, secret: str | None = ""
    ) -> None:
        """`secret` keys the ids of performances. With None, their times serve as their ids."""
        self.name, self.task, self._secret = name, task, secret
        self.local_data = LocalData(name, recordings, task.selection)

    @cached_property
    def radio(self) -> Radio:
        """What its captures are like."""
        return survey(self.local_data.recordings)

    @cached_property
    def examples(self) -> Examples:
        """The labelled captures that it trains on, if it is a source."""
        drawn = self.local_data.labelled(self.task.labels_per_class)
        if not drawn.recordings:
            raise DataError("has no usable labelled capture outside its test split")
        return drawn.examples(self.task.selection.classes)

    def describe(self) -> Real:
        """Give `phi`, made without labels."""
        sample = self.local_data.sample
        paths = [features.paths for features in sample.features if features.paths]
        recipe = RECIPES[self.task.selection.recipe]
        return recipe.embed(sample.spectrograms, paths, self.task.semantics)

    def train(
        self, weights: Real, round_number: int, helpers: Sequence["Receiver"] = ()
    ) -> Trained:
        """Run a round's epochs (eq. 8). The baseline `central` adds the labels of `helpers`."""
        examples = Examples.joined([each.examples for each in (self, *helpers)])
        return _train([self], [examples], weights[None], round_number)[0]

    def choose(self, candidates: Sequence[Real]) -> int:
        """Pick the model that is most confident yet varied on its captures, without labels."""
        spectrograms = self.local_data.sample.spectrograms
        predictions = [self.model(weights).probabilities(spectrograms) for weights in candidates]
        return int(np.argmax([confidence.information(each) for each in predictions]))

    def model(self, weights: Real) -> Model:
        """Give these weights as this receiver's model."""
        chosen = self.task.selection
        network = self.task.network
        return Model(
            self.name, chosen.classes, chosen.spec, network, weights, chosen.recipe, self.radio
        )

    def vote(self, weights: Real, on_test: bool = False) -> Votes:
        """Say what it makes of performances that neighbours heard too. It uses no label."""
        part = self.local_data.test if on_test else self.local_data.shared_sample
        ids = self._performance_ids(part)
        log_probabilities = self.model(weights).log_probabilities(part.spectrograms)
        return Votes.of_one_receiver(ids[ids > 0], log_probabilities[ids > 0])

    def learn(
        self, weights: Real | None, per_class: int = 0, neighbours: Votes | None = None
    ) -> teaching.Lesson:
        """Learn from `per_class` demonstrations, `neighbours`' votes and unlabelled captures.

        Without `weights` it starts from random ones.
        """
        rng, is_new = seeded("learn", self.task.selection.seed, self.name), weights is None
        model = self.model(self.task.network.initial_weights(rng) if weights is None else weights)
        shown = self.local_data.labelled(per_class) if per_class else Part([], [])
        sample = self.local_data.sample if neighbours is None else self.local_data.shared_sample
        unlabelled = sample.without(shown)
        return teaching.teach(
            replace(model, shown=shown.examples(self.task.selection.classes)),
            unlabelled.spectrograms,
            rng,
            select_device(self.task.device),
            known_classes=0 if is_new else len(model.classes),
            votes=None if neighbours is None else neighbours.on(self._performance_ids(unlabelled)),
        )

    def evaluate(self, weights: Real, neighbours: Votes | None = None) -> scoring.Score | None:
        """Score on the test captures, if any. With `neighbours`' votes, score the room's answer."""
        test, classes = self.local_data.test, self.task.selection.classes
        if not test.recordings:
            return None
        log_probabilities = self.model(weights).log_probabilities(test.spectrograms)
        if neighbours is None:
            probabilities = np.exp(log_probabilities)
        else:
            probabilities = neighbours.on(self._performance_ids(test)).pooled_with(
                log_probabilities
            )
        shares = np.array([self.local_data.shares[name] for name in classes])
        return scoring.score(probabilities, test.examples(classes).labels, shares)

    def doubt(self, weights: Real) -> str:
        """Flag a model that is unsure or lopsided on this receiver's captures, or give ""."""
        return confidence.doubt(
            self.model(weights).probabilities(self.local_data.sample.spectrograms)
        )

    def check_captures(self, per_class: int | None) -> list[str]:
        """Read all that a run uses, with `per_class` labels or none, and say what is amiss."""
        local_data, remarks = self.local_data, []
        used = [local_data.sample, local_data.test]
        if per_class is not None:
            used.append(local_data.labelled(per_class))
            drawn = Counter(recording.label for recording in used[-1].recordings)
            classes, wanted = self.task.selection.classes, max(1, per_class)
            if few := [f"{drawn[name]} of {name!r}" for name in classes if drawn[name] < wanted]:
                remarks.append(f"{self.name} has too few labels, and trains with {', '.join(few)}")
        remarks += [f"Skipped at {self.name}: {n} {why}" for n, why in local_data.unusable.items()]
        for part in used:
            for recording, features in zip(part.recordings, part.features, strict=True):
                remarks += [f"{recording.name} {doubt}" for doubt in features.doubts]
        return list(dict.fromkeys(remarks))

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

    def _performance_ids(self, part: Part) -> np.ndarray:
        """Give ids that neighbours arrive at too, and that hold no name. 0 means none."""
        if self._secret is None:
            ids = [max(0, round(1e3 * (recording.time or 0))) for recording in part.recordings]
        else:
            ids = [stable_hash(self._secret, r.performance) >> 1 for r in part.recordings]
        return np.array(ids, np.int64)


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
    generators = [seeded("train", task.selection.seed, r.name, round_number) for r in receivers]
    models, losses = training.train(
        task.network, weights, examples, generators, task.sgd, select_device(task.device)
    )
    if not (losses.max() < _DIVERGED_LOSS and np.isfinite(models).all()):
        raise ModelError(
            f"training diverged, with a loss of {losses.max():.3g}; lower the learning-rate"
        )
    return [
        Trained(model, float(loss), len(own))
        for model, loss, own in zip(models, losses, examples, strict=True)
    ]
