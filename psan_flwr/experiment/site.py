"""One receiver's own data, as a job needs it. Each part is read when it is first used."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.semantics import embed
from psan_flwr.data.features import Features, load_features
from psan_flwr.data.recording import DataError, Recording
from psan_flwr.data.splits import Split, split
from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.plan import Job
from psan_flwr.federation.messages import LOG
from psan_flwr.receiver.examples import Examples


@dataclass
class Site:
    """A receiver within a job."""

    name: str
    recordings: list[Recording]
    job: Job
    skipped: dict[str, str] = field(default_factory=dict)
    """The captures that turned out to be unreadable, with the cause."""

    @cached_property
    def parts(self) -> Split:
        """The test captures and the rest."""
        settings = self.job.settings
        return split(self.name, self.recordings, settings.seed, settings.test_fraction)

    @property
    def trains(self) -> bool:
        """Whether this receiver uses its labels. Under `local`, every one that has any does."""
        if METHODS[self.job.settings.method].training == "local":
            return any(recording.label in self.job.plan.classes for recording in self.parts.rest)
        return self.name in self.job.plan.sources

    @property
    def semantic_recordings(self) -> list[Recording]:
        """The bounded sample that stands for this receiver, outside the test split."""
        return self.parts.rest[: self.job.settings.semantic_captures]

    @property
    def test_recordings(self) -> list[Recording]:
        """The test captures of the classes that the federation knows."""
        return [r for r in self.parts.test if r.label in self.job.plan.classes]

    @cached_property
    def _sample(self) -> list[Features]:
        features = [f for _, f in self._readable(self.semantic_recordings)]
        if not features:
            raise DataError("has no readable capture outside its test split")
        return features

    @cached_property
    def unlabelled(self) -> Real:
        """Spectrograms (captures, bins, frames) to pick and adapt a model by."""
        return np.stack([features.spectrogram for features in self._sample])

    @cached_property
    def semantics(self) -> Real:
        """This receiver's `phi`."""
        paths = [features.paths for features in self._sample if features.paths]
        return embed(self.unlabelled, paths, self.job.settings.semantics)

    @cached_property
    def labelled(self) -> Examples:
        """The first readable captures of each class, outside the test split."""
        drawn: list[tuple[Recording, Features]] = []
        for label in self.job.plan.classes:
            queue = [recording for recording in self.parts.rest if recording.label == label]
            wanted = len(drawn) + (self.job.settings.labels_per_class or len(queue))
            while queue and (short := wanted - len(drawn)):
                drawn += self._readable(queue[:short])
                queue = queue[short:]
        if not drawn:
            raise DataError("has no readable labelled capture outside its test split")
        return self._examples(drawn)

    @cached_property
    def test(self) -> Examples:
        """The test captures. They are only ever scored."""
        return self._examples(self._readable(self.test_recordings))

    def warn_of_few_labels(self) -> None:
        """Name the classes in which this source has fewer labels than were asked for."""
        counts = Counter(self.labelled.labels.tolist())
        wanted = max(1, self.job.settings.labels_per_class)
        classes = enumerate(self.job.plan.classes)
        if few := [f"{counts[i]} of {name!r}" for i, name in classes if counts[i] < wanted]:
            LOG.warning("%s has too few labels, and trains with %s", self.name, ", ".join(few))

    def count_skipped(self) -> int:
        """Count the unreadable captures among all that this job uses."""
        _ = self.test, self._sample, self.trains and self.labelled
        return len(self.skipped)

    def _readable(self, recordings: list[Recording]) -> list[tuple[Recording, Features]]:
        readable = []
        loaded = load_features(recordings, self.job.plan.features)
        for recording, features in zip(recordings, loaded, strict=True):
            if not isinstance(features, str):
                readable.append((recording, features))
                if features.lost:
                    LOG.warning("%s lost %d damaged packets", recording.name, features.lost)
            elif recording.name not in self.skipped:
                self.skipped[recording.name] = features
                LOG.warning("Skipped at %s: %s %s", self.name, recording.name, features)
        return readable

    def _examples(self, loaded: Iterable[tuple[Recording, Features]]) -> Examples:
        pairs = [(f.spectrogram, self.job.plan.classes.index(str(r.label))) for r, f in loaded]
        return Examples(np.array([x for x, _ in pairs]), np.array([y for _, y in pairs], np.int64))
