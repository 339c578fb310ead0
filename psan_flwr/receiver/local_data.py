"""One receiver's captures, divided as a task needs them. Each part is read when first used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data import splits
from psan_flwr.data.features import Features, load_features
from psan_flwr.data.recording import Recording
from psan_flwr.errors import DataError
from psan_flwr.model.examples import Examples, stacked


@dataclass(frozen=True)
class Selection:
    """Which captures serve for what, and how they become features. It is alike everywhere."""

    classes: tuple[str, ...]
    spec: FeatureSpec
    recipe: int = 1
    seed: int = 0
    test_fraction: float = 0.4
    sample_size: int = 96
    """The most captures that are used without their labels."""
    class_ratio: float = 1.0
    """Below 1, each class is made this many times as common as the last."""


@dataclass(frozen=True)
class Part:
    """Usable captures, with their features."""

    recordings: list[Recording]
    features: list[Features]

    @cached_property
    def spectrograms(self) -> Real:
        """(captures, bins, frames)"""
        return stacked(features.spectrogram for features in self.features)

    def examples(self, classes: Sequence[str]) -> Examples:
        """Pair the spectrograms with the places of their labels in `classes`."""
        labels = [classes.index(str(recording.label)) for recording in self.recordings]
        return Examples.of(zip(self.spectrograms, labels, strict=True))

    def without(self, other: "Part") -> "Part":
        """Leave out the captures of `other`."""
        names = {recording.name for recording in other.recordings}
        kept = [i for i, recording in enumerate(self.recordings) if recording.name not in names]
        return Part([self.recordings[i] for i in kept], [self.features[i] for i in kept])


class LocalData:
    """The captures at one receiver. Only `test` holds any from the test split."""

    def __init__(self, name: str, recordings: list[Recording], selection: Selection) -> None:
        self.recordings, self._selection = recordings, selection
        self.split = splits.split(name, recordings, selection.seed, selection.test_fraction)
        self._drawn: dict[int, Part] = {}
        self.shares = splits.class_shares(selection.classes, selection.class_ratio, selection.seed)
        self.unusable: dict[str, str] = {}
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
    def shared_sample(self) -> Part:
        """A sample that is of the same performances at every receiver that heard them."""
        seed, fraction = self._selection.seed, self._selection.test_fraction
        rest = [r for r in self.recordings if not splits.is_held_out(r, seed, fraction)]
        return self._usable(self._sampled(splits.shuffled(rest, "neighbours", seed)))

    @cached_property
    def test(self) -> Part:
        """The test captures of the known classes. They are only ever scored."""
        return self._usable(self._test_recordings)

    def labelled(self, per_class: int) -> Part:
        """Draw usable captures of each class at random, from outside the test split. 0 is all."""
        if per_class not in self._drawn:
            parts = [self._first_usable(label, per_class) for label in self._selection.classes]
            self._drawn[per_class] = Part(
                [recording for part in parts for recording in part.recordings],
                [features for part in parts for features in part.features],
            )
        return self._drawn[per_class]

    def _first_usable(self, label: str, count: int) -> Part:
        queue = [recording for recording in self.split.rest if recording.label == label]
        wanted, found = count or len(queue), Part([], [])
        while queue and len(found.recordings) < wanted:
            missing = wanted - len(found.recordings)
            more, queue = self._usable(queue[:missing]), queue[missing:]
            found = Part(found.recordings + more.recordings, found.features + more.features)
        return found

    @property
    def _test_recordings(self) -> list[Recording]:
        return [r for r in self.split.test if r.label in self._selection.classes]

    def _sampled(self, recordings: list[Recording]) -> list[Recording]:
        kept = splits.thinned(recordings, self.shares, self._selection.seed)
        return kept[: self._selection.sample_size]

    def _usable(self, recordings: list[Recording]) -> Part:
        loaded = load_features(recordings, self._selection.recipe, self._selection.spec)
        self.unusable |= loaded.unusable
        return Part([r for r, _ in loaded.usable], [features for _, features in loaded.usable])

    def _first_cause(self) -> str:
        return "".join(f": {name} {cause}" for name, cause in list(self.unusable.items())[:1])
