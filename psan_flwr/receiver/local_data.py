"""One receiver's captures, divided as a task needs them. Each part is read when first used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data import splits
from psan_flwr.data.features import Features, load_features
from psan_flwr.data.recording import Recording, movement_ids, without_rejected
from psan_flwr.errors import CaptureError, DataError
from psan_flwr.model.examples import Batch, OnDisk, stacked
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.scale import Scale


@dataclass(frozen=True)
class Selection:
    """How captures are split and turned into features. It is the same at every receiver."""

    classes: tuple[str, ...]
    spec: FeatureSpec
    recipe: Pipeline
    rule: splits.Rule = field(default_factory=splits.Rule)
    sample_size: int = 96
    """The most captures that are used without their labels."""
    class_ratio: float = 1.0
    """Below 1, each class is made this many times as common as the last."""
    still: tuple[str, ...] = ()
    """The classes that show no movement. Without any, still captures are unusable."""
    other: str | None = None

    @property
    def seed(self) -> int:
        """The run's."""
        return self.rule.seed


@dataclass(frozen=True)
class Part:
    """Usable captures, with their features."""

    recordings: list[Recording]
    features: list[Features]
    shape: tuple[int, ...]

    @cached_property
    def values(self) -> Batch:
        """(captures, *shape), not yet on the receiver's scale."""
        if readers := [features.held for features in self.features if callable(features.held)]:
            return OnDisk(readers, self.shape)
        return stacked((features.values for features in self.features), self.shape)

    def labels(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Return the places of the captures' labels in `classes`."""
        return np.array([classes.index(str(r.label)) for r in self.recordings], np.int64)

    def without(self, other: "Part") -> "Part":
        """Leave out the captures of `other`."""
        names = {recording.name for recording in other.recordings}
        return self.only([i for i, each in enumerate(self.recordings) if each.name not in names])

    def only(self, places: Sequence[int]) -> "Part":
        """Keep the captures at these places."""
        recordings = [self.recordings[i] for i in places]
        features = [self.features[i] for i in places]
        return Part(recordings, features, self.shape)


class LocalData:
    """The captures at one receiver. Only `test` holds any from the test split."""

    def __init__(self, name: str, recordings: list[Recording], selection: Selection) -> None:
        self.recordings, self._selection = recordings, selection
        self.split = splits.split(name, recordings, selection.rule)
        self._drawn: dict[int, Part] = {}
        self.shares = splits.class_shares(selection.classes, selection.class_ratio, selection.seed)
        self._read: dict[str, Features] = {}
        self.unusable: dict[str, CaptureError] = {}
        """The cause for each capture that was read so far and can't be used."""

    @property
    def needed(self) -> list[Recording]:
        """Most of what a run reads, so that it can be done on all cores beforehand."""
        return self._sampled(self.split.rest) + self._test_recordings

    @property
    def has_labels(self) -> bool:
        """Whether there is a label of one of the classes outside the test split."""
        return any(recording.label in self._selection.classes for recording in self.split.rest)

    @cached_property
    def sample(self) -> Part:
        """The captures that stand for this receiver, without their labels."""
        part = self._usable(self._sampled(self.split.rest))
        if not part.recordings:
            raise DataError(
                f"has no usable capture outside its test split{self._first_cause()}"
                if self.split.rest
                else "has all its captures in the test split; lower test-fraction"
            )
        return part

    @cached_property
    def scale(self) -> Scale:
        """The receiver's own scale, from `sample`."""
        return self._selection.recipe.fit_scale(self.sample.values[:])

    @property
    def tried(self) -> list[Recording]:
        """The captures that were read so far, usable or not."""
        return [r for r in self.recordings if r.name in self._read or r.name in self.unusable]

    @property
    def usable(self) -> list[tuple[Recording, Features]]:
        """The usable captures that were read so far."""
        return [(r, self._read[r.name]) for r in self.recordings if r.name in self._read]

    def of_class(self, label: str, count: int) -> Part:
        """Draw `count` usable captures with this label, from outside the test split. 0 is all."""
        return self._usable(self._first_usable(label, count))

    @property
    def shareable(self) -> list[Recording]:
        """The captures that neighbours may label for each other, in an order that all share."""
        seed = self._selection.seed
        return splits.thinned(
            splits.shuffled(self.split.shared, "neighbours", seed), self.shares, seed
        )

    def shared_with(self, movements: Iterable[NDArray[np.int64]], most: int) -> Part:
        """Read the first `most` of the captures that it shares with each set of `movements`."""
        shareable = self.shareable
        own = movement_ids(shareable)
        places = {place for ids in movements for place in np.flatnonzero(np.isin(own, ids))[:most]}
        return self._usable([shareable[place] for place in sorted(places)])

    @cached_property
    def test(self) -> Part:
        """The test captures of the known classes. They are only ever scored."""
        return self._usable(self._test_recordings)

    def labelled(self, per_class: int) -> Part:
        """Draw usable captures of each class at random, from outside the test split. 0 is all."""
        if per_class not in self._drawn:
            wanted = [self._first_usable(label, per_class) for label in self._selection.classes]
            self._drawn[per_class] = self._usable([r for found in wanted for r in found])
        return self._drawn[per_class]

    def _first_usable(self, label: str, count: int) -> list[Recording]:
        queue = [recording for recording in self.split.rest if recording.label == label]
        wanted = count or len(queue)
        found: list[Recording] = []
        while queue and (missing := wanted - len(found)):
            found += self._usable(queue[:missing]).recordings
            queue = queue[missing:]
        return found

    @property
    def _test_recordings(self) -> list[Recording]:
        return [r for r in self.split.test if r.label in self._selection.classes]

    def _sampled(self, recordings: list[Recording]) -> list[Recording]:
        kept = splits.thinned(without_rejected(recordings), self.shares, self._selection.seed)
        return kept[: self._selection.sample_size]

    def _usable(self, recordings: list[Recording]) -> Part:
        chosen = self._selection
        new = [r for r in recordings if r.name not in self._read and r.name not in self.unusable]
        loaded = load_features(new, chosen.recipe, chosen.spec).under(chosen.still)
        self.unusable |= loaded.unusable
        self._read |= {recording.name: features for recording, features in loaded.usable}
        usable = [recording for recording in recordings if recording.name in self._read]
        return Part(usable, [self._read[r.name] for r in usable], chosen.recipe.shape)

    def _first_cause(self) -> str:
        return "".join(f": {name} {cause}" for name, cause in list(self.unusable.items())[:1])
