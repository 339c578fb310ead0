"""A node's receivers: one when deployed, or several in a small simulation."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flwr.app import Context, Message

from psan_flwr.app.plan import feature_spec, misfit
from psan_flwr.app.settings import Settings
from psan_flwr.app.ties import TIMELINES
from psan_flwr.app.wire import Hello, Job, Timelines
from psan_flwr.data import identity, timeline
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import load_features, survey
from psan_flwr.data.recording import Catalog, Recording
from psan_flwr.data.splits import split
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.model.network import Network
from psan_flwr.receiver.local_data import Selection
from psan_flwr.receiver.receiver import Receiver, Task
from psan_flwr.recipes import RECIPES
from psan_flwr.training.loading import Builder, open_network
from psan_flwr.training.sgd import Sgd


class Memory:
    """What one process has read and built, to spare later messages the work.

    A simulation's worker serves many nodes, so everything is keyed by what it was made from.
    """

    def __init__(self, builder: Builder | None = None) -> None:
        """`builder` takes the place of the function that the key `network` names."""
        self.builder = builder
        self.catalogs: dict[DataSpec, Catalog] = {}
        self.networks: dict[tuple[str, int], Network] = {}
        self.receivers: dict[tuple[DataSpec, Task, str, bool], Receiver] = {}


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
        radio, rest = (
            survey(own),
            split(name, recordings, settings.seed, settings.test_fraction).rest,
        )
        labels = sorted({recording.label for recording in rest if recording.label is not None})
        classes = labels
        with suppress(SettingsError):  # the server names settings that no capture can meet
            spec = feature_spec(settings, [radio])

            def any_is_usable(queue: Sequence[Recording]) -> bool:
                return any(load_features([r], settings.recipe, spec).usable for r in queue)

            if not misfit(radio, spec):
                classes = [c for c in labels if any_is_usable([r for r in rest if r.label == c])]
        is_timed = place.room and not place.names_performances
        return Hello(
            classes=classes,
            unusable_classes=[label for label in labels if label not in classes],
            radio=radio,
            place=place,
            times=sorted(r.time for r in own if r.time is not None) if is_timed else [],
            fingerprint=identity.fingerprint(own),
            sketch=identity.sketch(own),
            is_deployed=self.is_deployed,
        )

    def receiver(self, name: str, job: Job) -> Receiver:
        """Give a hosted receiver, set up for `job`."""
        task, is_tied = self._task(job), name in self._timelines
        key = self._data, task, name, is_tied
        if key not in self._memory.receivers:
            secret = None if is_tied else str(self._config.get("neighbour-secret", ""))
            self._memory.receivers[key] = Receiver(name, self._recordings(name), task, secret)
        return self._memory.receivers[key]

    def _task(self, job: Job) -> Task:
        settings, plan, networks = job.settings, job.plan, self._memory.networks
        key = settings.network or RECIPES[settings.recipe].network, len(plan.classes)
        if key not in networks:
            networks[key] = open_network(self._memory.builder or key[0], len(plan.classes))
        selection = Selection(
            plan.classes,
            plan.features,
            settings.recipe,
            settings.seed,
            settings.test_fraction,
            settings.semantic_captures,
            settings.class_ratio,
        )
        sgd = Sgd(
            settings.local_epochs,
            settings.learning_rate,
            settings.batch_size,
            settings.augment,
            settings.proximal_mu if job.method.training.is_proximal else 0.0,
        )
        return Task(
            selection,
            networks[key],
            sgd,
            settings.labels_per_class,
            settings.semantics,
            settings.device,
        )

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
