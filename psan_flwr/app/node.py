"""A node's receivers: one when deployed, or several in a small simulation."""

from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Message

from psan_flwr.app.plan import feature_spec, misfit
from psan_flwr.app.settings import Settings
from psan_flwr.app.tasks import recipe_of, task_of
from psan_flwr.app.ties import TIMELINES
from psan_flwr.app.wire import Hello, Job, Timelines
from psan_flwr.csi.timing import Radio
from psan_flwr.data import identity, timeline, usability
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import Loaded, load_features, survey
from psan_flwr.data.recording import Catalog, Recording
from psan_flwr.data.splits import split
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.receiver.task import Task

_TRIED = 3  # labelled captures by which a class is judged still


class Memory:
    """What one process has read and built, to spare later messages the work.

    A simulation's worker serves many nodes, so everything is keyed by what it was made from.
    """

    def __init__(self) -> None:
        self.catalogs: dict[DataSpec, Catalog] = {}
        self.tasks: dict[str, Task] = {}
        self.receivers: dict[tuple[DataSpec, str, str, bool], Receiver] = {}


class Node:
    """A node's view of one message: its own config and data, and the receivers that it hosts."""

    def __init__(
        self, settings: Settings, message: Message, context: Context, memory: Memory
    ) -> None:
        self._settings, self._config, self._memory = settings, context.node_config, memory
        folder = self._config.get("data-dir")
        self._data = (settings.changed({"data-dir": folder}) if folder else settings).data
        record = message.content.config_records.get(TIMELINES)
        self._timelines = Timelines.parse(record).by_receiver if record else {}
        self.is_deployed = "name" in self._config

    @property
    def catalog(self) -> Catalog:
        """The captures that this node can see."""
        if self._data not in self._memory.catalogs:
            self._memory.catalogs[self._data] = open_catalog(self._data)
        return self._memory.catalogs[self._data]

    @property
    def hosted(self) -> list[str]:
        """The names of its receivers."""
        if self.is_deployed:
            return [str(self._config["name"])]
        if "partition-id" not in self._config:
            raise DataError('This node needs --node-config \'name="RECEIVER" data-dir="FOLDER"\'.')
        first, step = int(self._config["partition-id"]), int(self._config["num-partitions"])
        return sorted(self.catalog.receivers)[first::step]

    @property
    def model_folder(self) -> Path:
        """Where its models go."""
        return Path(str(self._config.get("model-dir", Path(self._settings.output_dir, "models"))))

    @property
    def table_folder(self) -> Path:
        """Where the tables of its captures go, which never leave the machine."""
        return Path(str(self._config.get("model-dir", self._settings.output_dir)), "captures")

    def hello(self, name: str) -> Hello:
        """Say what a receiver has."""
        settings, recordings = self._settings, self._recordings(name)
        own, place = self.catalog.receivers[name], self.catalog.places[name]
        radio = survey(own)
        rest = split(name, recordings, settings.seed, settings.test_fraction).rest
        stillness, unusable = _try_each_class(rest, settings, radio)
        is_timed = place.room and not place.names_performances
        return Hello(
            classes=sorted(stillness),
            unusable_classes=unusable,
            stillness=stillness,
            radio=radio,
            place=place,
            times=sorted(r.time for r in own if r.time is not None) if is_timed else [],
            fingerprint=identity.fingerprint(own),
            sketch=identity.sketch(own),
            is_deployed=self.is_deployed,
        )

    def receiver(self, name: str, job: Job) -> Receiver:
        """Give a hosted receiver, set up for `job`."""
        tasks, is_tied = self._memory.tasks, name in self._timelines
        if job.task_key not in tasks:
            tasks[job.task_key] = task_of(job)
        key = self._data, job.task_key, name, is_tied
        if key not in self._memory.receivers:
            secret = None if is_tied else str(self._config.get("neighbour-secret", ""))
            receiver = Receiver(name, self._recordings(name), tasks[job.task_key], secret)
            self._memory.receivers[key] = receiver
        return self._memory.receivers[key]

    def _recordings(self, name: str) -> list[Recording]:
        catalog = self.catalog
        if name not in catalog.receivers:
            raise DataError(
                f"is not in its own data, which has {', '.join(sorted(catalog.receivers))}"
            )
        if name not in self._timelines:
            return catalog.receivers[name]
        room = catalog.places[name].room
        return timeline.tied(catalog.receivers[name], room, self._timelines[name])


def _try_each_class(
    recordings: Sequence[Recording], settings: Settings, radio: Radio
) -> tuple[dict[str, tuple[int, int]], dict[str, str]]:
    """Give the stillness of each class that has a usable capture, and why the others have none."""
    labels = sorted({recording.label for recording in recordings if recording.label})
    recipe, tried = recipe_of(settings), Loaded([], {})
    try:
        spec = feature_spec(settings, [radio])
    except SettingsError:
        spec = None
    if spec is None or misfit(radio, spec, recipe):  # the server names such settings
        return dict.fromkeys(labels, (0, 1)), {}
    for label in labels:
        wanted = len(tried.usable) + min(settings.labels_per_class or _TRIED, _TRIED)
        for recording in (each for each in recordings if each.label == label):
            loaded = load_features([recording], recipe, spec)
            loaded = loaded if recipe.has_still_classes else loaded.without_still()
            tried = Loaded(tried.usable + loaded.usable, tried.unusable | loaded.unusable)
            if len(tried.usable) == wanted:
                break
    return usability.stillness(tried), usability.lost_classes(recordings, tried.unusable)
